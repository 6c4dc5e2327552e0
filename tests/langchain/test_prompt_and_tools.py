"""The prompt or the tools change: all thinking is kept, no request fails, and Claude learns of the change."""

import langchain_anthropic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import LLMToolSelectorMiddleware, ToolSearchMiddleware, dynamic_prompt
from langchain_anthropic.middleware import StateClaudeMemoryMiddleware, StateClaudeTextEditorMiddleware
from langchain_core.exceptions import ModelInvalidRequestError
from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from keepthinking.langchain import ChatAnthropic, report
from keepthinking.testing import FakeClaude, call
from tests.langchain.apps import (
    MODEL,
    SECRET,
    Setup,
    Thread,
    agent,
    assert_all_kept,
    blocks,
    claude,
    clock,
    in_new_process,
    make_tool,
    search,
    sent,
    told,
    tool_changes,
    weather,
)


def test_the_stock_class_fails_when_the_date_changes(api):
    setup = Setup("Today is Monday.")
    thread = agent(api, setup, model=claude(api, langchain_anthropic.ChatAnthropic))
    thread.ask("Weather?")
    setup.prompt = "Today is Tuesday."
    with pytest.raises(ModelInvalidRequestError):
        thread.ask("And now?")
    assert api.last.mismatch


def test_a_prompt_that_changes_on_every_call(api, mode):
    @dynamic_prompt
    def prompt(request):
        return f"You are a travel agent who answers briefly.\nThere are {len(request.messages)} messages."

    thread = agent(api, prompt, mode=mode)
    for _ in range(4):
        thread.ask("Weather?")
    assert_all_kept(api, 7)
    assert {seen.system for seen in api.requests} == {api.requests[0].system}
    assert "There are 15 messages." in api.last.instructions[-1]


async def test_midnight_passes_and_a_tool_arrives_in_an_async_agent(api, mode):
    setup = Setup("Today is Monday.", [weather])
    thread = agent(api, setup, mode=mode, tools=[weather, clock], model=claude(api, on_mismatch="raise"))
    await thread.aask("Weather?")
    setup.prompt, setup.offered = "Today is Tuesday.", [weather, clock]
    await thread.aask("Ask the clock for 'Oslo'.")
    assert_all_kept(api, 3)
    assert api.last.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "error"}
    assert "Today is Tuesday." in told(api.last)
    assert thread.messages[-2].content == "clock: Oslo"
    assert report(thread.messages[-3]).changes == ("prompt", "tool_added")


def test_a_selector_picks_the_tools_with_the_same_model_object(api, mode):
    def select(seen):
        if "ToolSelectionResponse" in seen.tools:
            return call("ToolSelectionResponse", tools=seen.question.split())
        return None

    api.rule = select
    thread = agent(api, LLMToolSelectorMiddleware(), mode=mode, tools=[weather, clock, search])
    for question in ["weather", "clock search", "weather"]:
        thread.ask(question)
        assert set(api.last.tools) == set(question.split())
    assert_all_kept(api, 5, [seen for seen in api.requests if "ToolSelectionResponse" not in seen.tools])


@pytest.mark.parametrize("loading", ["bind", "dispatch"])
def test_tool_search_loads_a_tool(api, mode, loading):
    finder = ToolSearchMiddleware(searchable_tools=["clock"], loading=loading)
    thread = agent(api, finder, mode=mode, tools=[weather, clock])
    dispatcher = finder.tools[-1].name
    use = call("clock", text="Oslo")
    if loading == "dispatch":
        use = {**call(dispatcher), "input": {"name": "clock", "arguments": {"text": "Oslo"}}}
    api.script(call("tool_search", query="clock"), use, "Noon.", "Bye.")
    thread.ask("What time is it?")
    assert thread.messages[-2].text == "clock: Oslo"
    thread.ask("Thanks.")
    assert_all_kept(api, 3)
    assert tool_changes(api.last) == [("addition", "clock")] * (loading == "bind")


def test_native_tool_search_finds_a_deferred_tool(api, mode):
    finder = ToolSearchMiddleware(searchable_tools=["clock"], loading="native")
    thread = agent(api, finder, mode=mode, tools=[weather, clock])
    found = {
        "type": "tool_search_tool_search_result",
        "tool_references": [{"type": "tool_reference", "tool_name": "clock"}],
    }
    api.script([
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_bm25", "input": {"query": "time"}},
        {"type": "tool_search_tool_result", "tool_use_id": "srvtoolu_1", "content": found},
        call("clock", text="Oslo"),
    ], "Noon.")  # fmt: skip
    thread.ask("What time is it?")
    assert thread.messages[-2].text == "clock: Oslo"
    assert_all_kept(api, 1)
    assert "clock" in api.last.tools
    assert tool_changes(api.last) == []


def test_the_same_tools_in_a_new_order_append_nothing(api, mode):
    setup = Setup(offered=[weather, clock])
    thread = agent(api, setup, mode=mode, tools=[weather, clock])
    thread.ask("Weather?")
    setup.offered = [clock, weather]
    thread.ask("Weather?")
    assert_all_kept(api, 3)
    assert blocks(api.last, "system") == []


def test_tools_are_filtered_on_each_turn(api, mode):
    setup = Setup()
    thread = agent(api, setup, mode=mode, tools=[weather, clock, search])
    for setup.offered in [[weather, clock], [clock, search], [weather, clock]]:
        thread.ask("The weather in 'Oslo'?")
        assert set(api.last.tools) == {tool.name for tool in setup.offered}
    assert thread.messages[-2].content == "weather: Oslo"
    assert_all_kept(api, 5)
    assert len(tool_changes(api.last)) == 4


class Trip(BaseModel):
    """A trip."""

    city: str


@pytest.mark.parametrize("method", ["function_calling", "json_schema"])
def test_structured_output_on_an_existing_history(api, method):
    model = claude(api)
    history = [HumanMessage("Where should I go?")]
    history += [model.invoke(history), HumanMessage("Give me 'Oslo' as data.")]
    result = model.with_structured_output(Trip, method=method, include_raw=True).invoke(history)
    assert result["parsed"] == Trip(city="Oslo")
    model.invoke([*history, result["raw"], HumanMessage("Thanks.")])
    assert_all_kept(api, 2)
    assert api.last.tools == {}


def handoffs(model, mode):
    graph = StateGraph(MessagesState)
    graph.add_node("sales", create_agent(model, [weather], system_prompt="You sell trips. MARGIN40", name="sales"))
    graph.add_node("help", create_agent(model, [clock], system_prompt="You handle complaints.", name="help"))
    graph.add_conditional_edges(START, lambda state: state["messages"][-1].text)
    return Thread(graph.compile(checkpointer=InMemorySaver()), mode)


def test_agents_hand_over_one_message_list(api, mode):
    thread = handoffs(claude(api), mode)
    for name, prompt, tool in [("sales", "You sell", "weather"), ("help", "complaints", "clock")] * 2:
        thread.ask(name)
        assert list(api.last.tools) == [tool]
        assert [prompt in text for text in api.last.instructions] == [True]
        assert ("MARGIN40" in sent(api.last)) == (name == "sales")
    assert ([seen.thinking_kept for seen in api.requests], api.failed) == ([0, 1, 0, 1, 2, 3, 2, 3], [])


def test_agents_that_must_not_see_each_others_prompt_restart(api, mode):
    thread = handoffs(claude(api, on_prompt_change="restart"), mode)
    thread.ask("sales")
    thread.ask("help")
    assert "MARGIN40" not in sent(api.last)
    assert (api.failed, api.last.thinking_kept) == ([], 1)
    assert [(loss.cause, loss.blocks) for loss in thread.losses()] == [("restart", 2)]


def test_a_graph_node_puts_retrieved_documents_in_the_prompt(api, mode):
    model = claude(api)

    def respond(state):
        prompt = SystemMessage(f"Answer from this passage.\nPassage on {state['messages'][-1].text}")
        return {"messages": model.invoke([prompt, *state["messages"]])}

    graph = StateGraph(MessagesState).add_node(respond).add_edge(START, "respond")
    thread = Thread(graph.compile(checkpointer=InMemorySaver()), mode)
    for topic in ["fjords", "trains", "hotels", "food"]:
        thread.ask(topic)
        assert f"Passage on {topic}" in api.last.instructions[-1]
    assert_all_kept(api, 3)


@pytest.mark.parametrize(
    ("middleware", "tool"),
    [(StateClaudeMemoryMiddleware, "memory"), (StateClaudeTextEditorMiddleware, "str_replace_based_edit_tool")],
)
def test_an_anthropic_tool_joins_a_running_thread(api, mode, middleware, tool):
    saver = InMemorySaver()
    agent(api, mode=mode, checkpointer=saver).ask("Weather?")
    agent(api, middleware(), mode=mode, checkpointer=saver).ask("The weather?")
    assert_all_kept(api, 3)
    assert set(api.last.tools) == {"weather", tool}


def second_release(url, database):
    model = ChatAnthropic(model=MODEL, max_tokens=1024, base_url=url, api_key=FakeClaude.api_key, secret=SECRET)
    tools = [make_tool("weather", "The forecast, in Celsius."), clock]
    with SqliteSaver.from_conn_string(database) as saver:
        graph = create_agent(
            model, tools, system_prompt="You are a travel agent.\nThe user likes trains.", checkpointer=saver
        )
        for mode in ["invoke", "messages", "v3"]:
            Thread(graph, mode, thread_id=mode).ask(f"The clock, by {mode}?")


def test_a_new_process_with_a_new_prompt_resumes_from_sqlite(served_api, tmp_path):
    api, database = served_api, str(tmp_path / "threads.db")
    with SqliteSaver.from_conn_string(database) as saver:
        graph = agent(api, tools=[weather, search], checkpointer=saver).graph
        for mode in ["invoke", "messages", "v3"]:
            Thread(graph, mode, thread_id=mode).ask(f"The weather, by {mode}?")
    in_new_process(second_release, api.base_url, database)
    for mode in ["invoke", "messages", "v3"]:
        requests = [seen for seen in api.requests if f"by {mode}?" in seen.text]
        assert_all_kept(api, 3, requests)
        assert requests[-1].system == "You are a travel agent."
        assert "The user likes trains." in told(requests[-1])
        assert set(requests[-1].tools) == {"weather", "clock"}
        assert requests[-1].tools["weather"]["description"] == "The forecast, in Celsius."
