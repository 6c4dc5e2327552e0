"""Each platform gets all that it supports, and a refusal counts for one credential."""

import os
import warnings

import pytest

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.testing import FakeClaude, Fault, Gateway, Reply, text
from tests.chats import assert_sees_current, tool
from tests.histories.kit import assert_goes_on
from tests.llama_index import kit

BEDROCK = pytest.mark.parametrize("platform", ["bedrock", "bedrock-mantle"])
POLICY = Compaction(("messages", 7), keep=("messages", 4))


def changed_tools(chat):
    for names in ("ab", "a", "ac"):
        chat.tools = list(map(tool, names))
        chat.ask()
    return chat


@pytest.mark.parametrize("platform", ["bedrock", "bedrock-mantle", "vertex"])
def test_tool_changes_and_a_summary_of_them_keep_thinking(kind, platform):
    chat = changed_tools(kind(api := FakeClaude(platform=platform)))
    assert api.last.thinking_kept == 2
    chat.ask()
    assert chat.ask(compaction=POLICY).compacted == 5
    assert api.last.body["messages"][0]["content"][0]["tool_changes"]
    assert_goes_on(chat, kept=3)
    assert_sees_current(chat)
    assert api.failed == []


@BEDROCK
def test_a_change_of_effort_keeps_the_cache(kind, platform):
    chat = kind(api := FakeClaude(platform=platform), tools=[tool("a")])
    for effort in ("low", "high"):
        report = chat.ask(output_config={"effort": effort})
    assert (api.last.effort, report.changes, report.kept, report.cache_read_tokens > 0) == (
        "high",
        ("effort",),
        1,
        True,
    )


@BEDROCK
def test_what_is_refused_is_tried_once(kind, platform):
    chat = kind(api := FakeClaude(platform=platform, gateway=Gateway(refuses=["tool_changes", "compaction"])))
    with pytest.warns(ThinkingLostWarning, match="unsupported_change"):
        changed_tools(chat)
    with pytest.warns(ThinkingLostWarning, match="plain_summary"):
        assert chat.ask("Go.", "A summary.", "So.", compaction=POLICY).compacted
    assert_goes_on(chat, kept=1)
    assert len(api.failed) == 2


@BEDROCK
def test_if_kept_thinking_doesnt_survive_there_the_conversation_recovers(kind, platform):
    chat = changed_tools(kind(FakeClaude(platform=platform, harsh="compaction_on_bedrock")))
    with pytest.warns(ThinkingLostWarning, match="api_mismatch"):
        chat.ask(compaction=POLICY)
    assert_goes_on(chat, kept=1)


@pytest.mark.parametrize(
    "error", ["compaction block content does not match its signature", "invalid signature in compaction block"]
)
def test_a_summary_that_bedrock_rejects_goes_as_text(kind, error):
    chat = changed_tools(kind(api := FakeClaude(platform="bedrock")))
    chat.ask(compaction=POLICY)
    with pytest.warns(ThinkingLostWarning, match="plain_summary"):
        chat.ask("Go.", Fault(400, error), "So.")
    assert_goes_on(chat, kept=1)
    assert "Summary of the earlier" in api.last.text


def test_where_instructions_are_refused_an_ordinary_call_follows_them(kind):
    chat = changed_tools(kind(api := FakeClaude(platform="bedrock")))
    api.script_compaction(Fault(400, "compaction.instructions is not available on this platform"))
    with pytest.warns(ThinkingLostWarning, match="plain_summary"):
        report = chat.ask("Go.", "Short.", "So.", compaction=Compaction(("messages", 7), instructions="Be short."))
    assert (report.notices, "Be short." in api.requests[-2].question) == (("refused:summary_instructions",), True)


def test_bedrocks_words_for_too_long_start_a_summary(kind):
    chat = kind(api := FakeClaude(platform="bedrock", window=6_000), model="claude-haiku-4-5", compaction=Compaction())
    for _ in range(8):
        chat.messages.append(chat.user("word " * 800))
        chat.step()
    assert {seen.error for seen in api.failed} == {"Input is too long for requested model."}


@pytest.mark.parametrize("other", [{"api_key": "another" * 8}, {"default_headers": {"X-Gateway-Key": "another"}}])
def test_a_refusal_is_remembered_for_that_credential_alone(start, api, other):
    api.gateway = Gateway(refuses="block_binding")
    start().ask()
    api.gateway, second = None, start()
    second.clients = {"client": api.client(**other)}
    second.reconfigure()
    for chat, sends_it in ((second, True), (start(mode="async"), False)):
        chat.ask()
        assert ("thinking" in api.last.body) == sends_it


def test_a_pause_is_resumed_with_its_token(api):
    details = {"stop_details": {"type": "pause_turn", "resumption": {"type": "available", "token": "T"}}}
    api.script(Reply(text("So far"), "pause_turn", fields=details), "Done.")
    kit.claude(api).chat([kit.user("Go.")], resumption={"type": "enabled"}, betas=["resumption-2026-10-08"])
    assert (api.last.body["resumption"], api.last.thinking_kept) == ({"type": "enabled", "token": "T"}, 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_process_doesnt_wait_for_its_parents_summary(start, api):
    chat = start(compaction=Compaction(("messages", 5), keep=("messages", 2), background=True))
    api.compaction_delay = 3
    for _ in range(3):
        report = chat.ask()
    assert report.notices == ("compaction_started",)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        status = 1
        try:
            chat.api = FakeClaude()  # the parent's may have been locked at the fork
            chat.api._in_process_url = api.base_url
            chat.clients = {"client": chat.api.client()}
            chat.reconfigure()
            status = int("compaction_started" not in chat.ask().notices)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
