"""Keeps each reply, sealed, in the application's store, and gives it back when only its text and calls return.

An entry's key follows from the history up to its reply, so after an edit it is never found again.
"""

import asyncio
import logging
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

from ..core.api.content import Json
from ..core.caches import Cache
from ..core.call import Result
from ..core.history.stripped import is_stripped, reply_keys
from ..core.history.turn import Turn
from ..core.records.digests import name_of
from ..core.report import Notice
from ..core.seal import Sealer
from .telemetry import Publisher

PATIENCE = 5.0  # seconds
FORGOTTEN_HISTORIES: Cache[bool] = Cache(1_000_000)
"""The last reply's key, for each history that `forget` has been given in this process."""
_NO_OWNER = (
    "reply_store= keeps a reply only for a known user or thread, and this call names neither. Give scope=, or run it "
    "with a thread_id (LangGraph) or a CompactingMemory (LlamaIndex)."
)


class Store(Protocol):
    """One owner's entries in the framework's store. Each method reads `keys`, then writes; None deletes."""

    def swap(self, owner: str, keys: Sequence[str], writes: Mapping[str, Json | None]) -> list[Any]: ...
    async def aswap(self, owner: str, keys: Sequence[str], writes: Mapping[str, Json | None]) -> list[Any]: ...
    def erase(self, owner: str) -> None: ...


def owner_name(scope: str | None, thread: object) -> str:
    """Whose entries they are. Empty if nobody's."""
    return name_of(["scope", scope] if scope else ["thread", str(thread)], 24) if scope or thread else ""


def forget_replies(turns: Callable[[], Sequence[Turn]], store: Store | None, scope: str | None, thread: object) -> None:
    """Forgotten replies look stripped, but they are neither to be restored nor to count as lost."""
    with suppress(ValueError):  # then they can't be sent either
        _note(turns(), forgotten=True)
    if store and not (scope or thread):
        raise ValueError("To erase from reply_store, give the scope or, if the calls had none, the thread's id.")
    if store:
        store.erase(owner_name(scope, thread))


def _note(turns: Sequence[Turn], *, forgotten: bool) -> None:
    for key in list(reply_keys(turns, by_text=True).values())[-1:]:
        FORGOTTEN_HISTORIES.put(key, forgotten, 200)


class Replies:
    """For one call. A store that fails or hangs costs thinking, never the answer."""

    def __init__(
        self, store: Store | None, owner: str, sealer: Sealer, turns: Sequence[Turn], publisher: Publisher
    ) -> None:
        self._store, self._owner, self._sealer, self._turns = store, owner, sealer, turns
        self._log = publisher.log
        self.notices: list[Notice] = []
        if store and not owner:
            warnings.warn(_NO_OWNER, stacklevel=2)
            self._store, self.notices = None, [Notice.REPLY_STORE_NEEDS_SCOPE]

    async def restore(self, blocking: bool) -> dict[int, Turn]:
        """By index, the whole form of each stripped reply that has one."""
        turns = self._turns
        last = next((turn for turn in reversed(turns) if turn.role == "assistant"), None)
        if last is None or not (self._store or is_stripped(last)):
            return {}
        known = reply_keys(turns, by_text=True) if FORGOTTEN_HISTORIES else {}
        forgotten = max((index for index, key in known.items() if FORGOTTEN_HISTORIES.get(key)), default=-1)
        keys = reply_keys(turns) if self._store else {}
        wanted = [index for index in keys if index <= forgotten or is_stripped(turns[index])]
        entries = await self._swap([keys[index] for index in wanted], {}, blocking)
        found = {index: entry for index, entry in zip(wanted, entries, strict=False) if entry}
        await self._swap([], {keys[index]: None for index in found if index <= forgotten}, blocking)
        whole = {index: self._open(keys[index], entry) for index, entry in found.items() if index > forgotten}
        if forgotten >= 0:
            whole[forgotten] = replace(turns[forgotten], is_whole=True)
        return {index: turn for index, turn in whole.items() if turn}

    def _open(self, key: str, entry: Json) -> Turn | None:
        data = self._sealer.open(str(entry.get("sealed"))) or {}
        is_this_one = data.get("for") == [self._owner, key]
        return Turn.of("assistant", data["content"], data["stored"]) if is_this_one else None

    async def keep(self, result: Result, blocking: bool) -> None:
        if self._store and result.needed:
            *_, key = reply_keys([*self._turns, result.turn]).values()
            if FORGOTTEN_HISTORIES:  # the same conversation may be had again
                _note([*self._turns, result.turn], forgotten=False)
            sealed = self._sealer.seal({"for": [self._owner, key], "content": result.content, "stored": result.stored})
            await self._swap([], {key: {"sealed": sealed}}, blocking)

    async def _swap(self, keys: list[str], writes: Mapping[str, Json | None], blocking: bool) -> list[Any]:
        if self._store is None or not (keys or writes):
            return []
        try:
            if not blocking:
                return await asyncio.wait_for(self._store.aswap(self._owner, keys, writes), PATIENCE)
            return _in_thread(self._store, self._owner, keys, writes).result(PATIENCE)
        except Exception as error:
            self._log(logging.WARNING, f"reply_store failed ({type(error).__name__}), which may cost thinking")
            self._store, self.notices = None, [Notice.REPLY_STORE_FAILED]
            return []


def _in_thread(store: Store, owner: str, keys: list[str], writes: Mapping[str, Json | None]) -> Future[list[Any]]:
    """A thread of its own, because an executor's would keep the process from ending while the store hangs."""
    future: Future[list[Any]] = Future()

    def run() -> None:
        try:
            future.set_result(store.swap(owner, keys, writes))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="keepthinking-reply-store", daemon=True).start()
    return future
