"""When to compact, and where to part the summarised messages from the kept ones."""

from copy import copy
from itertools import accumulate

from ..history.history import History
from ..plan.placement import is_paused
from ..policy import Compaction
from ..records.record import Position

_FULL = 0.95
_WORTHWHILE = 0.25
_DEFAULT_KEEP = 0.25


class Gauge:
    """Sizes in tokens: the API's last figure, plus estimates for what has come since."""

    def __init__(self, history: History, overhead: int, window: int, body_limit: int) -> None:
        self._history, self._overhead, self.window, self._body_limit = history, overhead, window, body_limit
        sizes = [turn.size for turn in history.turns]
        self._bytes = [0, *accumulate([size for size, _ in sizes])]
        self._running = [0, *accumulate([tokens for _, tokens in sizes])]
        self._scale = 1.0
        last = history.latest_in_place
        if last and last.context_tokens and last.summary_id == history.summary_id and last.position >= history.start:
            self.total = last.context_tokens + self.between(last.position + 1, history.end)
            estimate = self.between(history.start, history.end)
            self._scale = max(self.total - self._fixed(), estimate // 10) / max(estimate, 1)
        else:
            self.total = self.before(history.end)

    def moved_to(self, history: History) -> "Gauge":
        """The same estimates, for the history with a newer summary."""
        gauge = copy(self)
        gauge._history = history
        return gauge

    def _fixed(self) -> int:
        summary = self._history.summary
        return self._overhead + (len(summary.text) // 4 if summary else 0)

    def between(self, start: int, stop: int) -> int:
        first = self._history.first
        return int((self._running[stop - first] - self._running[start - first]) * self._scale)

    def before(self, position: int) -> int:
        """The size of a request that ends at `position`."""
        return self._fixed() + self.between(self._history.start, position)

    def bytes_between(self, start: int, stop: int) -> int:
        return self._bytes[stop - self._history.first] - self._bytes[start - self._history.first]

    def share_of_body(self, start: int, stop: int) -> float:
        """Images fill a request's bytes long before its window."""
        return self.bytes_between(start, stop) / self._body_limit

    def overflows(self) -> bool:
        return self.total > _FULL * self.window or self.share_of_body(self._history.start, self._history.end) > _FULL


def cuts(history: History) -> list[Position]:
    """Where a reply of Claude's begins, so that all before it is an earlier request and kept thinking stays valid.

    Each lies behind the reply that the current summary was made for: only later requests opened with that summary.
    """
    after = max(history.start, history.summary_made_at, history.threshold_summary_at)
    found, unfinished, previous = [], False, ""
    for position, turn in history.between(history.start, history.end):
        if turn.message is None:
            continue
        if turn.role == "assistant":
            if position > after and previous == "user" and not unfinished:
                found.append(position)
            unfinished = bool(turn.open_server_calls)
        previous = turn.role
    return found


def _cut_keeping_nothing(history: History) -> Position | None:
    """The start of the new question, if the turn before it is finished."""
    position = next((p for p in reversed(range(history.start, history.end)) if history.turn(p).role != "user"), None)
    if position is None or position + 1 == history.end or position < history.summary_made_at:
        return None
    last = history.turn(position)
    return None if last.calls or (last.message and is_paused(last)) else Position(position + 1)


def choose(history: History, gauge: Gauge, policy: Compaction, *, forced: bool, earliest: int) -> Position | None:
    """The position to cut at, from `earliest` on, or None to go on as we are."""
    end, messages = history.end, history.end - history.start
    if not forced and not policy.reached(gauge.total, messages, gauge.window):
        return None
    candidates = [p for p in cuts(history) if p >= earliest]
    unit, amount = policy.kept or ("tokens", _DEFAULT_KEEP * min(gauge.between(history.start, end), gauge.window))

    def keeping_tokens(limit: float) -> Position | None:
        small = (
            p for p in candidates if gauge.between(p, end) <= limit and gauge.share_of_body(p, end) <= _DEFAULT_KEEP
        )
        return next(small, candidates[-1] if candidates else None)

    if amount == 0:
        cut = _cut_keeping_nothing(history) or keeping_tokens(0)
    elif unit == "messages":
        cut = next((p for p in reversed(candidates) if end - p >= amount), None)
    else:
        cut = keeping_tokens(amount * gauge.window if unit == "fraction" else amount)

    if forced:
        room = _DEFAULT_KEEP * min(gauge.total, gauge.window)
        fits = (
            cut is not None
            and gauge.between(cut, end) <= 2 * room
            and gauge.share_of_body(cut, end) <= 2 * _DEFAULT_KEEP
        )
        return cut if fits else keeping_tokens(room) or _cut_keeping_nothing(history)
    if cut is None:
        return None
    # When the kept part alone is over the trigger, wait until there is enough to gain.
    freed = gauge.between(history.start, cut)
    if not policy.reached(gauge.total - freed, end - cut, gauge.window) or freed >= _WORTHWHILE * gauge.total:
        return cut
    over_in_tokens = policy.reached(gauge.total - freed, 0, gauge.window)
    return cut if not over_in_tokens and cut - history.start >= _WORTHWHILE * messages else None
