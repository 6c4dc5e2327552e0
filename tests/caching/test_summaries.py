"""A summary is paid for once, counted once, and bought only when it is needed."""

import anthropic
import pytest

from keepthinking import Compaction
from keepthinking.testing import FakeClaude, Fault, Reply, text

POLICY = Compaction(("messages", 7), keep=("messages", 2))


def summaries(api):
    return [seen for seen in api.requests if seen.kind == "compaction"]


def test_a_summary_outlives_a_failed_request(kind, api):
    chat = kind(api, compaction=POLICY)
    chat.clients["client"] = chat.clients["client"].with_options(max_retries=0)
    chat.reconfigure()
    for _ in range(3):
        chat.ask()
    chat.messages.append(chat.user("Go on."))
    api.rule = lambda seen: Fault(429) if len(api.failed) < 5 else "An answer."
    for _ in range(5):
        with pytest.raises(anthropic.RateLimitError):
            chat.step()
    report = chat.step()

    assert (len(summaries(api)), report.compacted, api.last.thinking_kept) == (1, 5, 1)
    assert chat.billed_input() == summaries(api)[0].input_tokens + api.last.input_tokens


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
def test_where_only_text_is_stored_each_summary_is_bought_and_counted_once(kind, api):
    chat, billed = kind(api, compaction=Compaction(("messages", 11), keep=("messages", 2))), 0
    for turn in range(18):
        chat.prompt = f"It is 10:{turn:02}."
        chat.ask(f"TOPIC{turn:03}")
        billed += chat.billed_input()
        chat.messages[-1] = chat.assistant(chat.text(chat.messages[-1]))

    assert len(summaries(api)) == 3
    assert max(len(seen.body["messages"]) for seen in api.requests) <= 11
    assert billed == sum(seen.input_tokens for seen in api.requests)
    assert all(f"TOPIC{turn:03}" in api.last.text for turn in range(18))


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
def test_a_kept_summary_isnt_used_once_a_message_under_it_is_edited(kind, api):
    chat = kind(api, compaction=POLICY)
    for turn in range(5):
        chat.ask(f"SECRET{turn:03}")
        chat.messages[-1] = chat.assistant("An answer.")
    chat.messages[0] = chat.user("Nothing.")
    chat.ask()
    assert "SECRET000" not in api.last.text


def test_the_usage_of_a_web_search_isnt_taken_for_the_contexts_size(kind, api):
    chat = kind(api, compaction=Compaction(), tools=[{"type": "web_search_20250305", "name": "web_search"}])
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    chat.ask()
    chat.ask(
        "Search.", Reply([use, found, text("Done.")], fields={"usage": {"input_tokens": 276_000, "output_tokens": 90}})
    )
    assert (chat.ask().compacted, summaries(api), api.last.thinking_kept) == (0, [], 2)


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
def test_a_summary_by_an_ordinary_call_reads_the_cache_and_writes_nothing(kind):
    chat = kind(
        api := FakeClaude(platform="vertex-anthropic"),
        compaction=POLICY,
        tools=[{"name": "a", "input_schema": {"type": "object"}}],
    )
    api.rule = lambda seen: "Text."
    for _ in range(4):
        chat.messages.append(chat.user("Go on."))
        chat.step()
    [summary] = [seen for seen in api.requests if "Summarise" in seen.question]
    assert "tool_choice" not in summary.body
    assert summary.usage["cache_read_input_tokens"] == api.requests[2].input_tokens
    assert summary.usage["cache_creation_input_tokens"] == 0
