"""`reply_store=` on LangGraph's `BaseStore`."""

from collections.abc import Sequence
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Op, PutOp

from ..adapter import Json, Place, Writes

_TOP = "keepthinking"


def store_for(store: object) -> "_Entries | None":
    if store is not None and not isinstance(store, BaseStore):
        raise TypeError(f"reply_store must be a LangGraph BaseStore, not a {type(store).__name__}.")
    return None if store is None else _Entries(store)


class _Entries:
    def __init__(self, store: BaseStore) -> None:
        self._store = store

    def swap(self, reads: Sequence[Place], writes: Writes) -> list[Any]:
        return _values(self._store.batch(self._operations(reads, writes)))

    async def aswap(self, reads: Sequence[Place], writes: Writes) -> list[Any]:
        return _values(await self._store.abatch(self._operations(reads, writes)))

    def entries(self, owner: str) -> Json:
        limit = 500  # not in pages: their order isn't stable, so some entries could be missed
        while len(items := self._store.search((_TOP, owner), limit=limit)) == limit:
            limit *= 2
        return {item.key: item.value for item in items}

    def _operations(self, reads: Sequence[Place], writes: Writes) -> list[Op]:
        lifetime = (self._store.ttl_config or {}).get("default_ttl")
        puts = [PutOp((_TOP, owner), key, value, index=False, ttl=lifetime) for (owner, key), value in writes.items()]
        return [*(GetOp((_TOP, owner), key) for owner, key in reads), *puts]


def _values(items: list[Any]) -> list[Any]:
    return [item and item.value for item in items]
