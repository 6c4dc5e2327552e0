"""Chat and query engines."""

import pytest
from llama_index.core import Document, MockEmbedding, Settings, SummaryIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine, SimpleChatEngine
from llama_index.core.memory import Memory
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from keepthinking.llama_index import CompactingMemory
from tests.llama_index.kit import add, compactions, kept, user


class Passages(BaseRetriever):
    count = 0

    def _retrieve(self, query_bundle):
        self.count += 1
        return [NodeWithScore(node=TextNode(text=f"Passage number {self.count}."), score=1)]


def test_a_simple_engine_keeps_its_thinking_when_the_prompt_changes(api, llm):
    memory = Memory.from_defaults()
    for day in ("Monday", "Tuesday", "Wednesday"):
        SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt=f"It is {day}.").chat("Hello.")

    assert (kept(api), "Wednesday" in api.last.instructions[-1], api.failed) == ([0, 1, 2], True, [])


def stream(engine, question):
    response = engine.stream_chat(question)
    return "".join(response.response_gen)


@pytest.mark.filterwarnings("ignore:.*reply_stripped")
def test_a_streaming_engine_with_the_stock_memory_stores_only_text(api, llm):
    engine = SimpleChatEngine.from_defaults(llm=llm)
    api.script("One.", "Two.")

    assert [stream(engine, "Hello."), stream(engine, "Again.")] == ["One.", "Two."]
    assert (kept(api), "One." in api.last.text, api.failed) == ([0, 0], True, [])


def test_a_streaming_engine_with_our_memory_keeps_thinking_and_compacts(api, llm):
    api.rule = lambda seen: "  An answer with space round it.\n"
    engine = SimpleChatEngine.from_defaults(llm=llm, memory=CompactingMemory.from_defaults(token_limit=1_500))
    for turn in range(10):
        stream(engine, f"Question {turn}.")

    assert (kept(api)[:4], all(kept(api)[1:]), api.failed) == ([0, 1, 2, 3], True, [])
    assert (bool(compactions(api)), len(engine.chat_history)) == (True, 20)


async def test_an_async_streaming_engine_with_our_memory_keeps_thinking(api, llm):
    engine = SimpleChatEngine.from_defaults(llm=llm, memory_cls=CompactingMemory)
    for turn in range(3):
        response = await engine.astream_chat(f"Question {turn}.")
        assert [token async for token in response.async_response_gen()]

    assert (kept(api), api.failed) == ([0, 1, 2], [])


async def test_a_streamed_reply_that_the_application_rewrote_is_not_restored(llm):
    memory = CompactingMemory.from_defaults()
    await memory.aput(user("Hi."))
    reply = list(llm.stream_chat(await memory.aget()))[-1].message
    reply.blocks = [reply.blocks[-1].model_copy(update={"text": "Redacted."})]
    await memory.aput(reply)

    assert (await memory.aget())[-1].blocks == reply.blocks
    assert [block.block_type for block in reply.blocks] == ["text"]


ENGINES = [
    pytest.param(ContextChatEngine, {}, id="context"),
    pytest.param(ContextChatEngine, {"context_template": "Sources: {context_str}\n"}, id="own template"),
    pytest.param(CondensePlusContextChatEngine, {"skip_condense": True}, id="condense plus context"),
]


@pytest.mark.parametrize(("kind", "settings"), ENGINES)
@pytest.mark.parametrize("inherits", [False, True], ids=["alone", "after an agent"])
@pytest.mark.filterwarnings("ignore:.*reply_stripped")
async def test_retrieved_passages_do_not_pile_up(api, llm, kind, settings, inherits, streaming):
    memory = Memory.from_defaults()
    if inherits:
        await FunctionAgent(llm=llm, tools=[add], system_prompt="Add up.").run("Add 1 and 2.", memory=memory)
    engine = kind.from_defaults(Passages(), llm=llm, memory=memory, **settings)
    for turn in (1, 2, 3):
        if streaming:
            assert [token async for token in (await engine.astream_chat("Tell me.")).async_response_gen()]
        else:
            await engine.achat("Tell me.")
        assert f"Passage number {turn}." in api.last.instructions[-1]
        assert (api.last.text.count("Passage number"), api.last.thinking_sent) == (1, 0)  # engines store only text
        assert "Add up." not in api.last.text
    assert api.failed == []


def test_a_query_engine_uses_settings_llm(api, llm, monkeypatch):
    monkeypatch.setattr(Settings, "_llm", None)
    monkeypatch.setattr(Settings, "_embed_model", MockEmbedding(8))
    Settings.llm = llm
    api.script("In Paris.")
    answer = SummaryIndex.from_documents([Document(text="The tower is in Paris.")]).as_query_engine().query("Where?")

    assert (str(answer), "The tower is in Paris." in api.last.question) == ("In Paris.", True)
