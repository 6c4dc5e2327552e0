"""The bill under real traffic as SVG. It has a background of its own, so it reads the same on light and dark pages."""

from html import escape

_WIDTH, _BAR, _ROW, _TOP, _ZERO, _STOCK = 800, 14, 22, 92, 290, 550
_INK, _FAINT, _LESS, _MORE = "#1f2328", "#59636e", "#1f6feb", "#d97706"


def _text(x, y, words, *, size=13, fill=_INK, anchor="start", weight="normal"):
    style = f'font-size="{size}" fill="{fill}" text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def _bars(shares):
    for number, (case, share) in enumerate(sorted(shares.items(), key=lambda item: item[1])):
        top, end = _TOP + number * _ROW, _ZERO + share * (_STOCK - _ZERO)
        colour = _MORE if share >= 1.005 else _LESS
        yield _text(_ZERO - 10, top + 12, case, anchor="end")
        yield f'<rect x="{_ZERO}" y="{top}" width="{end - _ZERO:.1f}" height="{_BAR}" fill="{colour}"/>'
        crosses = _STOCK - 36 < end < _STOCK
        yield _text((_STOCK if crosses else end) + 5, top + 12, f"{share:.0%}", size=12)


def chart(traffic):
    """Each case's worse framework."""
    shares = {figure.case: 1 / figure.score for figure in sorted(traffic, key=lambda figure: -figure.score)}
    total = _TOP + _ROW * len(shares) + 16
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{total}" viewBox="0 0 {_WIDTH} {total}" '
        'role="img" font-family="Helvetica, Arial, sans-serif">',
        "<title>keepthinking's simulated input bill, as a share of the stock class's</title>",
        f'<rect x=".5" y=".5" width="{_WIDTH - 1}" height="{total - 1}" rx="8" fill="#fff" stroke="#d1d9e0"/>',
        _text(24, 34, "Input bill under real traffic, simulated", size=16, weight="bold"),
        _text(24, 54, "Default settings, as a share of stock at its best. Shorter is better.", fill=_FAINT),
        _text(_STOCK, _TOP - 14, "stock class", size=12, fill=_FAINT, anchor="middle"),
        *_bars(shares),
        f'<path d="M{_STOCK} {_TOP - 8}V{total - 14}" stroke="{_FAINT}" stroke-dasharray="4 3"/>',
    ]
    return "\n".join([*parts, "</svg>\n"])
