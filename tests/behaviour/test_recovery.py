"""When thinking can't be kept: lose the least, say so once, and carry on."""

import json
import logging
import pickle
import warnings

import anthropic
import pytest
from opentelemetry.sdk.trace import TracerProvider

from keepthinking import Loss, PrefixMismatchError, ThinkingLostWarning
from keepthinking.testing import Fault, Gateway, call, text, thinking
from tests.chats import assert_sees_current, tool


def talk(chat, turns):
    for turn in range(turns):
        chat.ask(f"Question {turn}.")


def break_unnoticed(chat):
    """As a history from the stock class, whose prompt has changed since."""
    talk(chat, 2)
    for index in (1, 3):
        chat.set_stored(index, None)
    chat.prompt += "A change."


def settings(api, last):
    found = [request.body.get("thinking", {}).get("block_binding") for request in api.requests[-last:]]
    return [item and item["prefix_mismatch_behavior"] for item in found]


def test_an_edit_costs_only_later_thinking_and_is_reported_once(start, api, mode):
    chat = start(mode=mode)
    chat.ask("First.")
    chat.ask("My card is CARD4242.")
    talk(chat, 2)
    chat.set_text(2, "My card is [removed].")
    with pytest.warns(ThinkingLostWarning, match=r"at message 2 \(history_edited\)") as caught:
        report = chat.ask()
    assert len(caught) == 1
    assert (report.kept, report.losses, report.retries) == (1, (Loss("history_edited", 3, 2),), 0)

    chat.save_and_load()
    assert chat.ask().lost == 0
    assert api.last.thinking_kept == 2
    assert not api.failed
    assert all("CARD4242" not in json.dumps(request.body) for request in api.requests[-2:])


def test_an_old_tool_result_becomes_a_placeholder(start, api):
    chat = start(tools=[tool("a")])
    chat.ask("Go", call("a"))
    for _ in range(4):
        chat.run_tools("A long result.", call("a"))
    chat.set_text(2, "[cleared]")
    with pytest.warns(ThinkingLostWarning):
        assert chat.run_tools().losses == (Loss("history_edited", 4, 2),)
    assert api.last.thinking_kept == 1


def test_changes_announced_after_an_edit_are_announced_again(chat, api):
    talk(chat, 2)
    chat.prompt, chat.tools = chat.prompt + "New.", [tool("a")]
    chat.ask()
    chat.set_text(2, "Edited.")
    with pytest.warns(ThinkingLostWarning):
        chat.ask()
    assert api.last.thinking_kept == 1
    assert_sees_current(chat)


def test_a_sliding_window_counts_each_block_once(chat, api):
    talk(chat, 3)
    for expected in (2, 1, 1):
        del chat.messages[:2]
        with pytest.warns(ThinkingLostWarning, match="history_trimmed"):
            assert chat.ask().lost == expected
    assert not api.failed


def test_a_loss_is_counted_when_an_earlier_one_is_deleted_at_the_same_time(chat, api):
    talk(chat, 2)
    chat.set_text(2, "Edited.")
    with pytest.warns(ThinkingLostWarning):
        assert [chat.ask().lost, chat.ask().lost] == [1, 0]
    del chat.messages[2:4], chat.messages[0]
    with pytest.warns(ThinkingLostWarning):
        assert chat.ask().lost == 3
    assert not api.failed


def test_redacting_text_after_the_last_thinking_costs_nothing(chat, api):
    chat.ask("Hi", "Write to someone@example.com")
    chat.set_text(1, "Write to [email]")
    talk(chat, 2)
    assert api.last.thinking_kept == 2
    assert "example.com" not in json.dumps(api.last.body)


def test_redacting_text_before_more_thinking_costs_that_thinking(chat, api):
    chat.ask("Hi", [thinking(), text("someone@example.com"), thinking(), text("Bye.")])
    chat.set_text(1, "[email]")
    with pytest.warns(ThinkingLostWarning, match="thinking_edited"):
        assert chat.ask().lost == 1
    chat.ask()
    assert (api.last.thinking_kept, api.failed) == (2, [])


def test_a_gap_in_the_thinking_costs_what_follows_it(chat, api):
    talk(chat, 4)
    chat.edit_thinking(5, lambda *_: None)
    with pytest.warns(ThinkingLostWarning):
        assert (chat.ask().kept, api.failed) == (2, [])


@pytest.mark.filterwarnings("ignore:.*reply_stripped")
def test_unsigned_thinking_is_left_out(chat, api):
    talk(chat, 2)
    chat.edit_thinking(3, lambda *_: ("Another provider's reasoning.", ""))
    chat.set_stored(3, None)
    talk(chat, 2)
    assert [request.thinking_kept for request in api.requests[-2:]] == [1, 2]
    assert not api.failed


@pytest.mark.parametrize("with_record", [True, False])
def test_a_damaged_signature_doesnt_stop_the_conversation(chat, api, with_record):
    talk(chat, 2)
    chat.edit_thinking(3, lambda words, signature: (words, signature[:-9]))
    if not with_record:
        chat.set_stored(3, None)
    with pytest.warns(ThinkingLostWarning):
        chat.ask()
    chat.ask()
    assert (len(api.failed), api.last.thinking_kept) == (0 if with_record else 1, 2)


def test_a_reply_from_a_side_call_costs_only_its_own_thinking(chat, start, api):
    talk(chat, 3)
    side = start(prompt="Translate.")
    side.ask("Hello")
    chat.messages += [chat.user("Translate that."), side.messages[-1]]
    with pytest.warns(ThinkingLostWarning):
        assert chat.ask().losses == (Loss("history_edited", 1, 7),)
    assert chat.ask().kept == api.last.thinking_kept == 4
    assert not api.failed


def test_losing_the_first_record_or_its_thinking_costs_nothing_if_the_prompt_is_the_same(chat, api):
    talk(chat, 3)
    chat.edit_thinking(1, lambda *_: None)
    chat.set_stored(1, None)
    chat.ask()
    chat.prompt += "A change."
    chat.ask()
    assert (api.last.thinking_kept, api.failed) == (3, [])


def test_each_conversations_loss_is_shown_under_the_default_filter(start):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            chat = start()
            chat.ask()
            chat.set_text(0, "Edited.")
            chat.ask()
    assert [item.category for item in caught] == [ThinkingLostWarning] * 3


def test_stale_thinking_is_read_once_at_most_where_the_setting_is_refused(start, api):
    api.enforce, api.gateway = False, Gateway(refuses=["block_binding"])
    chat = start(model="claude-opus-5-5")
    break_unnoticed(chat)
    with pytest.warns(ThinkingLostWarning, match="stale_thinking_read"):
        assert chat.ask().lost == 2
    chat.ask()
    assert (api.last.thinking_stale, api.last.thinking_kept) == (0, 1)


def test_call_ids_that_another_provider_repeated_are_made_unique(start, api):
    chat = start(tools=[tool("a")])
    for result in ("FIRST1", "SECOND2"):
        chat.messages += [chat.user("Go"), chat.calling("same", "a"), chat.result("same", result)]
    talk(chat, 2)
    assert "No result" not in api.last.text
    assert api.last.text.index("FIRST1") < api.last.text.index("SECOND2")
    assert (api.last.thinking_kept, api.failed) == (1, [])


def test_a_history_without_records_is_adopted(chat, api):
    talk(chat, 2)
    for index in (1, 3):
        chat.set_stored(index, None)
    chat.ask()
    chat.prompt += "A change."
    chat.ask()
    assert (api.last.thinking_kept, api.failed) == (3, [])


@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-opus-5-5"])
def test_an_unpredicted_mismatch_is_retried_once_and_then_over(start, api, mode, model):
    api.enforce = False  # a lenient model would otherwise read the stale blocks
    chat = start(mode=mode, model=model)
    break_unnoticed(chat)
    with pytest.warns(ThinkingLostWarning, match="api_mismatch"):
        report = chat.ask()
    assert (report.lost, report.kept, report.retries) == (2, 0, 1)

    chat.save_and_load()
    chat.reconfigure()
    assert chat.ask().lost == 0
    assert settings(api, 3) == ["error", "drop_block", "error"]
    assert (api.last.thinking_sent, api.last.thinking_kept, len(api.failed)) == (1, 1, 1)
    assert not any(request.thinking_stale for request in api.requests)


def test_an_endpoint_that_names_no_drops_keeps_one_conversation_on_drop_block(chat, start, api):
    api.gateway = Gateway(drops_transformations=True)
    break_unnoticed(chat)
    with pytest.warns(ThinkingLostWarning):
        chat.ask()
    chat.ask()
    assert (settings(api, 1), api.last.thinking_kept, len(api.failed)) == (["drop_block"], 1, 1)
    other = start()
    other.model = chat.model
    other.ask()
    assert settings(api, 1) == ["error"]


def test_with_thinking_off_valid_thinking_is_sent_and_invalid_is_removed(start, api):
    off = {"thinking": {"type": "disabled"}}
    chat = start(model="claude-haiku-5-5")
    talk(chat, 2)
    chat.ask(**off)
    assert (api.last.body["thinking"], api.last.thinking_kept) == ({"type": "disabled"}, 2)

    chat = start(model="claude-haiku-5-5")
    break_unnoticed(chat)
    with pytest.warns(ThinkingLostWarning):
        assert chat.ask(**off).lost == 2
    chat.ask(**off)
    assert (api.last.thinking_sent, len(api.failed)) == (0, 1)


def test_raise_mode_fails_before_sending(start, api, mode):
    chat = start(mode=mode, on_mismatch="raise")
    talk(chat, 2)
    chat.set_text(2, "Edited.")
    with pytest.raises(PrefixMismatchError, match="at message 2") as caught:
        chat.ask()
    assert len(api.requests) == 2
    assert pickle.loads(pickle.dumps(caught.value)).report.lost == 1

    chat.forget()
    assert chat.step().lost == 0


def test_raise_mode_turns_the_400_into_its_error(start, api, mode):
    chat = start(mode=mode, on_mismatch="raise")
    break_unnoticed(chat)
    with pytest.raises(PrefixMismatchError) as caught:
        chat.ask()
    assert isinstance(caught.value.__cause__, anthropic.BadRequestError)
    assert len(api.failed) == 1


def test_monitor_mode_changes_nothing_and_reports(start, api, caplog):
    api.enforce, api.thinking_text = False, "Hm."  # LlamaIndex's stock class leaves out thinking that has no text
    chat = start(model="claude-opus-5-5", on_mismatch="monitor")
    talk(chat, 2)
    chat.prompt = "Another."
    with pytest.warns(ThinkingLostWarning, match="stale_thinking_read"):
        assert chat.ask().lost == 2
    assert chat.ask().lost == 0
    assert api.last.body.keys() - {"stream"} == {"model", "max_tokens", "system", "messages"}
    assert (api.last.system, api.last.betas) == ("Another.", {"thinking-binding-controls-2026-08-01"})

    api.enforce = True
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        chat.ask()
    assert caplog.records[-1].keepthinking_report.notices == ("request_failed",)


def test_monitor_mode_still_replays_records(chat, api):
    chat.ask()
    chat.prompt += "A change."
    chat.ask()
    chat.reconfigure(on_mismatch="monitor")
    chat.prompt += "\nAnother."
    talk(chat, 2)
    assert (api.last.thinking_kept, api.failed) == (3, [])
    assert_sees_current(chat)


def test_the_applications_own_setting_is_respected(chat, api):
    def own(behaviour):
        return {"thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": behaviour}}}

    break_unnoticed(chat)
    with pytest.raises(anthropic.BadRequestError):
        chat.ask(**own("error"))
    with pytest.warns(ThinkingLostWarning):
        assert chat.step(**own("drop_block")).retries == 0
    assert settings(api, 2) == ["error", "drop_block"]


def test_an_unrelated_400_is_not_retried(chat, api):
    chat.ask()
    with pytest.raises(anthropic.BadRequestError, match="max_tokens: too large"):
        chat.ask("Hi", Fault(400, "max_tokens: too large"))
    assert len(api.requests) == 2


@pytest.mark.parametrize("harsh", ["first_inline_tool", "dropped_predecessor", "gap_is_permanent"])
@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
def test_conversations_recover_under_the_harsher_readings(chat, api, harsh, recwarn):
    api.harsh = [harsh]
    break_unnoticed(chat)
    chat.ask()
    chat.tools = [tool("a")]
    talk(chat, 3)
    chat.edit_thinking(7, lambda *_: None)
    talk(chat, 3)
    failures = len(api.failed)
    talk(chat, 2)
    assert len(api.failed) == failures
    assert api.last.thinking_kept >= 3
    assert recwarn.list


def test_unanswered_calls_and_results_without_calls_are_repaired(start, api):
    chat = start(tools=[tool("a")])
    chat.ask("Go", [call("a"), call("a")])
    chat.messages.append(chat.result(chat.calls(chat.messages[-1])[1][0], "RESULT2"))
    talk(chat, 2)
    results = api.last.body["messages"][2]["content"]
    assert [(block["type"], block.get("is_error", False)) for block in results] == [
        ("tool_result", False),
        ("tool_result", True),
        ("text", False),
    ]
    assert api.last.thinking_kept == 2

    del chat.messages[:2]
    with pytest.warns(ThinkingLostWarning):
        chat.ask()
    assert "RESULT2" in api.last.text
    assert not api.failed


def test_reports_reach_the_log_and_the_span_without_text(chat, caplog):
    caplog.set_level(logging.INFO, "keepthinking")
    chat.prompt = "PROMPT99"
    chat.ask("QUESTION99")
    chat.ask()
    chat.set_text(2, "EDIT99")
    chat.prompt += "\nPROMPT98"
    with TracerProvider().get_tracer("test").start_as_current_span("turn") as span:
        with pytest.warns(ThinkingLostWarning) as caught:
            report = chat.ask()
        [event] = span.events
    assert (event.attributes["keepthinking.kept"], event.attributes["keepthinking.causes"]) == (1, ("history_edited",))
    assert [record.levelname for record in caplog.records] == ["INFO", "INFO", "WARNING"]
    assert caplog.records[-1].keepthinking_report == caught[0].message.report == report
    said = f"{caplog.text} {dict(event.attributes)} {caught[0].message} {report!r}"
    assert not any(word in said for word in ("PROMPT9", "QUESTION9", "EDIT9"))
