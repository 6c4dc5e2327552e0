"""A session in LlamaIndex's SQL store, where each change is one transaction on rows named by id."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore
from sqlalchemy import URL, Table, delete, func, insert, make_url, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from ..rows import is_cut
from .locked import InMemorySession, LockedSession
from .session import ACTIVE, ARCHIVED, ROWS_AT_ONCE, Change, ChooseCut, Session

_STORE_METHODS = AsyncDBChatStore.__abstractmethods__


def session_in(store: AsyncDBChatStore, key: str) -> Session:
    if not isinstance(store, SQLAlchemyChatStore):
        return LockedSession(store, key)
    if in_memory(url_of(store)):
        return InMemorySession(store, key)
    # A subclass may encrypt or filter rows in these methods, so we can't go round them.
    overrides = any(getattr(type(store), n) is not getattr(SQLAlchemyChatStore, n) for n in _STORE_METHODS)
    return LockedSession(store, key) if overrides else _TransactionalSession(store, key)


def url_of(store: SQLAlchemyChatStore) -> URL:
    """A store that was given an engine still has `:memory:` as its URI, so the engine is asked first."""
    return store._async_engine.url if store._async_engine else make_url(store.async_database_uri)


def in_memory(url: URL) -> bool:
    return url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:")


class _TransactionalSession(Session):
    store: SQLAlchemyChatStore

    @asynccontextmanager
    async def _locked(self, status: MessageStatus | None) -> AsyncIterator[tuple[AsyncSession, Table, Sequence[Any]]]:
        connect, table = await self.store._initialize()
        ours = table.c.key == self.key
        oldest = select(func.min(table.c.id).label("id")).where(ours).subquery()
        query = select(table).where(ours).order_by(table.c.timestamp, table.c.id)
        async with connect() as database, database.begin():
            # Writing to the session's first row makes other writers wait. SQLite has no FOR UPDATE.
            first = table.c.id == select(oldest.c.id).scalar_subquery()
            await database.execute(update(table).where(first).values(key=self.key))
            found = await database.execute(query.where(table.c.status == status.value) if status else query)
            yield database, table, found.all()

    def _values(self, messages: list[ChatMessage], timestamp: int) -> list[dict[str, Any]]:
        shared = {"key": self.key, "status": ACTIVE.value}
        return [
            shared | {"timestamp": timestamp + i, "role": message.role.value, "data": message.model_dump(mode="json")}
            for i, message in enumerate(messages)
        ]

    async def archive(self, choose: ChooseCut) -> list[ChatMessage]:
        async with self._locked(ACTIVE) as (database, table, found):
            if (cut := choose(messages := _messages(found))) is None:
                return []
            # The first release may have left an earlier cut among the rows that are kept.
            for ids in _ids([row for i, row in enumerate(found) if i < cut.covers or is_cut(messages[i])]):
                await database.execute(update(table).where(table.c.id.in_(ids)).values(status=ARCHIVED.value))
            await database.execute(insert(table), self._values([cut.row], found[cut.covers].timestamp - 1))
        return messages[: cut.covers]

    async def rewrite(self, change: Change, status: MessageStatus | None) -> None:
        async with self._locked(status) as (database, table, found):
            # The new rows take the old ones' timestamp, so they sort before any that another writer is appending.
            values = self._values(change(_messages(found)), found[0].timestamp if found else time.time_ns())
            await _delete(database, table, found)
            if values:
                await database.execute(insert(table), values)

    async def clear(self, status: MessageStatus | None) -> None:
        async with self._locked(status) as (database, table, found):
            await _delete(database, table, found)

    async def read(self, status: MessageStatus | None = ACTIVE) -> list[ChatMessage]:
        return await self._stored(status)


async def _delete(database: AsyncSession, table: Table, found: Sequence[Any]) -> None:
    for ids in _ids(found):
        await database.execute(delete(table).where(table.c.id.in_(ids)))


def _messages(found: Sequence[Any]) -> list[ChatMessage]:
    return [ChatMessage.model_validate(row.data) for row in found]


def _ids(found: Sequence[Any]) -> list[list[int]]:
    return [[row.id for row in found[start : start + ROWS_AT_ONCE]] for start in range(0, len(found), ROWS_AT_ONCE)]
