"""`compaction=` on the model classes."""

import json
import threading
from unittest import mock

import pytest

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.sending.background import JOBS
from keepthinking.testing import FakeClaude, Fault, Gateway, Reply, call, text
from tests.chats import assert_sees_current, tool
from tests.waits import NEVER, await_jobs, wait_for_jobs

LONG = "word " * 400  # 500 tokens


def compactions(api):
    return [request for request in api.requests if request.kind == "compaction"]


def talk(chat, turns, *, changing=False, **arguments):
    reports = []
    for _ in range(turns):
        turn = len(chat.messages) // 2
        if changing:
            chat.prompt = chat.prompt.partition("Turn ")[0] + f"Turn {turn}."
            chat.tools = [tool("always"), tool(f"tool_{turn % 3}"), tool("worded", f"Version {turn // 4}.")]
        reports.append(chat.ask(f"TOPIC{turn:03} {LONG}", **arguments))
        assert_sees_current(chat)
    return reports


@pytest.mark.parametrize("trigger", [6_000, ("messages", 14), ("fraction", 0.006), [{"tokens": 1, "messages": 14}]])
def test_a_long_conversation_stays_bounded_and_keeps_recent_thinking(start, api, trigger):
    chat = start(compaction=Compaction(trigger, keep=("messages", 4)))
    reports = talk(chat, 30, changing=True)
    assert 4 <= len(compactions(api)) <= 8
    assert not api.failed
    assert [report.kept for report in reports if report.compacted] == [2] * len(compactions(api))
    assert max(request.input_tokens for request in api.requests) < 8_000
    assert api.last.thinking_kept == reports[-1].kept >= 2
    assert len(chat.messages) == 60


def test_the_block_comes_first_and_whole_after_a_restart(start, api, mode):
    chat = start(mode=mode, compaction=Compaction(("messages", 7), keep=("messages", 2)))
    talk(chat, 4)
    [block] = compactions(api)[0].response["content"]
    assert compactions(api)[0].body["messages"] == api.requests[2].body["messages"]
    assert chat.billed_input() > api.last.input_tokens + 1_500

    chat.save_and_load()
    chat.reconfigure(compaction=None)
    chat.ask()
    assert api.last.body["messages"][0] == {"role": "assistant", "content": [block]}
    assert "compact-2026-09-04" in api.last.betas
    assert (len(api.last.body["messages"]), api.last.thinking_kept) == (5, 2)


def test_a_summary_lands_inside_a_tool_loop(start, api):
    chat = start(tools=[tool("a")], compaction=Compaction(3_500))
    chat.ask("Go", call("a"))
    for _ in range(6):
        chat.run_tools(LONG, call("a"))
    sizes = [request.input_tokens for request in api.requests if request.kind == "message"]
    assert sizes[4] < sizes[3]
    assert all(request.thinking_kept == request.thinking_sent >= 1 for request in api.requests[1:])
    assert not api.failed


def test_it_doesnt_compact_on_every_call_when_the_kept_part_is_over_the_trigger(start, api):
    talk(start(compaction=Compaction(1_000, keep=("messages", 10))), 30)
    assert 2 <= len(compactions(api)) <= 5


@pytest.mark.parametrize("changing", [True, False])
def test_keeping_nothing_freezes_the_current_prompt_and_tools(start, api, changing):
    chat = start(compaction=Compaction(("messages", 7), keep=0))
    talk(chat, 3, changing=changing)
    chat.prompt, chat.tools = "New.", [tool("new")]
    assert chat.ask().compacted == 6
    assert (api.last.system, api.last.body["tools"]) == ("New.", [tool("new")])
    assert "TOPIC000" in api.last.text
    chat.ask()
    assert (api.last.thinking_kept, api.failed) == (1, [])


def test_own_system_messages_are_restated(start, api):
    chat = start(compaction=Compaction(("messages", 7), keep=("messages", 2)))
    chat.messages += [chat.user("Hi"), chat.system("Answer in French.")]
    chat.step()
    talk(chat, 4)
    assert compactions(api)
    assert api.last.instructions.count("Answer in French.") == 1


def test_a_system_message_stored_on_every_turn_doesnt_defeat_compaction(start, api):
    api.window = 10_000
    chat, notices = start(compaction=Compaction(3_000), capabilities={"window": 10_000}), set()
    for turn in range(150):
        chat.messages += [chat.user("Go on."), chat.system(f"Reminder {turn}. {LONG[:400]}")]
        notices.update(chat.step().notices)
    assert (api.failed, notices) == ([], {"system_messages_summarised"})
    assert api.last.instructions[-1].startswith("Reminder 149.")
    assert max(request.input_tokens for request in api.requests) < 5_000
    assert api.last.thinking_kept >= 1


def test_editing_a_summarised_message_retires_the_summary(start, api):
    chat = start(compaction=Compaction(("messages", 9), keep=("messages", 2)))
    chat.ask("Hello.")
    chat.ask("The key is SECRET123.")
    talk(chat, 4)
    assert "SECRET123" in api.last.text
    sent = len(api.requests)
    chat.set_text(2, "The key is gone.")
    with pytest.warns(ThinkingLostWarning):
        talk(chat, 2)
    assert "SECRET123" not in json.dumps([request.body for request in api.requests[sent:]])
    assert (len(compactions(api)), api.failed) == (2, [])


def test_editing_a_kept_message_leaves_the_summary_in_use(start, api):
    chat = start(compaction=Compaction(("messages", 13), keep=("messages", 4)))
    talk(chat, 7, changing=True)
    chat.set_text(10, "Edited.")
    with pytest.warns(ThinkingLostWarning):
        talk(chat, 1, changing=True)
    talk(chat, 1, changing=True)
    assert (len(compactions(api)), api.last.thinking_kept, api.failed) == (1, 2, [])


@pytest.mark.parametrize("upset", ["edit", "secret", "forget"])
@pytest.mark.parametrize("window_known", [True, False])
def test_a_transcript_three_windows_long_carries_on(start, api, upset, window_known, recwarn):
    api.window = 10_000
    chat = start(compaction=Compaction(7_000), capabilities={"window": 10_000} if window_known else None)
    talk(chat, 62, changing=True)
    if upset == "edit":
        chat.set_text(2, "TOPIC001 edited.")
    elif upset == "secret":
        chat.reconfigure(secret="another-secret-0123456789")
    else:
        chat.forget()
    talk(chat, 1, changing=True)
    assert "TOPIC001" in api.last.text
    failed = len(api.failed)
    talk(chat, 3, changing=True)
    assert len(api.failed) == failed
    assert api.last.thinking_kept >= 2


@pytest.mark.parametrize("failure", [None, Fault(500), Fault(400, "Something is off.")], ids=["empty", "500", "400"])
def test_a_failed_compaction_loses_nothing_and_backs_off(start, api, failure):
    chat = start(compaction=Compaction(("messages", 5), keep=("messages", 2)))
    chat.clients["client"] = chat.clients["client"].with_options(max_retries=0)
    chat.reconfigure()
    api.script_compaction(failure, failure)
    reports = talk(chat, 8)
    assert [turn for turn, report in enumerate(reports) if report.notices == ("compaction_failed",)] == [2, 4]
    assert [report.kept for report in reports] == [0, 1, 2, 3, 4, 5, 6, 1]


@pytest.mark.parametrize("where", ["vertex-anthropic", "gateway"])
def test_without_on_demand_compaction_an_ordinary_call_summarises(kind, where):
    api = FakeClaude(gateway=Gateway(refuses=["compaction"])) if where == "gateway" else FakeClaude(platform=where)
    chat = kind(api, tools=[tool("a")], compaction=Compaction(("messages", 7), keep=("messages", 2)))
    talk(chat, 3)
    with pytest.warns(ThinkingLostWarning, match="plain_summary"):
        report = chat.ask("Next.", "SUMMARY1", "An answer.")
    assert (report.compacted, report.lost) == (5, 1)
    talk(chat, 1)
    assert "SUMMARY1" in api.last.text
    assert "TOPIC000" not in api.last.text
    assert (api.last.thinking_kept, len(api.failed)) == (1, where == "gateway")


def test_a_summary_survives_a_detour_to_a_model_without_compaction(start, api, recwarn):
    chat = start(compaction=Compaction(("messages", 11), keep=("messages", 2)))
    talk(chat, 6, changing=True)
    chat.reconfigure(model="claude-haiku-4-5")
    talk(chat, 1, changing=True)
    assert "TOPIC000" in api.last.text
    chat.reconfigure(model="claude-opus-5-6")
    talk(chat, 1, changing=True)
    assert (api.last.thinking_kept, api.failed) == (2, [])


def test_a_block_that_the_api_no_longer_takes_goes_as_text(start, api):
    chat = start(compaction=Compaction(("messages", 11), keep=("messages", 2)))
    talk(chat, 6)
    with pytest.warns(ThinkingLostWarning):
        chat.ask("Hi", Fault(400, "Expired.", code="compaction_signature_invalid"), "An answer.")
    talk(chat, 1)
    assert api.last.body["messages"][0]["role"] == "user"
    assert "TOPIC000" in api.last.text
    assert (api.last.thinking_kept, len(api.failed)) == (1, 1)


@pytest.mark.parametrize("harsh", [[], ["compaction_after_drops"]])
def test_a_mismatch_during_compaction_is_recovered_from(start, api, harsh, recwarn):
    api.harsh = harsh
    chat = start()
    talk(chat, 3)
    for index in (1, 3, 5):
        chat.set_stored(index, None)
    chat.prompt += "A change."
    chat.reconfigure(compaction=Compaction(("messages", 7), keep=("messages", 2)))
    assert talk(chat, 1)[0].compacted == 5
    talk(chat, 6)
    assert api.last.thinking_kept >= 1
    assert not any(request.thinking_stale for request in api.requests)


def test_superseded_text_is_compacted_away_without_loss(start, api):
    chat = start(compaction=Compaction(500_000), on_prompt_change="append", capabilities={"clear_at": False})
    for turn in range(12):
        chat.prompt = chat.prompt.partition("Passage")[0] + f"Passage {turn}: " + "word " * 4_000
        chat.ask()
        assert_sees_current(chat)
    assert compactions(api)
    assert max(request.input_tokens for request in api.requests) < 45_000
    assert all(request.thinking_kept for request in api.requests[1:])


def test_threshold_compaction_round_trips_and_changes_are_restated(start, api, mode):
    edits = {
        "context_management": {
            "edits": [{"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}]
        }
    }
    chat = start(mode=mode)
    talk(chat, 3, changing=True, **edits)
    chat.ask("SECRET123 " + "word " * 41_000, **edits)
    block = api.last.response["content"][0]
    assert block["type"] == "compaction"
    chat.save_and_load()
    chat.ask(**edits)
    assert_sees_current(chat)
    talk(chat, 2, changing=True, **edits)
    assert any(block in message["content"] for message in api.last.body["messages"] if message["role"] == "assistant")
    assert (api.last.thinking_kept, api.failed) == (3, [])

    chat.set_text(6, "Gone.")
    with pytest.warns(ThinkingLostWarning):
        talk(chat, 1, **edits)
    assert "SECRET123" not in json.dumps(api.last.body)


def test_a_threshold_summary_is_content_when_its_record_doesnt_open(chat, api, recwarn):
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}
    chat.ask("SECRET123")
    chat.ask("word " * 41_000, context_management={"edits": [edit]})
    summary = api.last.response["content"][0]["content"]
    chat.reconfigure(secret="another-secret-0123456789")
    chat.ask()
    assert summary in api.last.text
    assert api.last.input_tokens < 5_000


def test_the_application_compacts_by_hand(chat, api):
    talk(chat, 3)
    kept, chat.messages = chat.messages[3:], chat.messages[:3]
    chat.step(compaction={"type": "summarize"})
    chat.messages = [chat.messages[-1], *kept]
    talk(chat, 2)
    assert (api.last.thinking_kept, api.failed) == (3, [])


def test_a_prompt_over_the_trigger_doesnt_cause_a_summary_on_every_other_call(start, api):
    chat = start(prompt="word " * 26_000, compaction=Compaction(30_000))
    for _ in range(20):
        chat.ask()
    assert (compactions(api), api.last.thinking_kept) == ([], 19)


def test_a_paused_turn_isnt_compacted(start, api):
    chat = start(tools=[{"type": "web_search_20250305", "name": "web_search"}])
    chat.ask()
    chat.prompt = "Refunds are forbidden."
    chat.ask()
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    chat.ask("Search", Reply([use], stop_reason="pause_turn"))
    api.script([{"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}, text("Done.")])
    assert chat.step(compaction=Compaction(("messages", 4), keep=("messages", 1))).compacted == 0
    assert_sees_current(chat)


@pytest.mark.parametrize("limit_known", [True, False])
def test_a_history_too_large_to_upload_is_compacted(start, api, limit_known):
    def small_gateway(request, call_next):
        if len(json.dumps(request.json)) > 20_000:
            api.script(Fault(413, "Request exceeds the maximum size."))
        return call_next(request)

    chat = start(prompt=None, compaction=Compaction(), capabilities={"body_limit": 20_000} if limit_known else None)
    chat.clients["client"] = chat.clients["client"].with_middleware(small_gateway)
    chat.reconfigure()
    for _ in range(25):
        chat.messages.append(chat.user(LONG))
        chat.step()
    assert len(compactions(api)) >= 2
    assert (not api.failed) == limit_known
    assert api.last.thinking_kept >= 1


def test_a_summary_that_had_to_go_as_text_stays_so(kind):
    home, away = FakeClaude(), FakeClaude(platform="vertex-anthropic")
    chat = kind(home, compaction=Compaction(("messages", 15), keep=("messages", 2)))
    talk(chat, 8)
    visitor = kind(away)
    visitor.messages = chat.messages
    with pytest.warns(ThinkingLostWarning, match="plain_summary"):
        talk(visitor, 1)
    talk(chat, 1)
    assert (home.last.thinking_kept, home.failed, away.failed) == (1, [], [])


def test_a_failure_names_its_cause_and_the_next_try_adapts(start, api):
    chat = start(compaction=Compaction(("messages", 5), keep=("messages", 2), instructions="Be brief."))
    api.script_compaction(None)
    assert talk(chat, 5)[2].compaction_error == "stop_reason max_tokens"
    first, second = (request.body for request in compactions(api))
    assert second["max_tokens"] == 2 * first["max_tokens"]
    assert second["compaction"]["instructions"].startswith("Be brief. Do not call any tool.")


def test_both_kinds_of_compaction_at_once_are_refused(start):
    with pytest.raises(ValueError, match="can't combine"):
        start(compaction=Compaction()).ask(context_management={"edits": [{"type": "compact_20260112"}]})


def gated(chat):
    """Holds each compaction request in the SDK's middleware until the returned event is set."""
    gate = threading.Event()

    def hold(request, call_next):
        if "compaction" in (request.json or {}):
            assert gate.wait(NEVER)
        return call_next(request)

    chat.clients["client"] = chat.clients["client"].with_middleware(hold)
    chat.reconfigure()
    return gate


def test_no_turn_waits_for_a_background_summary(start, api):
    chat = start(compaction=Compaction(("messages", 7), keep=("messages", 2), background=True))
    gate = gated(chat)
    reports = talk(chat, 6, changing=True)
    assert [report.notices for report in reports[3:]] == [("compaction_started",), (), ()]
    gate.set()
    wait_for_jobs()
    [report] = talk(chat, 1, changing=True)
    assert (report.compacted, report.kept, api.last.thinking_kept) == (5, 4, 4)
    assert (len(compactions(api)), api.failed) == (1, [])


def test_a_background_summary_that_gets_no_thread_fails_no_turn(start, api):
    chat = start(compaction=Compaction(("messages", 7), keep=("messages", 2), background=True))
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start new thread")):
        reports = talk(chat, 8)
    assert ([bool(report.compacted) for report in reports], JOBS.running()) == ([False] * 7 + [True], 0)


async def test_a_background_summary_under_asyncio(start, api):
    chat = start(mode="async", compaction=Compaction(("messages", 7), keep=("messages", 2), background=True))
    for _ in range(5):
        chat.messages.append(chat.user(LONG))
        report = await chat.astep()
        await await_jobs()
    assert (report.compacted, api.last.thinking_kept, api.failed) == (5, 2, [])


def test_background_jobs_that_die_with_their_event_loop_dont_let_the_context_grow(start, api):
    api.compaction_delay = NEVER
    chat = start(mode="async", compaction=Compaction(("messages", 7), keep=("messages", 2), background=True))
    reports = talk(chat, 4)
    api.compaction_delay = 0
    assert [report.compacted for report in reports + talk(chat, 1)] == [0, 0, 0, 0, 7]


def test_background_jobs_on_other_workers_dont_let_the_context_grow(start, api):
    chat = start(compaction=Compaction(("messages", 7), keep=("messages", 2), background=True))
    for _ in range(20):
        talk(chat, 1)
        wait_for_jobs()
        JOBS._jobs.clear()
    assert max(len(request.body["messages"]) for request in api.requests) <= 15


def test_a_background_job_that_is_refused_leads_to_a_step_down(start, api, recwarn):
    api.gateway = Gateway(refuses=["compaction"])
    chat = start(compaction=Compaction(("messages", 7), keep=("messages", 2), background=True))
    talk(chat, 4)
    wait_for_jobs()
    chat.messages.append(chat.user("Next."))
    assert chat.step().notices == ("compaction_started", "refused:compaction")
    wait_for_jobs()
    assert chat.ask().compacted == 7


def test_a_background_summary_of_an_adopted_history_doesnt_survive_forget(start, api):
    chat = start(prompt="The key is SECRET123.")
    talk(chat, 3)
    chat.forget()
    api.script_compaction("It was SECRET123.")
    background = Compaction(("messages", 7), keep=("messages", 2), background=True)
    talk(chat, 1, compaction=background)
    wait_for_jobs()
    chat.prompt = "No key."
    chat.forget()
    talk(chat, 1, compaction=background)
    assert "SECRET123" not in api.last.text


@pytest.mark.parametrize("upset", ["edit", "forget", "lost"])
def test_a_background_summary_is_dropped_unless_the_history_merely_grew(start, api, upset, recwarn):
    chat = start(compaction=Compaction(("messages", 7), keep=("messages", 2), background=True))
    api.script_compaction("STALE999")
    talk(chat, 4)
    wait_for_jobs()
    {"edit": lambda: chat.set_text(0, "Edited."), "forget": chat.forget, "lost": JOBS._jobs.clear}[upset]()
    assert talk(chat, 1)[0].compacted == 0
    wait_for_jobs()
    assert talk(chat, 1)[0].compacted == 7
    assert "STALE999" not in api.last.text
    assert not api.failed


@pytest.mark.parametrize(
    "arguments",
    [
        {"trigger": ("words", 5)},
        {"trigger": ("fraction", 1.5)},
        {"trigger": 0},
        {"trigger": []},
        {"trigger": True},
        {"keep": ("messages", -1)},
        {"keep": "all"},
        {"instructions": "x" * 20_000},
    ],
)
def test_a_bad_policy_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        Compaction(**arguments)


def test_a_reply_that_is_cut_short_is_no_summary(kind):
    api = FakeClaude(platform="vertex-anthropic")
    chat = kind(api, compaction=Compaction(("messages", 5), keep=("messages", 2)))
    talk(chat, 2)
    report = chat.ask("Next.", Reply("Half a summ", stop_reason="max_tokens"), "An answer.")
    assert (report.notices, report.kept) == (("compaction_failed",), 2)


def test_a_restart_to_an_equal_base_doesnt_send_a_summary_that_names_a_later_tool(kind):
    api = FakeClaude(platform="vertex")
    chat = kind(api, prompt="Be brief.", tools=[tool("first")], compaction=Compaction(("messages", 8), ("messages", 2)))
    chat.ask()
    chat.tools = [tool("first"), tool("later")]
    talk(chat, 4)
    assert api.last.body["messages"][0]["content"][0]["tool_changes"]
    assert api.last.thinking_kept == 1

    chat.tools, chat.prompt = [tool("first")], "Be brief.\nThe code is X12345."
    chat.reconfigure(compaction=None)
    chat.ask()
    chat.prompt = "Be brief."
    chat.reconfigure(on_prompt_change="restart")
    talk(chat, 3)
    assert ([seen.thinking_kept for seen in api.requests[-3:]], api.failed) == ([0, 1, 2], [])


def test_a_summary_from_before_a_restart_isnt_put_in_front_of_later_thinking(start, api):
    chat = start(compaction=Compaction(("messages", 8), ("messages", 2)))
    for day in ["Monday", "Tuesday", "Monday", "Monday", "Monday"]:
        chat.prompt = f"Today is {day}."
        talk(chat, 1)
    chat.messages.append(note := chat.system("The code is X12345."))
    talk(chat, 4)
    assert len(compactions(api)) == 2

    chat.messages.remove(note)
    chat.reconfigure(compaction=None)
    with pytest.warns(ThinkingLostWarning, match="text_removed"):
        talk(chat, 1)
    chat.reconfigure(compaction=Compaction(("messages", 8), ("messages", 2)))
    talk(chat, 1)
    assert (api.last.thinking_kept, api.failed) == (1, [])
