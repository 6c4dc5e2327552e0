"""With nothing scripted, the fake is model enough for LangChain's standard tests of its own Anthropic class."""

import json

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_tests.integration_tests import ChatModelIntegrationTests

from keepthinking.testing import FakeClaude
from tests.fake.chat import Chat, result, tool


class TestStockChatAnthropic(ChatModelIntegrationTests):
    @pytest.fixture(autouse=True)
    def _serve(self):
        with FakeClaude() as self.api:
            yield

    @property
    def chat_model_class(self):
        return ChatAnthropic

    @property
    def chat_model_params(self):
        # A model that doesn't think unasked: the stock class garbles streamed thinking that it didn't ask for.
        params = {"model": "claude-opus-4-8", "base_url": self.api.base_url, "api_key": self.api.api_key}
        # In process, because the class doesn't close its async client's sockets before the event loop ends.
        return params | {"http_async_client": self.api.async_http_client()}

    @property
    def model_override_value(self):
        return "claude-opus-5-6"


def test_it_calls_the_tool_that_the_question_names_and_then_answers():
    chat = Chat(FakeClaude(), tools=[tool("first"), tool("second")])
    called = chat.say("Use second.").response["content"][1]
    assert called["name"] == "second"
    assert chat.say([result(called["id"])]).response["stop_reason"] == "end_turn"
    assert chat.say(tool_choice={"type": "none"}).response["stop_reason"] == "end_turn"


def test_it_fills_a_schema():
    fields = {"n": {"type": "integer", "maximum": 5}, "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}}}
    schema = {"type": "object", "properties": fields, "$defs": {"tag": {"enum": ["red"]}}}
    seen = Chat(FakeClaude()).say("Give 7.", output_config={"format": {"type": "json_schema", "schema": schema}})
    assert json.loads(seen.response["content"][1]["text"]) == {"n": 5, "tags": ["red"]}


def test_it_stops_at_a_stop_sequence():
    response = Chat(FakeClaude()).say(stop_sequences=["answer"]).response
    assert (response["content"][1]["text"], response["stop_sequence"]) == ("This is ", "answer")
