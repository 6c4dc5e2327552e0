"""Opens the records in a list of turns, and works out which of them still hold.

The application's messages are the authority. A record holds only while the messages before it are the ones that it
was made after, and the updates before it are the ones that it was built on. That depends only on what comes earlier
in the list, which is why a longer history always gives a longer request with the same start.
"""

from base64 import urlsafe_b64decode
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import NamedTuple

from ..api.blocks import is_summary
from ..api.content import Json
from ..records import lost_fields
from ..records.digests import short
from ..records.record import BASE_ID_LENGTH, Anchor, Position, Record, Summary
from ..report import Cause
from ..seal import Sealer
from .history import NOWHERE, SUMMARY_HEADING, Break, Found, History, MessageIndex, PastUpdate, Reply
from .turn import Turn

_DIGEST = 12


class Opened(NamedTuple):
    sealer: Sealer
    record: Record | Anchor | None
    restored: Turn | None = None  # the turn as the API sent it, if the framework has changed its form
    history_digest: bytes = b""


def read(given: Sequence[Turn], sealer: Sealer, opened: MutableMapping[Turn, Opened]) -> History:
    """`opened` is a cache of the records that earlier calls have opened."""
    reader = _Reader()
    for index, turn in enumerate(given):
        if turn.role == "system":
            reader.add_system_message(turn)
        elif turn.stored is not None:
            found = opened.get(turn)
            if found is None or found.sealer is not sealer:
                found = opened[turn] = _open(turn, sealer)
            reader.add_with_record(index, found.restored or turn, found)
        elif turn.role != "skip":
            reader.add(index, turn)
    prompt_length = next((i for i, turn in enumerate(given) if turn.role in ("user", "assistant")), 0)
    fields = {name: value for name, value in vars(reader).items() if name in History.__dataclass_fields__}
    return History(prompt_length=prompt_length, **fields)


@dataclass
class _Reader:
    """The fields of `History`, as they stand part of the way through the list."""

    prompt: list[Turn] = field(default_factory=list)
    app_messages: list[tuple[Position, Turn]] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    first: Position = Position(0)
    indexes: list[MessageIndex] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=lambda: [bytes(_DIGEST)])
    unusual: dict[Position, Turn] = field(default_factory=dict)
    replies: list[Reply] = field(default_factory=list)
    updates: list[PastUpdate] = field(default_factory=list)
    base_since: Position = Position(0)
    summary: Summary | None = None
    summary_made_at: Position = NOWHERE
    threshold_summary_at: Position = NOWHERE
    latest: Found | None = None
    latest_in_place: Record | None = None
    unreadable_at: Position = NOWHERE

    position: Position = Position(0)
    state: str = ""
    broken: Break | None = None

    def add_system_message(self, turn: Turn) -> None:
        if (self.turns or self.summary) and not turn.memory:
            self.app_messages.append((self.position, turn))
        else:
            self.prompt.append(turn)

    def add(self, index: int, turn: Turn, record: Record | None = None, in_place: bool = True) -> None:
        position = self.position
        if turn.is_unusual:
            if turn.has_summary and (in_place or not self.turns):
                self.threshold_summary_at = position
            elif turn.has_summary:  # it may quote what was edited
                turn = turn.with_blocks([block for block in turn.blocks if not is_summary(block)])
            self.unusual[position] = turn
        if turn.thinking_ids:
            self.replies.append(Reply(position, turn, record, self.broken if record else None))
        self.turns.append(turn)
        self.indexes.append(MessageIndex(index))
        self.digests.append(sha256(self.digests[-1] + turn.digest).digest()[:_DIGEST])
        self.position = Position(position + 1)

    def add_with_record(self, index: int, turn: Turn, opened: Opened) -> None:
        record = opened.record
        if isinstance(record, Record):
            in_place = opened.history_digest == self.digests[-1]
            self.add(index, turn, self._follow(record, in_place), in_place)
        elif record is None:
            self.unreadable_at = self.position
            self.add(index, turn, in_place=False)
        elif self.turns or self.summary:  # an anchor that doesn't open the history is an ordinary message
            self.add(index, turn)
        else:
            self.summary, self.state = record.summary, record.state
            self.updates = [PastUpdate(Position(0), record.state, record.update)] if record.state else []
            self.digests[0] = opened.history_digest
            self.position = self.first = record.summary.cut

    def _follow(self, record: Record, in_place: bool) -> Record:
        """Apply what the record says. Returns the record by which its reply's thinking is to be judged."""
        self._take_summary(record.summary)
        starts_afresh = record.update.base is not None
        # After a restart the old prompt is never sent again, even if a message from before the restart is edited.
        # But a reply that was copied in from another conversation has given up nothing, and restarts nothing here.
        if in_place or record.given_up or record.summary_id:
            other_base = self.state and record.parent_state[:BASE_ID_LENGTH] != self.state[:BASE_ID_LENGTH]
            if starts_afresh or other_base:
                self.updates, self.state, self.base_since = [], "", self.position
        if not in_place:
            self.broken = self.broken or self._blame_edit(record)
        elif self._same_summary(record) and (starts_afresh or record.parent_state == self.state):
            if record.update:
                self.updates.append(PastUpdate(self.position, record.state, record.update))
            self.state, self.broken = record.state, None
        elif self.unreadable_at >= 0:
            self.broken = self.broken or Break(Cause.SECRET_OR_SCOPE_CHANGED, self.unreadable_at)
        else:
            self.broken = self.broken or Break(Cause.RECORD_MISSING, self.position)
        if in_place:
            self.latest_in_place = record
        self.latest = Found(self.position, record)
        if self.broken and not self.state and self._may_be_valid_anyway(record, in_place):
            self.broken = None
            return record.untracked
        return record

    def _take_summary(self, summary: Summary | None) -> None:
        start = self.summary.cut if self.summary else self.first
        covers_a_start = summary and start <= summary.cut <= self.position
        if summary and covers_a_start and summary.covers == short(self.digests[summary.cut - self.first], 16):
            self.summary, self.summary_made_at = summary, self.position

    def _same_summary(self, record: Record) -> bool:
        # The turns that pruning has kept were made under earlier summaries, which are gone.
        pruned = self.summary_made_at < 0 < self.first
        return pruned or record.summary_id == (self.summary.id if self.summary else "")

    def _may_be_valid_anyway(self, record: Record, in_place: bool) -> bool:
        """Whether the API should judge thinking whose base we don't have."""
        if in_place:  # only the record with the base is gone, and the prompt may be unchanged
            return not record.changes_the_wire and not record.summary_id and self.summary is None
        return self.threshold_summary_at == 0 and record.position > self.position  # the application compacted by hand

    def _blame_edit(self, record: Record) -> Break:
        if self.latest_in_place is None and record.position > self.position:
            anchor_shut = self.unreadable_at == 0 and self.turns[0].role == "user"
            return Break(Cause.SECRET_OR_SCOPE_CHANGED if anchor_shut else Cause.HISTORY_TRIMMED, self.first)
        return Break(Cause.HISTORY_EDITED, self.latest_in_place.position if self.latest_in_place else self.first)


def _open(turn: Turn, sealer: Sealer) -> Opened:
    data: Json | None = sealer.open(turn.stored or "")
    if data is None or ("anchor" in data) == (turn.role == "assistant"):
        return Opened(sealer, None)
    if "anchor" in data:
        anchor = Anchor.load(data)
        text = "".join(block.get("text", "") for block in turn.blocks).removeprefix(SUMMARY_HEADING)
        summary = replace(anchor.summary, block={**anchor.summary.block, "content": text})
        if summary.id != anchor.summary_id or len(turn.blocks) != 1:
            return Opened(sealer, Record())  # edited, so it is an ordinary message whose record is out of place
        return Opened(sealer, replace(anchor, summary=summary), None, urlsafe_b64decode(summary.covers))
    record, restored = Record.load(data), None
    if turn.may_lack_fields and record.lost_fields:
        restored = turn.with_blocks(lost_fields.restore(turn.blocks, record.lost_fields))
    original = short((restored or turn).digest, len(record.content_digest)) == record.content_digest
    if turn.other_reading is not None and original:  # so the other copy holds the application's edit
        restored = turn.with_blocks(turn.other_reading)
    return Opened(sealer, record, restored, urlsafe_b64decode(record.history_digest))
