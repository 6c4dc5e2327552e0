"""Applications that name their models by strings, before and after the one line."""

from datetime import UTC, datetime, timedelta
from itertools import count

import anthropic
import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain.chat_models import init_chat_model
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm

from keepthinking.langchain import CompactionMiddleware
from keepthinking.testing import Fault, call
from tests.langchain.apps import MODEL, Setup, Thread, agent, assert_all_kept, clock, told, weather

STRING = f"anthropic:{MODEL}"
SCOUT = {"name": "scout", "description": "Finds places.", "system_prompt": "You are the scout.", "tools": [weather]}


@pytest.fixture
def api(fake_claude):
    return fake_claude


def react_template(name, mode):
    """As LangChain's react-agent template: at each step it builds the model, and puts the time in the prompt."""
    times = (datetime(2027, 3, 1, 9, tzinfo=UTC) + n * timedelta(seconds=7, microseconds=123457) for n in count(1))

    async def call_model(state):
        provider, model = name.split("/", maxsplit=1)
        bound = init_chat_model(model, model_provider=provider).bind_tools([weather])
        prompt = f"You are a helpful AI assistant.\n\nSystem time: {next(times).isoformat()}"
        return {"messages": [await bound.ainvoke([{"role": "system", "content": prompt}, *state["messages"]])]}

    graph = StateGraph(MessagesState).add_node(call_model).add_node("tools", ToolNode([weather]))
    graph.set_entry_point("call_model").add_conditional_edges("call_model", tools_condition)
    return Thread(graph.add_edge("tools", "call_model").compile(InMemorySaver()), mode)


@pytest.mark.parametrize("mode", ["invoke", "messages"])
@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-sonnet-5-5", "claude-sonnet-5-6"])
async def test_the_react_template_keeps_all_its_thinking(api, install, model, mode):
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        await react_template(f"anthropic/{model}", mode).aask("The weather?")
    api.requests.clear()

    install()
    thread = react_template(f"anthropic/{model}", mode)
    for _ in range(3):
        api.script(*(call("weather", text=city) for city in ("Oslo", "Rome", "Bern")), "Rain.")
        await thread.aask("The weather?")
    assert_all_kept(api, 11)
    assert ("09:01:25" if "opus" in model else "09:01:04") in told(api.last)  # Sonnet's is that of the last question


def delegate(api, **options):
    thread = Thread(create_deep_agent(tools=[weather], checkpointer=InMemorySaver(), **options))
    task = call("task", description="The weather?", subagent_type="scout")
    api.script(task, call("weather", text="Oslo"), "Rain.", "It rains.", "Bye.")
    thread.ask("Ask the scout.")
    thread.ask("Thanks.")
    return thread, [api.requests[n] for n in (0, 3, 4)], api.requests[1:3]


@pytest.mark.filterwarnings("ignore:Passing `model=None`")
def test_deepagents_default_model_and_a_subagents_own(api, install):
    install(thinking={"type": "adaptive"})  # the default model doesn't think unless asked to
    thread, main, scout = delegate(api, subagents=[SCOUT | {"model": STRING}])
    assert (main[0].model, scout[0].model) == ("claude-sonnet-4-6", MODEL)
    assert "keepthinking" in thread.messages[-1].response_metadata
    assert "block_binding" in scout[-1].body["thinking"]
    assert_all_kept(api, 2, main)
    assert_all_kept(api, 1, scout)


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", MODEL])
def test_deepagents_gives_ours_the_prompt_tools_and_caching_that_it_gives_the_stock_class(api, install, model):
    def run():
        api.requests.clear()
        api.advance(4_000)
        _, main, scout = delegate(api, model=f"anthropic:{model}", subagents=[SCOUT])
        return [(seen.system, seen.tools, seen.body["max_tokens"]) for seen in (*main, *scout)], main

    stock, _ = run()
    install()
    ours, main = run()
    assert ours == stock
    assert main[-1].usage["cache_read_input_tokens"] == main[-2].input_tokens


def test_deepagents_own_summariser_acts_at_the_same_point(api, install):
    def summaries():
        api.requests.clear()
        thread = Thread(create_deep_agent(init_chat_model(STRING, **small), checkpointer=InMemorySaver()))
        for _ in range(8):
            thread.ask("word " * 600)
        assert api.failed == []
        return [n for n, seen in enumerate(api.requests) if not seen.tools]

    api.rule, small = (lambda seen: "Noted."), {"profile": {"max_input_tokens": 9000}, "max_tokens": 500}
    stock = summaries()
    install()
    assert summaries() == stock != []
    assert api.last.thinking_kept == api.last.thinking_sent > 0


def test_a_fallback_named_by_a_string_continues_a_changed_prompt(api, install):
    install(max_retries=0)
    setup = Setup("Today is Monday.")
    thread = agent(api, setup, CompactionMiddleware(), ModelFallbackMiddleware(MODEL), model=STRING)
    thread.ask("The weather?")
    setup.prompt = "Today is Tuesday."
    api.script(Fault(529), "Rain.")
    thread.ask("And now?")
    assert ([seen.status for seen in api.failed], api.last.thinking_kept) == ([529], 2)


def test_our_middleware_says_when_the_line_is_missing(api):
    with pytest.raises(TypeError, match=r"call keepthinking.langchain.install\(\) before"):
        agent(api, CompactionMiddleware(), model=STRING).ask("The weather?")


@pytest.mark.parametrize(
    ("build", "tools"),
    [
        (lambda: init_chat_model(STRING, configurable_fields=["max_tokens"]), [weather]),
        (lambda: init_chat_model(), [weather]),
        (lambda: init_chat_model(STRING).with_retry(), []),  # LangChain gives this wrapper no `bind_tools`
        (lambda: init_chat_model(STRING).with_fallbacks([init_chat_model(MODEL)]), [weather]),
    ],
    ids=["configurable_fields", "no default", "with_retry", "with_fallbacks"],
)
def test_our_middleware_reaches_a_wrapped_model(api, install, build, tools):
    install()
    model = build()
    thread = agent(api, CompactionMiddleware(trigger=("messages", 7), keep=("messages", 2)), model=model, tools=tools)
    thread.config["configurable"] |= {"model": STRING, "max_tokens": 900}
    api.rule = lambda seen: "Noted."
    for _ in range(4):
        thread.ask("Hello.")
    assert [seen.kind for seen in api.requests].count("compaction") == 1
    assert (api.failed, api.last.thinking_kept) == ([], 1)


def by_agent(api, name):
    return [seen for seen in api.requests if seen.system.startswith(f"You are {name}")]


@pytest.mark.filterwarnings("ignore:create_react_agent has been moved")
def test_a_supervisor_and_its_workers_each_keep_their_thinking(api, install):
    install()
    workers = [
        create_agent(STRING, [weather], system_prompt="You are the forecaster. Look at the sky.", name="forecaster"),
        create_agent(STRING, [clock], system_prompt="You are a timekeeper, who reads clocks.", name="timekeeper"),
    ]
    prompt = "You are in charge of two colleagues: pass each request on."
    team = create_supervisor(workers, model=init_chat_model(STRING), prompt=prompt, output_mode="full_history")
    thread = Thread(team.compile(InMemorySaver()))
    for name, tool in [("forecaster", "weather"), ("timekeeper", "clock")] * 2:
        api.script(call(f"transfer_to_{name}"), call(tool, text="Oslo"), "Found.", "Here it is.")
        thread.ask("And in Oslo?")
    assert_all_kept(api, 7, by_agent(api, "in charge"))
    assert_all_kept(api, 3, by_agent(api, "the forecaster"))
    assert_all_kept(api, 3, by_agent(api, "a timekeeper"))


def test_each_agent_of_a_swarm_keeps_its_thinking(api, install):
    def member(name, other, tool, prompt):
        return create_agent(STRING, [tool, create_handoff_tool(agent_name=other)], system_prompt=prompt, name=name)

    install()
    members = [
        member("forecaster", "timekeeper", weather, "You are the forecaster. Look at the sky."),
        member("timekeeper", "forecaster", clock, "You are a timekeeper, who reads clocks."),
    ]
    thread = Thread(create_swarm(members, default_active_agent="forecaster").compile(InMemorySaver()))
    for name, tool in [("timekeeper", "clock"), ("forecaster", "weather")] * 2:
        api.script(call(f"transfer_to_{name}"), call(tool, text="Oslo"), "Found.")
        thread.ask("And in Oslo?")
    assert_all_kept(api, 5, by_agent(api, "the forecaster"))
    assert_all_kept(api, 5, by_agent(api, "a timekeeper"))
