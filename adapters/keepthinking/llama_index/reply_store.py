"""`reply_store=` on LlamaIndex's `BaseKVStore`. Each owner has a collection."""

from collections.abc import Sequence
from typing import Any

from llama_index.core.storage.kvstore.types import BaseKVStore

from ..adapter import Json, Place, Writes

_PREFIX = "keepthinking_"


def store_for(store: object) -> "_Entries | None":
    if store is not None and not isinstance(store, BaseKVStore):
        raise TypeError(f"reply_store must be a LlamaIndex BaseKVStore, not a {type(store).__name__}.")
    return None if store is None else _Entries(store)


class _Entries:
    def __init__(self, store: BaseKVStore) -> None:
        self._store = store

    def swap(self, reads: Sequence[Place], writes: Writes) -> list[Any]:
        store = self._store
        found = [store.get(key, _PREFIX + owner) for owner, key in reads]
        for (owner, key), value in writes.items():
            store.put(key, value, _PREFIX + owner) if value else store.delete(key, _PREFIX + owner)
        return found

    async def aswap(self, reads: Sequence[Place], writes: Writes) -> list[Any]:
        store = self._store
        found = [await store.aget(key, _PREFIX + owner) for owner, key in reads]
        for (owner, key), value in writes.items():
            await (store.aput(key, value, _PREFIX + owner) if value else store.adelete(key, _PREFIX + owner))
        return found

    def entries(self, owner: str) -> Json:
        return self._store.get_all(_PREFIX + owner)
