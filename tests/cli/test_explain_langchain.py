"""`explain` on real LangChain apps: it names each cause under the stock class, and finds no break under ours."""

import itertools

import anthropic
import langchain_anthropic
import pytest
from deepagents import create_deep_agent
from deepagents.backends import StateBackend
from deepagents.backends.utils import create_file_data
from deepagents.middleware import SkillsMiddleware
from deepagents.middleware.summarization import SummarizationMiddleware as DeepSummarization
from langchain.agents import create_agent
from langchain.agents import middleware as mw
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_anthropic.middleware import (
    AnthropicPromptCachingMiddleware,
    StateClaudeMemoryMiddleware,
    StateClaudeTextEditorMiddleware,
)
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import (
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    filter_messages,
    merge_message_runs,
    trim_messages,
)
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from langmem.short_term import summarize_messages
from pydantic import BaseModel

from keepthinking import Compaction
from keepthinking.langchain import ChatAnthropic, CompactionMiddleware
from keepthinking.testing import Fault, call, text, thinking
from tests.waits import wait_for_jobs

pytestmark = pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")

QUESTIONS = ["Use weather for 'Oslo'.", "Use clock for 'Lima'.", "Use weather for 'Pune'.", "Use clock for 'Kobe'."]
BINDING = "thinking-binding-controls-2026-08-01"
THREAD = {"configurable": {"thread_id": "1"}}


class Verdict(BaseModel):
    good: bool


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}. " * 20


@tool
def clock(city: str) -> str:
    """The time in a city."""
    return f"Noon in {city}."


@tool
def write_file(content: str) -> str:
    """Save a file."""
    return "Saved."


def ask(agent, *questions, history=(), **state):
    for question in questions:
        messages = agent.invoke({"messages": [*history, HumanMessage(question)], **state}, THREAD)["messages"]
        history = ()
    return messages


def talk(model, *middleware, tools=(weather, clock), questions=QUESTIONS, history=(), prompt="Be brief."):
    agent = create_agent(model, tools, system_prompt=prompt, middleware=middleware, checkpointer=InMemorySaver())
    return ask(agent, *questions, history=history)


def sending(change):
    return mw.wrap_model_call(lambda request, handler: handler(request.override(messages=change(request.messages))))


def dynamic_prompt(model, api):
    minutes = itertools.count()
    talk(model, mw.dynamic_prompt(lambda request: f"Be brief. It is 9:{next(minutes):02}."))


def tool_selector(model, api):
    api.script(call("ToolSelectionResponse", tools=["weather"]), "Sunny.")
    api.script(call("ToolSelectionResponse", tools=["clock"]), "Noon.")
    talk(model, mw.LLMToolSelectorMiddleware(), questions=QUESTIONS[:2])


def tool_search(model, api):
    search = mw.ToolSearchMiddleware(searchable_tools=[clock])
    api.script(call(search.search_tool_name, query="clock"), call("clock", city="Lima"), "Noon.")
    talk(model, search, questions=["What time is it?"])


def tools_in_a_new_order(model, api):
    talk(model, tools=[clock, weather], history=talk(model, questions=QUESTIONS[:1]), questions=QUESTIONS[1:2])


def structured_output(model, api, **options):
    question = HumanMessage("Is it a good day?")
    model.with_structured_output(Verdict, **options).invoke(
        [question, model.invoke([question]), HumanMessage("Sum it up.")]
    )


def handoff(model, api):
    history = talk(model, tools=[weather], questions=QUESTIONS[:1], prompt="You forecast.")
    talk(model, tools=[clock], questions=QUESTIONS[1:2], prompt="You tell the time.", history=history)


def retrieved_documents(model, api):
    talk(model, mw.dynamic_prompt(lambda request: f"Use this page: about {request.messages[-1].text}"), tools=[])


def summarization(model, api):
    api.rule = lambda seen: None if seen.tools else f"Summary {len(api.requests)}."
    talk(model, mw.SummarizationMiddleware(model, trigger=("messages", 8), keep=("messages", 3)))


def context_editing(model, api):
    talk(model, mw.ContextEditingMiddleware(edits=[mw.ClearToolUsesEdit(trigger=50, keep=1)]))


def trimming(model, api):
    talk(model, sending(lambda m: trim_messages(m, max_tokens=3, token_counter=len, start_on="human")), tools=[])


def template_round_the_newest_question(model, api):
    talk(model, sending(lambda m: [*m[:-1], HumanMessage(f"Answer with care: {m[-1].text}")]), tools=[])


def truncated_arguments(model, api):
    settings = {"trigger": ("messages", 5), "keep": ("messages", 2), "max_length": 30}
    api.script(call("write_file", content="A long file. " * 20))
    truncating = DeepSummarization(model, backend=StateBackend(), truncate_args_settings=settings)
    talk(model, truncating, tools=[weather, write_file], questions=QUESTIONS[:1] * 2)


def pii_added_to_a_running_thread(model, api):
    history = talk(model, tools=[], questions=["Write to me at someone@example.com please."])
    talk(model, mw.PIIMiddleware("email"), tools=[], history=history, questions=QUESTIONS[:1])


def pii_in_output(model, api):
    api.script([thinking(), text("It is someone@example.com."), thinking(), text("Done.")])
    talk(model, mw.PIIMiddleware("email", apply_to_output=True), tools=[], questions=QUESTIONS[:2])


def filtering(model, api):
    history = talk(model, questions=QUESTIONS[:2])
    talk(model, history=filter_messages(history, exclude_ids=[m.id for m in history[1:3]]), questions=QUESTIONS[2:3])


def merged_runs(model, api):
    history = talk(model, tools=[], history=[HumanMessage("Hello.")], questions=QUESTIONS[:2])
    talk(model, tools=[], history=merge_message_runs(history), questions=QUESTIONS[2:3])


def langmem_summary(model, api):
    history = talk(model, tools=[], prompt=None)
    result = summarize_messages(
        history,
        running_summary=None,
        model=model,
        token_counter=len,
        max_tokens=7,
        max_tokens_before_summary=4,
        max_summary_tokens=1,
    )
    model.invoke([SystemMessage(result.messages[0].text), *result.messages[1:], HumanMessage("Go on.")])


def tool_search_by_dispatch(model, api):
    search = mw.ToolSearchMiddleware(searchable_tools=[clock], loading="dispatch")
    api.script(call(search.search_tool_name, query="clock"), "Noon.")
    talk(model, search, questions=["What time is it?"])


def search_on_the_server(model, api, middleware):
    found = {
        "type": "tool_search_tool_search_result",
        "tool_references": [{"type": "tool_reference", "tool_name": "clock"}],
    }
    search = {
        "type": "server_tool_use",
        "id": "srvtoolu_1",
        "name": "tool_search_tool_bm25",
        "input": {"query": "time"},
    }
    result = {"type": "tool_search_tool_result", "tool_use_id": "srvtoolu_1", "content": found}
    api.script([thinking(), search, result, thinking(), call("clock", city="Lima")], "Noon.", "Bye.")
    history = talk(model, middleware, questions=["What time is it?", "Thanks."])
    assert (api.last.thinking_kept, "clock" in api.last.tools) == (3, True)
    return history


def native_tool_search(model, api):
    search_on_the_server(model, api, mw.ToolSearchMiddleware(searchable_tools=["clock"], loading="native"))


def provider_tool_search(model, api):
    search_on_the_server(model, api, mw.ProviderToolSearchMiddleware(searchable_tools=["clock"]))


def native_tool_search_of_a_tool_that_is_reworded(model, api):
    search = mw.ToolSearchMiddleware(searchable_tools=["clock"], loading="native")
    reworded = clock.model_copy(update={"description": "The local time."})
    history = search_on_the_server(model, api, search)
    talk(model, search, tools=[weather, reworded], history=history, questions=QUESTIONS[:1])


def with_a_response_format(model, api, strategy, history=()):
    verdict = call("Verdict", good=True) if strategy is ToolStrategy else '{"good": true}'
    api.script(*[call("weather", city="Oslo"), verdict] * 2)
    # Unless `thinking` is set, the stock class forces ToolStrategy's tool, which this model refuses.
    model = model.model_copy(update={"thinking": {"type": "adaptive"}})
    agent = create_agent(model, [weather], response_format=strategy(Verdict), checkpointer=InMemorySaver())
    ask(agent, "Is it a good day?", "Sure?", history=history)
    assert agent.get_state(THREAD).values["structured_response"] == Verdict(good=True)


def tool_strategy(model, api):
    with_a_response_format(model, api, ToolStrategy)


def provider_strategy(model, api):
    with_a_response_format(model, api, ProviderStrategy)


def tool_strategy_added_to_a_running_thread(model, api):
    history = talk(model, tools=[weather], prompt=None, questions=QUESTIONS[:1])
    with_a_response_format(model, api, ToolStrategy, history)


def provider_strategy_added_to_a_running_thread(model, api):
    history = talk(model, tools=[weather], prompt=None, questions=QUESTIONS[:1])
    with_a_response_format(model, api, ProviderStrategy, history)


def checkpoint_fork(model, api):
    agent = create_agent(model, [weather, clock], checkpointer=InMemorySaver())
    ask(agent, QUESTIONS[0])
    fork = agent.get_state(THREAD).config
    ask(agent, QUESTIONS[1])
    agent.invoke({"messages": [HumanMessage(QUESTIONS[2])]}, fork)
    assert api.last.thinking_kept == 3


def system_message_after_a_question(model, api):
    history = talk(model, prompt=None, questions=QUESTIONS[:1])
    model.bind_tools([weather, clock]).invoke([*history, HumanMessage("Go on."), SystemMessage("Use Celsius.")])


def structured_output_as_json(model, api):
    structured_output(model, api, method="json_schema")


def remove_message(model, api):
    agent = create_agent(model, [weather, clock], checkpointer=InMemorySaver())
    history = ask(agent, *QUESTIONS[:3])
    agent.update_state(THREAD, {"messages": [RemoveMessage(message.id) for message in history[4:8]]})
    ask(agent, QUESTIONS[3])


def remove_the_newest_messages(model, api):
    agent = create_agent(model, [weather, clock], checkpointer=InMemorySaver())
    history = ask(agent, *QUESTIONS[:2])
    agent.update_state(THREAD, {"messages": [RemoveMessage(message.id) for message in history[4:]]})
    ask(agent, QUESTIONS[3])


def update_state(model, at, change):
    agent = create_agent(model, [weather, clock], checkpointer=InMemorySaver())
    message = ask(agent, *QUESTIONS[:2])[at]
    agent.update_state(THREAD, {"messages": [message.model_copy(update=change(message))]})
    ask(agent, QUESTIONS[2])


def update_state_of_a_question(model, api):
    update_state(model, 4, lambda _: {"content": "Use clock for 'Quito'."})


def update_state_of_a_call(model, api):
    update_state(model, 1, lambda reply: {"tool_calls": [reply.tool_calls[0] | {"args": {"city": "Bergen"}}]})


def update_state_of_a_result(model, api):
    update_state(model, 2, lambda _: {"content": "Rain."})


def update_state_of_a_reply(model, api):
    update_state(model, 3, lambda _: {"content": "It rains."})


def text_editor_added_to_a_running_thread(model, api):
    history = talk(model, questions=QUESTIONS[:1])
    talk(model, StateClaudeTextEditorMiddleware(), history=history, questions=QUESTIONS[1:2])


def memory_tool_added_to_a_running_thread(model, api):
    talk(model, StateClaudeMemoryMiddleware(), history=talk(model, questions=QUESTIONS[:1]), questions=QUESTIONS[1:2])


def system_message_after_a_reply(model, api):
    history = talk(model, prompt=None, questions=QUESTIONS[:1])
    model.bind_tools([weather, clock]).invoke([*history, SystemMessage("Use Celsius."), HumanMessage("Go on.")])


def to_do_list_retries_limits_and_caching(model, api):
    retries = [mw.ToolRetryMiddleware(), mw.ModelRetryMiddleware(initial_delay=0, jitter=False)]
    limits = [mw.ModelCallLimitMiddleware(run_limit=5), mw.ToolCallLimitMiddleware(thread_limit=1)]
    talk(model, mw.TodoListMiddleware(), *retries, *limits, AnthropicPromptCachingMiddleware(), questions=QUESTIONS[:2])


def pii_from_the_first_turn(model, api):
    redacting = mw.PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
    api.script(call("weather", city="someone@example.com"), "Ask someone@example.com.")
    talk(model, redacting, questions=["Write to someone@example.com please.", QUESTIONS[1]])


def reviewed_calls(model, api):
    review = mw.HumanInTheLoopMiddleware({"weather": True})
    agent = create_agent(model, [weather], middleware=[review], checkpointer=InMemorySaver())
    edit = {"type": "edit", "edited_action": {"name": "weather", "args": {"city": "Bergen"}}}
    for decision in (edit, {"type": "reject"}, {"type": "approve"}):
        ask(agent, QUESTIONS[0])
        agent.invoke(Command(resume={"decisions": [decision]}), THREAD)


def deep_agent(model, **options):
    return create_deep_agent(model, [weather, clock], **{"checkpointer": InMemorySaver()} | options)


def skill(name):
    front = f"name: {name}\ndescription: How to {name}.\nmetadata:\n  include_tools: save"
    return {f"/skills/{name}/SKILL.md": create_file_data(f"---\n{front}\n---\nCall save.\n")}


def deep_default(model, api):
    ask(deep_agent(model), *QUESTIONS[:2])


def deep_memory(model, api):
    agent = deep_agent(model, memory=["/AGENTS.md"])
    ask(agent, QUESTIONS[0], files={"/AGENTS.md": create_file_data("The user likes trains.")})
    agent.update_state(THREAD, {"memory_contents": {"/AGENTS.md": "The user likes planes."}})
    ask(agent, QUESTIONS[1])


def deep_skill_added(model, api):
    agent = deep_agent(model, skills=["/skills/"])
    ask(agent, QUESTIONS[0], files=skill("book"))
    ask(agent, QUESTIONS[1], files=skill("pack"), skills_metadata=None)


def deep_skill_that_brings_a_tool(model, api):
    save = write_file.model_copy(update={"name": "save"})
    agent = deep_agent(model, middleware=[SkillsMiddleware(backend=StateBackend(), sources=["/skills/"], tools=[save])])
    api.script(call("read_file", file_path="/skills/book/SKILL.md"), call("save", content="Oslo"), "Booked.")
    ask(agent, "Book Oslo.", QUESTIONS[0], files=skill("book"))
    assert "save" in api.last.tools


def deep_subagent_added(model, api):
    scout = {"name": "scout", "description": "Finds places.", "system_prompt": "You scout."}
    ask(deep_agent(model, subagents=[scout]), QUESTIONS[1], history=ask(deep_agent(model), QUESTIONS[0]))


def deep_summarization(model, api):
    writer = FakeListChatModel(responses=["They asked."])
    summariser = DeepSummarization(writer, backend=StateBackend(), trigger=("messages", 11), keep=("messages", 4))
    ask(deep_agent(model, middleware=[summariser]), *QUESTIONS)


def deep_overflow_clipping(model, api):
    writer = FakeListChatModel(responses=["They asked."])
    summariser = DeepSummarization(writer, backend=StateBackend(), trigger=("messages", 99), keep=("messages", 20))
    api.script(call("weather", city="Oslo " * 250), Fault(400, "prompt is too long: 9 tokens > 8 maximum"))
    ask(deep_agent(model, middleware=[summariser]), *QUESTIONS[:2])
    assert "large_tool_results" in str(api.last.body["messages"])


def deep_unsupported_content(model, api):
    saver, image = InMemorySaver(), {"type": "image", "base64": "iVBORw0KGgoA", "mime_type": "image/png"}
    api.rule = lambda seen: "Noted."
    ask(deep_agent(model, checkpointer=saver), "Hello.", [image])
    blind = model.model_copy(update={"profile": {**model.profile, "image_inputs": False}})
    ask(deep_agent(blind, checkpointer=saver), "Go on.")


def deep_patch_of_the_newest_call(model, api):
    api.script(call("weather", city="Oslo"), "Fine.", "Bye.")
    ask(deep_agent(model, interrupt_on={"weather": True}), "Is it sunny?", "Never mind.", "Thanks.")


def deep_patch_of_a_result_that_was_removed(model, api):
    history = ask(deep_agent(model), QUESTIONS[0])
    ask(deep_agent(model), QUESTIONS[1], history=filter_messages(history, exclude_types=["tool"]))


APPS = {
    dynamic_prompt: {"system_changed"},
    tool_selector: {"tools_changed"},
    tool_search: {"tools_changed"},
    tools_in_a_new_order: set(),
    structured_output: {"tools_changed"},
    handoff: {"system_changed", "tools_changed"},
    retrieved_documents: {"system_changed"},
    summarization: {"history_trimmed"},
    context_editing: {"tool_result_edited"},
    trimming: {"history_trimmed"},
    template_round_the_newest_question: {"history_edited"},
    truncated_arguments: {"tool_call_edited"},
    pii_added_to_a_running_thread: {"history_edited"},
    pii_in_output: {"reply_edited"},
    filtering: {"history_trimmed"},
    merged_runs: {"history_edited"},
    langmem_summary: {"system_changed", "history_trimmed"},
    remove_message: {"messages_removed"},
    remove_the_newest_messages: set(),
    update_state_of_a_question: {"history_edited"},
    update_state_of_a_call: {"tool_call_edited"},
    update_state_of_a_result: {"tool_result_edited"},
    update_state_of_a_reply: {"reply_edited"},
    text_editor_added_to_a_running_thread: {"tools_changed"},
    memory_tool_added_to_a_running_thread: {"system_changed", "tools_changed"},
    system_message_after_a_reply: {"system_changed"},
    to_do_list_retries_limits_and_caching: set(),
    pii_from_the_first_turn: set(),
    reviewed_calls: set(),
    deep_default: set(),
    deep_memory: {"system_changed"},
    deep_skill_added: {"system_changed"},
    deep_skill_that_brings_a_tool: set(),
    deep_subagent_added: {"tools_changed"},
    deep_summarization: set(),
    deep_overflow_clipping: set(),
    deep_unsupported_content: {"media_changed"},
    deep_patch_of_the_newest_call: set(),
    deep_patch_of_a_result_that_was_removed: {"tool_result_edited"},
    tool_search_by_dispatch: set(),
    structured_output_as_json: set(),
    native_tool_search: set(),
    provider_tool_search: set(),
    native_tool_search_of_a_tool_that_is_reworded: {"tools_changed"},
    tool_strategy: set(),
    provider_strategy: set(),
    tool_strategy_added_to_a_running_thread: {"tools_changed"},
    provider_strategy_added_to_a_running_thread: set(),
    checkpoint_fork: set(),
    system_message_after_a_question: set(),
}


@pytest.mark.filterwarnings("ignore:.*structured output", "ignore:tool_choice is forced")
@pytest.mark.filterwarnings("ignore:A non-leading `SystemMessage` was moved")
@pytest.mark.parametrize("app", APPS)
def test_the_stock_class(app, api, causes):
    app(langchain_anthropic.ChatAnthropic(model="claude-opus-5-5", max_tokens=1000), api)
    # Without the responses, nothing shows what a reply held before it was first sent back.
    assert causes(responses=app is pii_in_output) == APPS[app]
    assert causes(responses=True) == APPS[app]


def with_a_fallback(name):
    first, second = (
        langchain_anthropic.ChatAnthropic(model=model, max_tokens=1000, max_retries=0, betas=[BINDING])
        for model in ("claude-opus-5-6", name)
    )
    return first, mw.ModelFallbackMiddleware(second)


@pytest.mark.parametrize("name", ["claude-sonnet-5", "claude-sonnet-5-6"])
def test_a_fallback_model_that_cannot_read_the_thinking_is_no_break(api, explain, exchanges, name):
    api.script("One.", Fault(529), "Two.", "Three.")
    talk(*with_a_fallback(name), tools=[], questions=QUESTIONS[:3])
    assert [drop["reason"] for drop in api.requests[2].response["input_transformations"]] == ["model_binding_mismatch"]
    assert api.last.mismatch is None
    for result in (explain(seen.body for seen in api.requests), explain(exchanges())):
        assert (result["status"], result["findings"], result["totals"]["replayed"]) == (0, [], 2)


@pytest.mark.parametrize("name", ["claude-sonnet-5", "claude-sonnet-5-6"])
def test_a_break_that_a_fallback_model_hides(api, causes, name):
    minutes = itertools.count()
    model, fallback = with_a_fallback(name)
    talk(
        model, mw.dynamic_prompt(lambda _: f"It is 9:{next(minutes):02}."), fallback, tools=[], questions=QUESTIONS[:2]
    )
    assert [seen.status for seen in api.requests] == [200, 400, 200]
    assert causes() == causes(responses=True) == {"system_changed"}


def test_a_call_that_an_interrupt_left_open(api, explain):
    model = langchain_anthropic.ChatAnthropic(model="claude-opus-5-5", max_tokens=1000)
    agent = create_agent(model, [weather], checkpointer=InMemorySaver(), interrupt_before=["tools"])
    ask(agent, QUESTIONS[0])
    for _ in range(2):
        with pytest.raises(anthropic.BadRequestError, match="without `tool_result`"):
            ask(agent, "Never mind.")
    result = explain(seen.body for seen in api.requests)
    assert (result["status"], result["faults"], result["causes"]) == (1, ["tool_call_unanswered"], [])


@pytest.mark.filterwarnings("ignore:tool_choice is forced")
@pytest.mark.parametrize("app", APPS)
def test_our_class_has_no_break(app, api, explain):
    app(ChatAnthropic(model="claude-opus-5-5", max_tokens=1000), api)
    assert not any(seen.mismatch for seen in api.requests)
    assert explain(seen.body for seen in api.requests)["status"] == 0
    with_responses = explain({"request": seen.body, "response": seen.response} for seen in api.requests)
    assert with_responses["status"] == 0
    assert with_responses["totals"]["replayed"] + with_responses["totals"]["left_out"] > 0


@pytest.mark.parametrize("keep", [1, 4])
@pytest.mark.parametrize("how", ["model", "prune", "background"])
def test_our_compaction_has_no_break_and_keeps_thinking(api, causes, how, keep):
    policy = {"trigger": ("messages", 8), "keep": ("messages", keep)}
    model = ChatAnthropic(model="claude-opus-5-5", compaction=Compaction(**policy) if how == "model" else None)
    minutes = itertools.count()
    middleware = [] if how == "model" else [CompactionMiddleware(**policy, **{how: True})]
    middleware.append(mw.before_model(lambda state, runtime: wait_for_jobs(), name="Wait"))
    talk(model, mw.dynamic_prompt(lambda _: f"It is 9:{next(minutes) // 3}."), *middleware, questions=QUESTIONS * 2)
    assert any(seen.kind == "compaction" for seen in api.requests)
    assert causes() == causes(responses=True) == set()
    api.assert_thinking_kept()
