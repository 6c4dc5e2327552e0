"""Pins each private name of LangChain's that the adapter calls or overrides, and the behaviour that it relies on."""

import ast
import asyncio
import inspect
import subprocess
import sys
from importlib.metadata import requires, version
from pathlib import Path

import langchain_anthropic
import pytest
from langchain_anthropic import _compat, _stream_timeout, chat_models
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.prebuilt.tool_node import INVALID_TOOL_NAME_ERROR_TEMPLATE
from packaging.requirements import Requirement

import keepthinking.langchain
from keepthinking.langchain import ChatAnthropic, upstream
from keepthinking.testing import text
from tests.langchain.apps import claude

Stock = langchain_anthropic.ChatAnthropic
GENERATING = "self messages stop run_manager"
SIGNATURES = {
    Stock._generate: f"{GENERATING} kwargs",
    Stock._agenerate: f"{GENERATING} kwargs",
    Stock._stream: f"{GENERATING} stream_usage kwargs",
    Stock._astream: f"{GENERATING} stream_usage kwargs",
    Stock._agenerate_with_cache: f"{GENERATING} kwargs",
    Stock._get_llm_string: "self stop kwargs",
    Stock._resolve_model_profile: "self",
    Stock._get_llm_for_structured_output_when_thinking_is_enabled: "self schema formatted_tool",
    Stock._get_request_payload: "self input_ stop kwargs",
    Stock._convert_input: "self model_input",
    Stock._client.func: "self",
    Stock._async_client.func: "self",
    Stock._uses_gateway.fget: "self",
    chat_models._add_gateway_metadata: "generation_info raw_response",
    chat_models._create_usage_metadata: "anthropic_usage",
    chat_models._finish_reason_fields: "stop_reason",
    chat_models._format_messages: "messages model mid_conversation_system_messages",
    chat_models._format_system_content: "content model preserve_tool_changes stacklevel",
    chat_models._handle_anthropic_api_error: "e",
    chat_models._handle_anthropic_bad_request: "e",
    chat_models._normalize_tool_call_id: "tool_call_id",
    chat_models._raise_if_authentication_error: "e",
    _compat._convert_from_v1_to_anthropic: "content tool_calls model_provider",
    _stream_timeout._astream_with_chunk_timeout: "source timeout_s model_name last_activity",
    _stream_timeout._await_stream_open: "awaitable timeout_s model_name",
    _stream_timeout._track_sse_activity: "stream",
}


@pytest.mark.parametrize("function", SIGNATURES, ids=lambda function: function.__name__)
def test_a_signature_is_unchanged(function):
    assert " ".join(inspect.signature(function).parameters) == SIGNATURES[function]


def private_names_in(path):
    used = {getattr(node, "attr", None) or getattr(node, "name", "") for node in ast.walk(ast.parse(path.read_text()))}
    owners = (Stock, chat_models, _compat, _stream_timeout)
    return {name for name in used if name and name[0] == "_" != name[1] and any(hasattr(o, name) for o in owners)}


def test_every_private_name_is_pinned_and_in_one_file():
    found = {path.name: private_names_in(path) for path in Path(keepthinking.langchain.__file__).parent.rglob("*.py")}
    documented_hooks = {"_generate", "_agenerate", "_stream", "_astream"}  # of `BaseChatModel`
    assert {name: names for name, names in found.items() if names} == {
        "chat_model.py": documented_hooks,
        "upstream.py": {function.__name__ for function in SIGNATURES} - documented_hooks,
    }


@pytest.mark.parametrize("change", ["del chat_models._finish_reason_fields", "del Stock._get_request_payload"])
def test_a_change_upstream_is_a_clear_error_and_not_a_failed_import(change):
    code = f"""
from langchain_anthropic import ChatAnthropic as Stock, chat_models
{change}
from keepthinking.langchain import ChatAnthropic
from keepthinking.testing import FakeClaude
print("imported")
ChatAnthropic(model="claude-opus-5-6", client=FakeClaude().client(), secret="a" * 16).invoke("Hello.")
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert run.stdout == "imported\n"
    assert f"works with langchain-anthropic 1.9, but {version('langchain-anthropic')} is installed" in run.stderr
    assert change.rpartition(".")[2] in run.stderr.splitlines()[-1]


def test_the_dependency_is_capped_at_the_tested_version():
    needed = next(Requirement(line) for line in requires("keepthinking") if line.startswith("langchain-anthropic"))
    major, minor = map(int, upstream.TESTED["langchain-anthropic"].split("."))
    assert f"{major}.{minor}.99" in needed.specifier
    assert f"{major}.{minor + 1}" not in needed.specifier


def test_the_payload_of_an_empty_history_holds_the_other_parameters(api):
    payload = claude(api, Stock, stop=["END"])._get_request_payload([], tools=[])
    assert payload == {
        "model": "claude-opus-5-6",
        "max_tokens": 1024,
        "messages": [],
        "stop_sequences": ["END"],
        "tools": [],
    }


def test_a_single_message_is_converted_without_trimming():
    assert upstream.content_of(AIMessage("Hello. ")) == "Hello. "
    assert upstream.content_of(AIMessage("")) == []
    assert (
        upstream.content_of(HumanMessage(["Hello."]))
        == upstream.content_of(SystemMessage(["Hello."]))
        == [text("Hello.")]
    )


@pytest.mark.parametrize("content", ["Done. ", " ", "", ["Done."]])
@pytest.mark.parametrize(("id_", "status"), [("toolu_1", "success"), ("functions.find:0", "error")])
def test_a_tool_result_is_what_the_stock_converter_makes(content, id_, status):
    converted = upstream.content_of(ToolMessage(content, tool_call_id=id_, status=status))
    assert upstream.tool_result(content, id_, status) == converted


@pytest.mark.parametrize(
    ("model", "overrides", "window"),
    [("house-model", {"like": "claude-opus-5-6"}, 1_000_000), ("claude-opus-4-6", {"window": 50_000}, 50_000)],
)
def test_the_profile_follows_the_capabilities(model, overrides, window):
    assert ChatAnthropic(model=model, capabilities=overrides).profile["max_input_tokens"] == window


def test_usage_is_read_from_plain_json():
    usage = {
        "input_tokens": 1,
        "cache_read_input_tokens": 2,
        "output_tokens": 4,
        "output_tokens_details": {"thinking_tokens": 3},
    }
    metadata = upstream.usage_metadata(usage)
    assert (metadata["total_tokens"], metadata["output_token_details"]) == (7, {"reasoning": 3})


def test_a_paused_turn_is_marked_for_the_middleware():
    assert upstream.finish_fields("pause_turn")["finish_state"] == "suspended"


async def test_a_silent_stream_times_out():
    async def silent():
        yield await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await anext(upstream.Watchdog(0.01, "claude-opus-5-6").reading(silent()))


def test_langgraph_words_an_unknown_tool_as_we_expect():
    assert INVALID_TOOL_NAME_ERROR_TEMPLATE.startswith("Error: {requested_tool} is not a valid tool")
