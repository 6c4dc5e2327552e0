"""What encloses a place in a text: fences (tags, code fences, rules), a heading, a label."""

import re
from bisect import bisect_left
from functools import cached_property
from typing import NamedTuple

from .diff import Span, line_after, line_before, line_end, line_start

_TAG = re.compile(r"<(/?)([A-Za-z][\w:.-]*)(?:\s[^<>\n]{0,200})?(?<!/)>")
_RULE = re.compile(r"\n(```|~~~|\"\"\"|-{4,}|={4,})[\w-]*[ \t\r]*(?=\n)")
_HEADING = re.compile(r"#{1,6} |\*\*[^*\n]+\*\*:?\s*$")
_LABEL = re.compile(r"[:\uff1a\[{(]\s*$")
_ITEM = re.compile(r"\s*[^\w\s#<]|\s|\d")
_NEAR = 2_000  # characters
_LARGEST_WIDENING = 16_000


class Fence(NamedTuple):
    span: Span  # with the lines that open and close it
    opener: str
    closer: str


class Outline:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _marks(self) -> list[tuple[list[Span], list[Span]]]:
        """For each kind of fence, where it opens and where it closes."""
        marks: dict[str, tuple[list[Span], list[Span]]] = {}
        for match in _TAG.finditer(self.text):
            marks.setdefault(match[2], ([], []))[bool(match[1])].append(Span(*match.span()))
        for match in _RULE.finditer("\n" + self.text):
            opened, closed = marks.setdefault(match[1], ([], []))
            (closed if len(opened) > len(closed) else opened).append(Span(match.start(), match.end() - 1))
        return [(opened, closed) for opened, closed in marks.values() if opened and closed]

    def fences(self, span: Span) -> list[Fence]:
        """Those round `span`, outermost first. Text inside a fence can't end it early with a closing tag of its own."""
        found = []
        for opened, closed in self._marks:
            opens, closes = bisect_left(opened, (span.start,)), bisect_left(closed, (span.start,))
            opens_later, closes_later = (len(marks) - bisect_left(marks, (span.end,)) for marks in (opened, closed))
            if opens and closes_later and (opens > closes or closes_later > opens_later):
                first, last = opened[opens - 1], closed[-closes_later if len(opened) == len(closed) else -1]
                whole = Span(line_start(self.text, first.start), line_end(self.text, last.end - 1))
                found.append(Fence(whole, first.of(self.text), last.of(self.text)))
        return sorted(found)

    def in_context(self, span: Span, *, headed: bool = True) -> str:
        """The text of `span`, below its heading and label and inside its fences."""
        fences = self.fences(span)
        above = [(fence.span.start, fence.opener) for fence in fences]
        above += [(line.start, line.of(self.text).rstrip()) for line in self.titles(span)] if headed else []
        lines = [*dict(sorted(above)).values(), span.of(self.text).removesuffix("\n")]
        return "\n".join([*lines, *(fence.closer for fence in reversed(fences))])

    def titles(self, span: Span) -> list[Span]:
        """The heading and the label that `span` falls under, if it doesn't start with its own."""
        text = self.text
        if _HEADING.match(line_after(text, span.start).of(text)):
            return []
        at = text.rfind("\n#", 0, span.start) + 1
        heading = Span(at, line_end(text, at))
        closed = any(fence.span.end <= span.start for fence in self.fences(heading))
        found = [heading] if at < span.start and _HEADING.match(heading.of(text)) and not closed else []
        label = self._label(span.start)
        return [*found, label] if label and label not in found else found

    def _label(self, at: int) -> Span | None:
        """The line that introduces the paragraph or list which reaches `at`."""
        text, reach = self.text, at - _LARGEST_WIDENING
        indent = _indent(line_after(text, at).of(text))
        while at > max(reach, 0) and (line := line_before(text, at)).end:
            words = line.of(text)
            if _HEADING.match(words) or (_LABEL.search(words) and (_indent(words) < indent or not _indent(words))):
                return line
            if line.end < at or (_TAG.match(words) and not _indent(words)):  # a blank line or a tag ends the paragraph
                return None
            at = line.start
        return None

    def ends_its_section(self, span: Span) -> bool:
        following = line_after(self.text, span.end).of(self.text)
        return bool(following.startswith("#") or any(f.closer == following.strip() for f in self.fences(span)))

    def is_whole_lines(self, span: Span) -> bool:
        return all(line_start(self.text, edge) == edge for edge in span)

    def is_unique(self, line: Span) -> bool:
        words = line.of(self.text)
        earlier = line.start and (self.text.startswith(words) or self.text.find(f"\n{words}", 0, line.start) >= 0)
        return not earlier and self.text.find(f"\n{words}", line.end - 1) < 0

    def anchored(self, span: Span) -> Span:
        """Grown until the lines on each side have no twin, so that they say where it is."""
        text, (start, end) = self.text, (line_start(self.text, span.start), span.end)
        end = end if line_start(text, end) == end else line_end(text, end)
        for _ in range(20):
            before, after = line_before(text, start), line_after(text, end)
            good_start, good_end = not before.end or self.is_unique(before), end == after.end or self.is_unique(after)
            if good_start and good_end:
                return Span(start, end)
            start, end = start if good_start else before.start, end if good_end else after.end
        return Span(start if good_start else 0, end if good_end else len(text))

    def widened(self, span: Span, removed: str = "") -> Span:
        """The part of the text that is likely to go on changing: the fence, list or paragraph that holds `span`."""
        text, size = self.text, span.end - span.start
        whole = [f.span for f in self.fences(span) if f.span.end - f.span.start - size <= _LARGEST_WIDENING]
        if inner := [fence for fence in whole if fence != (0, len(text))]:
            return self.anchored(inner[0])
        first_word = (removed or span.of(text)).split()[:1]

        def alike(line: Span) -> bool:
            words = line.of(text)
            return bool(words.strip() and (_ITEM.match(words) or words.split()[:1] == first_word))

        start, end = line_start(text, span.start), span.end
        while start > max(span.start - _LARGEST_WIDENING, 0) and alike(
            line := Span(line_start(text, start - 1), start)
        ):
            start = line.start
        while end < span.end + _LARGEST_WIDENING and alike(line := Span(end, line_end(text, end))):
            end = line.end
        if (label := self._label(start)) and start - label.start <= _NEAR:
            start = label.start
        paragraph_end = text.find("\n\n", max(end - 1, 0), end + _NEAR) + 1
        return self.anchored(Span(start, paragraph_end or (len(text) if len(text) - end <= _NEAR else end)))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def merged(spans: list[Span], gap: int = _NEAR) -> list[Span]:
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.start - result[-1].end <= gap:
            result[-1] = Span(result[-1].start, max(span.end, result[-1].end))
        else:
            result.append(span)
    return result
