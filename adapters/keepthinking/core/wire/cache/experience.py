"""How often requests of some kind have had their content sent again, and so whether to cache the next.

A question is followed by some tool steps, which come at once. Then its conversation goes on or doesn't, after a gap
that both lifetimes outlast, or only the long one, or neither. The best lifetime costs the least over all of that.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ...api.usage import CACHE_READ, CACHE_WRITE, CACHE_WRITE_FOR_AN_HOUR
from .markers import LONG, SHORT
from .starts import Start
from .traffic import Lesson, Odds, Sighting, Traffic
from .visits import Previous


class Guess(NamedTuple):
    """How many times a request's content is sent again, before any experience, and how many requests that is worth."""

    times: float
    weight: float


LONGEST_STREAK = 2
_GUESSES: dict[Hashable, Guess] = {
    # By how many questions in a row have extended the request before, or if negative haven't. 0 opens a conversation.
    -2: Guess(0.1, 1),
    -1: Guess(0.7, 1),
    0: Guess(0.7, 2),
    1: Guess(0.85, 6),
    2: Guess(0.75, 8),
    "start": Guess(1, 1),  # one that has not been seen before
    "steps": Guess(0.3, 1),  # of a tool loop, for each question
}
_AGENT_OPENS = Guess(0.8, 4)  # less often a one-off call than a request without tools is
_GAP_GUESS = Odds(1, 0.5, 0.1)  # worth one gap
_START_GAP_GUESS = Odds(0.5, 0.2, 0.05)
_START_RETURNS = 0.95  # once it has been seen twice
_MOST_LIKELY = 0.85  # that a conversation goes on, since a process sees many begin before it sees one end
_UNLIKELY = 0.2
_ENOUGH = 4  # requests, for a prompt's own odds to count
_MOST_UNKNOWN = 8  # histories in a row that neither this process nor the cache knew, until they count as made up


class Experience(NamedTuple):
    """With prompts that open as this one does, or while that is little, with all."""

    traffic: Traffic
    family: int
    previous: Previous | None
    may_loop: bool  # tool steps may follow this request, and extend it
    opens_with_much: bool
    resendable: Start | None  # the history up to its last reply, or else a large opening

    @property
    def is_resent(self) -> bool:
        """An earlier request went on from the same reply, or opened in the same way."""
        return bool(self.resendable and self.resendable.seen)

    def _key(self, family: int | None, kind: Hashable) -> Hashable:
        """Many small one-off calls mustn't decide for a few chats that open with a document."""
        return family, kind, kind == 0 and self.opens_with_much

    def _odds(self, kind: Hashable) -> Odds:
        own = self.traffic.odds(self._key(self.family, kind))
        return own if own.total >= _ENOUGH else self.traffic.odds(self._key(None, kind))

    def _times(self, kind: Hashable) -> float:
        odds, guess = self._odds(kind), _AGENT_OPENS if kind == 0 and self.may_loop else _GUESSES[kind]
        return (odds.soon + guess.times * guess.weight) / (odds.total + guess.weight)

    @property
    def _steps(self) -> float:
        """A loop that is under way may well go on, however rare loops are."""
        return max(self._times("steps"), 0.5 * self._is_step) if self.may_loop else 0

    @property
    def _is_step(self) -> bool:
        return self.previous is not None and self.previous.is_step

    @property
    def _own_gaps(self) -> list[Odds]:
        previous, seen = self.previous, self.resendable and self.resendable.seen
        if previous is None:
            return [_gap(self.traffic.now - seen.time, self._odds("gaps"))] if seen else []
        # A reply that many questions go on from gets older, but that is no user's pause.
        return [_gap(previous.age, self._odds("gaps"))] if previous.visit and not previous.is_step and not seen else []

    def _lifetime(self, returns: float, goes_on: float) -> int:
        """This conversation's gap counts beside the process's, because a new worker has seen no others."""
        gaps = Odds(*map(sum, zip(_GAP_GUESS, self._odds("gaps"), *self._own_gaps, strict=True)))
        return _cheapest(gaps, self._steps, min(returns, 1), min(goes_on, _MOST_LIKELY))

    def lifetime_of_end(self, streak: int) -> int:
        previous, returns = self.previous, self._times(streak)
        if self._is_step and self.traffic.fact((self.family, "drops loops")):
            returns = 0
        if previous and previous.visit and previous.is_cached and returns > _UNLIKELY:
            # A short entry is no start for a long one, so all would be written again; and a short one ends a long one.
            return previous.visit.lifetime
        # The one chance of going on that gives as many questions as the next chance and the later ones do together.
        following, later = self._times(min(max(streak, 0) + 1, LONGEST_STREAK)), min(self._times(LONGEST_STREAK), 1)
        return self._lifetime(returns, following / (following + 1 - later))

    def lifetime_of_new_start(self) -> int:
        return self._lifetime(self._times("start"), self._times(1))

    def lifetime_of_shared(self, start: Start) -> int:
        """One that has only now been found to be shared has come as often as its family."""
        gaps = self._gaps_since(start.seen or self.traffic.fact((self.family, "seen")))
        return _cheapest(gaps.plus(_START_GAP_GUESS), self._steps, _START_RETURNS, _START_RETURNS)

    def _gaps_since(self, seen: Sighting | None) -> Odds:
        if seen is None or self._is_step:
            return seen.gaps if seen else Odds()
        return seen.gaps.plus(_gap(self.traffic.now - seen.time, seen.gaps))

    def _outcomes(self, streak: int, shared: list[Start]) -> list[tuple[Hashable, Odds]]:
        is_step = self.previous and self.previous.extended and self.previous.is_step
        found = [("steps", Odds(soon=1))] if is_step else self._outcomes_of_question(streak, shared)
        return [(self._key(family, kind), odds) for kind, odds in found for family in (self.family, None)]

    def _outcomes_of_question(self, streak: int, shared: list[Start]) -> Iterator[tuple[Hashable, Odds]]:
        yield streak, Odds(total=1)
        yield "steps", Odds(total=self.may_loop)
        yield from (("gaps", gap) for gap in self._own_gaps)
        if (earlier := self._streak_of_request_sent_again()) is not None:
            yield earlier, Odds(soon=1)
        for start in [start for start in shared if not start.blocks_after][-1:]:
            if start.seen is None:
                yield "start", Odds(total=1)
            elif not start.seen.gaps.total and self.traffic.now - start.seen.time < LONG:
                yield "start", Odds(soon=1)

    def _streak_of_request_sent_again(self) -> int | None:
        previous = self.previous
        if previous is None:
            return 0 if self.is_resent else None
        if not previous.extended or self.is_resent:  # a request counts once, however many questions go on from it
            return None
        if previous.visit:
            return previous.visit.streak
        # Another worker made that reply, unless the application writes such histories itself, as few-shot examples.
        had_earlier_reply = previous.reply_at > 1
        return int(had_earlier_reply) if self._unknown_in_a_row < _MOST_UNKNOWN else None

    @property
    def _unknown_in_a_row(self) -> int:
        return self.traffic.fact((self.family, "unknown")) or 0

    def lesson(self, streak: int, shared: list[Start]) -> Lesson:
        now, previous, seen = self.traffic.now, self.previous, (self.family, "seen")
        facts: dict[Hashable, Sighting | int] = {seen: Sighting(now, self._gaps_since(self.traffic.fact(seen)), 0)}
        for start in filter(None, [*shared, self.resendable]):
            facts[start.key] = Sighting(now, self._gaps_since(start.seen), start.blocks_after)
        if previous and previous.loop_dropped is not None:
            facts[self.family, "drops loops"] = previous.loop_dropped
        if previous:
            facts[self.family, "unknown"] = 0 if previous.visit or self.is_resent else self._unknown_in_a_row + 1
        return Lesson(self._outcomes(streak, shared), facts, {}, {(self.family, "unknown"): 0} if previous else {})


def _cheapest(gaps: Odds, steps: float, returns: float, goes_on: float) -> int:
    """`returns` is the chance that a later question sends the content again, and `goes_on` that each further one does.

    The costs are of one token, until it is sent for the last time or a gap outlasts any entry.
    """
    soon, paused = (goes_on * count / gaps.total for count in (gaps.soon, gaps.after_pause))
    again, read = soon + paused, CACHE_READ * (1 + steps)
    now = {0: 1 + steps, SHORT: CACHE_WRITE + CACHE_READ * steps, LONG: CACHE_WRITE_FOR_AN_HOUR + CACHE_READ * steps}
    following = {0: again * now[0], SHORT: soon * read + paused * now[SHORT], LONG: again * read}
    # A later question that finds no entry can choose again.
    afresh = min(now[choice] + following[choice] / (1 - again) for choice in now)
    later = {0: again * afresh, SHORT: (soon * read + paused * afresh) / (1 - soon), LONG: again * read / (1 - again)}
    return min(now, key=lambda choice: now[choice] + returns / goes_on * later[choice])


def _gap(seconds: float, known: Odds) -> Odds:
    """Gaps vary, so one of four minutes is some evidence of gaps of six, until enough are `known`."""
    seconds = max(seconds, 0)  # a call that began later may have ended first, or the clock may have been put back
    soon, in_time = (1 / (1 + (seconds / lifetime) ** (2 + 0.3 * known.total)) for lifetime in (SHORT, LONG))
    return Odds(1, soon, in_time - soon)
