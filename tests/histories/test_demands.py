"""A forced tool or an output format is delivered, or the application gets an error."""

import anthropic
import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.exceptions import ModelRefusalError, OutputParserException
from langchain_core.output_parsers import JsonOutputKeyToolsParser, PydanticToolsParser
from llama_index.core.prompts import PromptTemplate
from pydantic import BaseModel, create_model

from keepthinking.testing import FakeClaude, Fault, Reply, call
from tests.chats import tool
from tests.langchain import apps
from tests.llama_index import kit

ANY, ONLY_A = {"type": "any"}, {"type": "tool", "name": "a"}
FORMAT = {"format": {"type": "json_schema", "schema": {"type": "object"}}}


class Trip(BaseModel):
    """A trip."""

    city: str


@pytest.mark.parametrize("first", ["In words.", call("b")], ids=["text", "another tool"])
def test_claude_is_asked_once_more(start, api, mode, first):
    chat = start(mode=mode, tools=[tool("a"), tool("b")])
    chat.ask()
    report = chat.ask("Go.", first, call("a"), tool_choice=ONLY_A)
    assert ([name for _, name in chat.calls(chat.messages[-1])], chat.text(chat.messages[-1])) == (["a"], "")
    assert (report.retries, report.notices, "is discarded" in api.last.text) == (1, ("asked_again",), True)
    assert chat.billed_input() == sum(seen.input_tokens for seen in api.requests[1:])
    chat.run_tools()
    assert (api.last.thinking_kept, "Respond by calling" in api.last.text, api.failed) == (2, False, [])


def test_then_it_is_an_error(start, api, mode):
    with pytest.raises(ValueError, match=r"stopped \(end_turn\) without a complete call to a tool"):
        start(mode=mode, tools=[tool("a")]).ask("Go.", "No.", "Still no.", tool_choice=ANY)
    assert len(api.requests) == 2


@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-haiku-5-5"])
@pytest.mark.parametrize("demand", [{"tool_choice": ANY}, {"output_config": FORMAT}], ids=["tool", "format"])
def test_a_reply_that_breaks_off_is_an_error_at_once(start, api, mode, model, demand):
    with pytest.raises(ValueError, match="Raise max_tokens"):
        start(mode=mode, model=model, tools=[tool("a")]).ask(
            "Go.", Reply(['{"a": ', call("a")], "max_tokens"), **demand
        )
    assert len(api.requests) == 1


@pytest.mark.parametrize("model", ["claude-haiku-5-5", "claude-opus-5", "claude-sonnet-4-6"])
def test_a_tool_is_forced_where_the_api_can(start, api, model):
    start(model=model, tools=[tool("a")]).ask("Go.", call("a"), tool_choice=ONLY_A, thinking={"type": "adaptive"})
    assert api.last.body["tool_choice"] == ONLY_A


def test_bind_tools_keeps_a_forced_choice_with_thinking_on(api):
    model = apps.claude(api, model="claude-opus-5", thinking={"type": "adaptive"})
    model.bind_tools([Trip], tool_choice="Trip").invoke("Go.")
    assert (api.last.body["tool_choice"]["name"], api.last.body["thinking"]["type"]) == ("Trip", "adaptive")


def test_an_unknown_model_that_refuses_forcing_is_asked_in_words(kind):
    chat = kind(api := FakeClaude(aliases={"house": "claude-opus-5-6"}), model="house", tools=[tool("a")])
    assert chat.ask("Go.", call("a"), tool_choice=ANY).notices == ("refused:forced_tool",)
    assert "Respond by calling" in api.last.text


def test_a_parser_and_a_tool_strategy_never_give_none(api):
    model = apps.claude(api)
    chain = model.bind_tools([Trip], tool_choice="Trip") | PydanticToolsParser(tools=[Trip], first_tool_only=True)
    agent = create_agent(model, [apps.weather], response_format=ToolStrategy(Trip))
    for ask in (lambda: chain.invoke("Go."), lambda: agent.invoke({"messages": "Go."})["structured_response"]):
        api.script("Oslo.", call("Trip", city="Oslo"))
        assert ask() == Trip(city="Oslo")
        api.script("Oslo.", "Oslo!")
        with pytest.raises(OutputParserException):
            ask()


@pytest.mark.parametrize("method", ["function_calling", "json_schema"])
@pytest.mark.parametrize(("stop", "error"), [("max_tokens", OutputParserException), ("refusal", ModelRefusalError)])
def test_structured_output_raises_or_reports_as_stock_does(api, method, stop, error):
    model, schema = apps.claude(api), Trip.model_json_schema()
    api.rule = lambda seen: Reply('{"city": "Os', stop)
    with pytest.raises(error):
        model.with_structured_output(schema, method=method).invoke("Go.")
    chain = model.with_structured_output(schema, method=method, include_raw=True)
    output = chain.invoke("Go.")
    assert (output["raw"].text, output["parsed"], isinstance(output["parsing_error"], error)) == (
        '{"city": "Os',
        None,
        True,
    )


def test_a_forced_call_still_streams(api):
    api.script("Oslo.", call("Trip", city="Llanfairpwllgwyngyllgogerychwyrndrobwllllantysiliogogogoch"))
    chain = apps.claude(api).bind_tools([Trip], tool_choice="Trip") | JsonOutputKeyToolsParser(
        key_name="Trip", first_tool_only=True
    )
    parts = list(chain.stream("Go."))
    assert (len(parts) > 1, parts[-1]["city"][-4:]) == (True, "goch")


def predict(llm, output_cls, streaming):
    if streaming:
        return list(llm.stream_structured_predict(output_cls, PromptTemplate("To 'Oslo'.")))[-1]
    return llm.structured_predict(output_cls, PromptTemplate("To 'Oslo'."))


@pytest.mark.parametrize("streaming", [False, True])
def test_llama_index_falls_back_to_a_tool_on_vertex(streaming):
    llm = kit.claude(api := FakeClaude(platform="vertex"))
    assert [predict(llm, Trip, streaming) for _ in range(2)] == [Trip(city="Oslo")] * 2
    assert [seen.status for seen in api.requests] == [400, 200, 200]


@pytest.mark.parametrize(("field", "count"), [((str | None, None), 17), ((str, ""), 25)], ids=["unions", "optional"])
def test_llama_index_uses_a_tool_for_a_schema_over_the_limits(api, field, count):
    wide = create_model("Wide", **{f"f{n}": field for n in range(count)})
    assert (predict(kit.claude(api), wide, False).f0, api.failed) == ("Oslo", [])


def test_llama_index_falls_back_when_a_schema_is_too_complex(api):
    api.script(Fault(400, "Schema is too complex for compilation."))
    assert predict(kit.claude(api), Trip, False) == Trip(city="Oslo")


def test_a_stream_that_ends_inside_a_forced_call_is_an_error_without_require_finish_signal(api):
    model = apps.claude(api, model="claude-haiku-5-5", require_finish_signal=False)
    api.script(Reply(call("Trip", city="Llanfairpwllgwyngyllgogerychwyrndrobwll"), cut_call=True))
    with pytest.raises(anthropic.APIConnectionError, match="ended before"):
        list(model.with_structured_output(Trip.model_json_schema()).stream("Go."))
