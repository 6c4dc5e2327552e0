"""How the prompt, or the memory, has changed since the last call, and which parts of it are to be sent turn-scoped."""

import re
from dataclasses import dataclass
from functools import cached_property

from ...prompt.diff import Span, merged, pieces
from ...prompt.edits import Action, Edit, removals
from ...prompt.outline import NEAR, Outline
from ...prompt.text import Text
from ...records.record import Kind
from ..texts import compare


@dataclass(frozen=True)
class Change:
    kind: Kind
    old: Text
    whole: str
    passages: str
    """Text in it that the adapter knows to be retrieved for this call."""

    @cached_property
    def _new(self) -> Text:
        return self.old.matched(self.whole)

    @cached_property
    def removals(self) -> list[Edit]:
        """From the lasting text. What leaves a changing part lapses by itself."""
        return removals(compare(self.kind, self.old.lasting, self._new.lasting))

    @property
    def takes_from_a_part(self) -> bool:
        return bool(self.old.parts and removals(compare(self.kind, self.old.whole, self.whole)))

    def takes_from(self, earlier: str) -> bool:
        """Whether an earlier lasting text holds anything that is gone now."""
        # The second test is for a removed line that a similar new one would seem to correct.
        return bool(removals(compare(self.kind, earlier, self.whole))) or not self._gone.isdisjoint(_lines(earlier))

    @cached_property
    def _gone(self) -> set[str]:
        return _lines("".join(edit.old.of(self.old.lasting) for edit in self.removals)) - _lines(self.whole)

    @cached_property
    def _passages(self) -> list[Span]:
        if not self.passages or (at := self.whole.find(self.passages)) < 0:
            return []
        outline = Outline(self.whole)
        lines = outline.anchored(Span(at, at + len(self.passages)))
        return [outline.widened(lines) if outline.fences(lines) else lines]

    def parts_as_before(self) -> list[Span]:
        covered = all(any(span.touches(part) for part in self._new.spans) for span in self._passages)
        return self._new.spans if covered else self.parts_beside(self.old.lasting)

    def parts_beside(self, lasting: str) -> list[Span]:
        """With this text staying on the wire: what it lacks where there has been a part or a removal."""
        places = [*self._new.spans, *self._passages, *(self._new.in_whole(edit.new) for edit in self.removals)]
        outline, found = Outline(self.whole), compare(self.kind, lasting, self.whole) if places else ()
        added = [edit.new for edit in found if edit.action == Action.ADD and outline.is_whole_lines(edit.new)]
        parts = [
            [span for span in added if span.touches(place)] or [Span(place.start, place.start)] for place in places
        ]
        return merged([span for spans in parts for span in spans])

    def parts_widened(self) -> list[Span]:
        """With no text that has to stay: all that is likely to go on changing."""
        outline, old = Outline(self.whole), self.old.lasting
        grown = [outline.widened(self._new.in_whole(edit.new), edit.old.of(old)) for edit in self.removals]
        return merged([*self._new.spans, *self._passages, *grown], NEAR if grown else 0)


def _lines(text: str) -> set[str]:
    """Without their digits, so that a clock beside a removed line isn't taken to be gone with it."""
    return {line for line in pieces(re.sub(r"\d", "", text)) if line.strip()}
