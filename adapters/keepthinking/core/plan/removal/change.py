"""How the prompt, or the memory, has changed since the last call, and which parts of it are to be sent turn-scoped."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ...prompt.diff import Span, merged, sentences_of
from ...prompt.edits import Action, Edit, joined, removals
from ...prompt.outline import NEAR, Outline, is_only_tags
from ...prompt.text import Text
from ...records.record import Kind
from ..desired import Desired
from ..plan import MOST_CLEARED_BYTES

_MOST_NEW_PARTS = 4


@dataclass(frozen=True)
class Change:
    kind: Kind
    old: Text
    desired: Desired

    @cached_property
    def _new(self) -> Text:
        return self.old.matched(self.desired.texts[self.kind])

    @cached_property
    def removals(self) -> list[Edit]:
        """From the lasting text. What leaves a changing part lapses by itself."""
        return removals(self.desired.compare(self.kind, self.old.lasting, self._new.lasting))

    @property
    def takes_from_a_part(self) -> bool:
        return bool(self.old.parts and removals(self.desired.compare(self.kind, self.old.whole, self._new.whole)))

    def takes_from(self, earlier: str) -> bool:
        """Whether an earlier lasting text holds anything that is gone now."""
        found = self.desired.compare(self.kind, earlier, self._new.whole)
        if removals(found):
            return True
        # A similar new line may seem to correct one that has been removed.
        changed = _sentences(earlier, (e.old for e in found)) - _sentences(self._new.whole, (e.new for e in found))
        return bool(changed and changed & _sentences(self.old.lasting, (edit.old for edit in self.removals)))

    @cached_property
    def _passages(self) -> list[Span]:
        """Text that the adapter knows to be retrieved for this call."""
        outline, passages = Outline(self._new.whole), self.desired.options.passages.strip()
        if not (passages and self.desired.can_clear and self.kind == Kind.PROMPT) or passages not in outline.text:
            return []
        lines = outline.anchored(Span(at := outline.text.index(passages), at + len(passages)))
        return [outline.widened(lines) if outline.fences(lines) else lines]

    def parts_as_before(self) -> list[Span]:
        covered = all(any(span.touches(part) for part in self._new.spans) for span in self._passages)
        return self._new.spans if covered else self.parts_beside(self.old.lasting)

    def parts_beside(self, lasting: str) -> list[Span]:
        """With this text staying on the wire: what it lacks where there has been a part or a removal."""
        places = [*self._new.spans, *self._passages, *(self._new.in_whole(edit.new) for edit in self.removals)]
        outline = Outline(self._new.whole)
        found = self.desired.compare(self.kind, lasting, self._new.whole) if places else ()
        added = [edit.new for edit in found if edit.action == Action.ADD and outline.is_whole_lines(edit.new)]
        empty = [Span(place.start, place.start) for place in places if not any(map(place.touches, added))]
        return merged([*empty, *(span for span in added if any(map(span.touches, places)))])

    def parts_widened(self) -> list[Span]:
        """With no text that has to stay: all that is likely to go on changing."""
        outline, old = Outline(self._new.whole), self.old.lasting
        gone = {self._new.in_whole(edit.new): edit.old for edit in joined(self.removals, _MOST_NEW_PARTS)}
        if 2 * sum(span.end - span.start for span in gone) > MOST_CLEARED_BYTES:  # too much to be sent twice
            return []
        grown = [outline.widened(span, was.of(old)) for span, was in gone.items()]
        parts = merged([*self._new.spans, *self._passages, *grown], NEAR if grown else 0)
        # A fence round nothing else, such as `<memory>`, leaves along with the last thing in it.
        return [Span(0, len(outline.text))] if grown and is_only_tags(Text.of(outline.text, parts).lasting) else parts


def _sentences(text: str, spans: Iterable[Span]) -> set[str]:
    """Without their digits, so that a clock beside a removed line isn't taken to be gone with it."""
    return {sentence.strip() for span in spans for sentence in sentences_of(re.sub(r"\d", "", span.of(text)))}
