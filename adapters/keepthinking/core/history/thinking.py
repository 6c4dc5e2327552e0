"""Which thinking blocks are sent, and why the others are not. A block that has been left out stays out."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..records.record import Flag, Position, model_tag
from ..report import Cause, Loss
from .history import NOWHERE, Break, History, Reply, positions

Runs = Mapping[Position, int]
"""For some replies, how many of their runs of thinking are still sent."""
_Losses = Counter[tuple[Cause, int | None]]


@dataclass(frozen=True)
class Thinking:
    history: History
    sent: Mapping[Position, Reply]
    given_up: Runs
    lost: _Losses = field(default_factory=Counter)
    """The blocks that this call is the first to leave out, by cause and message."""

    @cached_property
    def read(self) -> list[Reply]:
        """The replies whose thinking Claude is to read."""
        start = self.history.read_from
        return [reply for reply in self.sent.values() if reply.position >= start]

    @cached_property
    def needs_protection(self) -> bool:
        """Whether any of it is, or may be, bound to what precedes it."""
        return any(map(is_bound, reversed(self.read)))

    @property
    def losses(self) -> tuple[Loss, ...]:
        return tuple(Loss(cause, blocks, message) for (cause, message), blocks in self.lost.items())

    @property
    def blocks_read(self) -> int:
        given_up = self.given_up
        return sum([sum(turn.run_lengths[: given_up.get(position)]) for position, turn, _, _ in self.read])

    @property
    def last_id(self) -> str:
        return self.read[-1].turn.thinking_ids[self._runs(self.read[-1]) - 1] if self.read else ""

    def may_be_from_another_model(self, model: str) -> bool:
        tag = model_tag(model)
        return any(is_bound(reply) or (reply.record and reply.record.model_tag != tag) for reply in self.sent.values())

    def _runs(self, reply: Reply) -> int:
        return self.given_up.get(reply.position, len(reply.turn.thinking_ids))

    def without(self, keeping: Runs, cause: Cause, blamed: Position | None = None) -> "Thinking":
        """Give up all but so many runs of these replies."""
        sent, given_up, lost = dict(self.sent), dict(self.given_up), self.lost.copy()
        for position, runs in keeping.items():
            reply = sent.get(position)
            if reply is not None and runs < (before := self._runs(reply)):
                given_up[position] = runs
                if not runs:
                    del sent[position]
                _count(lost, self.history, reply, slice(runs, before), cause, blamed)
        return Thinking(self.history, sent, given_up, lost)

    def without_bound(self, cause: Cause, *, unbound_too: bool = False) -> "Thinking":
        return self.without({at: 0 for at, reply in self.sent.items() if unbound_too or is_bound(reply)}, cause)

    def without_blank(self, cause: Cause) -> "Thinking":
        """Give up the thinking of each reply in which it is only a signature, without text."""
        blank = [at for at, reply in self.sent.items() if not any(b.get("thinking") for b in reply.turn.blocks)]
        return self.without(dict.fromkeys(blank, 0), cause)

    def missing(self, expected: int, cause: Cause, blamed: Position) -> "Thinking":
        """For a history that is known to have had so many blocks."""
        count = expected - self.blocks_read - self.lost.total()
        return replace(self, lost=self.lost + Counter({(cause, self.history.number(blamed)): count}))

    def blaming(self, cause: Cause) -> "Thinking":
        """For a history that we have edited ourselves."""
        lost = {(cause if was == Cause.HISTORY_EDITED else was, at): blocks for (was, at), blocks in self.lost.items()}
        return replace(self, lost=Counter(lost))

    def moved_to(self, history: History) -> "Thinking":
        """For the same turns with other summaries or updates. Thinking that a summary had covered doesn't return."""
        if history.read_from >= self.history.read_from:
            return replace(self, history=history)
        covered = {reply.position: 0 for reply in history.replies if reply.position < self.history.read_from}
        sent = {position: reply for position, reply in self.sent.items() if position not in covered}
        return Thinking(history, sent, {**self.given_up, **covered}, self.lost)

    def without_unverified(self) -> "Thinking":
        """A block is damaged. The error can't be trusted to say which, but records vouch for the earliest ones."""
        first = next((reply.position for reply in self.read if reply.record is None), NOWHERE)
        return self.without({position: 0 for position in self.sent if position >= first}, Cause.INVALID_SIGNATURE)

    def ranges(self) -> list[list[int]]:
        """`given_up` as a record stores it. A range may span any position whose thinking isn't sent."""
        start = self.history.start
        given_up = {position: runs for position, runs in self.given_up.items() if position >= start}
        ranges: list[list[int]] = []
        extends = False
        for position in sorted({*given_up, *self.sent}) if given_up else ():
            runs = given_up.get(position)
            if runs == 0 and extends:
                ranges[-1][1] = position
            elif runs is not None:
                ranges.append([position, position, runs])
            extends = runs == 0
        return ranges


def predict(history: History) -> Thinking:
    """The thinking that the records show to be valid, or can't rule out."""
    sent: dict[Position, Reply] = {}
    given_up: dict[Position, int] = {}
    lost: _Losses = Counter()
    stays_out, reported = _given_up_earlier(history)
    start, chain_restart = history.start, history.threshold_summary_at
    previous_id = ""
    accepted_gaps: set[str] = set()  # an earlier call left these out and sent what follows, which the API took
    blamed: dict[Break, Position] = {}
    for reply in history.replies:
        position, ids = reply.position, reply.turn.thinking_ids
        if position < start:
            continue
        if 0 <= chain_restart <= position:  # the API's chain of thinking starts again at its own summary
            previous_id, chain_restart = "", NOWHERE
        allowed = min(len(ids), stays_out.get(position, len(ids)))
        runs, broken = _valid_runs(history, reply, allowed, previous_id, accepted_gaps)
        if not allowed:
            accepted_gaps.add(ids[-1])
        if runs:
            previous_id = ids[runs - 1]
            sent[position] = reply
        if runs < len(ids):
            given_up[position] = runs
            if runs < (before := min(allowed, reported.get(_position_last_time(history, reply), allowed))):
                cause, sound = broken = broken or Break(Cause.THINKING_EDITED, NOWHERE)
                if broken not in blamed:
                    edited = cause == Cause.HISTORY_EDITED
                    blamed[broken] = history.locate_edit(reply, sound) if edited else position if sound < 0 else sound
                _count(lost, history, reply, slice(runs, before), cause, blamed[broken])
    return Thinking(history, sent, given_up, lost)


def _valid_runs(
    history: History, reply: Reply, allowed: int, previous_id: str, accepted_gaps: set[str]
) -> tuple[int, Break | None]:
    position, turn, record, broken = reply
    if not allowed or record is None:
        return allowed, broken
    if not record.flags or not (Flag.UNBOUND in record.flags or Flag.UNTRACKED in record.flags):
        if broken or (position < history.base_since and not record.unstored):
            return 0, broken or Break(Cause.RECORD_MISSING, history.base_since)
        follows = record.previous_thinking_id
        if previous_id and follows != previous_id and follows not in accepted_gaps:
            return 0, None
    if record.thinking_ids == turn.thinking_ids:
        return allowed, broken
    pairs = zip(record.thinking_ids, turn.thinking_ids[:allowed], strict=False)
    return next((i for i, (a, b) in enumerate(pairs) if a != b), min(allowed, len(record.thinking_ids))), None


def _given_up_earlier(history: History) -> tuple[Runs, Runs]:
    """What must stay out, and what has been reported. They differ when the latest record is out of its place."""
    in_place, latest = history.latest_in_place, history.latest
    stays_out = _unpacked(in_place.given_up) if in_place else {}
    if latest is None or latest.record is in_place:
        return stays_out, stays_out
    reported = _unpacked(latest.record.given_up)
    if not latest.shift and in_place:
        stays_out |= {at: min(n, stays_out.get(at, n)) for at, n in reported.items() if at <= in_place.position}
    return stays_out, reported


def _unpacked(ranges: Iterable[list[int]]) -> dict[Position, int]:
    return {position: runs for first, last, runs in ranges for position in positions(first, last + 1)}


def _position_last_time(history: History, reply: Reply) -> Position:
    """Where the latest record had it. A deletion has moved it less if it is before the deleted messages."""
    latest = history.latest
    shift = latest.shift if latest and latest.record is not history.latest_in_place else 0
    moved_with_it = Position(reply.position - shift)
    return min(moved_with_it, reply.record.position) if shift < 0 and reply.record else moved_with_it


def _count(lost: _Losses, history: History, reply: Reply, runs: slice, cause: Cause, blamed: Position | None) -> None:
    if reply.position >= history.read_from:  # Claude wouldn't have read it otherwise
        lost[cause, None if blamed is None else history.number(blamed)] += sum(reply.turn.run_lengths[runs])


def is_bound(reply: Reply) -> bool:
    return Flag.UNBOUND not in reply.record.flags if reply.record else not reply.turn.unbound


def is_adopted(reply: Reply) -> bool:
    """Whether no record says what request it was made for."""
    return reply.record is None or Flag.UNTRACKED in reply.record.flags
