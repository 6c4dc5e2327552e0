"""`CompactingMemory` when two writers share a store, and when a write is interrupted."""

import asyncio
import types
from copy import deepcopy
from itertools import count, pairwise, product

import pytest
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore
from sqlalchemy import event
from sqlalchemy.ext.asyncio import create_async_engine

from keepthinking import ThinkingLostWarning
from keepthinking.llama_index import CompactingMemory, report
from keepthinking.llama_index.memory import rows as layout
from keepthinking.llama_index.memory.stores.locked import LockedSession
from keepthinking.llama_index.memory.stores.session import Session
from tests.deployments.conftest import postgres  # noqa: F401
from tests.llama_index.kit import Notes, compactions, user

ACTIVE, ARCHIVED = MessageStatus.ACTIVE, MessageStatus.ARCHIVED
_names = count()
_SAFE_PLACES = ["sqlite", "postgres", "in memory", "custom"]


class ListStore(AsyncDBChatStore):
    """An application's own store. It writes row by row, and calls `step` before each."""

    rows: list = []  # noqa: RUF012
    step: object = None

    def _of(self, status):
        return [row for row in self.rows if status in (None, row[0])]

    def _remove(self, rows):
        for row in rows:
            self.step()
            self.rows = [other for other in self.rows if other is not row]
        return [ChatMessage.model_validate_json(row[1]) for row in rows]

    async def get_messages(self, key, status=ACTIVE, limit=None, offset=None):
        await asyncio.sleep(0)
        return [ChatMessage.model_validate_json(row[1]) for row in self._of(status)]

    async def add_messages(self, key, messages, status=ACTIVE):
        await asyncio.sleep(0)
        for message in messages:
            self.step()
            self.rows.append([status, message.model_dump_json()])

    async def delete_messages(self, key, status=None):
        await asyncio.sleep(0)
        self._remove(self._of(status))

    async def delete_oldest_messages(self, key, n):
        await asyncio.sleep(0)
        return self._remove(self._of(ACTIVE)[:n])

    async def archive_oldest_messages(self, key, n):
        await asyncio.sleep(0)
        self.step()
        for row in (rows := self._of(ACTIVE)[:n]):
            row[0] = ARCHIVED
        return [ChatMessage.model_validate_json(row[1]) for row in rows]

    def _unused(self):
        raise AssertionError("The memory has no need of this method.")

    count_messages = add_message = set_messages = delete_message = get_keys = _unused


class Place:
    """Makes memories on one store. After `fail_at(n)`, the store's nth step fails."""

    def __init__(self, url):
        self._left, self.engine = None, url and create_async_engine(url)
        self.table, self.custom = f"chat{next(_names)}", ListStore(step=self._step)
        if self.engine:
            event.listen(self.engine.sync_engine, "before_cursor_execute", lambda *_: self._step())

    def fail_at(self, step):
        self._left = step

    def _step(self):
        if self._left is not None:
            self._left -= 1
            if self._left < 0:
                raise ConnectionError("The database went away.")

    async def memory(self, **options):
        store = SQLAlchemyChatStore(self.table, async_engine=self.engine) if self.engine else self.custom
        memory = CompactingMemory.from_defaults("ada", chat_store=store, **options)
        await memory.aget()
        return memory


@pytest.fixture(params=[*_SAFE_PLACES, "custom, two workers"])
async def place(request, tmp_path, monkeypatch):
    if request.param == "custom, two workers":
        monkeypatch.setattr(LockedSession, "_shared", lambda _: asyncio.sleep(0, object()))  # they share no lock
    urls = {"sqlite": f"sqlite+aiosqlite:///{tmp_path}/chat.db", "in memory": "sqlite+aiosqlite:///:memory:"}
    if request.param == "postgres":
        urls["postgres"] = request.getfixturevalue("postgres").replace("postgresql:", "postgresql+asyncpg:")
    yield (place := Place(urls.get(request.param)))
    if place.engine:
        await place.engine.dispose()


def texts(messages):
    return [message.content for message in messages]


def turns(label, number):
    return [ChatMessage(f"{label} {n}", role=("user", "assistant")[n % 2]) for n in range(2 * number)]


async def after(ticks, work):
    for _ in range(ticks):
        await asyncio.sleep(0)
    await work


async def until_a_summary(api, llm, memory):
    """The questions asked, and the reply to the last, which brings a summary and isn't stored yet."""
    asked, before = [], len(compactions(api))
    while True:
        asked.append(f"QUESTION{len(api.requests)}X")
        await memory.aput(user(asked[-1] + " word" * 250))
        reply = (await llm.achat(await memory.aget())).message
        if len(compactions(api)) > before:
            return asked, reply
        await memory.aput(reply)


async def test_a_double_submit_archives_once_and_keeps_the_context(api, llm, place):
    notes, asked = [Notes(), Notes()], []
    one, two = [await place.memory(token_limit=4_000, memory_blocks=[block]) for block in notes]
    for _ in range(2):
        more, reply = await until_a_summary(api, llm, one)
        again = (await llm.achat(await two.aget())).message
        await asyncio.gather(one.aput(reply), two.aput(again))
        asked += more
        await one.aput(user("And now?"))
        with pytest.warns(ThinkingLostWarning):  # the second reply was written without the first before it
            response = await llm.achat(await one.aget())
        await one.aput(response.message)
        assert report(response).lost == 1
        assert [question for question in asked if question not in api.last.text] == []
        assert api.last.thinking_kept == api.last.thinking_sent >= 2

    archived = texts(await one.aget_all(ARCHIVED))
    assert sorted(texts(notes[0].received + notes[1].received)) == sorted(archived) != []
    assert api.failed == []


@pytest.mark.filterwarnings("ignore:Old turns were archived without a summary")
async def test_two_writers_with_another_provider_drop_old_turns_once(place):
    one, two = [await place.memory(token_limit=1_000, token_flush_size=100, tokenizer_fn=str.split) for _ in range(2)]
    await one.aset([ChatMessage(f"{m.content} " + "word " * 98, role=m.role) for m in turns("old", 6)[:-1]])
    await asyncio.gather(*(memory.aput(ChatMessage("Fine.", role="assistant")) for memory in (one, two)))

    assert [text[:6].strip() for text in texts(await one.aget())] == [
        *("old 6", "old 7", "old 8", "old 9", "old 10", "Fine.", "Fine.")
    ]
    assert len(await one.aget_all()) == 13


async def test_an_archive_that_fails_at_any_step_loses_and_repeats_nothing(api, llm, place):
    memory = await place.memory(token_limit=2_000)
    for step in count(1):  # step 0 stores the reply
        await memory.areset()
        asked, reply = await until_a_summary(api, llm, memory)
        place.fail_at(step)
        (failure,) = await asyncio.gather(memory.aput(reply), return_exceptions=True)
        place.fail_at(None)
        await memory.aput(user("And now?"))
        await memory.aput((await llm.achat(await memory.aget())).message)
        assert [api.last.text.count(question) for question in asked] == [1] * len(asked)
        assert api.last.thinking_kept == api.last.thinking_sent > 0
        assert len(await memory.aget_all()) == 2 * len(asked) + 2
        if failure is None:
            break
    assert (step > 2, api.failed) == (True, [])


@pytest.mark.parametrize("method", ["aset", "aforget"])
async def test_a_rewrite_that_fails_at_any_step_leaves_the_old_rows_or_the_new(place, method):
    memory, old = await place.memory(), turns("old", 3)
    new = turns("new", 2) if method == "aset" else old
    for step in count():
        await memory.areset()
        await memory.sql_store.add_messages("ada", old[:2], ARCHIVED)
        await memory.sql_store.add_messages("ada", old[2:], ACTIVE)
        place.fail_at(step)
        (failure,) = await asyncio.gather(
            memory.aset(new) if method == "aset" else memory.aforget(), return_exceptions=True
        )
        place.fail_at(None)
        await memory.aput(user("Later."))
        assert ((await memory.aget_all())[:-1], (await memory.aget())[:-1]) in [(old, old[2:]), (new, new)]
        await memory.aset(new)
        assert await memory.sql_store.get_messages("ada", status=None) == new
        if failure is None:
            break
    assert step > 3


async def test_a_cancelled_forget_keeps_the_transcript(place):
    memory, old = await place.memory(), turns("old", 3)
    await memory.aset(old)
    for ticks in range(40):
        task = asyncio.create_task(memory.aforget())
        for _ in range(ticks):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert await memory.aget_all() == old


async def test_forget_twice_at_once_keeps_one_transcript(place):
    (one, two), old = [await place.memory() for _ in range(2)], turns("old", 3)
    await one.aset(old)
    await asyncio.gather(one.aforget(), two.aforget())
    assert await one.sql_store.get_messages("ada", status=None) == old


async def test_a_read_does_not_undo_a_write(place):
    memory, added = await place.memory(), turns("new", 20)
    for ticks, message in enumerate(added):
        await asyncio.gather(memory.aput(message), after(ticks, memory.aget()), memory.aget_all())
    assert await memory.aget_all() == added


@pytest.mark.parametrize("place", _SAFE_PLACES, indirect=True)
@pytest.mark.parametrize("other", ["aget", "aforget"])
@pytest.mark.parametrize("left", [None, [], [user("Redacted."), *turns("old", 2)[1:]]], ids=["reset", "empty", "set"])
async def test_what_is_erased_does_not_come_back(place, other, left):
    one, two = [await place.memory() for _ in range(2)]
    for ticks in range(-10, 10):
        await one.aset(turns("old", 2))
        erase = two.areset() if left is None else two.aset(left)
        await asyncio.gather(after(-ticks, getattr(one, other)()), after(ticks, erase))
        assert await one.aget_all() == (left or [])


async def test_the_default_store_takes_sync_calls_beside_a_task_and_from_threads():
    memory, added = CompactingMemory.from_defaults(), turns("new", 10)
    for ticks, message in enumerate(added):
        task = asyncio.create_task(memory.aput(message))
        await after(ticks, asyncio.sleep(0))
        memory.get()
        await asyncio.gather(task, asyncio.to_thread(memory.get), asyncio.to_thread(memory.get_all))
    assert memory.get_all() == added


async def test_a_message_that_is_added_during_forget_is_kept(place):
    (one, two), old = [await place.memory() for _ in range(2)], turns("old", 3)

    async def add(message, reads):
        for _ in range(reads):  # a database takes longer than any number of ticks
            await two.aget_all()
        await two.aput(message)

    for reads, ticks in product(range(4), range(12)):
        await one.areset()
        await one.sql_store.add_messages("ada", old[:2], ARCHIVED)
        await one.sql_store.add_messages("ada", old[2:], ACTIVE)
        await asyncio.gather(one.aforget(), after(ticks, add(user("Meanwhile."), reads)))
        assert await one.sql_store.get_messages("ada", status=None) == [*old, user("Meanwhile.")]


async def test_a_summary_does_not_outlive_a_redaction_made_at_the_same_time(api, llm, place):
    one, two = [await place.memory(token_limit=2_000) for _ in range(2)]
    for ticks in range(-8, 8):
        await one.areset()
        asked, reply = await until_a_summary(api, llm, one)
        await asyncio.gather(after(-ticks, one.aput(reply)), after(ticks, two.aset([user("Redacted.")])))
        stored = str(texts(await one.sql_store.get_messages("ada", status=None)))
        assert (asked[0] in stored, texts(await one.aget())[0]) == (False, "Redacted.")


async def test_a_sql_subclass_sees_every_row_that_is_written(tmp_path):
    class Shouting(SQLAlchemyChatStore):
        async def add_messages(self, key, messages, status=ACTIVE):
            await super().add_messages(key, [user(m.content.upper()) if m.content else m for m in messages], status)

    engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/chat.db")
    memory = CompactingMemory.from_defaults(chat_store=Shouting("chat", async_engine=engine))
    await memory.aset([user("Hi.")])
    assert texts(await memory.aget()) == ["HI."]
    await engine.dispose()


async def as_stock_reads(memory):
    return texts(await Memory.from_defaults("ada", chat_store=memory.sql_store).aget())


async def test_the_stock_memory_reads_a_compacted_session_in_order(api, llm, place):
    memory, asked = await place.memory(token_limit=3_000, keep=("messages", 4)), []
    for _ in range(3):
        more, reply = await until_a_summary(api, llm, memory)
        await memory.aput(reply)
        asked += more
        assert await as_stock_reads(memory) == texts(await memory.aget())
        assert (await as_stock_reads(memory))[0].startswith("Summary")
        assert api.last.thinking_kept == 2

    assert [text.split()[0] for text in texts(await memory.aget_all())[::2]] == asked


async def test_a_session_whose_cut_follows_the_rows_that_it_precedes_goes_on(api, llm, place):
    """As the first release stored it."""
    memory = await place.memory(token_limit=3_000, keep=("messages", 8))
    await memory.aput((await until_a_summary(api, llm, memory))[1])
    history, (cut, *kept) = await memory.aget(), await memory.sql_store.get_messages("ada")
    await memory.sql_store.delete_messages("ada", ACTIVE)
    await memory.sql_store.add_messages("ada", [*kept, cut])
    assert await memory.aget() == history

    await memory.aput((await until_a_summary(api, llm, memory))[1])
    assert (api.last.thinking_kept, api.failed) == (4, [])
    assert await as_stock_reads(memory) == texts(await memory.aget())


@pytest.mark.parametrize("place", ["custom, two workers"], indirect=True)
@pytest.mark.parametrize("other", ["add", "set", "empty", "reset", "reset and add"])
async def test_putting_rows_in_order_neither_loses_nor_brings_back_another_workers(api, llm, place, other):
    one, two = [await place.memory(token_limit=2_000) for _ in range(2)]
    asked, reply = await until_a_summary(api, llm, one)
    rows, new = deepcopy(place.custom.rows), [user("Meanwhile.")] * (other not in ("empty", "reset"))

    async def write(ticks, gap):
        while not place.custom._of(ARCHIVED):
            await asyncio.sleep(0)
        await after(ticks, two.areset() if "reset" in other else asyncio.sleep(0))
        await after(gap, two.aset(new) if other in ("set", "empty") else two.aput_messages(new))

    for ticks, gap in product(range(10), range(4)):
        place.custom.rows = deepcopy(rows)
        await asyncio.gather(one.aput(reply.model_copy()), write(ticks, gap))
        transcript = await one.aget_all()
        assert (len(transcript) - len(new), transcript[-1:]) == (2 * len(asked) * (other == "add"), new)
        assert await as_stock_reads(one) == texts(await one.aget())


@pytest.mark.parametrize("place", ["in memory", "custom"], indirect=True)
async def test_putting_rows_in_order_may_fail_at_any_step(api, llm, place):
    memory = await place.memory(token_limit=2_000, memory_blocks=[notes := Notes()])
    for step in range(1, 24):
        await memory.areset()
        notes.received.clear()
        asked, reply = await until_a_summary(api, llm, memory)
        place.fail_at(step)
        (failure,) = await asyncio.gather(memory.aput(reply), return_exceptions=True)
        place.fail_at(None)
        assert (len(await memory.aget_all()), bool(notes.received)) == (2 * len(asked), failure is None)

        more, reply = await until_a_summary(api, llm, memory)
        await memory.aput(reply)
        assert [text.split()[0] for text in texts(await memory.aget_all())[::2]] == asked + more
        assert await as_stock_reads(memory) == texts(await memory.aget())
    assert (failure, api.failed) == (None, [])


@types.coroutine
def pause():
    yield


class SteppedStore:
    """Each operation is one step, and the test chooses which worker takes the next."""

    def __init__(self, messages):
        self.rows = [[ACTIVE, message] for message in messages]

    async def get_messages(self, key, status):
        await pause()
        return [message for held, message in self.rows if status in (None, held)]

    async def add_messages(self, key, messages, status):
        await pause()
        self.rows += [[status, message] for message in messages]

    async def delete_messages(self, key, status):
        await pause()
        self.rows = [row for row in self.rows if status not in (None, row[0])]

    async def archive_oldest_messages(self, key, n, status=ARCHIVED):
        await pause()
        for row in (oldest := [row for row in self.rows if row[0] == ACTIVE][:n]):
            row[0] = status
        self.rows = [row for row in self.rows if row[0]]
        return [message for _, message in oldest]

    async def delete_oldest_messages(self, key, n):
        return await self.archive_oldest_messages(key, n, None)


def interleavings(start, switches):
    """Runs the two coroutines that `start` gives in each order with so many switches, and yields what else it gave."""
    plans = [[]]
    while plans:
        plan, (result, *workers), order = plans.pop(), start(), []
        running = {number: worker for number, worker in enumerate(workers) if worker.send(None) is None}
        while running:
            number = plan[len(order)] if len(order) < len(plan) else min(running)
            if len(order) >= len(plan) and len(running) == 2:
                plans += [[*order, 1]] * (sum(a != b for a, b in pairwise([*order, 1])) <= switches)
            order.append(number)
            try:
                running[number].send(None)
            except StopIteration:
                del running[number]
        yield result


@pytest.mark.parametrize("other", ["add", "archive", "forget", "set", "reset"])
def test_no_order_of_two_workers_steps_loses_or_repeats_a_row(other):
    old, new = turns("old", 2), [user("Meanwhile.")]

    def cut(found):
        return None if any(map(layout.is_cut, found)) else layout.replacing(found, layout.Excess(old[:2], ""), "S.")

    async def write(session):
        if other == "archive":
            await session.archive(cut)
        elif other == "reset":
            await session.clear(None)
        elif other != "add":
            await session.rewrite(layout.transcript if other == "forget" else lambda _: [], None)
        await session.append(new)

    def start():
        session = Session(SteppedStore(old), "ada")
        return session, session.archive(cut), write(session)

    async def results():
        return {tuple(texts(layout.transcript(await s.read(None)))) for s in interleavings(start, switches=4)}

    assert asyncio.run(results()) == {tuple(texts(new if other in ("set", "reset") else old + new))}
