"""Sorts the differences between two texts into additions, corrections and removals."""

from bisect import bisect_left
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from .diff import Hunk, Span, hunks, pieces, units
from .values import MOST_WORDS, Correction, correction

_MOST_CORRECTIONS = 16  # more lines than this are state, which is better read as it stands
_LOOK_AHEAD = 24  # lines
_LONG_LINE = 400  # characters; such lines are compared sentence by sentence


class Action(Enum):
    ADD = auto()
    CORRECT = auto()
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


@lru_cache(maxsize=16)  # several steps of a call ask for the same two texts
def edits(old: str, new: str, has_values: bool = True, most_words: float = MOST_WORDS) -> Sequence[Edit]:
    """Without `has_values`, a line may only grow. `most_words` is the limit for all lines together."""
    found: list[tuple[Hunk, list[Edit]]] = []
    room = _MOST_CORRECTIONS
    for hunk in hunks(old, new):
        aligned = _aligned(old, new, hunk, room, has_values) or [Edit(Action.REMOVE, *hunk)]
        room -= sum(edit.action == Action.CORRECT for edit in aligned)
        found.append((hunk, aligned))
    if sum(edit.words for _, aligned in found for edit in aligned) > most_words:
        found = [(h, [Edit(Action.REMOVE, *h)] if any(e.words for e in aligned) else aligned) for h, aligned in found]
    return [edit for _, aligned in found for edit in aligned]


def removals(found: Sequence[Edit]) -> list[Edit]:
    return [edit for edit in found if edit.action == Action.REMOVE]


def _aligned(old: str, new: str, hunk: Hunk, room: int, has_values: bool) -> list[Edit] | None:
    """Finds each old line among the new ones, in order, as it was or corrected. None if one isn't there."""
    sentences = max(map(len, pieces(hunk.old.of(old) + hunk.new.of(new)))) > _LONG_LINE
    after = units(new, hunk.new, sentences=sentences)
    places: dict[str, list[int]] = {}
    for index, unit in enumerate(after):
        places.setdefault(_trimmed(unit.of(new)), []).append(index)
    result: list[Edit] = []
    done, index = (hunk.old.start, hunk.new.start), 0
    for unit in units(old, hunk.old, sentences=sentences):
        same, found = places.get(_trimmed(unit.of(old)), []), None
        if (at := bisect_left(same, index)) < len(same):
            index = same[at]
        else:
            skipped, found = _closest(unit.of(old), [line.of(new) for line in after[index : index + _LOOK_AHEAD]])
            index, room = index + skipped, room - 1
            if not found or room < 0 or (found.replaced and not has_values):
                return None
            if found.has_twin_in(old, sentences=sentences):
                return None
        result += _between(old, new, done, (unit.start, after[index].start))
        if unit.of(old) != after[index].of(new):
            result.append(Edit(Action.CORRECT if found else Action.TIDY, unit, after[index], found))
        done, index = (unit.end, after[index].end), index + 1
    return result + _between(old, new, done, (hunk.old.end, hunk.new.end))


def _closest(line: str, candidates: list[str]) -> tuple[int, Correction | None]:
    """Which of them corrects the line with the least change, and how."""
    found = [(index, item) for index, other in enumerate(candidates) if (item := correction(line, other))]
    return min(found, key=lambda pair: (pair[1].words, pair[1].has_new_words)) if found else (0, None)


def _trimmed(line: str) -> str:
    return line.rstrip().removesuffix(",")


def _between(old: str, new: str, starts: tuple[int, int], ends: tuple[int, int]) -> list[Edit]:
    blank, added = Span(starts[0], ends[0]), Span(starts[1], ends[1])
    if blank.of(old) == added.of(new):
        return []
    return [Edit(Action.ADD if added.of(new).strip() else Action.TIDY, blank, added)]
