"""Bounded caches of pure functions. They save CPU, and no result depends on what they hold."""

import marshal
import threading
from collections.abc import Callable, Hashable
from hashlib import sha256
from operator import itemgetter
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

V = TypeVar("V")


class Cache(Generic[V]):
    """An `LRUCache` that threads can share, whose entries are weighed in bytes."""

    def __init__(self, limit: int) -> None:
        self._entries: LRUCache[Hashable, tuple[V, int]] = LRUCache(limit, getsizeof=itemgetter(1))
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
        return entry[0] if entry else None

    def put(self, key: Hashable, value: V, weight: int) -> V:
        if weight <= self._entries.maxsize:
            with self._lock:
                self._entries[key] = (value, weight)
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


class Converter(Generic[V]):
    """Caches a function of plain data by that data's content, so an edited message is never served a stale result.

    The function is given a private copy, so later edits can't reach what it returns.
    """

    def __init__(self, convert: Callable[[Any], V]) -> None:
        self._convert = convert
        self._cache: Cache[V] = Cache(64_000_000)

    def __call__(self, data: Any) -> V:
        try:
            dumped = marshal.dumps(data, 2)  # later versions write reference counts, so equal data would differ
        except ValueError:  # not plain data
            return self._convert(data)
        key = sha256(dumped).digest()
        if (known := self._cache.get(key)) is not None:
            return known
        copy = marshal.loads(dumped)
        if not _same(copy, data):  # marshal writes anything with a buffer, such as a NumPy string, as bytes
            return self._convert(data)
        return self._cache.put(key, self._convert(copy), len(dumped) + 600)


def _same(left: Any, right: Any) -> bool:
    try:
        return bool(left == right)
    except (ValueError, TypeError):  # an array has no single truth value
        return False
