"""Our middleware reaches the agent's model only, though other middleware may call models of ours as well."""

from dataclasses import fields

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ClearToolUsesEdit, ModelRequest
from langchain_core.messages import HumanMessage
from langchain_core.runnables import ConfigurableField

from keepthinking.langchain import CompactionMiddleware, ContextEditingMiddleware
from keepthinking.testing import FakeClaude
from tests.langchain.apps import agent, claude, weather

# Each of ours, and the parameter that shows its effect on a request.
OURS = {
    "compaction": lambda: CompactionMiddleware(trigger=("messages", 11), keep=("messages", 2)),  # the last call
    "context_management": lambda: ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=10, keep=1)]),
}

pytestmark = [
    pytest.mark.parametrize("parameter", OURS),
    pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"]),
]
other_prompt = pytest.mark.filterwarnings("ignore:.*text_removed")  # the inner agent must not see the outer one's


class Judging(AgentMiddleware):
    """Before each model call, gives `judge` the input that `show` makes of the request."""

    def __init__(self, judge, show):
        self.judge, self.show = judge, show

    def wrap_model_call(self, request, handler):
        self.judge.invoke(self.show(request))
        return handler(request)

    async def awrap_model_call(self, request, handler):
        await self.judge.ainvoke(self.show(request))
        return await handler(request)


@pytest.fixture
def judge_api():
    return FakeClaude(lambda seen: "Fine.")


async def travel(thread, asynchronous):
    for city in ["Oslo", "Rome", "Bern"]:
        question = f"The weather in '{city}'?"
        await thread.aask(question) if asynchronous else thread.ask(question)


def used(api):
    assert api.failed == []
    return {name for name in OURS for seen in api.requests if name in seen.body}


def assert_read_everything(judge_api):
    assert (used(judge_api), len(judge_api.requests)) == (set(), 6)
    assert all(f"weather: {city}" in judge_api.last.text for city in ("Oslo", "Rome", "Bern"))


@pytest.mark.parametrize(
    "show",
    [
        lambda request: [*request.messages, HumanMessage("Is this going well?")],
        lambda request: request.messages,
        lambda request: [request.system_message, *request.messages],
    ],
    ids=["with a question", "the very list", "with the prompt"],
)
async def test_a_judge_reads_the_whole_conversation(api, judge_api, mode, asynchronous, parameter, show):
    judging = Judging(claude(judge_api), show)
    await travel(agent(api, OURS[parameter](), judging, mode=mode), asynchronous)
    assert_read_everything(judge_api)
    assert used(api) == {parameter}


@other_prompt
async def test_an_agent_inside_the_middleware_reads_it_too(api, judge_api, asynchronous, parameter):
    inner = create_agent(claude(judge_api), [weather], checkpointer=False)
    judging = Judging(inner, lambda request: {"messages": request.messages})
    await travel(agent(api, OURS[parameter](), judging), asynchronous)
    assert_read_everything(judge_api)
    assert used(api) == {parameter}


@other_prompt
async def test_each_of_two_nested_agents_has_only_its_own_middleware(api, judge_api, asynchronous, parameter):
    [other] = OURS.keys() - {parameter}
    inner = create_agent(claude(judge_api), [weather], middleware=[OURS[other]()], checkpointer=False)
    judging = Judging(inner, lambda request: {"messages": request.messages})
    await travel(agent(api, OURS[parameter](), judging), asynchronous)
    assert (used(api), used(judge_api)) == ({parameter}, {other})


async def test_a_judge_may_be_the_agents_own_model(api, asynchronous, parameter):
    model = claude(api)
    judging = Judging(model, lambda request: [request.system_message, *request.messages, HumanMessage("Going well?")])
    await travel(agent(api, OURS[parameter](), judging, model=model), asynchronous)
    assert {"tools" in seen.body for seen in api.requests if parameter in seen.body} == {True}


class Changing(AgentMiddleware):
    def __init__(self, change):
        self.change = change

    def wrap_model_call(self, request, handler):
        return handler(self.change(request))

    async def awrap_model_call(self, request, handler):
        return await handler(self.change(request))


def rebuilt(request, **changes):
    return ModelRequest(**{field.name: getattr(request, field.name) for field in fields(request)} | changes)


WRAPPERS = {
    "with_fallbacks": lambda model: model.with_fallbacks([model]),
    "configurable_fields": lambda model: model.configurable_fields(max_tokens=ConfigurableField("most")),
    "bind": lambda model: model.bind(max_tokens=500).with_config(tags=["a"]),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("later", [False, True], ids=["the agent's", "chosen later"])
async def test_the_model_may_be_wrapped(api, asynchronous, parameter, wrapper, later):
    wrapped = WRAPPERS[wrapper](claude(api))
    choosing = Changing(lambda request: request.override(model=wrapped))
    thread = agent(api, OURS[parameter](), choosing) if later else agent(api, OURS[parameter](), model=wrapped)
    thread.config["configurable"]["most"] = 700
    await travel(thread, asynchronous)
    assert used(api) == {parameter}


async def test_a_later_middleware_may_build_a_new_request(api, asynchronous, parameter):
    [other] = OURS.keys() - {parameter}
    rebuilding = Changing(lambda request: rebuilt(request, model=claude(api)))
    await travel(agent(api, OURS[parameter](), rebuilding, OURS[other]()), asynchronous)
    assert used(api) == set(OURS)


async def test_a_request_that_has_nothing_in_common_gives_a_warning(api, asynchronous, parameter):
    rebuilding = Changing(lambda request: rebuilt(request, model=claude(api), system_message=None))
    with pytest.warns(UserWarning, match="had no effect"):
        await travel(agent(api, OURS[parameter](), rebuilding), asynchronous)
