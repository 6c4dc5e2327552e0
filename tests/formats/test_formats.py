"""Histories stored by any release continue with all their thinking."""

import json

import pytest

from keepthinking import Compaction
from keepthinking.core.seal import VERSION
from keepthinking.testing import FakeClaude, text, thinking
from tests.chats import CHATS, assert_sees_current, tool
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


@pytest.mark.parametrize("kind", CHATS, ids=lambda kind: kind.name)
def test_a_history_of_both_formats_can_be_summarised_and_forked(kind):
    """The formats hash text that isn't ASCII in different ways."""
    stored = json.loads((FOLDER / "kt1" / f"{kind.name}-changes.json").read_text(encoding="utf-8"))
    options = {"prompt": stored["prompt"], "tools": stored["tools"], "scope": "a-user", "on_mismatch": "raise"}
    chat = kind(api := FakeClaude(), **options)
    chat.messages = kind.load(stored["messages"])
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
