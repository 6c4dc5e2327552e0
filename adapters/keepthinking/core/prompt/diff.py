"""Finds the lines in which two texts differ, in time that is linear in their size. Each text ends with a newline.

A prompt can be megabytes long. So what two texts share is only ever compared or searched, never split into lines.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

_MOST_HUNKS = 32
_MOST_LINES = 1_000  # to look at one by one in a search
_LONGEST_SENTENCE = 2_000  # characters; a longer one is taken to fill its line
_LONGEST_SLICE = 65_536
_SENTENCE_ENDS = (". ", "。", "\n", "! ", "? ")
_SENTENCE_END = re.compile(r"\n|(?:[.!?] |。)\n?")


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
        ends = _next_agreement(old, i, new, j) if len(found) < _MOST_HUNKS else None
        if ends is None:
            same = len(old) - line_end(old, len(old) - common_end(old, i, new, j))
            ends = len(old) - same, len(new) - same
        found.append(Hunk(Span(i, ends[0]), Span(j, ends[1])))
        i, j = ends


def common_length(old: str, i: int, new: str, j: int) -> int:
    """How far the texts agree from `i` and `j`."""
    return _agreeing(min(len(old) - i, len(new) - j), lambda a, b: new.startswith(old[i + a : i + b], j + a))


def common_end(old: str, i: int, new: str, j: int) -> int:
    """How far they agree from their ends, back to `i` and `j` at most."""
    return _agreeing(min(len(old) - i, len(new) - j), lambda a, b: new.endswith(old[-b : -a or None], 0, len(new) - a))


def _agreeing(most: int, agree: Callable[[int, int], bool]) -> int:
    """Compares ever larger slices, and after a difference smaller ones."""
    length, step, growing = 0, 64, True
    while step:
        if length + step <= most and agree(length, length + step):
            length += step
        else:
            growing = False
        step = min(step * 2, _LONGEST_SLICE) if growing else step // 2
    return length


def _next_agreement(old: str, i: int, new: str, j: int) -> tuple[int, int] | None:
    """The nearest places from which two lines in a row agree again, or else the two ends. None if those are far."""
    in_old: dict[str, int] = {}
    in_new: dict[str, int] = {}
    pairs = zip(_line_pairs(old, i), _line_pairs(new, j), strict=True)
    for (left, at_old), (right, at_new) in islice(pairs, _MOST_LINES):
        in_old.setdefault(left, at_old)
        in_new.setdefault(right, at_new)
        for pair in (left, right):
            if pair in in_old and pair in in_new:
                return in_old[pair], in_new[pair]
    return None


def _line_pairs(text: str, start: int) -> Iterator[tuple[str, int]]:
    """Each line with the next one, and where it starts. After the last, the empty pair for ever."""
    while True:
        middle = line_end(text, start)
        yield text[start : line_end(text, middle)], start
        start = middle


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


def sentences_of(text: str) -> list[str]:
    return [unit.of(text) for unit in units(text, Span(0, len(text)), sentences=True)]


def units(text: str, span: Span, *, sentences: bool) -> Iterator[Span]:
    """The lines of `span`, or else its sentences, that aren't blank."""
    start = span.start
    while start < span.end:
        end = min(_unit_end(text, start, sentences=sentences), span.end)
        if not text[start:end].isspace():
            yield Span(start, end)
        start = end


def unit_start(text: str, earliest: int, at: int, *, sentences: bool) -> int:
    for mark in _SENTENCE_ENDS if sentences else "\n":
        if (found := text.rfind(mark, earliest, at)) >= 0:
            earliest = found + len(mark)
    return earliest


def _unit_end(text: str, at: int, *, sentences: bool) -> int:
    match = _SENTENCE_END.search(text, at, at + _LONGEST_SENTENCE) if sentences else None
    return match.end() if match else line_end(text, at)


def units_with(words: str, text: str, span: Span, *, sentences: bool) -> Iterator[Span]:
    """The first of the units of `span` that hold these words."""
    end = span.start
    for _ in range(_MOST_LINES):
        if (at := text.find(words, end, span.end)) < 0 or at == span.end:
            return
        start, end = unit_start(text, end, at, sentences=sentences), _unit_end(text, at, sentences=sentences)
        yield Span(start, min(end, span.end))


def times_there(words: str, fits: Callable[[str], object], text: str, *, sentences: bool = False) -> int:
    """How many of the units with these words fit: 0, 1, or 2 for more, and for too many to look through."""
    fitting = 0
    for seen, unit in enumerate(units_with(words, text, Span(0, len(text)), sentences=sentences), 1):
        fitting += bool(fits(unit.of(text)))
        if fitting > 1 or seen == _MOST_LINES:
            return 2
    return fitting
