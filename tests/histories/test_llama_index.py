"""LlamaIndex's own recipes: chat engines, memory blocks, a reused `Context`, `Settings` and pickling."""

import pickle

import pytest
from llama_index.core import Document, MockEmbedding, Settings, SummaryIndex
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import FactExtractionMemoryBlock
from llama_index.core.workflow import Context

from keepthinking.llama_index import CompactingMemory
from keepthinking.testing import Fault
from tests.llama_index.kit import OtherProvider, add, claude, user
from tests.llama_index.test_engines import Passages

FILLER = " and so on" * 60


def summarising(seen):
    if "Summarise the conversation" in seen.question:
        return "Summary: " + ("the code is CODE77." if "CODE77" in seen.text else "nothing.")
    return "Thought: I know.\nAnswer: Noted."


@pytest.mark.parametrize("how", ["chat", "stream_chat", "achat"])
@pytest.mark.parametrize("engine", [ContextChatEngine, CondensePlusContextChatEngine])
@pytest.mark.filterwarnings("ignore:.*(reply_stripped|text_removed)")  # a summary mustn't see earlier passages
async def test_a_chat_engines_old_turns_are_summarised(api, engine, how):
    api.rule, memory = summarising, CompactingMemory.from_defaults(token_limit=1_000)
    chat = getattr(engine.from_defaults(Passages(), llm=claude(api), memory=memory), how)
    for turn in range(16):
        response = chat(f"Question {turn}{FILLER}" if turn else "The code is CODE77.")
        await response if how == "achat" else how == "chat" or list(response.response_gen)
    summaries = [seen for seen in api.requests if seen.kind == "compaction" or "Summarise the" in seen.question]
    assert ("CODE77" in api.last.text, "Question 1 " in api.last.text, api.failed) == (True, False, [])
    assert (2 <= len(summaries) <= 8, len(await memory.aget_all()), len(await memory.aget()) < 14) == (True, 32, True)


@pytest.mark.filterwarnings("ignore:.*reply_stripped")
async def test_a_react_agents_old_turns_are_summarised(api):
    api.rule, memory = summarising, CompactingMemory.from_defaults(token_limit=1_000)
    for turn in range(8):
        await ReActAgent(llm=claude(api)).run(f"Question{FILLER}" if turn else "The code is CODE77.", memory=memory)
    assert "CODE77" in (await memory.aget())[0].content
    assert (await memory.aget())[0].content.startswith("Summary of the earlier")


async def fill(memory, turns=8):
    for _ in range(turns):
        await memory.aput_messages([user(f"Question{FILLER}"), ChatMessage("Noted.", role="assistant")])


async def test_the_llm_that_the_memory_is_given_summarises():
    memory = CompactingMemory.from_defaults(token_limit=1_000, llm=OtherProvider().llm)
    await fill(memory)
    assert (await memory.aget())[0].content.endswith("From elsewhere.")


async def test_with_no_model_at_all_it_says_that_turns_were_dropped():
    with pytest.warns(UserWarning, match="without a summary.*llm="):
        await fill(CompactingMemory.from_defaults(token_limit=1_000))


async def test_a_failed_summary_drops_nothing(api):
    api.rule, memory = lambda seen: Fault(401), CompactingMemory.from_defaults(token_limit=1_000, llm=claude(api))
    with pytest.warns(UserWarning, match="stay for now"):
        await fill(memory)
    assert len(await memory.aget()) == 16


async def test_a_deleted_fact_stays_gone_after_forget(api):
    def rule(seen):
        learns = "<facts>" in seen.question and "allergic" in str(seen.body["messages"][:-1] or seen.question)
        return "<facts><fact>Has an allergy</fact></facts>" if learns else "Noted."

    api.rule, llm = rule, claude(api)
    block = FactExtractionMemoryBlock(llm=llm)
    memory, agent = CompactingMemory.from_defaults(token_limit=1_500, memory_blocks=[block]), FunctionAgent(llm=llm)
    for turn in range(6):
        await agent.run(f"Question{FILLER}" if turn else "I am allergic.", memory=memory)
    assert block.facts == ["Has an allergy"]
    block.facts.clear()
    for _ in range(2):
        await memory.aforget()
        for _ in range(5):
            await agent.run(f"Question{FILLER}", memory=memory)
    assert (block.facts, len(await memory.aget()) < 12) == ([], True)


async def test_an_agent_remembers_in_a_reused_context(api):
    agent = FunctionAgent(llm=claude(api), tools=[add])
    ctx = Context(agent)
    api.script("Hello, Ada.", "Ada.")
    await agent.run("I am Ada.", ctx=ctx)
    await agent.run("Who am I?", ctx=ctx)
    assert ("I am Ada." in api.last.text, api.last.thinking_kept) == (True, 1)


def test_a_small_context_window_in_the_settings(api, monkeypatch):
    for name, value in {"_llm": claude(api), "_embed_model": MockEmbedding(4), "_prompt_helper": None}.items():
        monkeypatch.setattr(Settings, name, value)
    Settings.context_window = 16_000
    assert "answer" in str(SummaryIndex.from_documents([Document(text="Tea.")]).as_query_engine().query("What?"))


@pytest.mark.parametrize("where", ["argument", "additional_kwargs"])
def test_a_pickled_model_needs_its_mcp_servers_again(api, where):
    servers = {"mcp_servers": [{"type": "url", "name": "s", "url": "https://example.com", "authorization_token": "T"}]}
    llm = claude(api, **(servers if where == "argument" else {"additional_kwargs": servers}))
    llm = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(llm))))
    llm._client, llm.secret = api.client(), "a secret that is long enough"
    with pytest.raises(ValueError, match="saved without its mcp_servers"):
        llm.complete("Go.")
    llm.mcp_servers = servers["mcp_servers"]
    llm.complete("Go.")
    assert list(api.last.tools) == ["mcp:s"]


def test_a_model_whose_extra_body_is_none_can_be_saved(api):
    arguments = {"additional_kwargs": {"extra_body": None}}
    assert not pickle.loads(pickle.dumps(claude(api, **arguments))).had_mcp_servers
    servers = [{"type": "url", "name": "s", "url": "https://example.com"}]
    llm = pickle.loads(pickle.dumps(claude(api, mcp_servers=servers, **arguments)))
    llm._client = api.client()
    with pytest.raises(ValueError, match="saved without its mcp_servers"):
        llm.complete("Go.")
