"""What encloses a place in a text: fences (tags, code fences, rules), a heading, and a label such as `Facts:`."""

import re
from bisect import bisect_left
from functools import cached_property, partial
from typing import NamedTuple

from .diff import Span, hunks, line_after, line_before, line_end, line_start, times_there

_TAG = re.compile(r"<(/?)([A-Za-z][\w:.-]*+)(?:\s[^<>\n]{0,200})?(?<!/)>")
_MENTION = re.compile(r"(?:\w |`)<[^/>][^>]*>[^\r\n]")  # as in "Answer from the <documents> below"
_RULE = re.compile(r"\n(```|~~~|\"\"\"|-{4,}+|={4,}+)[\w-]*+[ \t\r]*+(?=\n)")
_HEADING = re.compile(r"#{1,6} |\*\*[^*\n]+\*\*:?\s*$")
_NAMES_PASSAGES = re.compile(r"(?i)(?<![a-z])(?:doc|document|passage|source|result|excerpt)s?(?![a-z])")
_LABEL_ENDS = (":", "\uff1a", "[", "{", "(")
_ITEM = re.compile(r"\s*+[^\w\s#<]|\s|\d")  # of a list, a table, JSON or code
NEAR = 2_000  # characters
_FAR = 16_000
_LONGEST_EXCERPT = 120


class Fence(NamedTuple):
    span: Span  # with the lines that open and close it
    opener: str
    closer: str


class Outline:
    def __init__(self, text: str, earlier: str | None = None) -> None:
        """`earlier` is the version that the reader has, if that is another."""
        self.text, self._earlier = text, earlier

    @cached_property
    def _changed_lines(self) -> tuple[str, str]:
        """As they were and as they are. To search only these spares a second search of the lines that have stayed."""
        earlier = self.text if self._earlier is None else self._earlier
        found = hunks(earlier, self.text) if earlier is not self.text else []
        return "".join(hunk.old.of(earlier) for hunk in found), "".join(hunk.new.of(self.text) for hunk in found)

    @cached_property
    def _marks(self) -> list[tuple[list[Span], list[Span]]]:
        """For each kind of fence, where it opens and where it closes."""
        marks: dict[str, tuple[list[Span], list[Span]]] = {}
        for match in _TAG.finditer(self.text):
            if not _MENTION.search(self.text, max(match.start() - 2, 0), match.end() + 1):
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
            closes_later = len(closed) - bisect_left(closed, (span.end,))
            if opens and (closes < len(closed) if len(closed) > len(opened) else opens > closes and closes_later):
                first, last = opened[opens - 1], closed[-closes_later if len(opened) == len(closed) else -1]
                whole = Span(line_start(self.text, first.start), line_end(self.text, last.end - 1))
                found.append(Fence(whole, first.of(self.text), last.of(self.text)))
        return sorted(found)

    def titles(self, span: Span) -> list[Span]:
        """The heading and the label that `span` falls under, if it doesn't start with a heading of its own."""
        text, first = self.text, line_after(self.text, span.start)
        if _HEADING.match(first.of(text)):
            return []
        at = text.rfind("\n#", max(span.start - _FAR, 0), span.start) + 1
        heading = Span(at, line_end(text, at))
        closed = any(fence.span.end <= span.start for fence in self.fences(heading))
        found = [heading] if at < span.start and _HEADING.match(heading.of(text)) and not closed else []
        label = self._label(first.start if first.start < span.end else span.start)
        return [*found, label] if label and label not in found else found

    def _label(self, at: int) -> Span | None:
        """The line that introduces the paragraph or list which reaches `at`."""
        text, reach = self.text, at - 2 * NEAR
        indent = max(_indent(line_after(text, at).of(text)), 1)
        while at > max(reach, 0) and (line := line_before(text, at)).end:
            words = line.of(text)
            if _HEADING.match(words) or (words.rstrip().endswith(_LABEL_ENDS) and _indent(words) < indent):
                return line
            if line.end < at or _TAG.match(words) or words.startswith(("```", "----")):  # the paragraph's start
                return None
            at = line.start
        return None

    def section(self, span: Span) -> Span | None:
        """The line that opens the innermost fence, heading or label round `span`."""
        openers = [line_after(self.text, fence.span.start) for fence in self.fences(span)]
        return max([*openers, *self.titles(span)], default=None)

    def is_among_passages(self, span: Span) -> bool:
        """Going by the name of a fence round it, or by its heading or label."""
        names = [*(fence.opener for fence in self.fences(span)), *(title.of(self.text) for title in self.titles(span))]
        return any(_NAMES_PASSAGES.search(name[:_LONGEST_EXCERPT]) for name in names)

    def ends(self, section: Span, span: Span) -> bool:
        """Whether `span` is the last thing in that section."""
        text, following = self.text, line_after(self.text, span.end)
        title, words = section.of(text), following.of(text).strip()
        if any(fence.closer == words for fence in self.fences(span)):
            return True
        if title.startswith("#"):
            return bool(_HEADING.match(words)) and words.startswith("#") and words.index(" ") <= title.index(" ")
        is_one_list = "\n\n" not in text[section.end - 1 : line_before(text, span.end).end]
        list_ends = line_before(text, span.end).end < following.start or bool(_HEADING.match(words))
        return title.rstrip().endswith(_LABEL_ENDS[:2]) and is_one_list and list_ends

    def is_whole_lines(self, span: Span) -> bool:
        return all(line_start(self.text, edge) == edge for edge in span)

    def is_landmark(self, line: Span) -> bool:
        """Whether a reader can find the line from its excerpt: it is there once, and was before."""
        words, (gone, come) = excerpt(line.of(self.text)), self._changed_lines
        times = partial(times_there, words[: _LONGEST_EXCERPT // 2], lambda other: excerpt(other) == words)
        return times(self.text) == 1 and times(gone) == times(come)

    def anchored(self, span: Span) -> Span:
        """Whole lines, and more of them until there is a landmark on each side. Far out, it goes in long strides."""
        text, start = self.text, line_start(self.text, span.start)
        end = span.end if line_start(text, span.end) == span.end else line_end(text, span.end)
        while (before := line_before(text, start)).end and not self.is_landmark(before):
            start = line_start(text, max(before.start - _stride(span.start - start), 0))
        while (after := line_after(text, end)).start < len(text) and not self.is_landmark(after):
            end = line_end(text, after.end - 1 + _stride(end - span.end))
        return Span(start, end)

    def widened(self, span: Span, removed: str = "") -> Span:
        """The part of the text that is likely to go on changing: the fence, list or paragraph that holds `span`."""
        text, (start, end) = self.text, span
        for fence in self.fences(span):
            if fence.span != (0, len(text)) and (start - fence.span.start) + (fence.span.end - end) <= _FAR:
                return self.anchored(Span(fence.span.start, max(fence.span.end, end)))
        if _ITEM.match((removed or span.of(text)).lstrip("\n")):
            while start > max(span.start - _FAR, 0) and _is_item(text[line_start(text, start - 1) : start]):
                start = line_start(text, start - 1)
            while end < span.end + _FAR and _is_item(text[end : line_end(text, end)]):
                end = line_end(text, end)
        label, blank = self._label(start), text.rfind("\n\n", max(start - NEAR, 0), start)
        start = label.start if label and start - label.start <= NEAR else blank + 2 if blank >= 0 else start
        paragraph_end = text.find("\n\n", max(end - 1, 0), end + NEAR) + 1
        return self.anchored(Span(start, paragraph_end or (len(text) if len(text) - end <= NEAR else end)))


def is_only_tags(text: str) -> bool:
    return len(text) <= NEAR and bool(text.strip()) and not _TAG.sub("", text).strip()


def excerpt(line: str) -> str:
    line, half = line.strip().removesuffix(","), _LONGEST_EXCERPT // 2
    return line if len(line) <= _LONGEST_EXCERPT else f"{line[:half]} ... {line[-half:]}"


def _stride(distance: int) -> int:
    return max(distance - NEAR, 0) // 4


def _is_item(line: str) -> bool:
    return bool(line.strip() and _ITEM.match(line))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))
