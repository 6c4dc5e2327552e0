"""Follows one agent's records through a history, to find the updates and the summary that still hold.

The application's messages are the authority. A record holds only while the messages before it are the ones that it
was made after, and the updates before it are the ones that it was built on. That depends only on what comes earlier,
which is why a longer history always gives a longer request with the same start.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from ..records.digests import short
from ..records.record import BASE_ID_LENGTH, Anchor, Flag, Position, Record, Summary, Update
from ..report import Cause
from .history import NOWHERE, Break, Found, PastUpdate
from .turn import Turn


@dataclass
class SoFar:
    """What all agents share, part of the way through the history."""

    turns: list[Turn] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)
    first: Position = Position(0)
    position: Position = Position(0)
    anchor: Anchor | None = None
    unreadable_at: Position = NOWHERE
    any_in_place: bool = False
    opens_with_summary: bool = False  # of the API's own


@dataclass
class Lineage:
    shared: SoFar
    agent: int
    updates: list[PastUpdate] = field(default_factory=list)
    versions: dict[str, tuple[Position, Any]] = field(default_factory=dict)
    state: str = ""
    base_since: Position = Position(0)
    summary: Summary | None = None
    summary_made_at: Position = NOWHERE
    retired_before: Position = NOWHERE
    latest: Found | None = None
    latest_in_place: Record | None = None
    broken: Break | None = None

    def __post_init__(self) -> None:
        if anchor := self.shared.anchor:
            self.summary = anchor.summary
            self.versions = {id_: (NOWHERE, content) for id_, content in anchor.versions.items()}
            if anchor.agent == self.agent and anchor.state:
                self.state = anchor.state
                self.updates.append(PastUpdate(Position(0), anchor.state, anchor.update))

    def follow(self, record: Record, in_place: bool) -> Record:
        """Apply what the record says. Returns the record by which its reply's thinking is to be judged."""
        usual = in_place and record.parent_state == self.state and not record.is_eventful
        if usual and record.summary_id == (self.summary.id if self.summary else ""):
            self.broken = None
        else:
            self._end_what_it_ends(record, in_place)
            self._take_summary(record.summary)
            stored = [item for item in record.update.messages if item.is_turn_scoped and item.content is not None]
            self.versions |= {item.target: (self.shared.position, item.content) for item in stored}
            self.broken = self._take_update(record) if in_place else self.broken or self._blame_edit(record)
        if in_place:
            self.latest_in_place = record
        self.latest = Found(self.shared.position, record)
        if self.broken and not self.state and self._may_be_valid_anyway(record, in_place):
            self.broken = None
            return record.untracked
        return record

    def _end_what_it_ends(self, record: Record, in_place: bool) -> None:
        # After a restart the old prompt is never sent again, even if a message from before the restart is edited.
        # But a reply that was copied in from another conversation has given up nothing, and restarts nothing here.
        if not (in_place or record.given_up or record.summary_id):
            return
        if Flag.SUMMARIES_RETIRED in record.flags:
            self.summary = self.shared.anchor.summary if self.shared.anchor else None
            self.summary_made_at, self.retired_before = NOWHERE, self.shared.position
        other_base = self.state and record.parent_state[:BASE_ID_LENGTH] != self.state[:BASE_ID_LENGTH]
        if record.update.base is not None or other_base:
            self.updates, self.versions, self.state, self.base_since = [], {}, "", self.shared.position
        # A rewind that is out of its place needn't count, because the removed text is found again.
        states = [item.state for item in self.updates] if in_place and Flag.REWOUND in record.flags else []
        if record.parent_state in states:
            del self.updates[states.index(record.parent_state) + 1 :]
            self.state = record.parent_state

    def _take_summary(self, summary: Summary | None) -> None:
        shared, start = self.shared, self.summary.cut if self.summary else self.shared.first
        covers_a_start = summary and start <= summary.cut <= shared.position
        if summary and covers_a_start and summary.covers == short(shared.digests[summary.cut - shared.first], 16):
            self.summary, self.summary_made_at = summary, shared.position

    def _take_update(self, record: Record) -> Break | None:
        """Returns why the record doesn't hold, if it doesn't."""
        shared, anchor = self.shared, self.shared.anchor
        same_summary = record.summary_id == (self.summary.id if self.summary else "")
        if anchor and self.summary_made_at < 0 and not same_summary:  # pruning has kept it from before the summary
            if anchor.agent != self.agent:
                return Break(Cause.PRUNED_BY_ANOTHER_AGENT, shared.first)
            same_summary = True
        builds_on_ours = record.update.base is not None or record.parent_state == self.state
        if same_summary and builds_on_ours and (update := self._with_contents(record.update)) is not None:
            if update:
                self.updates.append(PastUpdate(shared.position, record.state, update))
            self.state = record.state
            return None
        if shared.unreadable_at >= 0:
            return self.broken or Break(Cause.SECRET_OR_SCOPE_CHANGED, shared.unreadable_at)
        return self.broken or Break(Cause.RECORD_MISSING, shared.position)

    def _with_contents(self, update: Update) -> Update | None:
        """Each version of a turn-scoped message is stored once. None if the record that has one is gone."""
        if not (left_out := {message.target for message in update.messages if message.content is None}):
            return update
        if not left_out <= self.versions.keys():
            return None
        filled = [m._replace(content=self.versions[m.target][1]) if m.content is None else m for m in update.messages]
        return replace(update, messages=tuple(filled))

    def _may_be_valid_anyway(self, record: Record, in_place: bool) -> bool:
        """Whether the API should judge thinking whose base we don't have."""
        if in_place:  # only the record with the base is gone, and the prompt may be unchanged
            pruned_by_another = self.shared.anchor is not None and self.shared.anchor.agent != self.agent
            summarised = record.summary or record.summary_id or self.summary_made_at >= 0 or pruned_by_another
            return not record.update and not summarised
        return self.shared.opens_with_summary and record.position > self.shared.position  # compacted by hand

    def _blame_edit(self, record: Record) -> Break:
        shared = self.shared
        one_fewer = record.position == shared.position + 1 and Flag.SECOND_USER_MESSAGE in record.flags
        tags = record.recent_tags[:-2]
        if one_fewer and "".join(turn.tag for turn in shared.turns[-len(tags) // 2 :]) == tags:
            return Break(Cause.MESSAGE_NOT_STORED, shared.position)
        if not shared.any_in_place and record.position > shared.position:
            anchor_shut = shared.unreadable_at == 0 and shared.turns[0].role == "user"
            return Break(Cause.SECRET_OR_SCOPE_CHANGED if anchor_shut else Cause.HISTORY_TRIMMED, shared.first)
        return Break(Cause.HISTORY_EDITED, self.latest_in_place.position if self.latest_in_place else shared.first)
