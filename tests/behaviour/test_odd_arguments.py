"""Arguments that are rare but legal, in each way that the SDK takes them."""

import datetime

import anthropic
import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore

from keepthinking.langchain import forget
from keepthinking.testing import Fault, Reply, text
from tests.chats import MODEL, LangChainChat, LlamaIndexChat, tool

DAY = datetime.date(2027, 1, 4)  # as YAML reads an example in an OpenAPI file


def with_field(**field):
    return {**tool("odd"), "input_schema": {"type": "object", "properties": {"query": field}}}


@pytest.mark.parametrize("nothing", [anthropic.omit, anthropic.NOT_GIVEN], ids=["omit", "NOT_GIVEN"])
@pytest.mark.parametrize("name", ["betas", "output_config", "extra_headers", "extra_body", "fallbacks"])
def test_the_sdks_words_for_no_argument_are_no_argument(chat, api, name, nothing):
    chat.ask()
    chat.ask(**{name: nothing})
    assert (api.last.betas, api.last.thinking_kept) == (api.requests[0].betas, 1)


def test_a_date_in_a_tools_schema_is_sent_as_the_sdk_would(start, api):
    chat = start(tools=[with_field(type="string", examples=[DAY])])
    assert [chat.ask().changes for _ in range(2)] == [(), ()]
    assert api.last.tools["odd"] == with_field(type="string", examples=["2027-01-04"])


@pytest.mark.parametrize("number", ["inf", "nan"])
def test_a_number_that_json_lacks_is_null_in_a_tools_schema(start, api, number):
    chat = start(tools=[with_field(default=float(number), examples=[DAY])])  # the date keeps it out of the cache
    assert [chat.ask().changes for _ in range(2)] == [(), ()]
    assert api.last.tools["odd"] == with_field(default=None, examples=["2027-01-04"])


def test_a_schema_may_have_null_for_a_keyword(start, api):
    start(tools=[{**tool("odd"), "input_schema": {"type": "object", "anyOf": None}}]).ask()
    assert ([*api.last.tools], api.failed) == (["odd"], [])


def test_a_refused_schema_goes_as_text_whatever_the_other_tools_lack(start, api):
    refusal = Fault(400, "tools.0.custom.input_schema: JSON schema is invalid")
    bare = {"name": "bare", "description": None, "input_schema": {"examples": [DAY]}}
    chat = start(tools=[with_field(type="string", format="odd"), bare])
    assert (chat.ask("Go.", refusal, refusal, "Done.").retries, chat.ask().retries) == (2, 0)
    assert api.last.tools["bare"]["description"].startswith("The input follows this JSON Schema")
    assert api.last.thinking_kept == 1


def test_a_count_is_asked_for_with_the_headers_of_a_call(chat, api):
    chat.clients["client"] = api.client(default_headers={"anthropic-beta": "one-2025-01-01"})
    chat.reconfigure()
    whose = {"workspace_id": "wrkspc_1", "user_profile_id": "uprof_1"}
    chat.ask(**whose)
    count = chat.model.count_tokens if chat.name == "llama_index" else chat.model.get_num_tokens_from_messages
    count([chat.user("Hi.")], **whose)
    called, counted = api.requests
    assert counted.betas >= called.betas >= {"one-2025-01-01"}
    assert [counted.headers[f"anthropic-{name}-id"] for name in ("workspace", "user-profile")] == [*whose.values()]


def test_resumption_in_extra_body_gets_its_token(api):
    details = {"stop_details": {"type": "pause_turn", "resumption": {"type": "available", "token": "T"}}}
    paused = Reply(text("So far"), "pause_turn", fields=details)
    arguments = {"extra_body": {"resumption": {"type": "enabled"}}, "betas": ["resumption-2026-10-08"]}
    LlamaIndexChat(api, max_continuations=1).ask("Go.", paused, "Done.", **arguments)
    assert api.last.body["resumption"] == {"type": "enabled", "token": "T"}


def test_the_usage_of_a_resumed_turn_counts_all_its_searches(api, mode):
    def searching(times, stop_reason):
        usage = {"server_tool_use": {"web_search_requests": times}, "output_tokens_details": {"thinking_tokens": times}}
        return Reply(text("Found."), stop_reason, fields={"usage": {"input_tokens": 5, "output_tokens": 9, **usage}})

    chat = LlamaIndexChat(api, mode=mode, max_continuations=1)
    chat.ask("Go.", searching(10, "pause_turn"), searching(2, "end_turn"))
    usage = dict(chat.response.raw["usage"])
    assert dict(usage["server_tool_use"])["web_search_requests"] == 12
    assert dict(usage["output_tokens_details"])["thinking_tokens"] == 12


def test_a_summary_with_null_for_a_signature_is_unsigned(api):
    def betas(**more):
        chat = LangChainChat(api)
        summary = {"type": "compaction", "content": "They said hello.", **more}
        chat.messages = [chat.user("Hello."), chat.assistant([summary, text("Hello.")])]
        chat.ask(context_management={"edits": [{"type": "compact_20260112"}]})
        return api.last.betas

    assert betas(signature=None) == betas()


def test_thread_number_zero_can_be_forgotten(api):
    model = LangChainChat(api, reply_store=(store := InMemoryStore())).model
    graph = StateGraph(MessagesState).add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    state = graph.add_edge(START, "model").compile().invoke({"messages": "Hi."}, {"configurable": {"thread_id": 0}})
    assert store.search(("keepthinking",))
    forget(state["messages"], reply_store=store, thread_id=0)
    assert not store.search(("keepthinking",))


def test_a_null_at_the_end_of_a_stream_leaves_the_container_from_its_start(api):
    container = {"id": "container_1", "expires_at": "2027-01-04T00:00:00Z"}
    opening = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL, "content": []}
    events = [
        {"type": "message_start", "message": {**opening, "container": container, "usage": {"input_tokens": 5}}},
        {"type": "content_block_start", "index": 0, "content_block": text("")},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "So far"}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn", "container": None},
            "usage": {"output_tokens": 2},
        },
        {"type": "message_stop"},
    ]
    chat = LangChainChat(api, mode="stream")
    chat.ask("Go.", Reply.recorded({"events": events}))
    assert chat.messages[-1].response_metadata["container"]["id"] == "container_1"


def test_a_call_without_max_tokens_says_so(chat, api):
    with pytest.raises(TypeError, match="max_tokens must be a number"):
        chat.ask(max_tokens=None)
    assert api.requests == []


def test_the_workspace_is_a_header_and_so_no_part_of_a_batch_item(chat):
    assert "workspace_id" not in chat.model.to_batch_item([chat.user("Hello.")], workspace_id="wrkspc_1").params
