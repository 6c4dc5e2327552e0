"""What `explain` finds in the requests of a hand-written client. The fake, which shares no code with it, must agree."""

import random

import anthropic
import pytest

from keepthinking.cli import main
from keepthinking.testing import Reply, call, text, thinking
from tests import recordings

from .talk import Talk, tool

COMPACT = ["compact-2026-09-04"]
DROP = {
    "betas": ["thinking-binding-controls-2026-08-01"],
    "thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
}


def bodies(api):
    return [seen.body for seen in api.requests]


def test_a_dated_prompt_is_shown_with_its_diff_thinking_and_fix(api, explain, tmp_path, capsys):
    talk = Talk(api, system="Be brief.\nToday is Monday.").asks("One?", "Two?")
    talk.params["system"] = "Be brief.\nToday is Tuesday."
    talk.asks("Three?", "Four?")
    explain(bodies(api))

    assert main(["explain", str(tmp_path / "requests.jsonl")]) == 1
    shown = capsys.readouterr().out
    assert shown.startswith(
        "Request 3 (line 3) invalidates 2 thinking blocks.\n"
        "  Since request 1:\n"
        "  system: the system prompt changed\n"
        "    - Today is Monday.\n"
        "    + Today is Tuesday.\n"
        "  Thinking: messages.1.content.0, messages.3.content.0\n"
        "  Fix: Keep `system` as it was"
    )
    assert shown.endswith("1 break in 4 requests. Thinking blocks: 3 sent back, 2 invalid, 0 left out.\n")


@recordings.needs_recordings
@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize("name", recordings.names())
def test_recordings_of_the_live_api(name, responses, explain):
    exchanges = [exchange for exchange in recordings.exchanges(name) if exchange["request"]]
    result = explain(exchange if responses else exchange["request"] for exchange in exchanges)
    if not exchanges:
        assert result["status"] == 2
    elif name.startswith("binding"):
        assert result["causes"] == [["tools_changed" if "tool-added" in name else "system_changed"]]
        assert result["breaks"][0]["thinking"] == ["messages.1.content.0"]
    else:
        assert result["status"] == 0


def test_what_the_api_ignores_is_no_break(api, causes):
    marker = {"cache_control": {"type": "ephemeral"}}
    talk = Talk(api, tools=[tool("a"), tool("b"), tool("later", defer_loading=True)])
    talk.ask("One?", call("a", count=1)).answer_call("Found.")
    talk.params |= {
        "system": [{"type": "text", "text": "Be brief.\n", **marker}],
        "tools": [tool("b"), tool("later", "Reworded.", defer_loading=True), tool("a", **marker)],
        "max_tokens": 2000,
    }
    talk.messages[0]["content"] = [{"text": " One? ", "type": "text"}]
    talk.messages[1]["content"][1]["input"]["count"] = 1.0
    talk.messages[2]["content"][0]["content"] = [{"type": "text", "text": "Found."}]
    talk.ask()
    assert api.last.thinking_kept == 2
    assert causes() == set()


def test_a_deferred_tool_counts_once_it_has_been_named(api, explain):
    talk = Talk(api, tools=[tool("a"), tool("later", defer_loading=True)]).ask("One?", call("a"))
    talk.answer_call([{"type": "tool_reference", "tool_name": "later"}])
    talk.params["tools"] = [tool("a"), tool("later", "Reworded.", defer_loading=True)]
    talk.ask()
    result = explain(bodies(api))
    assert (api.last.thinking_kept, api.last.thinking_stale) == (1, 1)
    assert result["causes"] == [["tools_changed"]]
    assert result["breaks"][0]["changes"][0]["diff"] == ["  later.description", "- Looks things up.", "+ Reworded."]


def swap(messages):
    messages[2], messages[4] = messages[4], messages[2]


@pytest.mark.parametrize(
    ("edit", "cause", "place"),
    [
        (lambda t: t.messages[2].update(content="Edited."), "history_edited", "messages.2"),
        (lambda t: t.messages[3]["content"][1].update(text="Edited."), "reply_edited", "messages.3"),
        (lambda t: t.messages.__delitem__(slice(0, 2)), "history_trimmed", "messages.0"),
        (lambda t: t.messages.insert(3, {"role": "system", "content": "Hurry."}), "messages_inserted", "messages.3"),
        (
            lambda t: t.messages.__setitem__(slice(0, 3), [{"role": "user", "content": "Summary."}]),
            "history_trimmed",
            "messages.0",
        ),
        (lambda t: t.messages.__delitem__(slice(2, 4)), "messages_removed", "messages.2"),
        (
            lambda t: t.messages.__setitem__(slice(2, 4), [{"role": "user", "content": "Summary."}]),
            "messages_replaced",
            "messages.2",
        ),
        (lambda t: swap(t.messages), "messages_reordered", "messages.2"),
        (lambda t: t.drop_thinking(3), "thinking_edited", "messages.5.content.0"),
    ],
)
def test_each_kind_of_edit_is_named_at_its_place(api, explain, edit, cause, place):
    talk = Talk(api).asks("One?", "Two?", "Three?")
    if cause == "messages_reordered":
        talk.ask("Four?").drop_thinking(1, 3, 5)
    edit(talk)
    talk.ask()
    (found,) = explain(bodies(api))["breaks"]
    assert [(change["cause"], change["place"]) for change in found["changes"]] == [(cause, place)]
    assert len(found["thinking"]) == api.last.thinking_stale > 0


def test_leaving_out_the_oldest_thinking_is_shown_but_is_no_break(api, explain):
    talk = Talk(api).asks("One?", "Two?")
    talk.drop_thinking(1)
    talk.ask()
    result = explain(bodies(api))
    assert (result["status"], api.last.thinking_kept) == (0, 1)
    assert [(found["kind"], found["thinking"]) for found in result["findings"]] == [("left_out", ["messages.1"])]


def test_text_that_is_edited_before_thinking_in_its_own_turn(api, explain):
    talk = Talk(api).ask("One?", [thinking(), text("Write to a@b.example."), thinking(), text("Done.")]).ask()
    talk.messages[1]["content"][1]["text"] = "Write to [REDACTED]."
    talk.ask()
    (found,) = explain(bodies(api))["breaks"]
    assert found["changes"][0]["diff"] == ["- Write to a@b.example.", "+ Write to [REDACTED]."]
    assert found["thinking"] == ["messages.1.content.2", "messages.3.content.0"]


def test_thinking_whose_text_was_changed(api, explain):
    Talk(api).asks("One?", "Two?", "Three?")
    api.last.body["messages"][1]["content"][0]["thinking"] = "Edited."
    assert explain(bodies(api))["causes"] == [["thinking_edited"]]


def test_a_mismatch_that_only_the_api_can_see_needs_the_responses(api, explain, exchanges):
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    api.urls = {"https://example.com/a.png": b"one"}
    talk = Talk(api, **DROP).ask([image])
    api.urls = {"https://example.com/a.png": b"two"}
    talk.ask()
    assert explain(bodies(api))["causes"] == []
    assert explain(exchanges())["causes"] == [["remote_content_changed"]]


def test_a_mismatch_with_no_url_or_mcp_server_to_blame(api, explain, exchanges):
    Talk(api, **DROP).ask().ask(system="Added by a proxy.")
    first, second = exchanges()
    second["request"]["system"] = first["request"].get("system")
    assert explain([first, second])["causes"] == [["api_mismatch"]]


def test_a_model_without_the_check_has_no_breaks(api, causes):
    talk = Talk(api, model="claude-opus-5").ask()
    talk.ask(system="Changed.").ask(system="Changed again.", model="claude-opus-5-5")
    assert api.last.thinking_kept == 2
    assert causes() == set()


def test_interleaved_conversations_that_open_alike_and_forks(api, explain):
    talks = [Talk(api, system=f"You serve customer {name}.") for name in ("Red", "Green", "Blue", "Blue")]
    for talk in talks:
        talk.ask("Hello.")
    talks[0].params["system"] += " It is late."
    for talk in talks:
        talk.ask()
    for talk in [*talks, talks[1].fork()]:
        talk.ask(f"Question {len(api.requests)}.").ask()
    (found,) = explain(bodies(api))["breaks"]
    assert (found["request"], found["made_by"]) == (5, 1)


def test_a_log_that_starts_late_or_misses_requests_has_no_false_break(api, explain):
    Talk(api).asks("One?", "Two?", "Three?", "Four?", "Five?", "Six?", "Seven?")
    result = explain(bodies(api)[i] for i in (2, 3, 6))
    assert (result["status"], result["totals"]["unchecked"]) == (0, 4)


def test_an_edit_of_the_only_question_is_found_by_resemblance(api, explain):
    Talk(api).ask("Something else altogether.")
    talk = Talk(api).ask("What is the capital of France?")
    talk.messages[0]["content"] = "What is the capital of Spain?"
    talk.ask()
    (found,) = explain(bodies(api))["breaks"]
    assert (found["made_by"], found["guessed"], found["changes"][0]["cause"]) == (2, True, "history_edited")


@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize(
    ("compacted_under", "kept_from", "expected"),
    [("Be brief.", 3, set()), ("Summarise.", 3, {"system_changed"}), ("Be brief.", 5, {"history_trimmed"})],
)
def test_on_demand_compaction(api, causes, compacted_under, kept_from, expected, responses):
    talk = Talk(api, betas=COMPACT).asks("One?", "Two?", "Three?", "Four?")
    summary = talk.send(talk.messages[:3], system=compacted_under, compaction={"type": "summarize"})
    talk.messages[:kept_from] = [{"role": "assistant", "content": summary["content"]}]
    talk.asks("Five?", "Six?")
    assert causes(responses=responses) == expected


def compact(talk, cut):
    summary = talk.send(talk.messages[:cut], compaction={"type": "summarize"})
    talk.messages[:cut] = [{"role": "assistant", "content": summary["content"]}]


@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize(("cut", "expected"), [(2, set()), (3, {"kept_message_merged"}), (4, set())])
def test_a_compaction_that_cuts_between_two_messages_of_one_role(api, causes, cut, expected, responses):
    talk = Talk(api, betas=COMPACT).ask("One?")
    talk.messages.append({"role": "user", "content": "A note."})
    talk.asks("Two?", "Three?")
    compact(talk, cut)
    talk.asks("Four?", "Five?")
    assert (api.last.thinking_kept, api.last.thinking_stale) == ((1, 2) if expected else (3, 0))
    assert causes(responses=responses) == expected


def test_a_good_cut_does_not_revive_what_a_bad_one_invalidated(api, explain, exchanges):
    talk = Talk(api, betas=COMPACT)
    talk.messages.append({"role": "user", "content": "A note."})
    talk.asks("One?", "Two?")
    compact(talk, 1)
    talk.asks("Three?", "Four?")
    compact(talk, 2)
    talk.ask("Five?")
    assert (api.last.thinking_kept, api.last.thinking_stale) == (2, 2)
    assert explain(bodies(api))["causes"] == explain(exchanges())["causes"] == [["kept_message_merged"]]


def test_a_system_message_as_the_first_kept_one(api, explain):
    talk = Talk(api, betas=COMPACT).ask("One?")
    talk.messages += [{"role": "user", "content": "Two?"}, {"role": "system", "content": "Hurry."}]
    talk.messages.append({"role": "assistant", "content": talk.send(talk.messages)["content"]})
    compact(talk.ask("Three?"), 3)
    with pytest.raises(anthropic.BadRequestError, match="role 'system' must follow"):
        talk.ask("Four?")
    (found,) = explain(bodies(api))["breaks"]
    assert [(change["cause"], change["place"]) for change in found["changes"]] == [
        ("kept_message_merged", "messages.1")
    ]


@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize("how", ["never sent", "trimmed later", "swapped for what it summarised"])
def test_a_compaction_block_that_is_missing(api, causes, how, responses):
    talk = Talk(api, betas=COMPACT).asks("One?", "Two?")
    summarised = talk.messages[:2]
    compact(talk, 2)
    if how != "never sent":
        talk.ask("Three?")
    talk.messages[:1] = summarised if how.startswith("swapped") else []
    talk.ask()
    assert causes(responses=responses) == {"summary_missing"}


def test_a_new_prompt_does_not_hide_an_edit_after_the_first_thinking(api, explain):
    talk = Talk(api).asks("One?", "Two?", "Three?")
    talk.messages[2]["content"] = "Edited."
    talk.ask(system="Be kind.")
    assert explain(bodies(api))["causes"] == [["system_changed", "history_edited"]]


def test_a_lost_block_is_not_blamed_on_the_call_beside_it(api, explain):
    talk = Talk(api, tools=[tool("a")]).ask("One?", [text("Looking."), call("a")]).answer_call("Found.").ask()
    del talk.messages[1]["content"][1]
    talk.ask()
    ((change,),) = [found["changes"] for found in explain(bodies(api))["breaks"]]
    assert (change["cause"], change["what"]) == ("reply_edited", "Claude's reply changed: 1 block lost (text)")


def test_a_clean_log_without_responses_says_what_it_cannot_show(api, explain, exchanges, tmp_path, capsys):
    Talk(api).asks("One?", "Two?")
    for entries, hint in ((bodies(api), True), (exchanges(), False)):
        explain(entries)
        assert main(["explain", str(tmp_path / "requests.jsonl")]) == 0
        assert ("The log has no responses" in capsys.readouterr().out) == hint


def test_a_model_that_takes_a_prefill_may_end_with_one(api, explain):
    Talk(api, model="claude-haiku-4-5").send(
        [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "1,"}]
    )
    assert (explain(bodies(api))["status"], api.failed) == (0, [])


@pytest.mark.parametrize("responses", [False, True])
def test_what_precedes_a_threshold_summary_may_change_or_go(api, causes, responses):
    edits = [{"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}]
    talk = Talk(api, betas=["compact-2026-01-12"], context_management={"edits": edits})
    talk.asks("One?", "word " * 50_000, "Three?")
    assert talk.messages[3]["content"][0]["type"] == "compaction"
    talk.messages[2]["content"] = "Shortened."
    talk.ask()
    del talk.messages[:3]
    talk.ask()
    assert api.last.thinking_kept == 3
    assert causes(responses=responses) == set()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda m: m[3]["content"].pop(0), "summary_missing"),
        (lambda m: m[3]["content"][0].update(content="Edited."), "reply_edited"),
        (lambda m: m[3]["content"][-1].update(text="Edited."), "reply_edited"),
    ],
)
@pytest.mark.parametrize("thinks", [False, True])
def test_the_later_of_two_threshold_summaries_is_lost_or_edited(api, explain, exchanges, edit, cause, thinks):
    talk = Talk(api, betas=["compact-2026-01-12"])
    for number in range(2):
        talk.ask(reply=Reply([{"type": "compaction", "content": f"Summary {number}."}, text("So.")], think=thinks))
    edit(talk.ask().messages)
    talk.ask()
    (found,) = explain(exchanges())["breaks"]
    assert [(change["cause"], change["place"]) for change in found["changes"]] == [(cause, "messages.3")]
    assert len(found["thinking"]) == api.last.thinking_stale


def test_a_signed_compaction_block_takes_a_cache_marker_but_no_edit(api, explain, exchanges):
    talk = Talk(api, betas=COMPACT).asks("One?", "Two?")
    compact(talk, 2)
    block = talk.messages[0]["content"][0] = talk.messages[0]["content"][0] | {"cache_control": {"type": "ephemeral"}}
    talk.ask()
    assert explain([*exchanges()[:-1], api.last.body])["findings"] == []
    block["content"] = "[REDACTED]"
    with pytest.raises(anthropic.BadRequestError, match="does not match"):
        talk.ask()
    ((change,),) = [found["changes"] for found in explain(exchanges())["findings"]]
    assert (change["cause"], change["diff"][-1]) == ("summary_edited", "+ [REDACTED]")


def test_messages_that_may_be_empty(api, explain):
    effort = {"role": "system", "content": [], "output_config": {"effort": "low"}}
    messages = [{"role": "user", "content": "Count."}, effort, {"role": "assistant", "content": []}]
    Talk(api, betas=["mid-conversation-output-config-2026-07-01"]).send(messages)
    assert (explain(bodies(api))["findings"], api.failed) == ([], [])


def meddle(talk, chance):
    choice, count = chance.randrange(12), len(talk.messages)
    if choice == 0:
        talk.params["system"] = f"Be brief. {chance.randrange(3)}"
    elif choice == 1:
        talk.params["tools"] = [tool(name) for name in chance.sample("abc", 2)]
    elif choice == 2 and count > 2:
        talk.messages[chance.randrange(0, count, 2)]["content"] += " Edited."
    elif choice == 3 and count > 4:
        del talk.messages[:2]
    elif choice == 4 and count:
        talk.drop_thinking(chance.randrange(1, count, 2))


@pytest.mark.parametrize("seed", range(10))
def test_random_interleaved_edits_invalidate_the_same_blocks_as_on_the_fake(api, explain, seed):
    chance = random.Random(seed)
    talks = [Talk(api, **DROP) for _ in range(3)]
    for number in range(36):
        talk = chance.choice(talks)
        meddle(talk, chance)
        talk.ask(f"Question {number}.", f"Answer {number}.")

    def signature(request, path):
        _, message, _, block = path.split(".")
        return api.requests[request - 1].body["messages"][int(message)]["content"][int(block)]["signature"]

    dropped = {
        signature(number, entry["path"])
        for number, seen in enumerate(api.requests, 1)
        for entry in seen.response["input_transformations"]
    }
    assert dropped
    for entries in (bodies(api), [{"request": s.body, "response": s.response} for s in api.requests]):
        breaks = explain(entries)["breaks"]
        assert {signature(found["request"], path) for found in breaks for path in found["thinking"]} == dropped
