"""Which request made each thinking block, and so what the block is bound to.

If the log has no responses, a block first shows up in the request after the one that made it. That one ended just
before the block's turn, so it is looked up by its history, its newest thinking, its last message or else resemblance.
"""

import json
import re
from collections.abc import Container, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from ..reading.request import Message
from .store import START, Store

_CANDIDATES = 16  # requests that are remembered under one key, such as those of conversations that open alike
_COMPARED = 2_000  # the characters at each end of two texts that are compared for resemblance
_WORD = re.compile(r"[^\W\u2e80-\u9fff]+|\w")  # Chinese and Japanese have no spaces, so each character is a word
_SYNTAX = frozenset({"content", "role", "user", "text", "type", "system", "tools"})


class Position(NamedTuple):
    """Where a request ends, or where an assistant turn begins."""

    setup: bytes
    history: bytes
    last_sent: bytes | None  # the newest thinking before it
    last_valid: bytes | None  # the newest valid thinking before it
    last_message: bytes  # system messages aside
    length: int  # in steps
    summary: bytes | None


@dataclass(eq=False)
class Producer:
    number: int
    binds_thinking: bool
    end: Position
    answered: bool = False


@dataclass(eq=False)
class Origin:
    request: int  # the number of its producer
    binds_thinking: bool
    setup: bytes
    summary: bytes | None  # the on-demand compaction block that its producer opened with
    history: bytes
    preceding: int  # how many of the history's last steps are blocks of its own turn
    predecessor: bytes | None  # the valid thinking block before it
    text: bytes
    joins_previous: bool
    turn: tuple[bytes, ...]  # the signatures of all the thinking in its turn
    guessed: bool  # the producer may be another conversation's
    replayed: bool = False
    reported: bool = False  # it is in a finding already


class Producers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._log_is_complete = True  # every conversation so far began in this log

    def add(self, producer: Producer) -> None:
        end, store = producer.end, self._store
        store.put(producer, "exact", end.setup, end.history, end.last_sent)
        for key in [*_keys(end), ("length", end.length)]:
            waiting = [other for other in store.get(*key) or () if not other.answered]
            store.put((producer, *waiting[: _CANDIDATES - 1]), *key)

    def claim(self, turn: Position, passed: Container[bytes], *, exact_only: bool) -> tuple[Producer | None, bool]:
        """The request that this turn answered, and whether that is a guess. `passed` has each history on the way."""
        producer, guessed = self._store.get("exact", turn.setup, turn.history, turn.last_sent), False
        if producer is None and not exact_only:
            producer, guessed = self._nearest(turn, passed)
        if producer is None:
            self._log_is_complete = False
        else:
            producer.answered = True
        return producer, guessed

    def _nearest(self, turn: Position, passed: Container[bytes]) -> tuple[Producer | None, bool]:
        for key in _keys(turn):
            if candidates := [p for p in self._store.get(*key) or () if self._could_make(p, turn, passed)]:
                best = max(candidates, key=lambda p: self._likeness(p.end.setup, turn.setup)[0])
                return best, not self._log_is_complete and turn.last_sent is None
        if turn.last_sent is not None:
            return None, False
        # The conversation's only question may have been rewritten, which leaves nothing to look up.
        waiting = [p for p in self._store.get("length", turn.length) or () if not p.answered and not p.end.last_sent]
        scored = [(self._likeness(p.end.last_message, turn.last_message), p) for p in waiting]
        alike = [(score, p) for (score, within), p in scored if within or (self._log_is_complete and score >= 0.5)]
        return (max(alike, key=lambda pair: pair[0])[1], True) if alike else (None, False)

    @staticmethod
    def _could_make(producer: Producer, turn: Position, passed: Container[bytes]) -> bool:
        # A request that ends a whole exchange before the turn made an earlier turn: the log lacks the right one.
        earlier = producer.end.history in passed and turn.length - producer.end.length > 1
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
    """The keys under which a request is looked up, surest first."""
    keys: list[tuple[Hashable, ...]] = [("history and thinking", at.history, at.last_sent), ("history", at.history)]
    if at.last_sent is not None:
        keys.append(("thinking", at.last_sent))
    return [*keys, ("message", at.last_message)]


def find(store: Store, signature: bytes) -> Origin | None:
    origin: Origin | None = store.get("block", signature)
    return origin


def runs(store: Store, turn: tuple[bytes, ...]) -> list[dict[bytes, Origin]]:
    """A turn's blocks by signature, in runs of adjacent ones. A run goes back whole or not at all."""
    found: list[dict[bytes, Origin]] = []
    for signature in turn:
        if origin := find(store, signature):
            if not (found and origin.joins_previous):
                found.append({})
            found[-1][signature] = origin
    return found


def record(store: Store, message: Message, producer: Producer, *, guessed: bool = False) -> None:
    """Note the origin of each new block in a turn, and how to recognise the turn if it comes back without them."""
    end = producer.end
    history, predecessor = (START, None) if message.has_threshold_summary else (end.history, end.last_valid)
    turn = tuple(block.signature for block in message.thinking)
    preceding = 0
    for block in message.thinking:
        preceding += len(block.preceding)
        for content in block.preceding:
            history = store.after(history, content)
        if find(store, block.signature) is None:
            of_block = (history, preceding, predecessor, block.text, block.joins_previous, turn, guessed)
            origin = Origin(producer.number, producer.binds_thinking, end.setup, end.summary, *of_block)
            store.put(origin, "block", block.signature)
        predecessor = block.signature
    if message.has_call_id:
        store.put(turn, "turn", message.content.key)
    store.put(turn, "turn", end.history, message.content.key, end.last_sent)
