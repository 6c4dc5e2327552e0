"""What a process has seen of its own requests. The core reads it, and `sending/exchange.py` adds each call's lesson."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from ...caches import Cache
from ...prompt.diff import common_length, line_start

_MEMORY = 0.98  # how much of its weight an outcome keeps when the next one comes
_PROMPTS_FOR_SAME_TOOLS = 12
_SHORTEST_SHARED = 400  # characters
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


class Lesson(NamedTuple):
    outcomes: list[tuple[Hashable, Odds]]
    facts: Mapping[Hashable, Any]
    prompts: Mapping[Hashable, list[Prompt]]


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

    def shared_starts(self, tools: int, prompt: str) -> tuple[list[int], list[Prompt]]:
        """The lengths of the starts that this prompt shares with others, and the prompts to remember from now on."""
        known = self.memory.prompts.get((self.endpoint, tools)) or []
        common = [(common_length(item.text, 0, prompt, 0), item) for item in known]
        length, nearest = max(common, default=(0, Prompt("", False)))
        if length == len(prompt):
            new = [nearest]
        elif (length := line_start(prompt, length)) < _SHORTEST_SHARED:
            new = [Prompt(prompt, False)]
        else:  # a prompt that mostly goes its own way may be another agent's, with a shared start of its own
            new = [Prompt(prompt[:length], True), *([Prompt(prompt, False)] if 2 * length < len(prompt) else ())]
            known = [item for item in known if item is not nearest or 2 * length < len(item.text)]
        starts = [item for item in dict.fromkeys([*new, *known]) if item.is_shared and prompt.startswith(item.text)]
        lengths = [0]
        for length in sorted(len(item.text) for item in starts if len(item.text) < len(prompt)):
            # A start that grew by a line would confirm a guess at that line of another user's prompt.
            lengths += [length] if length - lengths[-1] >= _SHORTEST_SHARED else []
        return lengths[1:2] + lengths[2:][-1:], list(dict.fromkeys([*starts, *new, *known]))[:_PROMPTS_FOR_SAME_TOOLS]

    def learn(self, lesson: Lesson) -> None:
        facts = dict(lesson.facts)
        for key, outcome in lesson.outcomes:
            facts[key] = (facts.get(key) or self.odds(key)).plus(outcome)
        for key, value in facts.items():
            self.memory.facts.put((self.endpoint, key), value, _ENTRY)
        for key, prompts in lesson.prompts.items():
            weight = sum(_ENTRY + item.text.__sizeof__() for item in prompts)
            self.memory.prompts.put((self.endpoint, key), prompts, weight)
