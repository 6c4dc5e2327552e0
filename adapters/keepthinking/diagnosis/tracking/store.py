"""What is remembered between requests. All of it is in two bounded caches, so a finished conversation fades away."""

import json
from collections.abc import Container, Hashable
from typing import Any

from ...core.memo import Memo
from ..reading.request import Content, fingerprint

START = b""
"""The place before the first message."""
_ENTRY_BYTES = 400


class Store:
    """A place names a history: it is the fingerprint of the place before it and of one more message or block."""

    def __init__(self, budget: int) -> None:
        self._texts: Memo[str] = Memo(budget)
        self._facts: Memo[Any] = Memo(budget)

    def get(self, *key: Hashable) -> Any:
        return self._facts.get(key)

    def put(self, value: Any, *key: Hashable) -> None:
        if self._facts.get(key) != value:
            self._facts.put(key, value, _ENTRY_BYTES)

    def keep(self, content: Content) -> bytes:
        if self._texts.get(content.key) is None:
            self._texts.put(content.key, content.text, len(content.text) + _ENTRY_BYTES)
        return content.key

    def read(self, key: bytes) -> Any:
        """The content with this fingerprint, or None if it has faded."""
        text = self._texts.get(key)
        return None if text is None else json.loads(text)

    def after(self, place: bytes, content: Content) -> bytes:
        following = fingerprint(place, self.keep(content))
        self.put((place, content.key), "place", following)
        return following

    def back(self, place: bytes, until: Container[bytes]) -> tuple[bytes, list[bytes]]:
        """The nearest earlier place that is in `until`, else the first known; and the contents since, in order."""
        contents = []
        while place not in until and (step := self.get("place", place)) is not None:
            place = step[0]
            contents.append(step[1])
        return place, contents[::-1]
