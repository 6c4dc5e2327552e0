"""A conversation at a glance, for a terminal or a notebook. It reads each reply's `Report`, so it needs no key."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

from .core.report import Report
from .diagnosis.words import counted, inert

__all__ = ["Row", "Timeline", "timeline"]

_WIDTH = 60
_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant", "function": "tool"}
_CHANGES = {
    "prompt": "prompt change", "data": "data change", "system_message": "system message", "withdrawal": "withdrawal",
    "tool_added": "tool addition", "tool_removed": "tool removal",
}  # fmt: skip
_HEADINGS = ("#", "role", "message", "kept", "lost", "input", "cached", "written")
# Translucent colours and inherited text suit both light and dark notebooks.
_COLOURS = {"appended": "60,130,240", "compacted": "150,90,220", "lost": "230,70,60", "note": "220,160,30"}
_TABLE = "border-collapse:collapse;table-layout:auto;color:inherit"
_CELL = "padding:3px 10px;border:0;vertical-align:top"


@dataclass(frozen=True)
class Row:
    """One message. `report` is None unless it is a reply from one of keepthinking's classes."""

    role: str
    text: str
    report: Report | None = None

    def events(self) -> Iterator[tuple[str, str]]:
        """What happened on the way to this reply, as (kind, words)."""
        report = self.report or Report()
        if report.compacted:
            yield "compacted", f"{counted(report.compacted, 'message')} replaced by a summary"
        if report.changes:
            counts = {change: report.changes.count(change) for change in report.changes}
            yield "appended", ", ".join(counted(n, _CHANGES.get(change, change)) for change, n in counts.items())
        for loss in report.losses:  # `loss.message` indexes what the model was sent, which needn't be these rows
            yield "lost", f"{counted(loss.blocks, 'thinking block')}: {loss.cause}"
        retried = [f"retried {counted(report.retries, 'time')}"] * bool(report.retries)
        missed = [f"cache missed: {report.cache_miss}"] * bool(report.cache_miss)
        if notes := [*retried, *report.notices, *missed]:
            yield "note", ", ".join(notes)

    def cells(self, index: int) -> tuple[str, ...]:
        text = " ".join(self.text.split(maxsplit=_WIDTH))
        text = inert(text if len(text) <= _WIDTH else f"{text[: _WIDTH - 3]}...")
        if (report := self.report) is None:
            return (str(index), inert(self.role), text, "", "", "", "", "")
        figures = (report.kept, report.lost, report.input_tokens, report.cache_read_tokens, report.cache_write_tokens)
        return (str(index), inert(self.role), text, *(f"{figure:,}" for figure in figures))


@dataclass(frozen=True, repr=False)
class Timeline:
    rows: tuple[Row, ...]

    @property
    def summary(self) -> str:
        reports = [row.report for row in self.rows if row.report]
        if not reports:
            return f"{counted(len(self.rows), 'message')}; no reply has a keepthinking report."
        tokens, cached = sum(r.input_tokens for r in reports), sum(r.cache_read_tokens for r in reports)
        return (
            f"{counted(len(reports), 'call')}. Thinking blocks: {reports[-1].kept:,} kept at the last call, "
            f"{sum(r.lost for r in reports):,} lost in all. "
            f"Input tokens: {tokens:,}, {cached / max(tokens, 1):.0%} cached."
        )

    def _table(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """The cells of each line under the headings, with the kind of event that it shows, if any."""
        for index, row in enumerate(self.rows):
            yield from ((kind, ("", kind, inert(words), "", "", "", "", "")) for kind, words in row.events())
            yield "", row.cells(index)

    def __str__(self) -> str:
        table = [_HEADINGS, *((c[0], f"* {kind}", *c[2:]) if kind else c for kind, c in self._table())]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        widths[1] = max(widths[1], *(len(kind) + 2 for kind in _COLOURS))
        order = (0, 3, 4, 5, 6, 7, 1, 2)  # the text goes last, where wide characters can't shift a column
        lines = ("  ".join(f"{cells[c]:{'<' if c in (1, 2) else '>'}{widths[c]}}" for c in order) for cells in table)
        return "\n".join([*map(str.rstrip, lines), self.summary])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        lines = [_html_row(_HEADINGS, "th", "border-bottom:1px solid rgba(128,128,128,.5)")]
        for kind, cells in self._table():
            style = f"background:rgba({_COLOURS[kind]},.18);font-style:italic" if kind else "background:none"
            lines.append(_html_row(cells, "td", style))
        caption = f'<caption style="caption-side:bottom;text-align:left;{_CELL}">{escape(self.summary)}</caption>'
        # The classes stop a notebook from typesetting users' text between dollar signs as mathematics.
        opening = f'<table class="tex2jax_ignore mathjax_ignore" style="{_TABLE}">'
        return "\n".join([opening, caption, *lines, "</table>"])


def _html_row(cells: tuple[str, ...], tag: str, style: str) -> str:
    shown = "".join(
        f'<{tag} style="{_CELL};text-align:{"left" if column in (1, 2) else "right"}">{escape(cell)}</{tag}>'
        for column, cell in enumerate(cells)
    )
    return f'<tr style="{style}">{shown}</tr>'


def timeline(messages: Iterable[Any]) -> Timeline:
    """The turns, appended changes, compactions, thinking and cache reads in LangChain or LlamaIndex messages."""
    if isinstance(messages, str | dict) or not isinstance(messages, Iterable) or _framework(messages):
        raise TypeError(
            "timeline() takes a list of messages, such as result['messages'] or memory.get_all(), "
            f"not a {type(messages).__name__}."
        )
    return Timeline(tuple(_row(index, message) for index, message in enumerate(messages)))


def _framework(message: Any) -> str | None:
    """Found from the class's ancestry, so that the other framework is never imported."""
    names = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(message).__mro__}
    if ("langchain_core", "BaseMessage") in names:
        return "langchain"
    return "llama_index" if ("llama_index", "ChatMessage") in names else None


def _row(index: int, message: Any) -> Row:
    framework = _framework(message)
    if framework == "langchain":
        from .langchain import report as langchain_report

        role = str(getattr(message, "role", None) or _ROLES.get(message.type, message.type))
        text, report = str(message.text), langchain_report(message)
        calls = [call["name"] for call in getattr(message, "tool_calls", ())]
    elif framework == "llama_index":
        from .llama_index import report as llama_index_report

        role, text, report = message.role.value, message.content or "", llama_index_report(message)
        calls = [block.tool_name for block in message.blocks if block.block_type == "tool_call"]
    else:
        raise TypeError(
            f"timeline() takes LangChain or LlamaIndex messages, but item {index} is a {type(message).__name__}."
        )
    text = " ".join([*(f"{name}()" for name in calls), text]).strip() or "(no text)"
    return Row(role, text, report if role == "assistant" and report != Report() else None)
