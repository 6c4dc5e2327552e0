"""`reply_store=` on LlamaIndex's `BaseKVStore`. Each owner has a collection."""

from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.storage.kvstore.types import BaseKVStore

from ..adapter import Json


def store_for(store: object) -> "_Entries | None":
    if store is not None and not isinstance(store, BaseKVStore):
        raise TypeError(f"reply_store must be a LlamaIndex BaseKVStore, not a {type(store).__name__}.")
    return None if store is None else _Entries(store)


class _Entries:
    def __init__(self, store: BaseKVStore) -> None:
        self._store = store

    def swap(self, owner: str, keys: Sequence[str], writes: Mapping[str, Json | None]) -> list[Any]:
        store, collection = self._store, _collection(owner)
        found = [store.get(key, collection) for key in keys]
        for key, value in writes.items():
            store.put(key, value, collection) if value else store.delete(key, collection)
        return found

    async def aswap(self, owner: str, keys: Sequence[str], writes: Mapping[str, Json | None]) -> list[Any]:
        store, collection = self._store, _collection(owner)
        found = [await store.aget(key, collection) for key in keys]
        for key, value in writes.items():
            await (store.aput(key, value, collection) if value else store.adelete(key, collection))
        return found

    def erase(self, owner: str) -> None:
        self.swap(owner, (), dict.fromkeys(self._store.get_all(_collection(owner))))


def _collection(owner: str) -> str:
    return f"keepthinking_{owner}"
