"""Finds the lines in which two texts differ, in time that is linear in their size. Each text ends with a newline."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

_MOST_HUNKS = 64
_AFTER_LINE = re.compile(r"(?<=\n)")
_AFTER_SENTENCE = re.compile(r"(?<=\n)|(?<=[.!?] )(?!\n)|(?<=。)(?!\n)")


class Span(NamedTuple):
    start: int
    end: int

    def of(self, text: str) -> str:
        return text[self.start : self.end]

    def touches(self, other: "Span") -> bool:
        return self.start <= other.end and other.start <= self.end


class Hunk(NamedTuple):
    old: Span
    new: Span


def hunks(old: str, new: str) -> list[Hunk]:
    """Past a limit, the last one spans all the differences that are left."""
    found: list[Hunk] = []
    i = j = 0
    while True:
        same = line_start(old, i + common_length(old, i, new, j)) - i
        i, j = i + same, j + same
        if i == len(old) and j == len(new):
            return found
        ends = _next_agreement(old, i, new, j) if len(found) < _MOST_HUNKS else _common_end(old, i, new, j)
        found.append(Hunk(Span(i, ends[0]), Span(j, ends[1])))
        i, j = ends


def common_length(old: str, i: int, new: str, j: int) -> int:
    """How far the texts agree from `i` and `j`. Compares ever larger slices, and after a difference smaller ones."""
    length, step, growing = 0, 64, True
    while step:
        piece = old[i + length : i + length + step]
        if len(piece) == step and new.startswith(piece, j + length):
            length += step
        else:
            growing = False
        step = step * 2 if growing else step // 2
    return length


def _next_agreement(old: str, i: int, new: str, j: int) -> tuple[int, int]:
    """The nearest places from which two lines in a row agree again, or else the two ends."""
    in_old: dict[str, int] = {}
    in_new: dict[str, int] = {}
    for (left, at_old), (right, at_new) in zip(_line_pairs(old, i), _line_pairs(new, j), strict=True):
        in_old.setdefault(left, at_old)
        in_new.setdefault(right, at_new)
        for pair in (left, right):
            if pair in in_old and pair in in_new:
                return in_old[pair], in_new[pair]
    raise AssertionError  # both ends give the empty pair


def _line_pairs(text: str, start: int) -> Iterator[tuple[str, int]]:
    """Each line with the next one, and where it starts. After the last, the empty pair for ever."""
    while True:
        middle = line_end(text, start)
        yield text[start : line_end(text, middle)], start
        start = middle


def _common_end(old: str, i: int, new: str, j: int) -> tuple[int, int]:
    same = common_length(old[i:][::-1], 0, new[j:][::-1], 0)
    same = len(old) - line_end(old, len(old) - same)
    return len(old) - same, len(new) - same


def merged(spans: list[Span], gap: int = 0) -> list[Span]:
    """In order, with those joined that are at most `gap` apart."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.start - result[-1].end <= gap:
            result[-1] = Span(result[-1].start, max(span.end, result[-1].end))
        else:
            result.append(span)
    return result


def line_start(text: str, at: int) -> int:
    return text.rfind("\n", 0, at) + 1


def line_end(text: str, at: int) -> int:
    """Just past the newline."""
    return text.find("\n", at) + 1 or len(text)


def line_before(text: str, at: int) -> Span:
    """The last line before `at` that isn't blank. Empty if there is none."""
    while at and text[at - 1].isspace():
        at -= 1
    return Span(line_start(text, at), line_end(text, at) if at else 0)


def line_after(text: str, at: int) -> Span:
    while at < len(text) and text[at].isspace():
        at += 1
    return Span(line_start(text, at), line_end(text, at))


def pieces(text: str, *, sentences: bool = False) -> list[str]:
    """The lines, or else the sentences, which together are all of the text."""
    return (_AFTER_SENTENCE if sentences else _AFTER_LINE).split(text)


def units(text: str, span: Span, *, sentences: bool) -> list[Span]:
    """Where the pieces of `span` are that aren't blank."""
    edges = accumulate(map(len, pieces(span.of(text), sentences=sentences)), initial=span.start)
    return [Span(start, end) for start, end in pairwise(edges) if text[start:end].strip()]
