"""Sorts the differences between two texts into additions, corrections and removals."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import islice, pairwise
from typing import NamedTuple

from .diff import Hunk, Span, common_end, common_length, hunks, unit_start, units, units_with
from .outline import NEAR, Outline
from .values import MOST_WORDS, Correction, correction

_MOST_CORRECTIONS = 16  # more lines than this are state, which is better read as it stands
_MOST_EDITS = 128  # in one hunk, likewise
_LOOK_AHEAD = 24  # lines
_LONG_LINE = 400  # characters; such lines are compared sentence by sentence
_SAMPLE = 16_000  # characters of a hunk, in which to look for one
_WORD = re.compile(r"[^\s<>\[\]{}()\"',]+")


class Action(Enum):
    ADD = auto()
    CORRECT = auto()  # or let a line grow
    REMOVE = auto()  # or replace more than a value
    TIDY = auto()  # blank lines, or a comma or space at a line's end: not worth a word


class Edit(NamedTuple):
    action: Action
    old: Span
    new: Span
    correction: Correction | None = None

    @property
    def words(self) -> float:
        return self.correction.words if self.correction else 0


class Comparer:
    """`edits`, for the steps of one call, several of which ask about the same two texts. It goes with the call."""

    def __init__(self) -> None:
        self._done: deque[tuple[tuple[str, str, bool], Sequence[Edit]]] = deque(maxlen=4)

    def __call__(self, old: str, new: str, has_values: bool = True) -> Sequence[Edit]:
        if old == new:
            return ()
        for asked, found in self._done:  # to hash a long text takes longer than to compare it
            if asked == (old, new, has_values):
                return found
        self._done.append(((old, new, has_values), edits(old, new, has_values)))
        return self._done[-1][1]


def edits(old: str, new: str, has_values: bool = True, most_words: float = MOST_WORDS) -> Sequence[Edit]:
    """Without `has_values`, a line may only grow. `most_words` is the limit for all lines together."""
    found: list[tuple[Hunk, list[Edit]]] = []
    different, outline = hunks(old, new), Outline(old)
    room = _MOST_CORRECTIONS if sum(hunk.old.start < hunk.old.end for hunk in different) <= _MOST_CORRECTIONS else 0
    for hunk in different:
        aligned = _aligned(old, new, hunk, room, has_values)
        reworded = [edit.old for edit in aligned or () if edit.words]
        if (reworded or not aligned) and _has_only_grown(old, new, hunk):
            aligned = [Edit(Action.CORRECT, *hunk)]
        elif not aligned or any(map(outline.is_among_passages, reworded)):
            aligned = [Edit(Action.REMOVE, *hunk)]
        room -= sum(edit.action == Action.CORRECT for edit in aligned)
        found.append((hunk, aligned))
    if sum(edit.words for _, aligned in found for edit in aligned) > most_words:
        found = [(h, [Edit(Action.REMOVE, *h)] if any(e.words for e in aligned) else aligned) for h, aligned in found]
    return [edit for _, aligned in found for edit in aligned]


def removals(found: Sequence[Edit]) -> list[Edit]:
    return [edit for edit in found if edit.action == Action.REMOVE]


def joined(found: Sequence[Edit], most: int) -> Sequence[Edit]:
    """At most so many. If there are more, those that are closest together become one replacement."""
    if len(found) <= most:
        return found
    by_gap = sorted(range(1, len(found)), key=lambda at: found[at - 1].new.end - found[at].new.start)
    groups = [(found[start], found[end - 1]) for start, end in pairwise([0, *sorted(by_gap[: most - 1]), len(found)])]
    return [Edit(Action.REMOVE, Span(a.old.start, b.old.end), Span(a.new.start, b.new.end)) for a, b in groups]


def _aligned(old: str, new: str, hunk: Hunk, room: int, has_values: bool) -> list[Edit] | None:
    """Finds each old line among the new ones, in order, as it was or corrected. None if one isn't there."""
    (i, old_end), (j, new_end) = hunk
    sample = f"{old[i : min(i + _SAMPLE, old_end)]}\n{new[j : min(j + _SAMPLE, new_end)]}"
    sentences = max(map(len, sample.split("\n"))) >= _LONG_LINE
    result: list[Edit] = []
    while len(result) <= _MOST_EDITS:
        same = min(common_length(old, i, new, j), old_end - i, new_end - j)
        same = unit_start(old, i, i + same, sentences=sentences) - i
        i, j = i + same, j + same
        if (unit := next(units(old, Span(i, old_end), sentences=sentences), None)) is None:
            return result + _between(old, new, (i, j), (old_end, new_end))
        line, rest, found = unit.of(old), Span(j, new_end), None
        if (now := _as_it_was(_trimmed(line), new, rest, sentences=sentences)) is None:
            if room <= 0 or not (closest := _closest(line, new, units(new, rest, sentences=sentences))):
                return None
            (now, found), room = closest, room - 1
            if (found.replaced and not has_values) or found.has_twin(line, old, sentences=sentences):
                return None
        result += _between(old, new, (i, j), (unit.start, now.start))
        if line != now.of(new):
            result.append(Edit(Action.CORRECT if found else Action.TIDY, unit, now, found))
        i, j = unit.end, now.end
    return None


def _has_only_grown(old: str, new: str, hunk: Hunk) -> bool:
    """Whether a few lines have only had text put in at one place, and not within a word, as in `<facts>...</facts>`."""
    if hunk.old.end - hunk.old.start > 2 * NEAR:
        return False
    before, after = hunk.old.of(old), hunk.new.of(new)
    start = common_length(before, 0, after, 0)
    keeps_words = {*_WORD.findall(before)} <= {*_WORD.findall(after)}
    return keeps_words and start + common_end(before, start, after, start) == len(before)


def _as_it_was(line: str, new: str, span: Span, *, sentences: bool) -> Span | None:
    alike = units_with(line[:_LONG_LINE], new, span, sentences=sentences)
    return next((unit for unit in alike if _trimmed(unit.of(new)) == line), None)


def _closest(line: str, new: str, following: Iterable[Span]) -> tuple[Span, Correction] | None:
    """Which of the next few corrects the line with the least change, and how."""
    found = [(unit, item) for unit in islice(following, _LOOK_AHEAD) if (item := correction(line, unit.of(new)))]
    return min(found, key=lambda pair: (pair[1].words, pair[1].has_new_words), default=None)


def _trimmed(line: str) -> str:
    return line.rstrip().removesuffix(",")


def _between(old: str, new: str, starts: tuple[int, int], ends: tuple[int, int]) -> list[Edit]:
    blank, added = Span(starts[0], ends[0]), Span(starts[1], ends[1])
    if blank.of(old) == added.of(new):
        return []
    return [Edit(Action.ADD if added.of(new).strip() else Action.TIDY, blank, added)]
