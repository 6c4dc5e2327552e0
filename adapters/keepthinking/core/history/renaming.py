"""Lets a record of format 1 be judged like any other, though that format hashed all but ASCII in another way.

Each format's digests follow from the messages alone, so the two can be mixed in any order.
"""

from dataclasses import replace

from ..frozen import made
from ..records.digests import NO_HISTORY, chained, short
from ..records.record import Record
from .turn import Turn


class Renaming:
    """Follows a history, and learns today's digest or id for each that format 1 gave it."""

    def __init__(self) -> None:
        self.digests = [NO_HISTORY]  # as `History.digests`, in format 1
        self._today: dict[str, str] = {}

    def add(self, turn: Turn, history_before: bytes) -> None:
        digest, thinking_ids, _ = turn.format_1_identity
        self._today |= {short(self.digests[-1]): short(history_before), short(digest, 2): turn.tag}
        self._today.update(zip(thinking_ids, turn.thinking_ids, strict=True))
        self.digests.append(chained(self.digests[-1], digest))

    def _renamed(self, name: str) -> str:
        """The name of something that has been edited or removed stays, and so matches nothing."""
        return self._today.get(name, name)

    def applied_to(self, record: Record) -> Record:
        """For the turn that was added last."""
        tags, summary = record.recent_tags, record.summary
        renamed = {
            "history_digest": self._renamed(record.history_digest),
            "recent_tags": "".join(self._renamed(tags[at : at + 2]) for at in range(0, len(tags), 2)),
            "thinking_ids": list(map(self._renamed, record.thinking_ids)),
            "previous_thinking_id": self._renamed(record.previous_thinking_id),
            "summary": summary and replace(summary, covers=self._renamed(summary.covers)),
        }
        return made(Record, vars(record) | renamed)  # `replace` would lose the state that it was loaded with
