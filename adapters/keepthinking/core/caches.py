"""Bounded caches of pure functions. They save CPU, and no result depends on what they hold."""

import threading
from collections.abc import Callable, Hashable
from hashlib import sha256
from operator import itemgetter
from typing import Any, Generic, TypeVar

import orjson
from cachetools import LRUCache

from .api.content import PLAIN_ONLY

V = TypeVar("V")
_STRICT = PLAIN_ONLY | orjson.OPT_PASSTHROUGH_SUBCLASS
_CONTAINERS = frozenset((dict, list, tuple))
_OBJECT = 100  # bytes for a small value and its place in a container


class Cache(Generic[V]):
    """An `LRUCache` that threads can share, whose entries are weighed in bytes."""

    def __init__(self, limit: int) -> None:
        self._entries: LRUCache[Hashable, tuple[V, int]] = LRUCache(limit, getsizeof=itemgetter(1))
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            return self._entries[key][0] if key in self._entries else None

    def put(self, key: Hashable, value: V, weight: int) -> V:
        if weight <= self._entries.maxsize:
            with self._lock:
                self._entries[key] = (value, weight)
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


CONVERTED: Cache[Any] = Cache(48_000_000)


class Converter(Generic[V]):
    """Caches a function of plain data by that data's content, so an edited message is never served a stale result.

    The function is given a private copy, so later edits can't reach what it returns.
    """

    def __init__(self, convert: Callable[..., V], more_weight: Callable[[V], int] = lambda _: 0) -> None:
        """`more_weight` is what a result comes to hold beyond its input."""
        self._convert, self._more_weight = convert, more_weight

    def __call__(self, data: Any, *held: str | None) -> V:
        """`held` are further arguments that the result keeps anyway. The key keeps them too, to spare a long hash."""
        try:
            dumped = orjson.dumps(data, _counted, _STRICT)
        except TypeError:  # not plain data
            return self._convert(data, *held)
        key = sha256(dumped).digest(), self, *held
        result: V | None = CONVERTED.get(key)
        if result is None:
            lengths: list[int] = []
            result = self._convert(_copy(data, lengths) if type(data) in _CONTAINERS else data, *held)
            CONVERTED.put(key, result, _weight(dumped, lengths) + self._more_weight(result))
        return result


def _counted(value: Any) -> orjson.Fragment:
    """Bytes as they are, after a mark that no JSON value starts with."""
    if type(value) is not bytes:
        raise TypeError
    return orjson.Fragment(b"#%d:%b" % (len(value), value))


def _copy(value: Any, lengths: list[int]) -> Any:
    """Of the containers alone, since strings can't change. The length of each is added to `lengths`."""
    lengths.append(len(value))
    kind = type(value)
    copy, items = (value.copy(), value.items()) if kind is dict else ([*value], enumerate(value))
    for key, item in items:
        if type(item) in _CONTAINERS:
            copy[key] = _copy(item, lengths)
    return tuple(copy) if kind is tuple else copy


def _weight(dumped: bytes, lengths: list[int]) -> int:
    """One wide character widens its whole string, which also keeps its UTF-8 form once it has been encoded."""
    width = 1 if dumped.isascii() else 5 if b"\xf0" in dumped else 3
    return width * len(dumped) + _OBJECT * (sum(lengths) + 2 * len(lengths))
