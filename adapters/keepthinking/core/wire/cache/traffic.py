"""What a process has seen of its own requests. The core reads it, and `sending/exchange.py` adds each call's lesson."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from ...caches import Cache

_MEMORY = 0.98  # how much of its weight an outcome keeps when the next one comes
_ENTRY = 1_400  # bytes for the largest fact, or for a prompt without its text, with its key and its place in the cache


class Odds(NamedTuple):
    """Of some kind of request: how many there were, and how many were sent again, soon or after a pause."""

    total: float = 0
    soon: float = 0
    after_pause: float = 0

    def plus(self, outcome: "Odds") -> "Odds":
        keeps = _MEMORY if outcome.total else 1
        return Odds(*(keeps * old + new for old, new in zip(self, outcome, strict=True)))


class Sighting(NamedTuple):
    """Of the start of a request."""

    time: float
    gaps: Odds  # between its sightings
    blocks_after: int  # in its message


class Prompt(NamedTuple):
    text: str
    is_shared: bool  # it is the start of several prompts
    scope: str | None = None  # the user who sent it, or None if it is the start of several users' prompts


class Lesson(NamedTuple):
    outcomes: list[tuple[Hashable, Odds]]
    facts: Mapping[Hashable, Any]
    prompts: Mapping[Hashable, list[Prompt]]
    facts_if_read: Mapping[Hashable, Any] = {}  # in case most of the request turns out to be in the cache


class Memory:
    """For all endpoints. Threads that learn at once may overwrite one another, which costs only experience."""

    def __init__(self) -> None:
        self.facts: Cache[Any] = Cache(12_000_000)
        self.prompts: Cache[list[Prompt]] = Cache(4_000_000)


class Traffic(NamedTuple):
    """One endpoint's share, at the time of one call."""

    memory: Memory
    endpoint: int  # a hash of its name
    now: float

    def fact(self, key: Hashable) -> Any:
        return self.memory.facts.get((self.endpoint, key))

    def odds(self, key: Hashable) -> Odds:
        return self.fact(key) or Odds()

    def prompts(self, tools: int) -> list[Prompt]:
        return self.memory.prompts.get((self.endpoint, tools)) or []

    def learn(self, lesson: Lesson) -> None:
        facts = dict(lesson.facts)
        for key, outcome in lesson.outcomes:
            facts[key] = (facts.get(key) or self.odds(key)).plus(outcome)
        for key, value in facts.items():
            self.memory.facts.put((self.endpoint, key), value, _ENTRY)
        for key, prompts in lesson.prompts.items():
            weight = sum(_ENTRY + item.text.__sizeof__() for item in prompts)
            self.memory.prompts.put((self.endpoint, key), prompts, weight)
