"""Works out which request made a thinking block, where the log has no responses to say so.

A block first shows up in the request after the one that made it. That one ended just before the block's turn, so it
is looked up by its history, then by its newest thinking, then by its last message, and only then by resemblance.
"""

import json
import re
from collections.abc import Container, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from .store import Store

_RIVALS = 16  # requests that are remembered under one key, such as those of conversations that open alike
_COMPARED = 2_000  # characters at each end
_WORD = re.compile(r"[^\W\u2e80-\u9fff]+|\w")  # Chinese and Japanese have no spaces, so each character is a word
_SYNTAX = frozenset({"content", "role", "user", "text", "type", "system", "tools"})


class Position(NamedTuple):
    """Where a request ends, or where an assistant turn begins."""

    setup: bytes
    place: bytes
    sent: bytes | None  # the newest thinking before it
    valid: bytes | None  # the newest valid thinking before it
    message: bytes  # the last message before it that isn't a system message
    length: int
    summary: bytes | None


@dataclass(eq=False)
class Producer:
    number: int
    checked: bool  # its model binds thinking
    end: Position
    answered: bool = False


class Match(NamedTuple):
    producer: Producer
    guessed: bool = False


class Producers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._whole = True  # every conversation so far began in this log

    def add(self, producer: Producer) -> None:
        end, store = producer.end, self._store
        store.put(producer, "exact", end.setup, end.place, end.sent)
        for key in [*_keys(end), ("length", end.length)]:
            waiting = [other for other in store.get(*key) or () if not other.answered]
            store.put((producer, *waiting[: _RIVALS - 1]), *key)

    def claim(self, turn: Position, path: Container[bytes], *, exact_only: bool) -> Match | None:
        """The request that the turn at this position answered. `path` holds each place that leads to the turn."""
        exact = self._store.get("exact", turn.setup, turn.place, turn.sent)
        match = Match(exact) if exact else None if exact_only else self._nearest(turn, path)
        if match is None:
            self._whole = False
        else:
            match.producer.answered = True
        return match

    def _nearest(self, turn: Position, path: Container[bytes]) -> Match | None:
        for key in _keys(turn):
            rivals = [p for p in self._store.get(*key) or () if self._could_make(p, turn, path)]
            if rivals:
                best = max(rivals, key=lambda p: self._likeness(p.end.setup, turn.setup)[0])
                return Match(best, guessed=not self._whole and turn.sent is None)
        if turn.sent is not None:
            return None
        # The conversation's only question may have been rewritten, which leaves nothing to look up.
        rivals = [p for p in self._store.get("length", turn.length) or () if not p.answered and p.end.sent is None]
        scored = [(self._likeness(p.end.message, turn.message), p) for p in rivals]
        alike = [(score, p) for (score, within), p in scored if within or (self._whole and score >= 0.5)]
        return Match(max(alike, key=lambda pair: pair[0])[1], guessed=True) if alike else None

    @staticmethod
    def _could_make(producer: Producer, turn: Position, path: Container[bytes]) -> bool:
        # A request that ends a whole exchange before the turn made an earlier turn: the log lacks the right one.
        earlier = producer.end.place in path and turn.length - producer.end.length > 1
        return not (producer.answered or earlier)

    def _likeness(self, old: bytes, new: bytes) -> tuple[float, bool]:
        """The share of their words that two contents have in common, and whether one has all the other's."""
        if old == new:
            return 2.0, True
        a, b = _words(self._store.read(old)), _words(self._store.read(new))
        return 2 * len(a & b) / max(len(a) + len(b), 1), bool(a and b) and (a <= b or b <= a)


def _words(content: object) -> set[str]:
    text = json.dumps(content, ensure_ascii=False).replace("\\n", " ")
    return set(_WORD.findall(f"{text[:_COMPARED]} {text[-_COMPARED:]}")) - _SYNTAX


def _keys(at: Position) -> list[tuple[Hashable, ...]]:
    keys: list[tuple[Hashable, ...]] = [("history and thinking", at.place, at.sent), ("history", at.place)]
    if at.sent is not None:
        keys.append(("thinking", at.sent))
    return [*keys, ("message", at.message)]
