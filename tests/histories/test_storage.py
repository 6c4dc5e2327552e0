"""Content outlives trimming, lost keys and damaged records, and blocks of unknown types go back as they came."""

import pytest
from langchain_core.messages import trim_messages

from keepthinking import ThinkingLostWarning
from keepthinking.testing import Reply, text
from keepthinking.timeline import timeline
from tests.chats import SECRET, LangChainChat
from tests.histories.kit import assert_goes_on
from tests.langchain import apps

THRESHOLD = {"edits": [{"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}]}


def summarised_by_the_api(chat):
    chat.ask("The code is CODE77.")
    chat.ask("word " * 45_000, context_management=THRESHOLD)
    assert chat.api.last.response["content"][0]["type"] == "compaction"


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
@pytest.mark.parametrize("then", ["trim", "trim to it", "new key", "trim and new key", "lost record", "damaged record"])
def test_a_threshold_summary_is_content(chat, api, then):
    summarised_by_the_api(chat)
    if then.startswith("trim"):
        del chat.messages[: 3 if then == "trim to it" else 2]
    if "key" in then:
        chat.reconfigure(secret=SECRET + "new")
    if "record" in then:
        chat.set_stored(3, None if "lost" in then else "kt2.damaged.[]")
    for _ in range(2):
        chat.ask()
        assert ("CODE77" in api.last.text, api.last.input_tokens < 5_000) == (True, True)


def test_trim_messages_keeps_the_facts_in_a_threshold_summary(api):
    summarised_by_the_api(chat := LangChainChat(api))
    chat.ask()
    chat.messages = trim_messages(chat.messages, max_tokens=4, token_counter=len, start_on="human")
    with pytest.warns(ThinkingLostWarning, match="history_trimmed"):
        chat.ask()
    assert_goes_on(chat, kept=1)
    assert "CODE77" in api.last.text


def test_a_threshold_summary_of_edited_messages_is_not_sent(chat, api):
    summarised_by_the_api(chat)
    chat.set_text(0, "There is no code.")
    with pytest.warns(ThinkingLostWarning, match="history_edited"):
        chat.ask()
    assert "CODE77" not in str(api.last.body)


def streamed(start, *deltas):
    header = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": {"input_tokens": 1}}
    events = [{"type": "message_start", "message": header}]
    for index, (block, parts) in enumerate([(start, deltas), (text(""), [{"type": "text_delta", "text": "So."}])]):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in parts]
        events.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}}
    return Reply.recorded({"events": [*events, end, {"type": "message_stop"}]})


NOVEL = [
    ({"type": "aside", "text": ""}, *[{"type": "text_delta", "text": part} for part in ("An ", "aside.")]),
    ({"type": "aside"}, {"type": "text_delta", "text": "An aside."}),
    ({"type": "musing", "thinking": ""}, *[{"type": "thinking_delta", "thinking": part} for part in ("H", "m.")]),
    ({"type": "probe", "input": {}, "text": ""}, {"type": "text_delta", "text": "Probing."}),
    ({"type": "probe"}, {"type": "input_json_delta", "partial_json": '{"a": 1}'}),
]


@pytest.mark.parametrize("block", NOVEL)
def test_a_streamed_block_of_an_unknown_type_goes_back_as_sent(start, api, block):
    chat = start(mode="stream")
    chat.ask("Go.", streamed(*block))
    assert chat.text(chat.messages[-1]) == "So."
    chat.ask()
    assert (api.last.body["messages"][1]["content"], api.failed) == (api.requests[0].response["content"], [])


@pytest.mark.parametrize("path", ["v1-stream", "v3"])
@pytest.mark.parametrize("block", NOVEL)
def test_in_langchains_other_formats_too(api, block, path):
    api.script(streamed(*block))
    model = apps.claude(api)
    model.invoke(["Go.", apps.answer(model, "Go.", path), "And?"])
    assert (api.last.body["messages"][1]["content"], api.failed) == (api.requests[0].response["content"], [])


def test_a_report_of_many_brackets_counts_as_damaged(chat, api):
    chat.ask()
    chat.set_stored(1, "kt2.x." + "[" * 100_000)
    assert str(chat.report()).startswith("no report")
    str(timeline(chat.messages))
    chat.ask()
    assert api.last.thinking_kept == 1


@pytest.mark.parametrize("fault", ["altered", "misplaced"])
def test_the_applications_own_summary_goes_as_text_if_it_is_rejected(api, fault):
    chat = LangChainChat(api, prompt=None)
    chat.ask("The code is CODE77.")
    (block,) = chat.model.invoke(chat.messages, compaction={"type": "summarize"}).content
    block = {**block, "content": block["content"] + " Edited."} if fault == "altered" else block
    chat.messages = [chat.user("Hello.")] * (fault == "misplaced") + [chat.assistant([block])]
    assert chat.ask().retries == 1
    assert_goes_on(chat, kept=1)
    assert "CODE77" in api.last.text
