"""`CompactionMiddleware` and threshold compaction in real agents."""

import langchain_anthropic
import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.langchain import ChatAnthropic, CompactionMiddleware, report
from keepthinking.testing import FakeClaude, call
from tests.langchain.apps import (
    MODEL,
    SECRET,
    Setup,
    Thread,
    agent,
    blocks,
    claude,
    clock,
    in_new_process,
    make_tool,
    search,
    sent,
    told,
    weather,
)
from tests.waits import await_jobs

SUMMARY = "They asked about OSLOFJORD."


def compactions(api):
    return [seen for seen in api.requests if seen.kind == "compaction"]


def assert_kept_turns_think(api):
    """Each reply that is still sent has its one thinking block, and it is valid."""
    assert api.failed == []
    for seen in api.requests:
        replies = [m for m in seen.body["messages"] if m["role"] == "assistant" and "'compaction'" not in str(m)]
        assert (seen.thinking_kept, seen.thinking_sent) == (len(replies), len(replies))


def small(**options):
    return CompactionMiddleware(**{"trigger": ("messages", 9), "keep": ("messages", 4), **options})


def chat(thread, turns):
    for _ in range(turns):
        thread.ask("Weather?")


@pytest.mark.parametrize(
    "trigger",
    [
        ("messages", 9),
        ("tokens", 1300),
        ("fraction", 0.0013),
        [("tokens", 10**6), ("messages", 9)],
        {"tokens": 10, "messages": 9},
    ],
    ids=str,
)
@pytest.mark.parametrize("keep", [("messages", 4), ("tokens", 800), ("fraction", 0.0008)], ids=str)
def test_the_stock_forms_of_trigger_and_keep(api, trigger, keep):
    thread = agent(api, CompactionMiddleware(trigger=trigger, keep=keep))
    chat(thread, 2)
    assert compactions(api) == []
    thread.ask("Weather?")
    assert len(compactions(api)) == 1
    assert api.last.body["messages"][0]["content"] == compactions(api)[0].response["content"]
    assert api.last.thinking_kept in (2, 3)
    assert_kept_turns_think(api)
    assert len(thread.messages) == 12


@pytest.mark.parametrize("prune", [False, True])
def test_the_summary_never_reaches_the_token_stream(api, mode, prune):
    api.script_compaction(SUMMARY)
    thread = agent(api, small(prune=prune), mode=mode)
    chat(thread, 3)
    assert SUMMARY in api.last.text
    assert (SUMMARY in repr(thread.messages)) == prune
    assert "OSLOFJORD" not in repr(thread.streamed)
    assert bool(thread.streamed) == (mode != "invoke")


def test_a_summary_lands_inside_a_tool_loop(api, mode):
    api.script(*[call("weather", text=f"day {n}") for n in range(6)], "Rain all week.")
    thread = agent(api, small(trigger=("messages", 9)), mode=mode)
    assert thread.ask("The week?").text == "Rain all week."
    assert [seen.kind for seen in api.requests].index("compaction") == 4
    assert [b["content"] for b in blocks(api.last, "user")] == [f"weather: day {n}" for n in (2, 3, 4, 5)]
    assert_kept_turns_think(api)


@pytest.mark.parametrize("keep", [("messages", 4), ("messages", 0)], ids=str)
async def test_pruning_bounds_the_state_while_prompt_and_tools_change(api, mode, keep):
    setup = Setup()
    thread = agent(api, small(prune=True, keep=keep), setup, mode=mode, tools=[weather, clock])
    for day in range(8):
        setup.prompt, setup.offered = f"Today is day {day}.", [[weather], [clock]][day % 2]
        await thread.aask(f"Remember CODE{day}{day}.")
        assert len(thread.messages) <= 12
        assert setup.prompt in told(api.last)
        assert list(api.last.tools) == [setup.offered[0].name]
    assert len(compactions(api)) >= 3
    assert thread.messages[0].type == "human"
    assert "CODE00" in thread.messages[0].text
    assert_kept_turns_think(api)


def test_pruning_keeps_the_applications_system_messages(api):
    thread = agent(api, small(prune=True))
    thread.run({"messages": [SystemMessage("Be brief."), ("user", "Weather?"), SystemMessage("Use Celsius.")]})
    chat(thread, 5)
    assert [message.type for message in thread.messages[:3]] == ["system", "human", "system"]
    assert "Be brief." in told(api.last)
    assert "Use Celsius." in told(api.last)
    assert_kept_turns_think(api)


def test_pruning_leaves_messages_that_the_model_was_never_shown(api):
    @wrap_model_call
    def hide_notes(request, handler):
        return handler(request.override(messages=[m for m in request.messages if m.name != "note"]))

    thread = agent(api, small(prune=True), hide_notes)
    thread.ask("Weather?")
    thread.update([AIMessage("For the case file.", name="note")])
    chat(thread, 4)
    assert compactions(api)
    assert [message.text for message in thread.messages if message.name == "note"] == ["For the case file."]
    assert_kept_turns_think(api)


def test_an_agent_inside_a_larger_graph_compacts_but_leaves_the_shared_state_whole(api):
    graph = StateGraph(MessagesState).add_node("agent", agent(api, small(prune=True), checkpointer=None).graph)
    thread = Thread(graph.add_edge(START, "agent").compile(checkpointer=InMemorySaver()))
    chat(thread, 4)
    assert compactions(api)
    assert [message.text for message in thread.messages if message.type == "human"] == ["Weather?"] * 4
    assert_kept_turns_think(api)


def test_changing_the_secret_after_pruning_loses_no_content(api):
    api.script_compaction(SUMMARY)
    saver = InMemorySaver()
    chat(agent(api, small(prune=True), checkpointer=saver), 3)
    thread = agent(api, model=claude(api, secret="another secret, long enough"), checkpointer=saver)
    with pytest.warns(ThinkingLostWarning, match="secret"):
        thread.ask("Weather?")
    assert SUMMARY in api.last.text
    assert api.last.thinking_kept == 1


def test_editing_a_summarised_message_retires_the_summary(api, mode):
    saver = InMemorySaver()
    thread = agent(api, small(), mode=mode, checkpointer=saver)
    thread.ask("My code is SECRET123.")
    chat(thread, 2)
    assert "SECRET123" in str(api.last.body["messages"][0])
    thread.update([m.model_copy(update={"content": "My code is hidden."}) for m in thread.messages[:1]])
    start = len(api.requests)
    with pytest.warns(ThinkingLostWarning):
        thread.ask("Weather?")
    assert not any("SECRET123" in sent(seen) for seen in api.requests[start:])
    assert api.failed == []


def test_a_failed_compaction_loses_nothing_and_is_paid_for(api, mode):
    api.script_compaction(None)
    thread = agent(api, small(prune=True), mode=mode)
    chat(thread, 3)
    (failed,), reply = compactions(api), thread.messages[9]
    assert report(reply).notices == ("compaction_failed",)
    main = api.requests[api.requests.index(failed) + 1]
    assert reply.usage_metadata["input_tokens"] == main.input_tokens + failed.input_tokens
    assert (len(thread.messages), api.last.thinking_kept) == (12, 5)


def test_the_agents_own_model_compacts_even_when_another_is_given(api):
    other = FakeListChatModel(responses=["Unused.", "Unused."])
    chat(agent(api, small(model=other, summary_prompt="Keep the cities. {messages}")), 3)
    assert other.i == 0
    assert compactions(api)[0].body["compaction"]["instructions"].startswith("Keep the cities.")
    assert_kept_turns_think(api)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("argument", ["model", "summarizer"])
async def test_the_given_model_summarises_where_the_api_cannot(mode, argument, asynchronous):
    api = FakeClaude(platform="vertex-anthropic")
    writer = FakeListChatModel(responses=[SUMMARY]) if argument == "model" else lambda messages: SUMMARY
    thread = agent(api, small(**{argument: writer}), mode=mode, model=claude(api, secret="sixteen characters"))
    chat(thread, 2)
    with pytest.warns(ThinkingLostWarning, match="plain_summary"):
        await thread.aask("Weather?") if asynchronous else thread.ask("Weather?")
    assert SUMMARY in api.last.text
    assert (api.failed, api.last.thinking_kept) == ([], 1)
    assert not any(getattr(message, "content", None) == "T" for message in thread.streamed)  # its first token
    assert "OSLOFJORD" not in repr(thread.streamed)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_background_summary_is_swapped_in_on_a_later_turn(api, mode, asynchronous):
    api.rule = lambda seen: "Rain."
    api.script_compaction(SUMMARY)
    thread = agent(api, small(background=True, prune=True), mode=mode)
    for turn in range(6):
        reply = await thread.aask(f"{mode} {turn}?") if asynchronous else thread.ask(f"{mode} {turn}?")
        assert report(reply).notices == (("compaction_started",) if turn == 4 else ())
        assert bool(report(reply).compacted) == (turn == 5)
        await await_jobs()
    assert SUMMARY in thread.messages[0].text
    assert "OSLOFJORD" not in repr(thread.streamed)
    assert_kept_turns_think(api)


def test_a_model_that_a_later_middleware_picks_compacts_too(api):
    chosen = claude(api, model="claude-opus-5-5")
    chat(agent(api, small(), wrap_model_call(lambda request, handler: handler(request.override(model=chosen)))), 3)
    assert [seen.model for seen in compactions(api)] == ["claude-opus-5-5"]
    assert_kept_turns_think(api)


def test_a_model_that_is_not_ours_fails_at_once(api):
    with pytest.raises(TypeError, match=r"langchain_anthropic.*Pass an instance of ours"):
        agent(api, small(), model=claude(api, langchain_anthropic.ChatAnthropic)).ask("Weather?")
    assert api.requests == []


def test_a_foreign_model_that_a_later_middleware_picks_is_reported(api):
    stock = claude(api, langchain_anthropic.ChatAnthropic)
    thread = agent(api, small(), wrap_model_call(lambda request, handler: handler(request.override(model=stock))))
    with pytest.warns(UserWarning, match="CompactionMiddleware had no effect"):
        thread.ask("Weather?")


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"trigger": ("words", 5)}, ValueError, "trigger must be"),
        ({"keep": ("fraction", 2)}, ValueError, "between 0 and 1"),
        ({"triger": 5}, TypeError, "no argument 'triger'"),
    ],
)
def test_bad_arguments_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        CompactionMiddleware(**arguments)


def test_the_model_option_compacts_without_middleware(api, mode):
    thread = agent(api, mode=mode, model=claude(api, compaction=Compaction(("messages", 9), ("messages", 4))))
    chat(thread, 3)
    assert (len(compactions(api)), api.last.thinking_kept) == (1, 3)
    assert_kept_turns_think(api)


def test_threshold_compaction_round_trips_and_changes_are_restated(api, mode):
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}
    setup = Setup("Today is Monday.", [weather])
    model = claude(api, context_management={"edits": [edit]})
    thread = agent(api, setup, mode=mode, tools=[weather, clock], model=model)
    thread.ask("Weather?")
    setup.prompt, setup.offered = "Today is Tuesday.", [clock]
    thread.ask("Read this. " + "word " * 42_000)
    made = [block for block in api.requests[2].response["content"] if block["type"] == "compaction"]
    thread.ask("The time?")
    assert [block for block in blocks(api.last, "assistant") if block["type"] == "compaction"] == made != []
    assert ("Tuesday" in told(api.last), list(api.last.tools)) == (True, ["clock"])
    assert (api.failed, api.last.thinking_kept) == ([], 2)


def plan_for(turn):
    tools = [[weather, clock], [search, weather], [make_tool("clock", f"The time, version {turn // 40}.")]]
    return f"You are a travel agent who answers briefly.\nToday is day {turn // 3}.", tools[turn // 7 % 3]


def long_run(url, database, first, stop):
    setup = Setup()
    model = ChatAnthropic(model=MODEL, max_tokens=1024, base_url=url, api_key=FakeClaude.api_key, secret=SECRET)
    with SqliteSaver.from_conn_string(database) as saver:
        policy = CompactionMiddleware(trigger=("tokens", 12_000))
        graph = agent(None, policy, setup, model=model, tools=[weather, clock, search], checkpointer=saver).graph
        for turn in range(first, stop):
            setup.prompt, setup.offered = plan_for(turn)
            graph.invoke(
                {"messages": [("user", f"Turn {turn}")]}, {"configurable": {"thread_id": "1"}}, durability="exit"
            )


def test_two_hundred_turns_with_compactions_and_a_restart(served_api, tmp_path):
    api, database = served_api, str(tmp_path / "threads.db")
    api.rule = lambda seen: "Noted." if not seen.question.endswith("0") else None  # each tenth turn calls a tool
    long_run(api.base_url, database, 0, 120)
    in_new_process(long_run, api.base_url, database, 120, 200)

    assert len(compactions(api)) >= 5
    assert_kept_turns_think(api)
    turn = 0
    for seen in (seen for seen in api.requests if seen.kind == "message"):
        turn = int(seen.question.split()[1]) if seen.question.startswith("Turn") else turn
        prompt, tools = plan_for(turn)
        assert {name: tool["description"] for name, tool in seen.tools.items()} == {
            t.name: t.description for t in tools
        }
        assert prompt.splitlines()[1] in next(text for text in reversed(seen.instructions) if "Today is" in text)
        assert seen.thinking_kept or turn == 0
        assert seen.input_tokens < 13_000
        assert seen.size < 40_000
    with SqliteSaver.from_conn_string(database) as saver:
        transcript = agent(api, checkpointer=saver).messages
    assert [m.text for m in transcript if m.type == "human"] == [f"Turn {turn}" for turn in range(200)]


@pytest.mark.parametrize("first", [True, False], ids=["listed first", "listed last"])
@pytest.mark.parametrize(
    "change",
    [
        lambda old: [HumanMessage("Gold tier."), *old],
        lambda old: [HumanMessage("Gold tier.", id="account"), *old],
        lambda old: [old[0], HumanMessage("Gold tier."), *old[1:]],
        lambda old: [old[0].model_copy(update={"content": f"Gold tier. {old[0].text}"}), *old[1:]],
    ],
    ids=["prepends", "prepends with an id", "inserts", "rewrites"],
)
def test_nothing_is_pruned_where_another_middleware_adds_to_the_start(api, change, first):
    @wrap_model_call
    def account(request, handler):
        return handler(request.override(messages=change(request.messages)))

    thread = agent(api, *[account, small(prune=True)][:: 1 if first else -1])
    chat(thread, 6)
    assert (len(compactions(api)) >= 2, len(thread.messages)) == (True, 24)
    assert_kept_turns_think(api)


def test_the_apis_own_compaction_parameter_is_passed_on_as_by_the_stock_class(api):
    model, history = claude(api, betas=["compact-2026-09-04"]), [SystemMessage("Be brief."), HumanMessage("One.")]
    history += [model.invoke(history), HumanMessage("Two.")]
    kept = model.invoke(history)
    summary = model.invoke(history, compaction={"type": "summarize"})
    assert (api.last.body["compaction"], summary.content) == ({"type": "summarize"}, api.last.response["content"])

    model.invoke([history[0], summary, kept, HumanMessage("Three.")])
    assert (api.last.body["messages"][0]["content"], api.last.thinking_kept, api.failed) == (summary.content, 1, [])
