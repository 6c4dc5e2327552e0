"""`explain` on replies that the stock classes don't send back as they came. Only the logged responses show these."""

import anthropic
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, convert_to_openai_messages, trim_messages
from llama_index.core.base.llms.types import ChatMessage, TextBlock, ThinkingBlock
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel, ValidationError

from keepthinking.testing import call, redacted_thinking, text, thinking
from tests.langchain.apps import answer

CITATION = {
    "type": "char_location", "cited_text": "It rains.", "document_index": 0, "document_title": "Forecast",
    "start_char_index": 0, "end_char_index": 9,
}  # fmt: skip
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rain"}}
RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
DIRECT = {"caller": {"type": "direct"}}
LISTING = {"type": "mcp_tool_listing", "mcp_server_name": "files", "tools": []}
PAGE = {"type": "web_search_result", "url": "https://example.com", "title": "Rain", "encrypted_content": "cmFpbg=="}
FALLBACK = {"type": "fallback", "from": {"model": "claude-fable-5-2"}, "to": {"model": "claude-opus-5-6"}}
THRESHOLD = {"type": "compaction", "content": "They asked about rain."}
COMPACT = {"anthropic-beta": "compact-2026-01-12,compact-2026-09-04"}
END = [thinking("Done."), text("So.")]
QUESTION = HumanMessage("Will it rain?")


def stock():
    drop = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    betas = ["thinking-binding-controls-2026-08-01", "compact-2026-09-04", "server-side-fallback-2026-07-01"]
    return ChatAnthropic(model="claude-opus-5-6", max_tokens=1000, thinking=drop, betas=betas)


def weather(city: str) -> str:
    """The weather in a city."""
    return "Rain."


def reply_of(llm, history, streamed, **options):
    return (list(llm.stream_chat(history, **options))[-1] if streamed else llm.chat(history, **options)).message


def named(result):
    return [(found["kind"], c["cause"], c["place"]) for found in result["findings"] for c in found["changes"]]


@pytest.fixture
def change(causes, explain, exchanges):
    """The one change that `explain` finds: its cause, and its words with its diff."""

    def run():
        (cause,) = causes(responses=True)
        found = explain(exchanges())["breaks"][0]["changes"][0]
        return cause, "\n".join([found["what"], *found["diff"]])

    return run


@pytest.mark.parametrize(
    ("path", "blocks", "shown"),
    [
        ("stream", [LISTING], "1 block lost (mcp_tool_listing)"),
        ("v1-stream", [{"type": "container_upload", "file_id": "file_1"}], "1 block lost (container_upload)"),
        ("stream", [{"type": "hologram"}], "1 block lost (hologram)"),
        ("stream", [FALLBACK], "1 block lost (fallback)"),
        ("invoke", [SEARCH, RESULT | {"content": [PAGE]}], "page_age\n+ null"),
        ("v3", [text("Rain.", citations=[CITATION, CITATION | {"document_index": 1}])], "citations"),
        ("v1", [text("Rain.", citations=[CITATION | {"document_title": None}])], "document_title\n- null"),
        ("invoke", [SEARCH | DIRECT, RESULT], 'caller\n- {"type": "direct"}'),
        ("invoke", [{"type": "hologram"}], "text\n+ null"),
    ],
)
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")  # the stock class dumps a block of an unknown type
def test_what_langchain_alters_in_a_reply(api, change, path, blocks, shown):
    api.script([*blocks, *END])
    stock().invoke([QUESTION, answer(stock(), [QUESTION], path), HumanMessage("Sure?")])
    cause, words = change()
    assert (cause, api.last.thinking_dropped) == ("reply_edited", 1)
    assert shown in words


def test_langchain_drops_a_field_of_a_call(api, change):
    model = stock().bind_tools([{"name": "weather", "description": "Forecasts.", "input_schema": {"type": "object"}}])
    api.script([call("weather") | {"priority": 1}, *END])
    reply = model.invoke([QUESTION])
    model.invoke([QUESTION, reply, ToolMessage("Rain.", tool_call_id=reply.tool_calls[0]["id"])])
    assert change() == ("tool_call_edited", "a tool call changed before its thinking\n  priority\n- 1")


def test_langchain_drops_whitespace_which_the_api_ignores(api, causes):
    api.script([thinking("A."), text("\n\n"), *END])
    stock().invoke([QUESTION, stock().invoke([QUESTION]), HumanMessage("Sure?")])
    assert (causes(responses=True), api.last.thinking_kept) == (set(), 2)


@pytest.mark.parametrize(
    ("blocks", "rebuild"),
    [
        ([thinking("A.") | {"priority": 1}, text("One."), *END], list),
        ([thinking("A."), text("One."), thinking("B."), text("Two. \n")], list),
        ([thinking("A."), text("One."), *END], convert_to_openai_messages),
    ],
    ids=["a field of thinking", "trailing whitespace", "as OpenAI messages"],
)
def test_what_langchain_alters_at_no_cost(api, causes, blocks, rebuild):
    api.script(blocks)
    history = [QUESTION, stock().invoke([QUESTION]), HumanMessage("Sure?")]
    stock().invoke(rebuild([*history, stock().invoke(history), HumanMessage("Thanks.")]))
    assert (causes(), causes(responses=True), api.last.thinking_kept) == (set(), set(), 3)


@pytest.mark.parametrize("rebuild", [lambda m: AIMessage(m.text), lambda m: AIMessage(content_blocks=m.content_blocks)])
def test_langchain_leaves_out_the_thinking_of_a_rebuilt_reply(api, explain, exchanges, rebuild):
    stock().invoke([QUESTION, rebuild(stock().invoke([QUESTION])), HumanMessage("Sure?")])
    assert api.last.thinking_sent == 0
    assert named(explain(exchanges())) == [("left_out", "thinking_left_out", "messages.1")]


@pytest.mark.parametrize(
    ("before", "more"),
    [([], ""), ([thinking("A."), text("Well")], " and follows thinking or calls of the model that declined")],
)
def test_langchain_renames_a_field_of_a_fallback_block(api, explain, exchanges, before, more):
    api.script([*before, FALLBACK, *END])
    with pytest.raises(anthropic.BadRequestError, match=r"fallback\.from: Field required"):
        stock().invoke([QUESTION, stock().invoke([QUESTION]), HumanMessage("Sure?")])
    for result in (explain(seen.body for seen in api.requests), explain(exchanges())):
        assert (result["status"], result["faults"]) == (1, ["fallback_invalid"])
        what = result["findings"][0]["changes"][0]["what"]
        assert what == f"this fallback block has `from_` in place of `from`{more}"


def test_langchain_adds_nulls_to_a_threshold_compaction_block(api, explain, exchanges):
    api.script([THRESHOLD, *END])
    with pytest.raises(anthropic.BadRequestError, match="Extra inputs"):
        stock().invoke([QUESTION, stock().invoke([QUESTION]), HumanMessage("Sure?")])
    result = explain(exchanges())
    assert named(result) == [("break", "reply_edited", "messages.1")]
    assert result["breaks"][0]["changes"][0]["diff"] == ["  signature", "+ null"]


def compacted_by_langchain():
    history = [QUESTION]
    for question in ("And tomorrow?", "Sure?"):
        history += [stock().invoke(history), HumanMessage(question)]
    return [stock().invoke(history[:2], compaction={"type": "summarize"}), *history[2:]]


def test_langchain_adds_a_null_to_a_signed_compaction_block(api, explain, exchanges):
    with pytest.raises(anthropic.BadRequestError, match="tool_changes: Extra inputs"):
        stock().invoke(compacted_by_langchain())
    result = explain(exchanges())
    assert named(result) == [("malformed", "summary_edited", "messages.0")]
    assert result["findings"][0]["changes"][0]["diff"] == ["  tool_changes", "+ null"]
    assert explain(seen.body for seen in api.requests)["findings"] == []


def test_langchain_trims_a_compaction_block_away(api, causes):
    stock().invoke(trim_messages(compacted_by_langchain(), max_tokens=99, token_counter=len, start_on="human"))
    assert causes() == causes(responses=True) == {"summary_missing"}


def test_langchain_joins_streamed_text_blocks(api, change):
    model = ChatAnthropic(model="claude-opus-5-5", max_tokens=1000)
    api.script([text("One."), text("Two."), *END])
    model.invoke([QUESTION, answer(model, [QUESTION], "stream"), HumanMessage("Sure?")])
    cause, words = change()
    assert (cause, api.last.thinking_stale) == ("reply_edited", 1)
    assert words.endswith("2 text blocks became 1\n- One.\n- Two.\n+ One.Two.")


def test_langchain_makes_an_empty_text_block_from_a_stream(api, explain):
    model = ChatAnthropic(model="claude-opus-5-5", max_tokens=1000)
    with pytest.raises(anthropic.BadRequestError, match="must be non-empty"):
        model.invoke([QUESTION, answer(model, [QUESTION], "stream"), HumanMessage("Sure?")])
    result = explain(seen.body for seen in api.requests)
    assert (result["status"], result["faults"]) == (1, ["empty_text"])


def test_langchain_loses_a_streamed_compaction_block(api, change):
    history = [QUESTION]
    for question in ("And tomorrow?", "Sure?"):
        history += [stock().invoke(history), HumanMessage(question)]
    summary = answer(stock(), history[:2], "stream", compaction={"type": "summarize"})
    stock().invoke([summary, *history[2:]])
    assert (change()[0], api.last.thinking_dropped) == ("summary_missing", 1)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("blocks", "cause", "shown"),
    [
        ([thinking("A."), text("One."), thinking(""), text("Two.")], "thinking_edited", "is missing"),
        ([thinking("A."), text("One."), redacted_thinking(), text("Two.")], "thinking_edited", "is missing"),
        ([text("Rain.", citations=[CITATION])], "reply_edited", 'citations\n- [{"cited_text": "It rains."'),
        ([SEARCH, RESULT], "reply_edited", "2 blocks lost (server_tool_use, web_search_tool_result)"),
    ],
)
def test_what_llamaindex_alters_in_a_reply(stock_llm, api, change, blocks, cause, shown, streamed):
    api.script([*blocks, *END])
    question = ChatMessage("Will it rain?")
    stock_llm.chat([question, reply_of(stock_llm, [question], streamed), ChatMessage("Sure?")])
    found, words = change()
    assert (found, api.last.thinking_stale) == (cause, 1)
    assert shown in words


@pytest.mark.parametrize(
    ("blocks", "parallel", "shown"),
    [
        ([call("weather", city="Oslo") | DIRECT], True, 'caller\n- {"type": "direct"}'),
        ([call("weather", city="Oslo"), call("weather", city="Lima")], False, "2 blocks lost (tool_use)"),
    ],
)
def test_what_llamaindex_alters_in_a_call(stock_llm, api, change, blocks, parallel, shown):
    tools, history = [FunctionTool.from_defaults(weather)], [ChatMessage("Will it rain?")]
    api.script([*blocks, *END])
    reply = stock_llm.chat_with_tools(tools, chat_history=history, allow_parallel_tool_calls=parallel)
    (made,) = stock_llm.get_tool_calls_from_response(reply)
    result = ChatMessage("Rain.", role="tool", additional_kwargs={"tool_call_id": made.tool_id})
    stock_llm.chat_with_tools(tools, chat_history=[*history, reply.message, result])
    cause, words = change()
    assert (cause, api.last.thinking_stale) == ("tool_call_edited", 1)
    assert shown in words


def two_turns(llm):
    history = [ChatMessage("Will it rain?")]
    for question in ("And tomorrow?", "Sure?"):
        history += [llm.chat(history).message, ChatMessage(question)]
    return history


@pytest.mark.parametrize(("thought", "kind"), [("Done.", "break"), ("", "left_out")])
def test_llamaindex_loses_a_streamed_threshold_compaction_block(stock_llm, api, explain, exchanges, thought, kind):
    history = two_turns(stock_llm)
    api.script([THRESHOLD, thinking(thought), text("So.")])
    stock_llm.chat([*history, reply_of(stock_llm, history, True, extra_headers=COMPACT), ChatMessage("Thanks.")])
    assert (api.last.thinking_kept, api.last.thinking_stale) == (2, kind == "break")
    assert named(explain(exchanges())) == [(kind, "summary_missing", "messages.5")]
    assert explain(seen.body for seen in api.requests)["findings"] == []


@pytest.mark.parametrize(("thought", "kind"), [("Done.", "break"), ("", "left_out")])
def test_llamaindex_loses_a_streamed_signed_compaction_block(stock_llm, api, explain, exchanges, thought, kind):
    api.thinking_text = thought
    history = two_turns(stock_llm)
    request = {"extra_headers": COMPACT, "extra_body": {"compaction": {"type": "summarize"}}}
    assert reply_of(stock_llm, history[:2], True, **request).blocks == []
    stock_llm.chat(history[2:])
    assert api.last.thinking_stale == (kind == "break")
    assert named(explain(exchanges()))[-1] == (kind, "summary_missing", "messages.0")


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_llamaindex_cannot_read_a_whole_compaction_block_so_sends_nothing_more(stock_llm, api, causes):
    history = two_turns(stock_llm)
    api.script([THRESHOLD, *END])
    with pytest.raises(ValidationError):
        stock_llm.chat(history, extra_headers=COMPACT)
    assert causes() == causes(responses=True) == set()


def test_llamaindex_empties_a_reply_that_is_only_empty_thinking(stock_llm, api, explain, exchanges):
    api.script([thinking("")])
    with pytest.raises(anthropic.BadRequestError, match="must have non-empty content"):
        two_turns(stock_llm)
    fault = ("malformed", "empty_message", "messages.1")
    assert named(explain(seen.body for seen in api.requests)) == [fault]
    assert named(explain(exchanges())) == [fault, ("left_out", "thinking_left_out", "messages.1")]


@pytest.mark.parametrize("texts", [["", "B."], ["A.", ""], ["", "", "C."], ["A.", "", ""]])
def test_llamaindex_sends_part_of_a_run_of_thinking(stock_llm, api, explain, exchanges, texts):
    api.script([*map(thinking, texts), text("So.")])
    with pytest.raises(anthropic.BadRequestError, match="cannot be modified"):
        two_turns(stock_llm)
    assert [found[:2] for found in named(explain(exchanges()))] == [("break", "thinking_edited")]


def test_llamaindex_sends_unsigned_thinking_with_structured_output(stock_llm, api, explain):
    class Verdict(BaseModel):
        good: bool

    reply = ChatMessage(role="assistant", blocks=[ThinkingBlock(content=None), TextBlock(text="Yes.")])
    with pytest.raises(anthropic.BadRequestError, match="Invalid `signature`"):
        stock_llm.as_structured_llm(Verdict).chat([ChatMessage("Will it rain?"), reply, ChatMessage("Sum it up.")])
    assert named(explain([api.last.body])) == [("malformed", "invalid_signature", "messages.1.content.0")]


@pytest.mark.parametrize("arguments", [{}, {"town": "Oslo"}, {"city": ["Troms\xf8", 1.0, None, {"a": 'b"\n'}]}])
def test_llamaindex_sends_streamed_arguments_back_as_they_came(stock_llm, api, causes, arguments):
    tools, history = [FunctionTool.from_defaults(weather)], [ChatMessage("Will it rain?")]
    api.script([call("weather", **arguments), *END])
    reply = list(stock_llm.stream_chat_with_tools(tools, chat_history=history))[-1]
    (made,) = stock_llm.get_tool_calls_from_response(reply)
    result = ChatMessage("Bad arguments.", role="tool", additional_kwargs={"tool_call_id": made.tool_id})
    stock_llm.chat_with_tools(tools, chat_history=[*history, reply.message, result])
    assert (causes(responses=True), api.last.thinking_kept) == (set(), 1)
