"""Each reply goes back as the API sent it, by every path and after every way of storing it."""

import json
import pickle

import pytest
from langchain_core.load import dumps, loads
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
    message_chunk_to_message,
    messages_from_dict,
    messages_to_dict,
    trim_messages,
)
from langchain_core.prompts import MessagesPlaceholder
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph.message import add_messages

from keepthinking import ThinkingLostWarning
from keepthinking.core.api.content import unmarked
from keepthinking.langchain import report
from keepthinking.testing import Fault, Reply, call, redacted_thinking, text, thinking
from tests.langchain.apps import PATHS, answer, blocks, claude, sent, told
from tests.recordings import exchanges, names, needs_recordings

every_path = pytest.mark.parametrize("path", PATHS)
TOOLS = [{"name": "weather", "description": "The weather.", "input_schema": {"type": "object"}}]


def through_json(messages):
    return messages_from_dict(json.loads(json.dumps(messages_to_dict(messages))))


def through_checkpoint(messages):
    serialiser = JsonPlusSerializer()
    return serialiser.loads_typed(serialiser.dumps_typed(add_messages([], messages)))


def what_follows(reply):
    if reply.response_metadata["stop_reason"] == "pause_turn":
        return []
    return [ToolMessage("Done.", tool_call_id=c["id"]) for c in reply.tool_calls] or [HumanMessage("Go on.")]


def assert_goes_back_unchanged(api, path, **arguments):
    model, history = claude(api), [HumanMessage("Hello.")]
    reply = answer(model, history, path, **arguments)
    first = api.last
    for store in (through_json, through_checkpoint):
        model.invoke(store([*history, reply, *what_follows(reply)]), **arguments)
        assert blocks(api.last, "assistant") == first.response["content"]
        assert api.last.thinking_kept == first.thinking_made
    assert api.failed == []
    calls = [(b["id"], b["name"], b["input"]) for b in first.response["content"] if b["type"] == "tool_use"]
    assert [(c["id"], c["name"], c["args"]) for c in reply.tool_calls] == calls
    assert reply.text == "".join(b["text"] for b in first.response["content"] if b["type"] == "text")


def recorded_answers():
    return [
        pytest.param(exchanges(name), n, id=f"{name}-{n}")
        for name in names()
        for n, exchange in enumerate(exchanges(name))
        if exchange["status"] == 200 and "compaction" not in (exchange["request"] or {})
    ]


@needs_recordings
@every_path
@pytest.mark.parametrize(("recording", "n"), recorded_answers())
def test_a_recorded_answer(api, path, recording, n):
    reply = Reply.recorded(recording[n])
    model, history = claude(api), [HumanMessage("Hello.")]
    searchable = {"name": "get_weather", "input_schema": {"type": "object"}, "defer_loading": True}
    arguments = {"betas": ["advisor-tool-2026-03-01", "mcp-client-2025-04-04"], "tools": [*TOOLS, searchable]}
    # An answer that opens with the result of a server tool needs the earlier one that called it.
    made = {block.get("id") for block in reply.content}
    if pending := [b for b in reply.content if b.get("tool_use_id", None) not in made | {None}]:
        opening = [
            {"type": "server_tool_use", "id": b["tool_use_id"], "name": "web_search", "input": {}} for b in pending
        ]
        api.script(Reply(opening, "pause_turn", think=False))
        history.append(model.invoke(history, **arguments))
    api.script(reply)
    history.append(answer(model, history, path, **arguments))
    first = api.last
    for store in (through_json, through_checkpoint):
        model.invoke(store(history + what_follows(history[-1])), **arguments)
        assert [unmarked(block) for block in blocks(api.last, "assistant")[len(pending) :]] == first.response["content"]
        assert api.last.thinking_kept == first.thinking_made
    assert api.failed == []


@needs_recordings
def test_a_call_that_arrives_whole_while_fallbacks_are_on(api):
    api.script(Reply.recorded(exchanges("programmatic-tool-call-content-in-message-start")[1]))
    reply = answer(claude(api), "Roll.", "stream", fallbacks=[{"model": "claude-opus-4-8"}])
    assert [c["args"] for c in reply.tool_calls] == [{"player": "player2"}]


def cited(kind, **fields):
    return {"type": kind, "cited_text": "It rains.", **fields}


CHARACTERS = cited("char_location", document_index=0, document_title=None, start_char_index=0, end_char_index=9)
PAGES = cited(
    "page_location", document_index=0, document_title="", start_page_number=1, end_page_number=2, file_id=None
)
WEB = cited("web_search_result_location", url="https://example.com", title=None, encrypted_index="abc")
DIRECT = {"caller": {"type": "direct"}}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rain"}}
RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
MCP_CALL = {"type": "mcp_tool_use", "id": "mcptoolu_1", "name": "list", "server_name": "files", "input": {}}
SHAPES = {
    "lone text": [text("Hello. \n")],
    "empty thinking": [thinking(""), text("Hello.")],
    "thinking beside a lone call": [thinking("Look it up."), call("weather", text="Oslo")],
    "redacted and consecutive thinking": [thinking("a"), redacted_thinking(), thinking("b"), text("Hello.")],
    "whitespace between thinking": [thinking("a"), text("\n\n"), thinking("b"), text("Hello.")],
    "adjacent texts": [text("One."), text("Two."), thinking("a"), text("Three.")],
    "parallel calls": [thinking(), call("weather"), call("weather", days=[1, 2.5, None], where={"é": "😀"})],
    "a direct caller": [thinking(), call("weather", text="Oslo") | DIRECT],
    "a toolset's call": [thinking(), call("weather", text="Oslo") | {"toolset_name": "browser"}],
    "several citations": [thinking(), text("It rains.", citations=[CHARACTERS, PAGES, WEB]), thinking(), text("So.")],
    "a new kind of citation": [thinking(), text("It rains.", citations=[cited("audio_location", second=3)])],
    "null and empty citations": [text("One.", citations=None), text("Two.", citations=[]), thinking(), text("So.")],
    "server tools with a direct caller": [SEARCH | DIRECT, RESULT | DIRECT, thinking(), text("Nothing.")],
    "a server call without arguments": [SEARCH | {"input": {}}, RESULT, thinking(), text("Nothing.")],
    "an MCP call without arguments": [
        MCP_CALL, {"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1", "is_error": False, "content": []},
        thinking(), text("Nothing."),
    ],
    "an MCP listing": [{"type": "mcp_tool_listing", "mcp_server_name": "files", "tools": []}, thinking(), text("Hi.")],
    "a container upload": [{"type": "container_upload", "file_id": "file_1"}, thinking(), text("Hello.")],
    "unknown blocks": [{"type": "hologram", "frames": [1], "note": None}, {"type": "scent"}, thinking(), text("Hi.")],
    "an unknown block with an index": [{"type": "hologram", "index": 7}, thinking(), text("Hello.")],
    "an unknown kind of result": [SEARCH, RESULT | {"type": "oracle_tool_result", "cost": 1}, thinking(), text("Hi.")],
    "unknown fields": [
        thinking("a") | {"depth": 3}, text("Hello.", tone={"warm": True}), thinking("b"),
        call("weather", text="Oslo") | {"priority": None},
    ],
}  # fmt: skip


@every_path
@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape(api, path, shape):
    api.script(Reply(SHAPES[shape], think=False))
    servers = [{"type": "url", "name": "files", "url": "https://example.com/mcp"}]
    tools = [*TOOLS, {"type": "browser_toolset_20260801"}] if "toolset" in shape else TOOLS
    assert_goes_back_unchanged(api, path, tools=tools, **({"mcp_servers": servers} if "MCP" in shape else {}))


@every_path
@pytest.mark.parametrize("name", ["claude-opus-5-5", "our-deployment"])
def test_the_model_thinks_without_being_asked(api, path, name):
    api.aliases = {"our-deployment": "claude-opus-5-5"}
    model, history = claude(api, model=name), [HumanMessage("Hello.")]
    reply = answer(model, history, path)
    assert [block["type"] for block in reply.content_blocks] == ["reasoning", "text"]
    assert not any(isinstance(block, str) for block in reply.content)
    model.invoke([*history, reply, HumanMessage("Go on.")])
    assert blocks(api.last, "assistant") == api.requests[0].response["content"]
    assert (api.failed, api.last.thinking_kept) == ([], 1)


@every_path
def test_a_model_that_does_not_think_cites_a_document(api, path):
    source = {"type": "text", "media_type": "text/plain", "data": "It rains."}
    question = HumanMessage([{"type": "document", "source": source, "citations": {"enabled": True}}, "Weather?"])
    api.script([text("It says: "), text("rain", citations=[CHARACTERS]), text(".")])
    reply = answer(claude(api, model="claude-haiku-4-5"), [question], path)
    assert [block["text"] for block in reply.content_blocks] == ["It says: ", "rain", "."]


@every_path
def test_a_refusal_is_shown_and_the_conversation_goes_on(api, path):
    details = {"stop_details": {"type": "refusal", "category": "cyber", "explanation": "No."}}
    api.script(Reply([thinking(), text("One."), text("Two.")], "refusal", fields=details))
    model, history = claude(api), [HumanMessage("Hello.")]
    reply = answer(model, history, path)
    assert reply.response_metadata["stop_details"] == details["stop_details"]
    model.invoke([*history, reply, HumanMessage("Go on.")])
    assert blocks(api.last, "assistant") == api.requests[0].response["content"]
    assert (api.failed, api.last.thinking_kept) == ([], 1)


@pytest.mark.parametrize("version", ["v0", "v1"])
@pytest.mark.parametrize("events", range(2, 14))
def test_half_a_streamed_turn_does_not_stop_the_conversation(api, version, events):
    api.script(Fault(error_after=events), [thinking("Hm."), text("Let me look."), call("weather", text="Oslo" * 12)])
    model, half = claude(api, output_version=version).bind_tools(TOOLS), []
    with pytest.raises(Exception, match=r"(?i)overloaded"):
        half.extend(model.stream("Weather?"))
    kept = [message_chunk_to_message(sum(half[1:], half[0]))] if half else []
    assert model.invoke([HumanMessage("Weather?"), *kept, HumanMessage("Go on.")]).tool_calls
    assert (api.last.status, api.last.thinking_dropped, len(api.requests)) == (200, 0, 2)


WHOLE = {
    "dicts": through_json,
    "checkpoint": through_checkpoint,
    "dumps": lambda messages: loads(dumps(messages), allowed_objects="messages"),
    "pickle": lambda messages: pickle.loads(pickle.dumps(messages)),
    "model_dump": lambda messages: convert_to_messages([m.model_dump() for m in add_messages([], messages)]),
    "placeholder": lambda messages: MessagesPlaceholder("history").format_messages(history=messages),
    "trim_messages": lambda messages: trim_messages(messages, max_tokens=99, token_counter=len),
    "no tool_calls": lambda messages: [
        m.model_copy(update={"tool_calls": []}) if m.type != "tool" else m for m in messages
    ],
    "content_blocks": lambda messages: [m.model_copy(update={"content": m.content_blocks}) for m in messages],
}


def two_turns(api, path):
    api.script([thinking("a"), text("Looking."), call("weather", text="Oslo")], [thinking("b"), text("Rain.")])
    model, history = claude(api), [HumanMessage("Weather?")]
    for _ in range(2):
        history.append(answer(model, [SystemMessage("Today is Monday."), *history], path, tools=TOOLS))
        history += what_follows(history[-1])
    return history


@every_path
@pytest.mark.parametrize("route", WHOLE)
def test_a_route_that_keeps_the_record(api, path, route):
    history = WHOLE[route](two_turns(api, path))
    claude(api).invoke([SystemMessage("Today is Tuesday."), *history])
    assert (api.failed, api.last.thinking_kept) == ([], 2)
    assert "Tuesday" in told(api.last)


def rebuilt(content):
    def route(messages):
        return [AIMessage(content(m), tool_calls=m.tool_calls) if isinstance(m, AIMessage) else m for m in messages]

    return route


BARE = {
    "content": rebuilt(lambda message: message.content),
    "content_blocks": rebuilt(lambda message: message.content_blocks),
    "openai": lambda messages: convert_to_messages(convert_to_openai_messages(add_messages([], messages))),
}


@pytest.mark.parametrize("path", ["invoke", "stream", "v3"])
@pytest.mark.parametrize("route", BARE)
def test_a_route_that_loses_the_record_keeps_thinking_until_the_prompt_changes(api, path, route):
    history = BARE[route](two_turns(api, path))
    model = claude(api).bind_tools(TOOLS)
    model.invoke([SystemMessage("Today is Monday."), *history])
    assert (api.failed, api.last.thinking_kept) == ([], 2)
    with pytest.warns(ThinkingLostWarning):
        reply = model.invoke([SystemMessage("Today is Tuesday."), *history])
    assert (report(reply).lost, report(reply).retries) == (2, 1)


@pytest.mark.filterwarnings("ignore:.*reply_stripped")
def test_a_store_of_text_alone_gets_a_plain_request(api):
    history = rebuilt(lambda message: message.text)(two_turns(api, "invoke"))
    claude(api).bind_tools(TOOLS).invoke([SystemMessage("Today is Tuesday."), *history])
    assert (api.failed, api.last.thinking_sent) == ([], 0)
    assert "Monday" not in sent(api.last)
