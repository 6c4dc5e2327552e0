"""`explain` on real LlamaIndex apps: it names each cause under the stock class, and finds no break under ours."""

import base64
import itertools
from contextlib import suppress

import anthropic
import pytest
from llama_index.core.agent.workflow import AgentWorkflow, CodeActAgent, FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage, DocumentBlock, ImageBlock, TextBlock
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine, SimpleChatEngine
from llama_index.core.memory import (
    BaseMemoryBlock,
    ChatMemoryBuffer,
    ChatSummaryMemoryBuffer,
    FactExtractionMemoryBlock,
    Memory,
    StaticMemoryBlock,
)
from llama_index.core.objects import ObjectRetriever
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context, WorkflowRuntimeError
from llama_index.tools.mcp import BasicMCPClient, McpToolSpec
from pydantic import BaseModel

from keepthinking.llama_index import Anthropic, CompactingMemory
from keepthinking.testing import call
from tests import mcp_server

pytestmark = pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")

QUESTIONS = ["Use weather for 'Oslo'.", "Use clock for 'Lima'.", "Use weather for 'Pune'.", "Use clock for 'Kobe'."]
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}."


def clock(city: str) -> str:
    """The time in a city."""
    return f"Noon in {city}."


TOOLS = [FunctionTool.from_defaults(weather), FunctionTool.from_defaults(clock)]


class Pages(BaseRetriever):
    def _retrieve(self, query):
        return [NodeWithScore(node=TextNode(text=f"A page on: {query.query_str}"), score=1)]


class Verdict(BaseModel):
    good: bool


async def talk(llm, memory=None, questions=QUESTIONS[:2], **options):
    memory = memory or Memory.from_defaults()
    agent = FunctionAgent(
        llm=llm, **{"tools": [weather, clock], "system_prompt": "Be brief.", "streaming": False} | options
    )
    for question in questions:
        await agent.run(question, memory=memory)
    return memory


def words(text):
    return text.split()


async def fixed_prompt_and_tools(llm, api):
    await talk(llm)


async def fixed_prompt_and_tools_streamed(llm, api):
    await talk(llm, streaming=True)


async def call_with_wrong_arguments(llm, api):
    api.script(call("weather", town="Oslo"), call("weather"), call("weather", city="Oslo"))
    await talk(llm, streaming=True)
    assert "unexpected keyword argument" in api.last.text


async def handoff(llm, api):
    agents = [
        FunctionAgent(
            name=name, description=name, system_prompt=f"You are {name}.", tools=[f], llm=llm, streaming=False
        )
        for name, f in (("sky", weather), ("time", clock))
    ]
    api.script(call("handoff", to_agent="time", reason="It is about time."), "Noon.")
    await AgentWorkflow(agents, root_agent="sky").run("What time is it?")


async def tool_retriever(llm, api):
    class ByName(ObjectRetriever):
        def __init__(self):
            pass

        async def aretrieve(self, query):
            return [FunctionTool.from_defaults(weather if "weather" in query else clock)]

    await talk(llm, tools=None, tool_retriever=ByName())


async def state_prompt(llm, api):
    await talk(llm, initial_state={"plan": "free"}, questions=QUESTIONS[:1])


class Changing(BaseMemoryBlock):
    name: str = "facts"
    as_messages: bool = False

    async def _aget(self, messages=None, **_):
        fact = f"We are at message {len(messages)}."
        return [ChatMessage(fact), ChatMessage("Noted.", role="assistant")] if self.as_messages else fact

    async def _aput(self, messages):
        pass


async def memory_block_in_the_system_prompt(llm, api):
    await talk(llm, Memory.from_defaults(memory_blocks=[Changing()]))


async def memory_block_in_the_user_message(llm, api):
    block = StaticMemoryBlock(name="facts", static_content="Likes tea.")
    await talk(llm, Memory.from_defaults(memory_blocks=[block], insert_method="user"), tools=[])


async def memory_block_of_messages(llm, api):
    await talk(llm, Memory.from_defaults(memory_blocks=[Changing(as_messages=True)]), tools=[])


async def memory_queue(llm, api):
    await talk(
        llm, Memory.from_defaults(token_limit=40, token_flush_size=5, tokenizer_fn=words), QUESTIONS * 2, tools=[]
    )


async def sliding_buffer(llm, api):
    await talk(llm, ChatMemoryBuffer.from_defaults(token_limit=20, tokenizer_fn=words), QUESTIONS, tools=[])


async def summary_buffer(llm, api):
    await talk(
        llm, ChatSummaryMemoryBuffer.from_defaults(llm=llm, token_limit=20, tokenizer_fn=words), QUESTIONS, tools=[]
    )


async def fact_extraction(llm, api):
    await FactExtractionMemoryBlock(llm=llm).aput(await (await talk(llm, questions=QUESTIONS[:1])).aget())


async def react_retry(llm, api):
    api.script("Thought: I need a tool.\nAction: weather\nAction Input: nonsense", "Thought: I know.\nAnswer: Sunny.")
    await ReActAgent(llm=llm, tools=[weather], streaming=False).run("Is it sunny?")


async def context_engine_on_an_agents_memory(llm, api):
    memory = await talk(llm, questions=QUESTIONS[:1])
    await ContextChatEngine.from_defaults(Pages(), llm=llm, memory=memory).achat("And tomorrow?")


async def structured_llm(llm, api):
    history = await (await talk(llm, questions=QUESTIONS[:1], system_prompt=None)).aget()
    await llm.as_structured_llm(Verdict).achat([*history, ChatMessage("Sum it up.")])


async def early_stopping(llm, api):
    memory = await talk(llm, questions=QUESTIONS[:1])
    agent = FunctionAgent(llm=llm, tools=[weather, clock], system_prompt="Be brief.", streaming=False)
    await agent.run(QUESTIONS[1], memory=memory, max_iterations=1, early_stopping_method="generate")


async def reworded_tool(llm, api):
    memory = Memory.from_defaults()
    for description in ("weather(units={'C', 'F'})", "weather(units={'F', 'C'})"):
        await talk(llm, memory, QUESTIONS[:1], tools=[FunctionTool.from_defaults(weather, description=description)])


async def default_description_with_an_object_in_it(llm, api):
    memory = Memory.from_defaults()
    for unset in (object(), object()):

        def forecast(city: str = unset):
            return "Sunny."

        await talk(llm, memory, QUESTIONS[:1], tools=[forecast])


async def neighbours_of_one_role(llm, api):
    history = [ChatMessage("Hello."), ChatMessage("Anyone there?")]
    for _ in range(2):
        history += [(await llm.achat(history)).message, ChatMessage("Go on."), ChatMessage("Please.")]


async def image_read_again(llm, api):
    history = []
    for version in (b"", b"", b"edited"):
        first = ChatMessage(
            blocks=[ImageBlock(image=PNG + version, image_mimetype="image/png"), TextBlock(text="See.")]
        )
        history += [(await llm.achat([first, *history])).message, ChatMessage("And?")]


async def state_prompt_in_a_buffer(llm, api):
    await talk(llm, ChatMemoryBuffer.from_defaults(), initial_state={"plan": "free"})


async def code_act(llm, api):
    api.script("<execute>print(1 + 2)</execute>", "Three.")
    await CodeActAgent(code_execute_fn=lambda code: "3", llm=llm, streaming=False).run("Add 1 and 2.")


async def code_act_on_an_agents_memory(llm, api):
    memory = await talk(llm, questions=QUESTIONS[:1])
    await CodeActAgent(code_execute_fn=lambda code: "3", llm=llm, streaming=False).run("Add 1 and 2.", memory=memory)


async def react(llm, api):
    api.script('Thought: I need a tool.\nAction: weather\nAction Input: {"city": "Oslo"}', "Thought: So.\nAnswer: Sun.")
    await ReActAgent(llm=llm, tools=[weather], streaming=False).run("Is it sunny?")


async def simple_engine(llm, api):
    engine = SimpleChatEngine.from_defaults(llm=llm, system_prompt="Be brief.")
    for question in QUESTIONS[:2]:
        await engine.achat(question)


async def simple_engine_streamed(llm, api):
    engine = SimpleChatEngine.from_defaults(llm=llm, system_prompt="Be brief.")
    for question in QUESTIONS[:2]:
        async for _ in (await engine.astream_chat(question)).async_response_gen():
            pass


async def context_engine(llm, api):
    engine = ContextChatEngine.from_defaults(Pages(), llm=llm)
    for question in QUESTIONS[:2]:
        await engine.achat(question)


async def condensing_engine(llm, api):
    engine = CondensePlusContextChatEngine.from_defaults(Pages(), llm=llm)
    for question in QUESTIONS[:2]:
        await engine.achat(question)


async def condensing_engine_on_an_agents_memory(llm, api):
    memory = await talk(llm, questions=QUESTIONS[:1])
    await CondensePlusContextChatEngine.from_defaults(Pages(), llm=llm, memory=memory).achat("And tomorrow?")


async def later_system_message(llm, api):
    history = [ChatMessage("Hello.")]
    history += [(await llm.achat(history)).message, ChatMessage("Go on."), ChatMessage("Hurry.", role="system")]
    await llm.achat(history)


async def output_cls(llm, api):
    await talk(llm, output_cls=Verdict)


async def return_direct(llm, api):
    await talk(llm, tools=[FunctionTool.from_defaults(weather, return_direct=True), clock])


async def return_direct_beside_another_call(llm, api):
    api.script([call("weather", city="Oslo"), call("weather", city="Lima")])
    await talk(llm, tools=[FunctionTool.from_defaults(weather, return_direct=True), clock])


async def return_direct_that_fails(llm, api):
    api.script(call("weather", town="Oslo"))
    await talk(llm, tools=[FunctionTool.from_defaults(weather, return_direct=True), clock])


async def context_reused(llm, api, method):
    agent, memory = FunctionAgent(llm=llm, tools=[weather], streaming=False), Memory.from_defaults()
    context = Context(agent)
    api.script(call("weather", city="Oslo"), call("weather", city="Lima"), "Sunny so far.")
    with suppress(WorkflowRuntimeError):
        await agent.run("Tour the world.", ctx=context, memory=memory, max_iterations=2, early_stopping_method=method)
    await agent.run("Well?", ctx=context, memory=memory)


async def context_reused_after_a_forced_stop(llm, api):
    await context_reused(llm, api, "force")


async def context_reused_after_a_generated_answer(llm, api):
    await context_reused(llm, api, "generate")


APPS = {
    fixed_prompt_and_tools: set(),
    handoff: {"system_changed", "tools_changed"},
    tool_retriever: {"tools_changed"},
    state_prompt: {"history_edited"},
    memory_block_in_the_system_prompt: {"system_changed"},
    memory_block_in_the_user_message: {"history_edited"},
    memory_block_of_messages: {"history_edited"},
    memory_queue: {"history_trimmed"},
    sliding_buffer: {"history_trimmed"},
    summary_buffer: {"system_changed", "history_trimmed"},
    fact_extraction: {"system_changed", "tools_changed"},
    react_retry: {"history_edited"},
    context_engine_on_an_agents_memory: {"system_changed", "tools_changed"},
    structured_llm: {"tools_changed"},
    early_stopping: {"system_changed", "tools_changed"},
    reworded_tool: {"tools_changed"},
    image_read_again: {"media_changed"},
    state_prompt_in_a_buffer: set(),
    code_act_on_an_agents_memory: {"system_changed", "tools_changed"},
    simple_engine: set(),
    condensing_engine_on_an_agents_memory: {"system_changed", "tools_changed"},
    output_cls: set(),
    return_direct: set(),
    later_system_message: {"system_changed"},
    fixed_prompt_and_tools_streamed: set(),
    call_with_wrong_arguments: set(),
    default_description_with_an_object_in_it: {"tools_changed"},
    neighbours_of_one_role: set(),
}
TEXT_ONLY = [code_act, react, simple_engine_streamed, context_engine, condensing_engine]
REFUSED = {
    return_direct_beside_another_call: ("tool_call_unanswered", []),
    return_direct_that_fails: ("ends_with_reply", []),
    context_reused_after_a_forced_stop: ("tool_call_unanswered", [["history_edited"]]),
    context_reused_after_a_generated_answer: (
        "tool_call_unanswered",
        [["system_changed", "tools_changed", "messages_inserted"]],
    ),
}


@pytest.mark.filterwarnings("ignore:Default value .* is not JSON serializable")
@pytest.mark.parametrize("app", APPS)
async def test_the_stock_class(app, stock_llm, api, causes):
    await app(stock_llm, api)
    assert causes() == causes(responses=True) == APPS[app]


async def test_the_stock_class_discards_empty_thinking(stock_llm, api, explain):
    api.thinking_text = ""
    await talk(stock_llm)
    assert explain(seen.body for seen in api.requests)["totals"]["replayed"] == 0
    assert explain({"request": s.body, "response": s.response} for s in api.requests)["totals"]["left_out"] == 3
    with pytest.raises(AssertionError, match="went back without its thinking"):
        api.assert_thinking_kept()


@pytest.mark.parametrize("app", TEXT_ONLY)
async def test_an_app_that_stores_only_text_leaves_its_thinking_out(app, stock_llm, api, explain, exchanges):
    await app(stock_llm, api)
    result = explain(exchanges())
    assert (result["status"], api.last.thinking_sent, api.failed) == (0, 0, [])
    assert [found["changes"][0]["cause"] for found in result["findings"]] == ["thinking_left_out"]


@pytest.mark.filterwarnings("ignore:Skipping serialization")  # a saved context leaves out the stock memory
@pytest.mark.parametrize("app", REFUSED)
async def test_a_history_that_the_api_refuses(app, stock_llm, api, explain, exchanges):
    with pytest.raises(anthropic.BadRequestError):
        await app(stock_llm, api)
    fault, breaks = REFUSED[app]
    for result in (explain(seen.body for seen in api.requests), explain(exchanges())):
        assert (result["status"], result["faults"]) == (1, [fault])
    assert result["causes"] == breaks


async def forced_tool(llm, memory):
    llm.thinking_dict = {"type": "adaptive"}
    await llm.achat_with_tools(TOOLS, "Go on.", await memory.aget(), tool_required=True)


async def initial_tool_choice(llm, memory):
    await talk(llm, memory, ["Go on."], system_prompt=None, initial_tool_choice="weather")


async def cache_idx(llm, memory):
    llm.cache_idx = -1
    await llm.achat_with_tools(TOOLS, "Go on.", await memory.aget())


@pytest.mark.parametrize(
    ("app", "error"),
    [
        (forced_tool, "tool_choice: .* not supported"),
        (initial_tool_choice, "tool_choice: Input should be a valid dictionary"),
        (cache_idx, "maximum of 4 blocks"),
    ],
)
async def test_a_refusal_that_has_nothing_to_do_with_thinking_is_not_reported(stock_llm, api, causes, app, error):
    memory = await talk(stock_llm, questions=QUESTIONS[:1], system_prompt=None)
    with pytest.raises(anthropic.BadRequestError, match=error):
        await app(stock_llm, memory)
    assert causes() == causes(responses=True) == set()


async def test_a_developer_message(stock_llm, api, explain, exchanges):
    with pytest.raises(anthropic.BadRequestError, match="role: Input should be"):
        await stock_llm.achat([ChatMessage("Hello."), ChatMessage("Hurry.", role="developer")])
    for result in (explain([api.last.body]), explain(exchanges())):
        assert (result["status"], result["faults"]) == (1, ["unknown_role"])


async def test_a_document_that_is_read_again_from_its_path(stock_llm, api, causes, tmp_path):
    path, history = tmp_path / "forecast.pdf", []
    path.touch()
    first = ChatMessage(blocks=[DocumentBlock(path=path), TextBlock(text="See.")])
    for version in (b"Rain.", b"Rain.", b"Sun."):
        path.write_bytes(b"%PDF-1.4 " + version)
        history += [(await stock_llm.achat([first, *history])).message, ChatMessage("And?")]
    assert causes() == causes(responses=True) == {"media_changed"}


async def test_an_mcp_tool_whose_description_changes(stock_llm, api, explain, tmp_path):
    listing, memory = tmp_path / "tools.json", Memory.from_defaults()
    api.rule = lambda seen: "Noted."
    with mcp_server.http_server(listing) as url:
        for description in ("Reads.", "Opens."):
            mcp_server.write_tools(listing, read=description)
            await talk(stock_llm, memory, ["Go."], tools=await McpToolSpec(BasicMCPClient(url)).to_tool_list_async())
    (found,) = explain(seen.body for seen in api.requests)["breaks"]
    assert (found["changes"][0]["diff"], api.last.thinking_stale) == (
        ["  read.description", "- Reads.", "+ Opens."],
        1,
    )


async def test_an_mcp_server_that_is_listed_again(stock_llm, api, explain, tmp_path):
    listing, memory = tmp_path / "tools.json", Memory.from_defaults()
    api.rule = lambda seen: "Noted."
    with mcp_server.http_server(listing) as url:
        for tools in (
            {"read": "Reads.", "write": "Writes."},
            {"write": "Writes.", "read": "Reads."},
            {"write": "Writes.", "read": "Reads a file."},
            {"read": "Reads a file.", "erase": "Erases."},
        ):
            mcp_server.write_tools(listing, **tools)
            await talk(stock_llm, memory, ["Go."], tools=await McpToolSpec(BasicMCPClient(url)).to_tool_list_async())
    result = explain(seen.body for seen in api.requests)
    assert [seen.thinking_stale for seen in api.requests] == [0, 0, 2, 3]
    assert result["causes"] == [["tools_changed"]] * 2
    assert [(found["request"], found["changes"][0]["diff"]) for found in result["breaks"]] == [
        (3, ["  read.description", "- Reads.", "+ Reads a file."]),
        (4, ["- write", "+ erase"]),
    ]


@pytest.mark.filterwarnings("ignore:Default value .* is not JSON serializable", "ignore:Skipping serialization")
@pytest.mark.parametrize("app", [*APPS, *TEXT_ONLY, *REFUSED])
async def test_our_class_has_no_break(app, api, explain):
    await app(Anthropic(model="claude-opus-5-5"), api)
    assert not any(seen.mismatch for seen in api.requests)
    assert explain(seen.body for seen in api.requests)["status"] == 0
    with_responses = explain({"request": seen.body, "response": seen.response} for seen in api.requests)
    assert with_responses["status"] == 0
    assert with_responses["totals"]["replayed"] + with_responses["totals"]["left_out"] > 0


async def test_our_compacting_memory_has_no_break_and_keeps_thinking(api, causes):
    llm, memory = (
        Anthropic(model="claude-opus-5-5"),
        CompactingMemory.from_defaults(token_limit=2000, keep=("messages", 3)),
    )
    for day, question in zip(itertools.count(), QUESTIONS * 2):
        await talk(llm, memory, [question], system_prompt=f"It is day {day}.")
    assert sum(seen.kind == "compaction" for seen in api.requests) > 1
    assert causes() == causes(responses=True) == set()
    api.assert_thinking_kept()
