"""Sessions in stores that have no transactions. A lock makes this process's tasks use a session one at a time."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Hashable
from functools import cache
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.chat_store.base_db import MessageStatus
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore

from .session import ACTIVE, Change, ChooseCut, Session

T = TypeVar("T")
Work = Callable[[Session], Coroutine[Any, Any, T]]

_locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
_starting = threading.Lock()


class LockedSession(Session):
    async def read(self, status: MessageStatus | None = ACTIVE) -> list[ChatMessage]:
        return await self._under_lock(lambda session: session.read(status))

    async def append(self, messages: list[ChatMessage], status: MessageStatus = ACTIVE) -> None:
        await self._under_lock(lambda session: session.append(messages, status))

    async def archive(self, choose: ChooseCut) -> list[ChatMessage]:
        return await self._under_lock(lambda session: session.archive(choose))

    async def rewrite(self, change: Change, status: MessageStatus | None) -> None:
        await self._under_lock(lambda session: session.rewrite(change, status))

    async def clear(self, status: MessageStatus | None) -> None:
        await self._under_lock(lambda session: session.clear(status))

    async def _shared(self) -> Hashable:
        """The lock's key. It has the store's class, because two store objects may be the same database."""
        return type(self.store), self.key

    async def _under_lock(self, work: Work[T]) -> T:
        # One lock for each event loop: a sync method blocks its caller's loop, where a task may hold the lock.
        async with _locks.setdefault((await self._shared(), asyncio.get_running_loop()), asyncio.Lock()):
            return await work(Session(self.store, self.key))


class InMemorySession(LockedSession):
    """SQLite in memory is one connection, and so one transaction: the end of a read would roll back a write.

    Two loops that wait for that connection hang, and a cancelled statement closes it, database and all. So all work
    runs to its end on one loop of ours.
    """

    store: SQLAlchemyChatStore

    async def _shared(self) -> Hashable:
        engine, _ = await self.store._setup_connections()
        return engine

    async def _under_lock(self, work: Work[T]) -> T:
        with _starting:
            loop = _own_loop(os.getpid())
        future = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(super()._under_lock(work), loop))
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            await asyncio.wait([future])
            raise


@cache
def _own_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, because a fork doesn't take the thread with it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="keepthinking-memory", daemon=True).start()
    return loop
