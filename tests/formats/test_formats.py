"""Histories stored by any release continue with all their thinking."""

import json
from datetime import date

import pytest

from keepthinking import Compaction
from keepthinking.core.seal import VERSION
from keepthinking.testing import FakeClaude, call, text, thinking
from tests.behaviour.prompts.stories import ask_and_prune
from tests.chats import CHATS, LangChainChat, assert_sees_current, tool
from tests.formats.make import FOLDER, STORIES


def test_the_current_format_has_fixtures():
    assert len(list((FOLDER / VERSION).glob("*.json"))) == 2 * (len(STORIES) + 1)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.json")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_history_continues(path):
    stored = json.loads(path.read_text(encoding="utf-8"))
    kind = next(kind for kind in CHATS if kind.name == stored["framework"])
    chat = kind(
        api := FakeClaude(), prompt=stored["prompt"], tools=stored["tools"], scope="a-user", on_mismatch="raise"
    )
    chat.messages = kind.load(stored["messages"])
    assert chat.report().kept > 0

    assert chat.ask().changes == ()
    assert api.last.thinking_kept == stored["thinking"] >= 2
    chat.prompt, chat.tools = chat.prompt + "\nA new line.", [tool("new")]
    chat.ask()
    assert (api.last.thinking_kept, api.failed) == (stored["thinking"] + 1, [])
    assert_sees_current(chat)


def of_format_1(kind):
    """Its first question isn't ASCII, and the formats hash such text in different ways."""
    stored = json.loads((FOLDER / "kt1" / f"{kind.name}-changes.json").read_text(encoding="utf-8"))
    chat = kind(FakeClaude(), prompt=stored["prompt"], tools=stored["tools"], scope="a-user", on_mismatch="raise")
    chat.messages = kind.load(stored["messages"])
    return chat, chat.api, stored


in_both = pytest.mark.parametrize("kind", CHATS, ids=lambda kind: kind.name)


@in_both
def test_a_record_of_format_2_doesnt_depend_on_the_format_of_earlier_ones(kind):
    chat, api, _ = of_format_1(kind)
    last = len(chat.messages) - 1
    chat.ask("Ça va?", on_prompt_change="restart", on_mismatch="recover")
    chat.ask("Encore.")
    chat.set_stored(last, None)
    assert (chat.ask("Et voilà.").lost, api.last.thinking_kept) == (0, 2)


@in_both
def test_replies_of_format_1_keep_their_thinking_behind_a_new_pruned_summary(kind):
    chat, api, _ = of_format_1(kind)
    for _ in range(3):
        ask_and_prune(chat)
        assert chat.report().lost == 0
    assert (chat.text(chat.messages[0]).startswith("Summary"), api.last.thinking_kept >= 2) == (True, True)


@in_both
@pytest.mark.parametrize("value", [{1: "a"}, date(2027, 1, 2), float("nan"), "\ud83d", 2**70], ids=ascii)
def test_a_digest_is_the_same_once_storage_has_made_a_value_plain(kind, value):
    chat, arguments = kind(api := FakeClaude(), tools=[tool("a")]), {"query": "café", "more": value}
    example = chat.calling("c1", "a")
    (example.tool_calls[0]["args"] if kind is LangChainChat else example.blocks[0].tool_kwargs).update(arguments)
    chat.messages += [chat.user("An example."), example, chat.result("c1", "Done."), chat.assistant("Done.")]
    chat.ask()
    chat.messages = chat.load(json.loads(json.dumps(chat.dump(), default=str)))
    chat.ask()
    assert api.last.thinking_kept == 1


@in_both
@pytest.mark.parametrize("mode", ["call", "stream"])
def test_half_a_character_in_a_call_costs_no_thinking(kind, mode):
    chat = kind(api := FakeClaude(), tools=[tool("a")], mode=mode)
    chat.ask("Go.", [thinking("Voilà."), call("a", query="café \ud83d")])
    chat.run_tools()
    assert api.last.thinking_kept == 1


@in_both
def test_a_history_of_both_formats_can_be_summarised_and_forked(kind):
    chat, api, stored = of_format_1(kind)
    for _ in range(3):
        chat.ask("Ça va?", [thinking("Voilà."), text("Très bien.")])
        chat.save_and_load()
    assert api.last.thinking_kept == stored["thinking"] + 2

    chat.ask("Déjà vu.", compaction=Compaction(("messages", 9), keep=("messages", 10)))
    assert (chat.report().compacted > 0, api.last.thinking_kept) == (True, 5)
    chat.ask("Encore.")
    assert (api.last.thinking_kept, api.failed) == (6, [])

    del chat.messages[4:]
    for _ in range(2):
        chat.ask("À nouveau.")
    assert (api.last.thinking_kept, api.failed) == (5, [])
