"""`CompactingMemory` in a workflow's `Context`: reused, saved, forked and resumed."""

import gc
import json
import pickle

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from sqlalchemy.ext.asyncio import create_async_engine

from keepthinking.llama_index import CompactingMemory
from keepthinking.llama_index.memory import snapshot
from keepthinking.testing import call
from tests.llama_index.kit import Notes, claude, compactions, kept, lookup, saved_and_loaded, user


@pytest.fixture
def restart(monkeypatch):
    """What a new process has of the old one's memory objects: none."""

    def forget_objects():
        monkeypatch.setattr(snapshot, "MEMORIES", type(snapshot.MEMORIES)())
        gc.collect()

    return forget_objects


async def test_reusing_a_context_keeps_the_applications_own_object(api, llm):
    async def count(ctx: Context) -> str:
        """Count a visit."""
        async with ctx.store.edit_state() as store:
            store["state"]["visits"] += 1
        return "counted"

    agent = FunctionAgent(llm=llm, tools=[count], initial_state={"visits": 0})
    ctx, memory = Context(agent), CompactingMemory.from_defaults(memory_blocks=[Notes(text="Likes tea.")])
    await agent.run("One.", ctx=ctx, memory=memory)
    await agent.run("Two.", ctx=ctx, memory=memory)
    await agent.run("Three.", ctx=ctx)

    assert await ctx.store.get("memory") is memory
    assert (len(await memory.aget_all()), kept(api), api.failed) == (12, [0, 1, 2, 3, 4, 5], [])


@pytest.mark.parametrize("on_disk", [False, True])
async def test_a_json_round_trip_after_every_run(api, llm, restart, tmp_path, on_disk):
    database = f"sqlite+aiosqlite:///{tmp_path}/chat.db" if on_disk else None
    memory = CompactingMemory.from_defaults(token_limit=3_000, keep=("messages", 4), async_database_uri=database)
    agent = FunctionAgent(llm=llm, tools=[lookup])
    ctx = Context(agent)
    for turn in range(10):
        agent.system_prompt = f"It is day {turn}."
        await agent.run(f'Look up "word{turn}".', ctx=ctx, memory=None if turn else memory)
        ctx = saved_and_loaded(agent, ctx)
        restart()

    assert len(compactions(api)) >= 2
    assert (all(kept(api)[1:]), api.failed) == (True, [])
    assert len(await (await ctx.store.get("memory")).aget_all()) == 40


async def test_forks_of_a_saved_context_do_not_share_rows(api, llm):
    agent, memory = FunctionAgent(llm=llm), CompactingMemory.from_defaults()
    ctx = Context(agent)
    await agent.run("Start.", ctx=ctx, memory=memory)
    left, right = saved_and_loaded(agent, ctx), saved_and_loaded(agent, ctx)
    await agent.run("Left.", ctx=left)
    await agent.run("Right.", ctx=right)

    assert ("Left." in api.last.text, len(await memory.aget_all()), kept(api)) == (False, 2, [0, 1, 1])


def test_a_loaded_memory_takes_no_blocks_that_it_never_had():
    saved = CompactingMemory.from_defaults("chat").to_json()
    someone_elses = CompactingMemory.from_defaults("chat", memory_blocks=[Notes(text="Private.")])
    assert CompactingMemory.from_json(saved).memory_blocks == [] != someone_elses.memory_blocks


async def test_memory_blocks_come_from_the_applications_memory(api, llm, restart):
    def new_memory():
        return CompactingMemory.from_defaults("ada", memory_blocks=[Notes(text="Likes tea.")])

    agent = FunctionAgent(llm=llm)
    ctx = Context(agent)
    await agent.run("One.", ctx=ctx, memory=new_memory())
    saved = json.dumps(ctx.to_dict())
    restart()
    with pytest.raises(ValueError, match=r"session_id='ada'.*memory="):
        await agent.run("Two.", ctx=Context.from_dict(agent, json.loads(saved)))
    await agent.run("Two.", ctx=Context.from_dict(agent, json.loads(saved)), memory=new_memory())

    assert (kept(api), api.last.text.count("Likes tea."), api.failed) == ([0, 1], 1, [])


@pytest.mark.parametrize(
    "uri", ["postgresql+asyncpg://a:HUNTER22@127.0.0.1/c", "postgresql+asyncpg:///c?password=HUNTER22"]
)
@pytest.mark.parametrize("as_engine", [False, True])
def test_no_database_password_is_written(restart, uri, as_engine):
    def new_memory(uri):  # nothing here connects
        place = {"async_engine": create_async_engine(uri)} if as_engine else {"async_database_uri": uri}
        return CompactingMemory.from_defaults("ada", **place)

    saved = new_memory(uri).to_json()
    assert "HUNTER22" not in saved + str(pickle.dumps(new_memory(uri)))
    restart()
    elsewhere = new_memory("postgresql+asyncpg://app:x@127.0.0.1/another")
    with pytest.raises(ValueError, match="database connection"):
        CompactingMemory.from_json(saved)
    same = new_memory(uri)
    assert CompactingMemory.from_json(saved) is same is not elsewhere


async def test_no_other_sessions_rows_are_written():
    engine = create_async_engine("sqlite+aiosqlite:///:memory:")
    ada, bob = (CompactingMemory.from_defaults(name, async_engine=engine) for name in ("ada", "bob"))
    await ada.aput(user("Ada's words."))
    await bob.aput(user("Bob's words."))

    assert ("Ada's words." in ada.to_json(), "Bob's words." in ada.to_json()) == (True, False)
    await engine.dispose()


@pytest.mark.parametrize("alive", [False, True], ids=["no memory alive", "one alive"])
async def test_a_custom_store_must_be_given_again_and_is_never_silently_empty(api, llm, restart, alive):
    class Custom(SQLAlchemyChatStore):
        pass

    agent, store = FunctionAgent(llm=llm), Custom("chat")
    ctx = Context(agent)
    await agent.run("One.", ctx=ctx, memory=CompactingMemory.from_defaults("ada", chat_store=store))
    ctx = saved_and_loaded(agent, ctx)
    restart()
    memory = CompactingMemory.from_defaults("ada", chat_store=store) if alive else None
    for given in (None, memory):
        with pytest.raises(ValueError, match=r"session_id='ada'.*ctx.store.set\('memory', memory\)"):
            await agent.run("Two.", ctx=saved_and_loaded(agent, ctx), memory=given)
    await ctx.store.set("memory", CompactingMemory.from_defaults("ada", chat_store=store))
    await agent.run("Two.", ctx=ctx)

    assert (kept(api), api.failed) == ([0, 1], [])


async def test_a_reviewer_changes_a_booking_and_another_agent_resumes(api, restart):
    booked = []

    async def book(ctx: Context, day: str) -> str:
        """Book a day."""
        answer = await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent(prefix=day), "review")
        booked.append(answer.response)
        return f"The reviewer changed {day} to {answer.response}, which is booked."

    def new_agent():
        return FunctionAgent(llm=claude(api), tools=[book], initial_state={"customer": "Ada"})

    api.script(call("book", day="Monday"), "Tuesday it is.", "Bye.")
    handler = new_agent().run("Book Monday.", memory=CompactingMemory.from_defaults())
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            break
    saved = json.dumps(handler.ctx.to_dict())
    await handler.cancel_run()
    restart()

    agent = new_agent()
    ctx = Context.from_dict(agent, json.loads(saved))
    handler = agent.run(ctx=ctx)
    handler.ctx.send_event(HumanResponseEvent(response="Tuesday"))
    await handler
    await agent.run("Thanks.", ctx=ctx)

    assert api.last.body["messages"][1]["content"] == api.requests[0].response["content"]
    assert (booked, kept(api), api.failed) == (["Tuesday"], [0, 1, 2], [])
