"""Memory blocks hold text that users can influence, so what is added to them goes as user content."""

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import FactExtractionMemoryBlock, Memory
from llama_index.core.storage.chat_store.base_db import MessageStatus

from keepthinking import ThinkingLostWarning
from keepthinking.llama_index import CompactingMemory
from tests.llama_index.kit import Notes, OtherProvider, add, compactions, kept, lookup, system, user


class Recalled(Notes):
    async def _aget(self, messages=None, **block_kwargs):
        return [user(self.text)]


def is_instructed(seen, text):
    return any(text in instruction for instruction in seen.instructions)


@pytest.mark.parametrize("stored", [[], [system("Be brief.")]], ids=["alone", "beside a stored prompt"])
async def test_the_stock_memorys_changes_go_as_data(api, llm, stored):
    notes = Notes(text="Likes tea.")
    agent, memory = FunctionAgent(llm=llm, tools=[add]), Memory.from_defaults(None, stored, memory_blocks=[notes])
    await agent.run("Add 1 and 2.", memory=memory)
    notes.text += "\nLikes coffee."
    await agent.run("Add 3 and 4.", memory=memory)

    assert (kept(api), api.failed) == ([0, 1, 2, 3], [])
    assert "Likes tea." in api.last.system
    assert "Likes coffee." in api.last.text
    assert not is_instructed(api.last, "coffee")
    assert is_instructed(api.last, "Be brief.") == bool(stored)


async def test_the_stock_memory_inserting_in_the_user_turn_costs_the_earlier_turn(api, llm):
    memory = Memory.from_defaults(memory_blocks=[Notes(text="Likes tea.")], insert_method="user")
    agent = FunctionAgent(llm=llm, tools=[add])
    await agent.run("Add 1 and 2.", memory=memory)
    with pytest.warns(ThinkingLostWarning, match="history_edited"):
        await agent.run("Add 3 and 4.", memory=memory)

    assert (kept(api), api.last.text.count("Likes tea."), api.failed) == ([0, 1, 0, 1], 1, [])


async def test_the_stock_memorys_message_blocks_cost_thinking_only_when_they_change(api, llm):
    block = Recalled(text="Likes tea.")
    agent, memory = FunctionAgent(llm=llm), Memory.from_defaults(memory_blocks=[block])
    await agent.run("One.", memory=memory)
    await agent.run("Two.", memory=memory)
    block.text = "Likes coffee."
    with pytest.warns(ThinkingLostWarning, match="history_edited"):
        await agent.run("Three.", memory=memory)

    assert (kept(api), "tea" in api.last.text, api.failed) == ([0, 1, 0], False, [])


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
async def test_fact_extraction_is_a_fork_of_the_stock_memory(api, llm):
    api.rule = lambda seen: "<facts><fact>Likes words.</fact></facts>" if "<facts>" in seen.question else None
    memory = Memory.from_defaults(token_limit=900, memory_blocks=[FactExtractionMemoryBlock(llm=llm)])
    for turn in range(6):
        await FunctionAgent(llm=llm, tools=[lookup]).run(f'Look up "word{turn}".', memory=memory)

    assert memory.memory_blocks[0].facts == ["Likes words."]
    assert all(seen.thinking_kept == seen.thinking_sent for seen in api.requests)
    assert api.failed == []


@pytest.mark.parametrize("method", ["system", "user"])
@pytest.mark.parametrize("kind", [Notes, Recalled])
async def test_ours_sends_block_text_in_the_user_turn_and_then_only_its_changes(api, llm, kind, method):
    standing = "\n".join(f"Fact number {n} stays as it is." for n in range(30))
    block = kind(text=f"{standing}\nLikes tea.")
    memory = CompactingMemory.from_defaults(memory_blocks=[block], insert_method=method)
    agent = FunctionAgent(llm=llm, tools=[add], system_prompt="Be brief.")
    await agent.run("Add 1 and 2.", memory=memory)
    await agent.run("Add 3 and 4.", memory=memory)
    block.text += "\nLikes coffee."
    await agent.run("Add 5 and 6.", memory=memory)

    assert (kept(api), api.failed) == ([0, 1, 2, 3, 4, 5], [])
    assert (api.last.text.count("Fact number 7 "), api.last.text.count("Likes coffee.")) == (1, 1)
    assert api.last.instructions == ["Be brief."]
    assert "Likes" not in str([message.content for message in await memory.aget_all()])


async def test_block_text_is_there_on_every_request_across_compactions(api, llm):
    notes = Notes(text="likes tea")
    memory = CompactingMemory.from_defaults(token_limit=3_000, memory_blocks=[notes])
    for turn in range(12):
        await FunctionAgent(llm=llm, tools=[lookup]).run(f'Look up "word{turn}".', memory=memory)

    assert len(compactions(api)) >= 2
    assert all("likes tea" in seen.text and not is_instructed(seen, "likes tea") for seen in api.requests)
    assert all(seen.thinking_kept == seen.thinking_sent > 0 for seen in api.requests[1:] if seen.kind == "message")
    archived = await memory.aget_all(MessageStatus.ARCHIVED)
    assert [message.content for message in notes.received] == [message.content for message in archived] != []


async def test_fact_extraction_costs_no_thinking_with_ours(api, llm):
    api.rule = lambda seen: "<facts><fact>Likes words.</fact></facts>" if "<facts>" in seen.question else None
    memory = CompactingMemory.from_defaults(token_limit=3_000, memory_blocks=[FactExtractionMemoryBlock(llm=llm)])
    for turn in range(10):
        await FunctionAgent(llm=llm, tools=[lookup]).run(f'Look up "word{turn}".', memory=memory)

    steps = [seen for seen in api.requests if seen.tools and seen.kind == "message"]
    assert "Likes words." in steps[-1].text
    assert all(seen.thinking_kept == seen.thinking_sent > 0 for seen in steps[1:])
    assert api.failed == []


async def test_a_deleted_fact_is_gone(api, llm):
    notes = Notes(text="Card 4111.")
    agent, memory = FunctionAgent(llm=llm), CompactingMemory.from_defaults(memory_blocks=[notes])
    await agent.run("One.", memory=memory)
    notes.text = "Likes tea."
    with pytest.warns(ThinkingLostWarning, match="text_removed"):
        await agent.run("Two.", memory=memory)
    await agent.run("Three.", memory=memory)
    await memory.aforget()
    await agent.run("Four.", memory=memory)

    for seen in api.requests[1:]:
        assert ("Card 4111" in str(seen.body), "Likes tea." in seen.text, "One." in seen.text) == (False, True, True)
    assert (kept(api), api.failed) == ([0, 0, 1, 0], [])


@pytest.mark.parametrize("kind", [CompactingMemory, Memory])
async def test_a_memory_that_keeps_changing_may_empty_and_fill_again(api, llm, kind):
    notes = Notes(text="Card 4111.")
    agent, memory = FunctionAgent(llm=llm, system_prompt="Be brief."), kind.from_defaults(memory_blocks=[notes])
    await agent.run("One.", memory=memory)
    notes.text = "Likes tea."
    with pytest.warns(ThinkingLostWarning, match="text_removed"):
        await agent.run("Two.", memory=memory)
    for notes.text in ("", "Likes coffee.", ""):
        await agent.run("Go on.", memory=memory)
        assert (api.last.text.count("Likes"), notes.text in api.last.text) == (bool(notes.text), True)

    assert (kept(api), api.failed) == ([0, 0, 1, 2, 3], [])


async def test_another_provider_reads_the_block_text():
    other, memory = OtherProvider(), CompactingMemory.from_defaults(memory_blocks=[Notes(text="Likes tea.")])
    await FunctionAgent(llm=other.llm, streaming=False).run("Hello.", memory=memory)

    sent = other.requests[0].content.decode()
    assert ("Likes tea." in sent, "keepthinking" in sent) == (True, False)
