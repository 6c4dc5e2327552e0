"""Programs that work on the stock class give the same results with ours, by default and when it only measures."""

import json

import pytest
from llama_index.core.base.llms.types import DocumentBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.prompts import PromptTemplate
from llama_index.core.tools import FunctionTool
from llama_index.llms.anthropic import Anthropic as Stock
from pydantic import BaseModel

from keepthinking.testing import call

from .kit import MODEL, add, claude, user

PDF = b"%PDF-1.4\n\xe2\xe3\xcf\xd3 and so on"
PROMPT = PromptTemplate("Describe Paris.")


class City(BaseModel):
    name: str


@pytest.fixture(params=["stock", "recover", "monitor"])
def build(request, api):
    def stock(model=MODEL, **arguments):
        llm = Stock(model, api_key=api.api_key, **arguments)
        llm._client = api.client()
        return llm

    def ours(model=MODEL, **arguments):
        return claude(api, model, on_mismatch=request.param, **arguments)

    return stock if request.param == "stock" else ours


def source_sent(api, llm, block):
    llm.chat([ChatMessage(blocks=[block])])
    return api.last.body["messages"][0]["content"][0]["source"]


@pytest.mark.parametrize("label", ["application/octet-stream", "application/x-pdf", "text/plain"])
def test_a_pdf_is_sent_as_one_whatever_an_upload_called_it(api, build, label):
    source = source_sent(api, build(), DocumentBlock(data=PDF, document_mimetype=label))
    assert source["media_type"] == "application/pdf"


@pytest.mark.parametrize("words", ["BMW sold more cars.", "GIFTS for the staff."])
def test_text_that_starts_like_an_image_is_sent_as_text(api, llm, words):
    assert source_sent(api, llm, DocumentBlock(data=words.encode()))["data"] == words


def test_limits_meant_for_chat_replies_dont_cut_structured_output_short(api, build):
    llm = build(max_tokens=100, additional_kwargs={"stop_sequences": ["\n"]})
    assert isinstance(llm.structured_predict(City, PROMPT), City)
    assert (api.last.body["max_tokens"], api.last.body.get("stop_sequences")) == (8_192, None)


def test_structured_output_keeps_a_higher_limit_and_that_of_a_model_without_output_formats(api):
    api.script('{"name": "Paris"}', call("City", name="Paris"))
    claude(api, additional_kwargs={"max_tokens": 20_000}).structured_predict(City, PROMPT)
    claude(api, "claude-3-haiku-20240307", max_tokens=100).structured_predict(City, PROMPT)
    assert [seen.body["max_tokens"] for seen in api.requests] == [20_000, 100]


def test_a_required_tool_outranks_the_models_own_choice(api, build):
    llm = build("claude-opus-5", additional_kwargs={"tool_choice": {"type": "auto"}})
    llm.chat_with_tools([FunctionTool.from_defaults(add)], "Add.", tool_required=True)
    assert api.last.body["tool_choice"]["type"] == "any"


def test_server_tools_alone_are_not_held_to_one_call(api, build):
    build(tools=[{"type": "web_search_20250305", "name": "web_search"}]).chat_with_tools([], "Search.")
    assert api.last.body.get("tool_choice") in (None, {"type": "auto"})


def test_an_empty_thinking_dict_is_no_setting(api, build):
    assert build(thinking_dict={}).complete("Hi.").text


def test_raw_has_each_field_of_a_message_and_the_sdks_ways_to_dump_a_part(api, build):
    raw = build().chat([user("Hi.")]).raw
    usage = raw["usage"]
    dumps = [usage.to_dict(), usage.model_dump(), json.loads(usage.to_json()), json.loads(usage.model_dump_json())]
    assert [dump["output_tokens"] for dump in dumps] == 4 * [api.last.usage["output_tokens"]]
    assert raw["diagnostics"] is None


def test_a_stream_ends_with_the_event_that_has_its_usage_and_stop_reason(api, build):
    (last,) = [chunk.raw for chunk in build().stream_chat([user("Hi.")]) if chunk.raw["type"] == "message_delta"]
    assert (last["delta"].stop_reason, last["usage"].output_tokens) == ("end_turn", api.last.usage["output_tokens"])
