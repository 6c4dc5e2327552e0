"""Text for people to read: a user's text made safe to print and cut short, and counts with their nouns."""

_WIDTH = 160
_JOINERS = "\u200c\u200d"  # some scripts and emoji need them, and they move nothing


def inert(text: str) -> str:
    """One line in which each control, direction or invisible character is shown as its escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _JOINERS else c.encode("unicode_escape").decode() for c in text)


def clip(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
