"""Sorts the differences between two texts into additions, corrections and removals."""

from bisect import bisect_left
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from . import values
from .diff import Hunk, Span, hunks, units

_MOST_CORRECTIONS = 16  # more lines than this are state, which is better read as it stands
_LOOK_AHEAD = 24


class Action(Enum):
    ADD = auto()
    CORRECT = auto()
    REMOVE = auto()  # or replace more than a value
    TIDY = auto()  # blank lines, or a comma or space at a line's end: not worth a word


class Edit(NamedTuple):
    action: Action
    old: Span
    new: Span
    correction: values.Correction | None = None


def edits(old: str, new: str, *, has_values: bool = True, over_time: bool = False) -> list[Edit]:
    """Without `has_values`, a line may only grow. `over_time`, the limit on words is for each line, not for all."""
    found: list[tuple[Hunk, list[Edit] | None]] = []
    room = _MOST_CORRECTIONS
    for hunk in hunks(old, new):
        aligned = _aligned(old, new, hunk, room, has_values=has_values)
        room -= sum(edit.action == Action.CORRECT for edit in aligned or ())
        found.append((hunk, aligned))
    words = [sum(edit.correction.words for edit in aligned or () if edit.correction) for _, aligned in found]
    too_many = sum(words) > values.MOST_WORDS and not over_time
    return [
        edit
        for (hunk, aligned), count in zip(found, words, strict=True)
        for edit in (aligned if aligned is not None and not (too_many and count) else [Edit(Action.REMOVE, *hunk)])
    ]


def removals(found: Sequence[Edit]) -> list[Edit]:
    return [edit for edit in found if edit.action == Action.REMOVE]


def _aligned(old: str, new: str, hunk: Hunk, room: int, *, has_values: bool) -> list[Edit] | None:
    """Finds each old line among the new ones, in order, as it was or corrected. None if one isn't there."""
    before, after = units(old, hunk.old), units(new, hunk.new)
    places: dict[str, list[int]] = {}
    for index, unit in enumerate(after if before else ()):
        places.setdefault(_trimmed(unit.of(new)), []).append(index)
    result: list[Edit] = []
    done, index = (hunk.old.start, hunk.new.start), 0
    for unit in before:
        same, correction = places.get(_trimmed(unit.of(old)), []), None
        if (at := bisect_left(same, index)) < len(same):
            index = same[at]
        else:
            tried = (
                (i, values.correction(unit.of(old), after[i].of(new))) for i in range(len(after))[index:][:_LOOK_AHEAD]
            )
            index, correction = next((pair for pair in tried if pair[1]), (0, None))
            room -= 1
            if (
                not correction
                or room < 0
                or not (has_values or correction.only_adds)
                or values.has_twin(correction, old)
            ):
                return None
        result += _between(old, new, done, (unit.start, after[index].start))
        if unit.of(old) != after[index].of(new):
            result.append(Edit(Action.CORRECT if correction else Action.TIDY, unit, after[index], correction))
        done, index = (unit.end, after[index].end), index + 1
    return result + _between(old, new, done, (hunk.old.end, hunk.new.end))


def _trimmed(line: str) -> str:
    return line.rstrip().removesuffix(",")


def _between(old: str, new: str, starts: tuple[int, int], ends: tuple[int, int]) -> list[Edit]:
    blank, added = Span(starts[0], ends[0]), Span(starts[1], ends[1])
    if blank.of(old) == added.of(new):
        return []
    return [Edit(Action.ADD if added.of(new).strip() else Action.TIDY, blank, added)]
