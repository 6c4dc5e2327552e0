"""Histories stored by any release continue with all their thinking."""

import json

import pytest

from keepthinking.core.seal import VERSION
from keepthinking.testing import FakeClaude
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
