"""What changing parts, reminders, effort and handoffs assume of the API, beyond what its reference states."""

import pytest

from .conversation import BETAS, PROMPT, count_thinking, need_thinking, puzzle, tool

MARKER = {"type": "ephemeral"}
PASSAGE = "The library's mascot is a heron. " * 100


@pytest.fixture
def talk(talk):
    talk.params["betas"] = [
        *BETAS,
        "mid-conversation-system-clear-at-2026-08-21",
        "mid-conversation-output-config-2026-07-01",
    ]
    return talk


def for_now(text):
    return {"role": "system", "content": text, "clear_at": "next_user_message"}


def input_tokens(talk):
    return sum(
        talk.response["usage"].get(f"{kind}input_tokens") or 0 for kind in ("", "cache_read_", "cache_creation_")
    )


def test_thinking_stays_valid_after_the_message_before_it_is_cleared(talk):
    talk.think(more=[for_now("The mascot is a heron.")])
    talk.think(more=[for_now("The mascot is an otter.")])
    talk.assert_keeps(2)


def test_a_cleared_message_costs_no_tokens(talk):
    talk.say("Reply with the word OK.", more=[for_now(PASSAGE)])
    with_passage = input_tokens(talk)
    talk.strip(2)
    talk.say("Reply with the word OK.")
    assert input_tokens(talk) < with_passage - len(PASSAGE) // 10


def test_turn_scoped_messages_may_follow_one_that_stays_and_each_other(talk):
    talk.think(then="Today is Tuesday.", more=[for_now("The mascot is a heron."), for_now("Be brief.")])
    talk.assert_keeps(1)


def test_one_may_follow_each_tool_result(talk):
    talk.params["tools"] = [tool("title")]
    reply = talk.say(f"{puzzle()} Then use title for that number.", more=[for_now("Step 1.")])
    need_thinking(reply)
    results = [
        {"type": "tool_result", "tool_use_id": b["id"], "content": "Emma"} for b in reply if b["type"] == "tool_use"
    ]
    talk.say(results or "Go on.", more=[for_now("Step 2.")], tool_choice={"type": "none"})
    talk.assert_keeps(1)


def test_the_cache_holds_up_to_the_question_before_one(talk):
    talk.say([{"type": "text", "text": puzzle(), "cache_control": MARKER}], more=[for_now(PASSAGE)])
    talk.say([{"type": "text", "text": "Reply with OK.", "cache_control": MARKER}], more=[for_now("An otter.")])
    assert talk.response["usage"]["cache_read_input_tokens"] > len(PROMPT) // 8


def test_kept_thinking_survives_a_summary_whose_request_ends_with_one(talk):
    talk.think(more=[for_now("The mascot is a heron.")])
    talk.think(more=[for_now("The mascot is an otter.")])
    talk.compact(5)
    talk.assert_keeps(1)


def test_effort_in_a_message_keeps_the_thinking_and_the_cache(talk):
    talk.think(cache_control=MARKER)
    lower = {"role": "system", "content": [], "output_config": {"effort": "low"}}
    talk.assert_keeps(1, more=[lower, for_now("Be brief.")], cache_control=MARKER)
    assert talk.response["usage"]["cache_read_input_tokens"] > 0


def test_an_agents_thinking_is_valid_across_anothers_replies_without_theirs(talk):
    talk.think()
    talk.messages += [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Billing here."}]
    talk.think()
    assert [bool(count_thinking(message["content"])) for message in talk.messages[1::2]] == [True, False, True]
    talk.assert_keeps(2)
