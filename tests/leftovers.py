"""Closes what a test's models, memories and MCP clients leave open, which the frameworks give no way to close.

Left to the garbage collector, each of these warns in whichever test is running by then, and so fails that one.
"""

import asyncio
import threading
from contextlib import contextmanager
from functools import wraps

import aiosqlite
import anthropic
import httpx
import httpx2
import pytest

from tests.waits import NEVER, wait_for_jobs

_THREADS_OF_THE_PROCESS = ("keepthinking-memory",)


@contextmanager
def closing_leftovers():
    threads = set(threading.enumerate())
    # LlamaIndex's sync methods would otherwise have Python make a loop for this thread, which nothing closes.
    asyncio.set_event_loop(None)
    with pytest.MonkeyPatch.context() as patch:
        for library in (httpx, httpx2):
            _close_with_its_loop(patch, library.AsyncHTTPTransport)
        transports = _noted(patch, httpx2.HTTPTransport, "handle_request")
        # Even an unused client matters: when it is collected, it starts a task on whichever loop is running.
        clients = _noted(patch, anthropic.DefaultAsyncHttpxClient, "__init__")
        databases = _noted(patch, aiosqlite.Connection, "__init__")
        yield
        wait_for_jobs()
    for transport in transports:
        transport.close()  # it stays usable, which matters because LangChain shares one between models
    if clients or databases:
        asyncio.run(_close(clients, databases))
    assert _still_running(set(threading.enumerate()) - threads) == [], "a thread outlives its test"


def _noted(patch, cls, name):
    """A set that gains each object on which this method is called."""
    found, method = set(), getattr(cls, name)

    @wraps(method)
    def noting(self, *args, **kwargs):
        found.add(self)
        return method(self, *args, **kwargs)

    patch.setattr(cls, name, noting)
    return found


def _close_with_its_loop(patch, cls):
    """Only the loop that opened a connection can close it. A loop's last act is to close its async generators."""
    closers, send = {}, cls.handle_async_request

    async def closer(transport):
        try:
            yield
        finally:
            await transport.aclose()

    async def sending(self, request):
        if (key := (self, asyncio.get_running_loop())) not in closers:
            await anext(closers.setdefault(key, closer(self)))
        return await send(self, request)

    patch.setattr(cls, "handle_async_request", sending)


async def _close(clients, databases):
    for client in clients:
        await client.aclose()
    for database in databases:
        await database.close()


def _still_running(threads):
    threads = [thread for thread in threads if thread.name not in _THREADS_OF_THE_PROCESS]
    for thread in threads:
        thread.join(NEVER)
    return [thread.name for thread in threads if thread.is_alive()]
