"""How often requests of some kind have had their content sent again, and so whether to cache the next."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

from ...api.usage import CACHE_READ, CACHE_WRITE, CACHE_WRITE_FOR_AN_HOUR
from .markers import LONG, SHORT
from .starts import Start
from .traffic import Odds, Sighting, Traffic
from .visits import Previous

_WRITE = {SHORT: CACHE_WRITE, LONG: CACHE_WRITE_FOR_AN_HOUR}
_START_GUESS = Odds(1, 0.5)  # worth one gap: a start is as likely to come back soon as too late
_ENOUGH = 2  # requests, for a prompt's own odds to count


class Guess(NamedTuple):
    """The chance that a request's content is sent again before any experience, and how many requests that is worth."""

    chance: float
    weight: float


class Experience(NamedTuple):
    """With prompts that open as this one does, or while that is little, with all."""

    traffic: Traffic
    family: int
    previous: Previous | None

    def _odds(self, kind: Hashable) -> Odds:
        own = self.traffic.odds((self.family, kind))
        return own if own.total >= _ENOUGH else self.traffic.odds((None, kind))

    def _gaps(self) -> Odds:
        """Between a conversation's requests. This one's own count too, because a new worker has seen no others."""
        gaps, visit = self._odds("gaps"), self.previous and self.previous.visit
        own = [_gap(self.previous.age)] if self.previous and visit else [Odds(1, 1)] * (gaps.total < 1)
        own += [Odds(1, 0, 1)] if visit and visit.paused else []
        return Odds(*map(sum, zip(gaps, *own, strict=True)))

    def lifetime(self, kind: Hashable, guess: Guess, choices: Sequence[int] = (SHORT, LONG), new: float = 0) -> int:
        """The one that saves the most on the next request, or 0 if none is likely to save anything.

        `new` is the share of that request that is likely to be new, and so written at the same price.
        """
        odds = self._odds(kind)
        returns = min((odds.soon + odds.after_pause + guess.chance * guess.weight) / (odds.total + guess.weight), 1)
        return _cheapest(self._gaps(), returns, choices, new)

    def lifetime_of_start(self, start: Start) -> int:
        return _cheapest(self._gaps_of(start).plus(_START_GUESS))

    def _gaps_of(self, start: Start) -> Odds:
        return start.seen.gaps.plus(_gap(self.traffic.now - start.seen.time)) if start.seen else Odds()

    def outcomes(self, streak: int, shared: list[Start]) -> list[tuple[Hashable, Odds]]:
        previous, found = self.previous, [(cast(Hashable, streak), Odds(total=1))]
        if previous and previous.visit:
            found.append(("gaps", _gap(previous.age)))
        if previous and previous.extended:
            found.append((previous.visit.streak if previous.visit else int(previous.reply_at > 1), Odds(soon=1)))
        for start in [start for start in shared if not start.blocks_after][-1:]:
            if start.seen is None:
                found.append(("start", Odds(total=1)))
            elif not start.seen.gaps.total and self.traffic.now - start.seen.time < LONG:
                found.append(("start", Odds(soon=1)))
        return [((family, kind), odds) for kind, odds in found for family in (self.family, None)]

    def sightings(self, shared: list[Start]) -> dict[Hashable, Sighting]:
        return {start.key: Sighting(self.traffic.now, self._gaps_of(start), start.blocks_after) for start in shared}


def _cheapest(gaps: Odds, returns: float = 1, choices: Sequence[int] = (SHORT, LONG), new: float = 0) -> int:
    """`returns` is the chance that the content is sent again at all."""
    in_time = {SHORT: gaps.soon / gaps.total, LONG: (gaps.soon + gaps.after_pause) / gaps.total}
    savings = {0: 0.0}
    for choice in choices:
        chance = returns * in_time[choice]
        premium = _WRITE[choice] - 1
        savings[choice] = chance * ((1 - new) * (1 - CACHE_READ) - new * premium) - (1 - chance) * premium
    return max(savings, key=savings.__getitem__)


def _gap(seconds: float) -> Odds:
    return Odds(1, seconds < SHORT, SHORT <= seconds < LONG)
