"""What a report says when a request reads less than the last one left in the cache."""

import base64

import pytest

from keepthinking.testing import text
from tests.benchmarks.traffic.stories import LONG_PROMPT
from tests.chats import RULES, LangChainChat, tool

PICTURE = {"type": "image", "base64": base64.b64encode(b"\x89PNG\r\n\x1a\n").decode(), "mime_type": "image/png"}
SOURCE = {"type": "text", "media_type": "text/plain", "data": "A fact."}
CHANGES = {
    "the first image": ([text("Look."), PICTURE], {}),
    "citations": ([text("Read."), {"type": "document", "source": SOURCE, "citations": {"enabled": True}}], {}),
    "thinking is turned off": ("Go on.", {"thinking": {"type": "disabled"}}),
    "tool_choice": ("Go on.", {"tool_choice": {"type": "none"}}),
    "a longer lifetime": ("Go on.", {"prompt_cache": "1h"}),
    "the API clears thinking": ("Go on.", {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}),
}


def test_a_miss_is_put_down_to_a_change_or_to_nothing_known(kind, api):
    chat = kind(api, model="claude-opus-5", tools=[tool("a")])
    chat.ask()
    chat.prompt = "First. " + RULES
    assert chat.ask().cache_miss == "changed"
    api.account = "another"
    assert chat.ask().cache_miss == "unknown"
    assert chat.ask().cache_miss == ""


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_named_however_little_of_the_request_it_costs(api, change):
    chat = LangChainChat(api, model="claude-opus-5", prompt=LONG_PROMPT, tools=[tool("a")])
    assert [chat.ask().cache_miss for _ in range(2)] == ["", ""]
    question, arguments = CHANGES[change]
    assert chat.ask(question, **arguments).cache_miss == "changed"


def test_a_conversations_first_tool_is_a_change(kind, api):
    chat = kind(api, prompt=LONG_PROMPT)
    chat.ask()
    chat.tools = [tool("a")]
    assert (chat.ask().cache_miss, api.last.thinking_kept) == ("changed", 1)


def test_a_call_without_caching_misses_nothing(kind, api):
    chat = kind(api, prompt=LONG_PROMPT)
    chat.ask()
    assert chat.ask(prompt_cache=False).cache_miss == ""


def test_a_cache_that_keeps_missing_isnt_paid_for_by_the_hour(kind, api):
    chat = kind(api, model="claude-opus-5", prompt=LONG_PROMPT)
    chat.ask()
    for number in range(5):
        api.account = str(number)
        assert chat.ask().cache_miss == "unknown"
    assert not any(seen.usage["cache_creation"]["ephemeral_1h_input_tokens"] for seen in api.requests)


def test_naming_the_default_tool_choice_is_no_change(api):
    chat = LangChainChat(api, prompt=LONG_PROMPT, tools=[tool("a")])
    for arguments in ({}, {"tool_choice": {"type": "auto"}}) * 3:
        assert chat.ask(**arguments).cache_miss == ""
    assert api.last.usage["cache_read_input_tokens"] == api.requests[-2].input_tokens
