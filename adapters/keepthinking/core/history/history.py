"""A history as `read.py` finds it: the application's turns, and what their records say is still on the wire."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, NewType, cast

from ..api.blocks import flattened, is_summary, listed_servers, without_mentions
from ..api.content import Json
from ..records.digests import short
from ..records.record import Position, Record, Summary, Update
from ..repairs.refused import Fix, fixed
from ..report import Cause
from .turn import Turn

MessageIndex = NewType("MessageIndex", int)
"""An index into the list that the caller gave, system messages included."""

NOWHERE = Position(-1)
SUMMARY_HEADING = "Summary of the earlier conversation, for reference:\n\n"
"""Starts a summary that goes as ordinary content, which any provider can read."""
_RECENT = 8


def positions(start: int, stop: int) -> Sequence[Position]:
    return cast(Sequence[Position], range(start, stop))


class PastUpdate(NamedTuple):
    """An earlier call's update that still holds, with the id of the state that it led to."""

    position: Position
    state: str
    update: Update


class Break(NamedTuple):
    """Why a record no longer holds, and the last position that is known to be sound."""

    cause: Cause
    position: Position


class Reply(NamedTuple):
    """An assistant turn with thinking."""

    position: Position
    turn: Turn
    record: Record | None
    broken: Break | None


class Found(NamedTuple):
    """A record, and the position that its reply has now."""

    position: Position
    record: Record

    @property
    def shift(self) -> int:
        return self.position - self.record.position


@dataclass(frozen=True)
class History:
    prompt: Sequence[Turn]
    app_messages: Sequence[tuple[Position, Turn]]
    """The application's later system messages."""
    turns: Sequence[Turn]
    """The user, tool and assistant messages. The first is at position `first`, which is 0 until some are pruned."""
    first: Position
    indexes: Sequence[MessageIndex]
    prompt_length: int
    digests: Sequence[bytes]
    """Of everything before each turn, and then of all of them."""
    format_1_digests: Sequence[bytes]
    """The same as record format 1 worked them out, as far as its last record."""
    unusual: Mapping[Position, Turn]
    unreadable_at: Position
    """The last turn whose record didn't open."""
    misplaced: Collection[Position]
    """The turns whose record doesn't show that they were made after the messages that now precede them."""

    agent: int
    """The one that this call is for. All that follows is that agent's alone."""
    replies: Sequence[Reply]
    set_aside: frozenset[Position]
    """The other agents' replies, which go without their thinking."""
    versions: Mapping[str, tuple[Position, Any]]
    """By id, where each turn-scoped message is stored, and its content."""
    updates: Sequence[PastUpdate]
    """The base, then each later update."""
    base_since: Position
    """Thinking before this position was made under another base."""
    summary: Summary | None
    summary_made_at: Position
    pruned_summary: Summary | None
    """The one that has replaced its messages, which makes it content."""
    threshold_summaries: Mapping[Position, Record | None]
    """The turns in which the API has put a summary of its own. One that has to be taken as content has no record."""
    summaries_were_retired: bool
    latest: Found | None
    latest_in_place: Record | None
    """The last record that still follows the messages that it was made after."""
    fixes: tuple[Fix, ...] = ()
    """Those that `turns` have had. The digests are of the application's own content."""

    @property
    def end(self) -> Position:
        return Position(self.first + len(self.turns))

    @property
    def start(self) -> Position:
        """The first position on the wire."""
        return self.summary.cut if self.summary else self.first

    @property
    def threshold_summary_at(self) -> Position:
        """Claude reads nothing before it."""
        return next(reversed([*self.threshold_summaries]), NOWHERE)

    @property
    def read_from(self) -> Position:
        """The first position that Claude reads."""
        return max(self.start, self.threshold_summary_at)

    @property
    def retirable_summary(self) -> Summary | None:
        return self.summary if self.start > self.first else None

    @property
    def summary_id(self) -> str:
        return self.summary.id if self.summary else ""

    @property
    def is_json(self) -> bool:
        return all(turn.is_json for _, turn in (*self.unusual.items(), *self.app_messages))

    @property
    def has_markers(self) -> bool:
        return any(turn.has_marker for _, turn in (*self.unusual.items(), *self.app_messages))

    @cached_property
    def called_tools(self) -> set[str]:
        return {b["name"] for turn in self.turns if turn.calls for b in turn.blocks if b["type"] == "tool_use"}

    @cached_property
    def last_user_turn(self) -> int:
        return next((p for p in reversed(positions(self.first, self.end)) if self.turn(p).role == "user"), NOWHERE)

    @cached_property
    def last_reply_at(self) -> Position | None:
        """This agent's, unless it opens the history."""
        replies = (at for at in reversed(positions(self.first + 1, self.end)) if self.turn(at).role == "assistant")
        return next((at for at in replies if at not in self.set_aside), None)

    @property
    def format_1_until(self) -> Position:
        """The last reply that the first release made."""
        count = len(self.format_1_digests) - 1
        return Position(self.first + count - 1) if count else NOWHERE

    @cached_property
    def cites(self) -> bool:
        """Whether a document has citations on, which all then must."""
        documents = (b for turn in self.turns for b in flattened(turn.blocks) if b.get("type") == "document")
        return any((block.get("citations") or {}).get("enabled") for block in documents)

    def with_fixes(self, fixes: Sequence[Fix]) -> "History":
        turns, unusual = list(self.turns), dict(self.unusual)
        for at in map(Position, {fix.position for fix in fixes if fix.position >= self.first}):
            old = self.turn(at)
            new = old.with_blocks(fixed(old.blocks, [fix for fix in fixes if fix.position == at]))
            turns[at - self.first] = new = replace(new, digest=old.digest)
            unusual |= {at: new} if at in unusual else {}
        return replace(self, turns=turns, unusual=unusual, fixes=(*self.fixes, *fixes))

    def questions_since(self, position: int) -> int:
        return sum(turn.is_question for turn in self.turns[max(position - self.first, 0) :])

    def turn(self, position: int) -> Turn:
        return self.turns[position - self.first]

    def between(self, start: int, stop: int) -> Iterable[tuple[Position, Turn]]:
        return zip(positions(start, stop), self.turns[start - self.first : stop - self.first], strict=True)

    def index(self, position: int) -> MessageIndex:
        return self.indexes[min(max(position - self.first, 0), len(self.indexes) - 1)]

    def number(self, position: int) -> int:
        """The index that users know: an agent adds the system prompt to the list that they store."""
        return self.index(position) - self.prompt_length

    def digest(self, position: int) -> str:
        return short(self.digests[position - self.first], 16)

    def recent_tags(self) -> str:
        """Back to the last reply with thinking, whose own record accounts for what is before it."""
        since = self.replies[-1].position - self.first if self.replies else 0
        return "".join([turn.tag for turn in self.turns[max(since, len(self.turns) - _RECENT) :]])

    def unusual_on_wire(self, base: Json) -> dict[Position, Turn]:
        """Without summaries that aren't in use, or mentions of tools that were gone when `base` was frozen."""
        turns = {position: turn for position, turn in self.unusual.items() if position >= self.start}
        before, tools, servers = base.get("gone") or (0, (), ())
        for position, turn in turns.items():
            if turn.has_summary and position not in self.threshold_summaries:
                turn = turns[position] = turn.with_blocks([block for block in turn.blocks if not is_summary(block)])
            if position < before and (turn.found_tools or listed_servers(turn.blocks)):
                turns[position] = turn.with_blocks(without_mentions(turn.blocks, tools, servers))
        return turns

    def locate_edit(self, reply: Reply, sound: Position) -> Position:
        """The first position, from `sound` on, where the history differs from the one that `reply` was made after."""
        if reply.record is None:
            return sound
        tags, made_at = reply.record.recent_tags, reply.record.position
        if sound > self.first and sound >= made_at:  # it was made in some other conversation
            return reply.position
        known_from, until = made_at - len(tags) // 2, min(reply.position, made_at)
        for position in positions(max(sound, known_from), until):
            if not tags.startswith(self.turn(position).tag, 2 * (position - known_from)):
                return position
        return until if known_from <= sound and made_at != reply.position else sound
