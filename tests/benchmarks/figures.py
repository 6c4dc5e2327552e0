"""A result with its target, and a group of them as a Markdown table."""

from dataclasses import dataclass, field
from math import inf


@dataclass(frozen=True)
class Target:
    words: str
    low: float = -inf
    high: float = inf


def at_most(limit):
    return Target(f"≤{limit:g}", high=limit)


@dataclass
class Figure:
    """`score` is what the target judges and the chart draws. `trial` is what to profile."""

    framework: str
    case: str
    cells: dict[str, str]
    score: float | None = None
    target: Target | None = None
    trial: object = None
    profile: list[str] = field(default_factory=list)

    @property
    def missed(self):
        return self.target is not None and not self.target.low <= self.score <= self.target.high

    def row(self):
        judged = {"Target": self.target.words + " **missed**" * self.missed} if self.target else {}
        return {"Framework": self.framework, "Case": self.case, **self.cells, **judged}


def duration(seconds):
    value, unit = (
        (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms") if seconds >= 1e-4 else (seconds * 1e6, "µs")
    )
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def beside_stock(framework, case, ours, stock=None, sdk=None, **rest):
    """A figure of times in seconds, scored as a share of stock's."""
    cells, score = {"Ours": duration(ours)}, ours / stock if stock else None
    if stock:
        cells |= {"Stock": duration(stock), "Ours / stock": f"{score:.2f}"}
    if sdk:
        cells |= {"Bare SDK": duration(sdk), "Ours / SDK": f"{ours / sdk:.2f}"}
    return Figure(framework, case, cells, score, **rest)


def table(figures):
    """Two frameworks with the same figures share a row."""
    alike = {}
    for row in (figure.row() for figure in figures):
        key = tuple(row.values())[1:]
        alike[key] = row | {"Framework": "Both"} if key in alike else row
    rows = list(alike.values())
    columns = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    if len(rows) > 1 and len({row["Framework"] for row in rows}) == 1:
        del columns["Framework"]
    widths = {name: max(len(name), *(len(row.get(name, "")) for row in rows)) for name in columns}
    rows = [{name: name for name in columns}, {name: "-" * widths[name] for name in columns}, *rows]
    lines = ["| " + " | ".join(row.get(name, "").ljust(widths[name]) for name in columns) + " |" for row in rows]
    return "\n".join(lines)
