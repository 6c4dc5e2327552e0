"""A `CompactingMemory` in a workflow's `Context`, which is serialised when it is saved and each time it is reused.

A snapshot has the settings, and this session's rows if they are in no database. It never has a password, another
session's rows or a live object such as a memory block. Those come from the application's memory for the same session.
"""

from typing import Any
from uuid import uuid4

from llama_index.core.async_utils import asyncio_run
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import Memory
from llama_index.core.memory.memory import DEFAULT_MEMORY_BLOCKS_TEMPLATE, get_default_chat_store
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore
from llama_index.core.utils import get_tokenizer
from llama_index_instrumentation.dispatcher import active_instrument_tags
from sqlalchemy import make_url

from ...adapter import Json, name_of, without
from ..attached import MEMORIES
from .stores.sql import in_memory, session_in, url_of

_OBJECTS = ("memory_blocks", "memory_blocks_template", "tokenizer_fn")
_IN_MEMORY = "in memory"
_STATUSES = (MessageStatus.ARCHIVED, MessageStatus.ACTIVE)


def register(memory: Memory) -> str:
    MEMORIES[token := uuid4().hex] = memory
    return token


def _run_id() -> str | None:
    run: str | None = active_instrument_tags.get().get("llamaindex.run_id")
    return run


def _location(store: Any) -> tuple[str | None, Json | None]:
    """A name for where the rows are, and the arguments that reopen it if they hold no credential."""
    if type(store) is not SQLAlchemyChatStore:
        return None, None
    stated, url = make_url(store.async_database_uri), url_of(store)
    if in_memory(url):
        return _IN_MEMORY, None
    table = {"table_name": store.table_name, "db_schema": store.db_schema}
    name = name_of([url.username, url.host or url.query.get("host"), url.port, url.database, table])
    harmless = url == stated and not url.password and not url.query
    return name, table | {"async_database_uri": store.async_database_uri} if harmless else None


def dump(memory: Memory) -> Json:
    location, address = _location(memory.sql_store)
    data = {
        "class_name": memory.class_name(),
        "settings": without(memory.model_dump(mode="json", exclude=set(_OBJECTS)), "class_name"),
        "run": _run_id(),
        "place": location,
        "address": address,
        "needs_objects": bool(memory.memory_blocks)
        or memory.memory_blocks_template != DEFAULT_MEMORY_BLOCKS_TEMPLATE
        or memory.tokenizer_fn is not get_tokenizer(),
    }
    return data | {"rows": asyncio_run(_rows(memory))} if location == _IN_MEMORY else data


async def _rows(memory: Memory) -> Json:
    session = session_in(memory.sql_store, memory.session_id)
    return {status.value: [m.model_dump(mode="json") for m in await session.read(status)] for status in _STATUSES}


def load(cls: type[Memory], data: Json, given: Json) -> Any:
    """`given` are fields that replace the snapshot's."""
    saved = MEMORIES.get(data["token"])
    if saved is not None and not given and data["run"] and data["run"] == _run_id():
        return saved  # the Context is only being reused; a copy would leave the application's own object behind
    location, session = data["place"], data["settings"]["session_id"]
    alive = (ref() for ref in MEMORIES.valuerefs())
    matching = [m for m in alive if m and m.session_id == session and _location(m.sql_store)[0] == location]
    # The application's memory for this session. Custom stores can't be told apart, so only the saved object counts.
    original = saved or (matching[-1] if matching and location else None)
    if location != _IN_MEMORY and original and not given:
        return original

    fields = data["settings"]
    if location is None and original is None and "sql_store" not in given:
        return cls(**{**fields, **given, "sql_store": _MissingStore()})
    if data["needs_objects"] and original is not None:
        fields = fields | {name: getattr(original, name) for name in _OBJECTS}
    elif data["needs_objects"] and not given.keys() & _OBJECTS:
        raise ValueError(_missing(session, "memory blocks, template or tokenizer"))
    if location == _IN_MEMORY:
        memory = cls(**{**fields, "sql_store": get_default_chat_store(), **given})
        for status in _STATUSES:
            messages = list(map(ChatMessage.model_validate, data["rows"][status.value]))
            asyncio_run(session_in(memory.sql_store, memory.session_id).append(messages, status))
        return memory
    store = given.get("sql_store") or (original.sql_store if original else None)
    if store is None and not data["address"]:
        raise ValueError(_missing(session, "database connection"))
    return cls(**{**fields, **given, "sql_store": store or SQLAlchemyChatStore(**data["address"])})


def _missing(session: str, what: str) -> str:
    return (
        f"A saved CompactingMemory doesn't include its {what}. Create the memory again with "
        f"CompactingMemory.from_defaults(session_id={session!r}, ...) and pass it to run() as memory=."
    )


class _MissingStore(AsyncDBChatStore):
    """Fails when used, not when loaded: a Context that can't be loaded can't be given another memory either."""

    async def _refuse(self, key: str = "", *args: Any, **kwargs: Any) -> Any:
        raise ValueError(
            "A saved CompactingMemory doesn't include its custom chat store, and an agent ignores memory= when its "
            f"Context has one. Create the memory again with CompactingMemory.from_defaults(session_id={key!r}, ...), "
            "and before the run call: await ctx.store.set('memory', memory)"
        )

    get_messages = count_messages = add_message = add_messages = set_messages = get_keys = _refuse
    delete_message = delete_messages = delete_oldest_messages = archive_oldest_messages = _refuse
