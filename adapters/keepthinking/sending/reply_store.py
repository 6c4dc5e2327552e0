"""Keeps each reply, sealed, in the application's store, and gives it back when only its text and calls return.

An entry belongs to an *owner*: the call's scope, or without one its thread. Its key follows from the history up to its
reply, so after an edit it is never found again. The store sees only a digest of that key, made with the secret.

Two conversations that open alike ("Hi", "Hello!") have the same key. The newer entry takes it, and the older moves to
that key plus its own `id`. Each entry names the one that it comes `after`, so both conversations find their own.

A thread whose entries belong to a scope holds a link to that scope, so that `forget` finds them by either.
"""

import asyncio
import logging
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from ..core.api.content import Json
from ..core.caches import Cache
from ..core.call import Result
from ..core.history.stripped import is_left_of, is_stripped, lacks_record, reply_keys
from ..core.history.turn import Turn
from ..core.records.digests import name_of
from ..core.report import Notice
from ..core.seal import Sealer
from .telemetry import Publisher

Place = tuple[str, str]
"""An owner and a key."""
Writes = Mapping[Place, Json | None]

PATIENCE = 5.0  # seconds
_NOTE = 300  # bytes for an entry in either cache
FORGOTTEN_KEYS: Cache[bool] = Cache(1_000_000)
"""The owner, if known, and the last reply's key, for each history that `forget` has been given in this process."""
SAVED: Cache[bool] = Cache(4_000_000)
"""By owner and key, whether this process could write an entry. If so and it is gone, it was erased or has expired."""
_NO_OWNER = (
    "reply_store= keeps a reply only for a known user or thread, and this call names neither. Give scope= to the model "
    "or the call, or make the call in a LangGraph graph with a thread_id or with a LlamaIndex CompactingMemory."
)


class Store(Protocol):
    """The framework's store. `swap` reads, then writes; None deletes."""

    def swap(self, reads: Sequence[Place], writes: Writes) -> list[Any]: ...
    async def aswap(self, reads: Sequence[Place], writes: Writes) -> list[Any]: ...
    def entries(self, owner: str) -> Mapping[str, Json]: ...


class _Found(NamedTuple):
    place: Place
    entry: Json


def owner_names(scope: str | None, thread: object) -> list[str]:
    """Those that are known, the scope's first."""
    ids = {"scope": scope, "thread": thread}
    return [name_of([kind, str(value)], 24) for kind, value in ids.items() if value not in (None, "")]


def forget_replies(turns: Callable[[], Sequence[Turn]], store: Store | None, scope: str | None, thread: object) -> None:
    """Forgotten replies look stripped, but they are neither to be restored nor to count as lost."""
    owners = owner_names(scope, thread)
    if store and not owners:
        raise ValueError("To erase from reply_store, give the scope or the thread's id.")
    with suppress(ValueError):  # then they can't be sent either
        for key in list(reply_keys(turns(), by_text=True).values())[-1:]:
            FORGOTTEN_KEYS.put((next(iter(owners), ""), key), True, _NOTE)
    if store:
        for owner in owners:
            store.swap((), dict.fromkeys(_places_of(owner, store)))


def _places_of(owner: str, store: Store) -> list[Place]:
    """Links come last, so that an erasure that fails can be repeated."""
    places, links = [], []
    for key, entry in store.entries(owner).items():
        if "sealed" in entry:
            places.append((owner, key))
            links += [(entry["thread"], owner)] if entry.get("thread") else []
        else:
            places += [(key, name) for name, other in store.entries(key).items() if other.get("thread") == owner]
            links.append((owner, key))
    return [*places, *dict.fromkeys(links)]


class Replies:
    """For one call. A store that fails or hangs costs thinking, never the answer."""

    def __init__(
        self, store: Store | None, owners: list[str], sealer: Sealer, turns: Sequence[Turn], publisher: Publisher
    ) -> None:
        self._store, self._owners, self._sealer, self._turns = store, owners, sealer, turns
        self._owner, self._thread = [*owners, "", ""][:2]  # the thread only where there is a scope too
        self._log = publisher.log
        self._restored: dict[int, Turn] = {}
        self.notices: list[Notice] = []
        if store and not owners:
            warnings.warn(_NO_OWNER, stacklevel=2)
            self._store, self.notices = None, [Notice.REPLY_STORE_NEEDS_SCOPE]
        self._is_used = self._store is not None  # `_store` becomes None once it has failed

    async def restore(self, blocking: bool) -> dict[int, Turn]:
        """By index, the whole form of each stripped turn that has one."""
        turns = self._turns
        last = next((turn for turn in reversed(turns) if turn.role == "assistant"), None)
        if last is None or not (self._store or is_stripped(last)):
            return {}
        keys = reply_keys(turns)
        found = await self._find(keys, blocking)
        forgotten = self._last_forgotten(keys, found)
        await self._swap([], {place: None for index, (place, _) in found.items() if index <= forgotten}, blocking)
        for index, (_, entry) in found.items():
            if index > forgotten and (whole := self._open(entry, keys[index], turns[index])):
                self._restored[index] = whole
        at = max(keys)
        saved = SAVED.get((self._owner, keys[at])) if self._store and at not in found else None
        if at == forgotten or saved:  # what was erased isn't lost
            self._restored[at] = replace(turns[at], is_whole=True)
        elif saved is False and is_stripped(last):
            self.notices = [Notice.REPLY_STORE_FAILED]
        return self._restored

    async def _find(self, keys: dict[int, str], blocking: bool) -> dict[int, _Found]:
        """The entries of all turns that have no record, and of the turn after each, which says whose they are."""
        bare = {index for index in keys if self._turns[index].stored is None}
        wanted = bare | {later for earlier, later in pairwise(keys) if earlier in bare}
        read = await self._read([keys[index] for index in wanted], blocking)
        found, after = {}, None
        for index, key in reversed(keys.items()):
            choices = read[key]
            if after and index in bare:
                own = [choice for choice in choices if choice.entry.get("id") == after]
                choices = own or (await self._read([key], blocking, moved=after))[key]
            if choices:
                found[index] = choices[0]
            after = choices[0].entry.get("after") if choices else None
        return found

    async def _read(self, keys: list[str], blocking: bool, moved: str = "") -> dict[str, list[_Found]]:
        """For each key, its entries under any of the secrets. `moved` is the id of one that has lost its key."""
        asked = [(key, (self._owner, f"{name}{moved}")) for key in keys if self._store for name in self._names(key)]
        entries = await self._swap([place for _, place in asked], {}, blocking)
        read = defaultdict(list)
        for (key, place), entry in zip(asked, entries, strict=False):
            if entry:
                read[key].append(_Found(place, entry))
        return read

    def _names(self, key: str) -> list[str]:
        return self._sealer.names(self._owner + key)

    def _last_forgotten(self, keys: dict[int, str], found: Collection[int]) -> int:
        """The index of the last turn that has been through `forget`, or -1."""
        turns = self._turns
        marked = [index for index in keys if turns[index].is_forgotten]
        # No front end has stripped these, so the application has removed their thinking.
        emptied = [index for index in found if turns[index].is_whole and not turns[index].thinking_ids]
        # A history that the store has a later reply for only opens like the one that was forgotten.
        since = max(found, default=0)
        noted = [index for index, _ in self._notes(turns) if index >= since]
        return max([*marked, *emptied, *noted], default=-1)

    def _notes(self, turns: Sequence[Turn]) -> list[tuple[int, Place]]:
        """What `FORGOTTEN_KEYS` has for these turns, each with its turn's index."""
        keys = reply_keys(turns, by_text=True) if FORGOTTEN_KEYS else {}
        notes = [(index, (owner, key)) for index, key in keys.items() for owner in (*self._owners, "")]
        return [(index, note) for index, note in notes if FORGOTTEN_KEYS.get(note)]

    def _open(self, entry: Json, key: str, given: Turn) -> Turn | None:
        data = (self._sealer.open(str(entry.get("sealed"))) if lacks_record(given) else None) or {}
        if data.get("for") != [self._owner, key]:
            return None
        whole = Turn.of(given.role, data["content"], data["stored"])
        return whole if is_left_of(given, whole) else None

    async def keep(self, result: Result, blocking: bool) -> None:
        if not (self._is_used and result.needed):
            return
        turns = [*(self._restored.get(index, turn) for index, turn in enumerate(self._turns)), result.turn]
        for index, note in self._notes(turns):
            if index == len(turns) - 1:  # the same conversation is being had again
                FORGOTTEN_KEYS.put(note, False, _NOTE)
        entries = self._entries(turns, since=len(turns) - 1)
        if (pruning := result.pruning) and result.report.compacted:  # what follows a summary will have other keys
            entries |= self._entries([Turn.of("user", pruning.text, pruning.stored), *turns[pruning.cut :]], since=0)
        await self._write(entries, blocking)

    def _entries(self, turns: Sequence[Turn], since: int) -> dict[str, Json]:
        entries, previous = {}, ""
        for index, key in reply_keys(turns).items():
            turn = turns[index]
            if index >= since and turn.stored:
                sealed = self._sealer.seal({"for": [self._owner, key], "content": turn.blocks, "stored": turn.stored})
                after = previous and name_of(previous)
                entries[key] = {"sealed": sealed, "id": name_of(turn.stored), "after": after, "thread": self._thread}
            previous = turn.stored or ""
        return entries

    async def _write(self, entries: dict[str, Json], blocking: bool) -> None:
        writes = {(self._owner, self._names(key)[0]): entry for key, entry in entries.items()}
        link: dict[Place, Json] = {(self._thread, self._owner): {"link": True}} if self._thread else {}
        earlier = await self._swap(list(writes), link | writes, blocking)
        moved = {
            (owner, f"{name}{old.get('id')}"): old
            for ((owner, name), new), old in zip(writes.items(), earlier, strict=False)
            if old and old.get("id") != new["id"]
        }
        await self._swap([], moved, blocking)
        for key in entries:
            SAVED.put((self._owner, key), self._store is not None, _NOTE)

    async def _swap(self, reads: list[Place], writes: Writes, blocking: bool) -> list[Any]:
        if self._store is None or not (reads or writes):
            return []
        try:
            if not blocking:
                return await asyncio.wait_for(self._store.aswap(reads, writes), PATIENCE)
            return _in_thread(self._store, reads, writes).result(PATIENCE)
        except Exception as error:
            self._log(logging.WARNING, f"reply_store failed ({type(error).__name__}), which may cost thinking")
            self._store, self.notices = None, [Notice.REPLY_STORE_FAILED]
            return []


def _in_thread(store: Store, reads: list[Place], writes: Writes) -> Future[list[Any]]:
    """A thread of its own, because an executor's would keep the process from ending while the store hangs."""
    future: Future[list[Any]] = Future()

    def run() -> None:
        try:
            future.set_result(store.swap(reads, writes))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="keepthinking-reply-store", daemon=True).start()
    return future
