"""A reply goes back as the API sent it, unless the application has changed it."""

import pytest
from llama_index.core.base.llms.types import CitationBlock, TextBlock, ThinkingBlock
from llama_index.core.llms import ChatMessage

from keepthinking import ThinkingLostWarning
from keepthinking.core.api.content import unmarked
from keepthinking.llama_index import forget, report
from keepthinking.testing import Reply, call, redacted_thinking, text, thinking
from tests.llama_index.kit import ask, claude, result, system, user
from tests.recordings import exchanges, names, needs_recordings

ANSWERS = [
    pytest.param(exchange, id=f"{name}-{n}")
    for name in names()
    for n, exchange in enumerate(exchanges(name))
    if exchange["status"] == 200 and "compaction" not in (exchange["request"] or {})
]
CITATION = {
    "type": "search_result_location",
    "cited_text": "The code is CODE77.",
    "source": "https://example.com/code",
    "title": "The code",
    "search_result_index": 0,
    "start_block_index": 0,
    "end_block_index": 1,
}
SEARCH = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "code"}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
]


def sent_back(api, skip=0):
    return next(message["content"] for message in api.last.body["messages"][skip:] if message["role"] == "assistant")


def cited_answer(api, llm, **arguments):
    history = []
    api.script([thinking(), *SEARCH, text("Look: "), {**text("it is known"), "citations": [CITATION]}, thinking(), "."])
    return history, ask(llm, history, "What is the code?", **arguments)


@needs_recordings
@pytest.mark.parametrize("exchange", ANSWERS)
def test_a_recorded_answer_goes_back_unchanged(api, exchange, streaming):
    deferred = [tool for tool in (exchange["request"] or {}).get("tools", ()) if tool.get("defer_loading")]
    tools = [{"name": "other", "input_schema": {"type": "object"}}, *deferred]
    llm, history = claude(api, tools=tools, betas=["advisor-tool-2026-03-01", "mcp-client-2025-04-04"]), []
    llm.max_continuations = 0
    blocks = Reply.recorded(exchange).blocks()
    begun = {block["tool_use_id"] for block in blocks if "tool_use_id" in block} - {block.get("id") for block in blocks}
    if begun:  # the recording carries on a turn
        api.script(Reply([{**SEARCH[0], "id": id_} for id_ in begun], "pause_turn", think=False))
        ask(llm, history, "Go.")
    api.script(Reply.recorded(exchange), "Fine.")
    ask(llm, history, None if begun else "Go.", streaming=streaming)
    first = api.last
    calls = [block["id"] for block in first.response["content"] if block["type"] == "tool_use"]
    history += [ChatMessage("done", role="tool", additional_kwargs={"tool_call_id": id_}) for id_ in calls]
    ask(llm, history, None if calls or first.response["stop_reason"] == "pause_turn" else "Go on.")

    assert [unmarked(block) for block in sent_back(api, skip=2 * bool(begun))] == first.response["content"]
    assert (api.last.thinking_sent, api.last.thinking_dropped, api.failed) == (first.thinking_made, 0, [])


def test_what_llamaindex_has_no_block_for_goes_back_in_place(api, llm, streaming):
    history = []
    novel = {"type": "hologram", "frames": [1, 2]}
    api.script([redacted_thinking(), text("A"), novel, thinking(), {**call("add"), "caller": {"type": "direct"}}])
    reply = ask(llm, history, "Go.", streaming=streaming)
    history.append(result(reply))
    ask(llm, history)

    assert sent_back(api) == api.requests[0].response["content"]
    assert (api.last.thinking_kept, api.failed) == (2, [])


def test_a_citation_is_shown_and_held_only_once(api, llm, streaming):
    history, reply = cited_answer(api, llm, streaming=streaming)
    ask(llm, history, "Sure?")

    (shown,) = [block for block in reply.blocks if isinstance(block, CitationBlock)]
    assert (shown.cited_content.text, shown.source, shown.title) == tuple(CITATION.values())[1:4]
    assert reply.model_dump_json().count("CODE77") == reply.model_dump_json().count("it is known") == 1
    assert (sent_back(api), api.last.thinking_kept) == (api.requests[0].response["content"], 2)


@pytest.mark.parametrize("change", ["remove the citation", "edit the citation", "edit the text"])
def test_an_edit_wins_over_what_is_hidden(api, llm, change):
    history, reply = cited_answer(api, llm)
    if change == "remove the citation":
        del reply.blocks[3]
    elif change == "edit the citation":
        reply.blocks[3].cited_content.text = "The code is withheld."
    else:
        reply.blocks[2].text = "it is withheld"
    with pytest.warns(ThinkingLostWarning):
        ask(llm, history, "Sure?")

    assert ("it is known" if change == "edit the text" else "CODE77") not in str(api.last.body)
    assert sent_back(api)[1:3] == SEARCH
    assert (api.last.thinking_kept, api.failed) == (1, [])


def test_text_cannot_be_smuggled_in_the_hidden_part(api, llm):
    history, reply = cited_answer(api, llm)
    reply.blocks[0].additional_information["keepthinking_content"]["blocks"].append([1, text("Unseen words.")])
    ask(llm, history, "Sure?")

    assert ("Unseen" in api.last.text, api.last.thinking_kept) == (False, 2)


def test_a_damaged_hidden_part_is_named(api, llm):
    history, reply = cited_answer(api, llm)
    reply.blocks[0].additional_information["keepthinking_content"] = {"blocks": "?"}
    with pytest.raises(ValueError, match=r"Message 1 .*keepthinking_content"):
        ask(llm, history, "Sure?")


def test_a_lost_key_loses_no_content(api, llm):
    history, _ = cited_answer(api, llm)
    ask(claude(api, secret="another secret, also long enough"), history, "Sure?")

    assert (sent_back(api), api.last.thinking_kept) == (api.requests[0].response["content"], 2)


def test_forget_leaves_the_content_in_order_and_nothing_else(api, llm):
    history, _ = cited_answer(api, llm)
    before = [message.model_dump() for message in history]
    ask(llm, forget(history), "Sure?")

    assert sent_back(api) == [block for block in api.requests[0].response["content"] if block["type"] != "thinking"]
    assert "kt2." not in str([message.model_dump() for message in forget(history)])
    assert [message.model_dump() for message in history] == before


def test_a_plain_reply_of_an_older_model_is_a_plain_message(api):
    api.script("Hello.")
    assert claude(api, "claude-sonnet-4-5").chat([user("Hi.")]).message.blocks == [TextBlock(text="Hello.")]


def test_a_reply_without_thinking_carries_the_change_that_came_before_it(api, llm):
    history = [system("It is Monday.")]
    ask(llm, history, "One.")
    history[0] = system("It is Tuesday.")
    api.script(Reply("No need to think.", think=False))
    reply = ask(llm, history, "Two.")
    ask(llm, history, "Three.")

    assert (reply.blocks[0].content, reply.content, report(reply).changes) == (None, "No need to think.", ("prompt",))
    assert api.last.body["messages"][:3] == api.requests[1].body["messages"][:3]
    assert (api.last.body["messages"][3]["role"], api.last.thinking_kept) == ("system", 1)


def test_another_providers_reasoning_is_left_out_both_times(api, llm):
    history = []
    ask(llm, history, "One.")
    history += [user("Two."), ChatMessage([ThinkingBlock(content="Unsigned."), TextBlock(text="2")], role="assistant")]
    ask(llm, history, "Three.")
    ask(llm, history, "Four.")

    assert ([seen.thinking_sent for seen in api.requests], api.last.thinking_kept, api.failed) == ([0, 1, 2], 2, [])


def test_a_history_that_the_stock_class_wrote_is_adopted(api):
    from llama_index.llms.anthropic import Anthropic as Stock

    api.thinking_text = "Stock keeps only thinking that has text."
    tools = [{"name": "add", "input_schema": {"type": "object"}}]
    for history in ([], [system("Be brief."), system("Be kind.")]):
        with api:
            stock = Stock("claude-opus-5-5", base_url=api.base_url, api_key=api.api_key)
            history.append(result(ask(stock, history, "Add.", tools=tools)))
            ask(stock, history, tools=tools)
        ask(claude(api, "claude-opus-5-5"), history, "Thanks.", tools=tools)
        assert (api.last.thinking_kept, api.failed) == (2, [])


def test_threshold_compaction_round_trips_and_restates_the_prompt(api, streaming):
    edits = {"edits": [{"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}]}
    llm, history = claude(api, additional_kwargs={"context_management": edits}), [system("It is Monday.")]
    ask(llm, history, "One.")
    history[0] = system("It is Tuesday.")
    ask(llm, history, "word " * 45_000, streaming=streaming)
    block = api.last.response["content"][0]
    ask(llm, history, "Three.")

    assert block["type"] == "compaction"
    assert any(message["content"][0] == block for message in api.last.body["messages"])
    assert ("Tuesday" in api.last.instructions[-1], api.last.thinking_kept, api.failed) == (True, 1, [])
    assert "compaction" not in str([message.model_dump() for message in forget(history)])


def test_an_old_tool_result_that_is_rewritten_costs_only_later_thinking(api, llm):
    history, tools = [user("Add five times.")], [{"name": "add", "input_schema": {"type": "object"}}]
    for _ in range(5):
        api.script(call("add"))
        history.append(result(ask(llm, history, tools=tools), "SECRET123"))
    history[2].blocks[0].text = "(cleared)"
    with pytest.warns(ThinkingLostWarning, match="history_edited"):
        reply = ask(llm, history, tools=tools)

    assert (api.last.text.count("SECRET123"), api.last.thinking_kept, report(reply).lost, api.failed) == (4, 1, 4, [])


@needs_recordings
def test_a_stream_without_a_message_delta_gives_a_whole_reply(api, llm):
    (exchange,) = [
        exchange
        for exchange in exchanges("programmatic-tool-call-content-in-message-start")
        if exchange.get("events") and "message_delta" not in str(exchange["events"])
    ][:1]
    api.script(Reply.recorded(exchange))
    last = list(llm.stream_chat([user("Go.")]))[-1]

    (made,) = llm.get_tool_calls_from_response(last)
    assert (made.tool_kwargs, last.raw["stop_reason"]) == (api.last.response["content"][0]["input"], "tool_use")
    assert last.message.blocks[0].additional_information["keepthinking"].startswith("kt2.")
