"""What is remembered between requests. It is all in two bounded caches, so a finished conversation is forgotten."""

import json
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from cachetools import LRUCache

from ..reading.request import Content, fingerprint

START = b""
"""The history before the first message."""
_ENTRY_BYTES = 400  # roughly what an entry takes in memory, apart from its text


class Step(NamedTuple):
    key: bytes  # the fingerprint of the message or block
    message_index: int


class Store:
    """Holds contents by fingerprint, and facts by a key whose first part says what kind of fact it is.

    A history is named by one fingerprint: that of the history before it and its last step.
    """

    def __init__(self, budget: int) -> None:
        self._texts: LRUCache[bytes, str] = LRUCache(budget, getsizeof=lambda text: len(text) + _ENTRY_BYTES)
        self._facts: LRUCache[Hashable, Any] = LRUCache(max(budget // _ENTRY_BYTES, 1))

    def get(self, *key: Hashable) -> Any:
        return self._facts.get(key)

    def put(self, value: Any, *key: Hashable) -> None:
        self._facts[key] = value

    def is_new(self, *key: Hashable) -> bool:
        """True only the first time that it is asked about a key."""
        return self._facts.setdefault(key, mark := object()) is mark

    def keep(self, content: Content) -> bytes:
        with suppress(ValueError):  # it is larger than the whole budget
            self._texts.setdefault(content.key, content.text)
        return content.key

    def read(self, key: bytes) -> Any:
        """The content with this fingerprint, or None if it has been forgotten."""
        text = self._texts.get(key)
        return None if text is None else json.loads(text)

    def after(self, history: bytes, content: Content) -> bytes:
        longer = fingerprint(history, self.keep(content))
        self.put((history, content.key), "step", longer)
        return longer

    def steps_back(self, history: bytes) -> Iterator[tuple[bytes, bytes]]:
        """A history's steps, last first, as far as they are remembered: the history before each, and its content."""
        while step := self.get("step", history):
            yield step
            history = step[0]
