"""`reply_store=` on LangGraph's `BaseStore`."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Op, PutOp

from ..adapter import Json

_TOP = "keepthinking"


def store_for(store: object) -> "_Entries | None":
    if store is not None and not isinstance(store, BaseStore):
        raise TypeError(f"reply_store must be a LangGraph BaseStore, not a {type(store).__name__}.")
    return None if store is None else _Entries(store)


class _Entries:
    def __init__(self, store: BaseStore) -> None:
        self._store = store

    def swap(self, owner: str, keys: Sequence[str], writes: Mapping[str, Json | None]) -> list[Any]:
        return _values(self._store.batch(self._operations(owner, keys, writes)))

    async def aswap(self, owner: str, keys: Sequence[str], writes: Mapping[str, Json | None]) -> list[Any]:
        return _values(await self._store.abatch(self._operations(owner, keys, writes)))

    def erase(self, owner: str) -> None:
        while items := self._store.search((_TOP, owner), limit=500):
            self.swap(owner, (), {item.key: None for item in items})

    def _operations(self, owner: str, keys: Sequence[str], writes: Mapping[str, Json | None]) -> list[Op]:
        place, lifetime = (_TOP, owner), (self._store.ttl_config or {}).get("default_ttl")
        puts = [PutOp(place, key, value, index=False, ttl=lifetime) for key, value in writes.items()]
        return [*(GetOp(place, key) for key in keys), *puts]


def _values(items: list[Any]) -> list[Any]:
    return [item and item.value for item in items]
