"""Opens the records in a list of turns, and gives the history as each agent has it."""

from collections.abc import MutableMapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ..api.content import Json
from ..records import lost_fields
from ..records.digests import NO_HISTORY, chained, from_short, short
from ..records.record import Anchor, Position, Record
from ..repairs.refused import Fix
from ..seal import Sealer
from .history import SUMMARY_HEADING, History, MessageIndex, Reply
from .lineage import Lineage, SoFar
from .renaming import Renaming
from .turn import Turn, is_format_1


class Opened(NamedTuple):
    sealer: Sealer
    record: Record | Anchor | None
    restored: Turn | None = None  # the turn as the API sent it, if the framework has changed its form
    history_digest: bytes = b""


class Histories:
    """Reads the list once, when it is built."""

    def __init__(self, given: Sequence[Turn], sealer: Sealer, opened: MutableMapping[Turn, Opened]) -> None:
        """`opened` is a cache of the records that earlier calls have opened."""
        self._shared = shared = SoFar(digests=[NO_HISTORY])
        self._prompt: list[Turn] = []
        self._prompt_length = next((i for i, turn in enumerate(given) if turn.role in ("user", "assistant")), 0)
        self._app_messages: list[tuple[Position, Turn]] = []
        self._indexes: list[MessageIndex] = []
        self._unusual: dict[Position, Turn] = {}
        self._replies: list[Reply] = []
        self._misplaced: set[Position] = set()
        self._threshold_summaries: dict[Position, Record | None] = {}
        self._lineages: dict[int, Lineage] = {}
        self._agents: dict[Position, int] = {}  # of each reply that has a record
        of_format_1 = [index for index, turn in enumerate(given) if turn.stored and is_format_1(turn.stored)]
        self._renaming, self._last_of_format_1 = Renaming(), max(of_format_1, default=-1)
        for index, turn in enumerate(given):
            if turn.role == "system":
                if (shared.turns or shared.anchor) and not turn.memory:
                    self._app_messages.append((shared.position, turn))
                else:
                    self._prompt.append(turn)
            elif turn.stored is not None:
                found = opened.get(turn)
                if found is None or found.sealer is not sealer:
                    found = opened[turn] = _open(turn, sealer)
                self._add_with_record(index, found.restored or turn, found)
            elif turn.role != "skip":
                self._add(index, turn)

    def _add_with_record(self, index: int, turn: Turn, opened: Opened) -> None:
        shared, record = self._shared, opened.record
        if isinstance(record, Record):
            in_place = opened.history_digest == shared.digests[-1]
            if index <= self._last_of_format_1:
                self._renaming.add(turn, shared.digests[-1])
                if is_format_1(turn.stored):
                    record = self._renaming.applied_to(record)
                    in_place = opened.history_digest == self._renaming.digests[-2]
            lineage = self._lineage(record.agent)
            judged_by = lineage.follow(record, in_place)
            self._agents[shared.position] = record.agent
            # The API's summary is content once the start that it stands for is gone, and wrong if that was edited.
            trimmed = not in_place and not shared.any_in_place and record.position > shared.position
            if turn.has_summary and (in_place or trimmed or not shared.turns):
                self._threshold_summaries[shared.position] = record if in_place else None
            shared.any_in_place |= in_place
            if not in_place:
                self._misplaced.add(shared.position)
            self._add(index, turn, Reply(shared.position, turn, judged_by, lineage.broken))
        elif record is None or shared.turns or shared.anchor:  # an anchor counts only if it opens the history
            shared.unreadable_at = shared.position if record is None else shared.unreadable_at
            self._misplaced.add(shared.position)
            self._add(index, turn)
        else:
            shared.anchor, shared.digests[0] = record, opened.history_digest
            shared.position = shared.first = record.summary.cut
            self._lineage(record.agent)
            self._renaming.digests[0] = from_short(record.covers_in_format_1 or record.summary.covers)

    def _add(self, index: int, turn: Turn, reply: Reply | None = None) -> None:
        shared, position = self._shared, self._shared.position
        if index <= self._last_of_format_1 and reply is None:
            self._renaming.add(turn, shared.digests[-1])
        if turn.is_unusual:
            self._unusual[position] = turn
            if turn.has_summary and reply is None:
                self._threshold_summaries[position] = None
            shared.opens_with_summary |= turn.has_summary and not shared.turns
        if turn.thinking_ids:
            self._replies.append(reply or Reply(position, turn, None, None))
        self._indexes.append(MessageIndex(index))
        shared.turns.append(turn)
        shared.digests.append(chained(shared.digests[-1], turn.digest))
        shared.position = Position(position + 1)

    def _lineage(self, agent: int) -> Lineage:
        if agent not in self._lineages:
            self._lineages[agent] = Lineage(self._shared, agent)
        return self._lineages[agent]

    @cached_property
    def _by_recency(self) -> list[int]:
        lineages = sorted(self._lineages.values(), key=lambda item: -item.latest.position if item.latest else 1)
        return [lineage.agent for lineage in lineages]

    @property
    def with_a_base(self) -> list[int]:
        """The most recent first."""
        return [agent for agent in self._by_recency if self._lineages[agent].updates]

    @property
    def without_a_base(self) -> int:
        """The latest agent that can't be known by its prompt, or else a new one."""
        return next((a for a in self._by_recency if not self._lineages[a].updates), max(self._lineages, default=-1) + 1)

    @cached_property
    def latest(self) -> History:
        return self._history(next(iter(self._by_recency), 0))

    def of(self, agent: int) -> History:
        return self.latest if agent == self.latest.agent else self._history(agent)

    def _history(self, agent: int) -> History:
        shared, lineage = self._shared, self._lineages.get(agent) or Lineage(self._shared, agent)
        set_aside = self._others_replies(agent) if self._lineages.keys() - {agent} else frozenset()
        history = History(
            prompt=self._prompt,
            app_messages=self._app_messages,
            turns=shared.turns,
            first=shared.first,
            indexes=self._indexes,
            prompt_length=self._prompt_length,
            digests=shared.digests,
            format_1_digests=self._renaming.digests,
            unusual=self._unusual,
            unreadable_at=shared.unreadable_at,
            misplaced=self._misplaced,
            agent=agent,
            replies=[r for r in self._replies if r.position not in set_aside] if set_aside else self._replies,
            set_aside=set_aside,
            versions=lineage.versions,
            updates=lineage.updates,
            base_since=lineage.base_since,
            summary=lineage.summary,
            summary_made_at=lineage.summary_made_at,
            pruned_summary=shared.anchor.summary if shared.anchor else None,
            threshold_summaries={
                position: record
                for position, record in self._threshold_summaries.items()
                if record is None or (record.agent == agent and position >= lineage.retired_before)
            },
            summaries_were_retired=lineage.retired_before >= 0,
            latest=lineage.latest,
            latest_in_place=lineage.latest_in_place,
        )
        fixes = lineage.latest_in_place.fixes if lineage.latest_in_place else ()
        return history.with_fixes([Fix(*fix) for fix in fixes]) if fixes else history

    def _others_replies(self, agent: int) -> frozenset[Position]:
        """A reply with no record falls to the agent that answered next."""
        owner, others = agent, set()
        for position in sorted({*self._agents, *(reply.position for reply in self._replies)}, reverse=True):
            if (owner := self._agents.get(position, owner)) != agent:
                others.add(position)
        return frozenset(others)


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
        return Opened(sealer, replace(anchor, summary=summary), None, from_short(summary.covers))
    record, restored = Record.load(data), None
    if turn.may_lack_fields and record.lost_fields:
        restored = turn.with_blocks(lost_fields.restore(turn.blocks, record.lost_fields))
    if turn.other_reading is not None:
        digest = (restored or turn).format_1_identity[0] if is_format_1(turn.stored) else (restored or turn).digest
        if short(digest, 6).startswith(record.content_digest):  # this copy is as it was made, so the other is edited
            restored = turn.with_blocks(turn.other_reading)
    return Opened(sealer, record, restored, from_short(record.history_digest))
