import pytest

from keepthinking.testing import FakeClaude, text
from keepthinking.testing.api import betas
from tests.fake.chat import BOUND, Chat, add, refused, remove, system, tool, user

SERVER = {"type": "url", "name": "wiki", "url": "https://example.com/mcp"}
TOOLSET = {"type": "mcp_toolset", "mcp_server_name": "wiki"}


def test_tools_change_by_value_without_loss():
    chat = Chat(betas=[betas.INLINE_TOOLS], tools=[tool("a"), tool("b")]).talk(1)
    seen = chat.say("Now.", system(add(tool("c")), remove("a"), add(tool("b", "New."))))
    assert seen.tools == {"b": tool("b", "New."), "c": tool("c")}
    seen = chat.say("Again.", system(add("a"), add(tool("c"))))
    assert (set(seen.tools), seen.thinking_kept) == ({"a", "b", "c"}, 2)


def test_a_deferred_tool_is_frozen_once_it_is_named():
    chat = Chat(betas=[betas.TOOL_CHANGES], tools=[tool("a")]).talk(1)
    chat.body["tools"].append(tool("b", defer_loading=True))
    assert chat.say("Now.", system(add("b"))).tools == {"a": tool("a"), "b": tool("b")}
    with refused("Input tag 'tool_definition'"):
        chat.say("Now.", system(add(tool("c"))))
    chat.body["tools"][1]["description"] = "New."
    with refused("messages.3.content.0: Invalid"):
        chat.say()


def test_a_search_offers_the_tool_that_it_finds():
    chat = Chat(tools=[{"type": "tool_search_tool_bm25_20251119", "name": "search"}, tool("b", defer_loading=True)])
    found = {
        "type": "tool_search_tool_search_result",
        "tool_references": [{"type": "tool_reference", "tool_name": "b"}],
    }
    chat.api.script(
        [
            {"type": "server_tool_use", "id": "s1", "name": "search", "input": {}},
            {"type": "tool_search_tool_result", "tool_use_id": "s1", "content": found},
            text("Found."),
        ]
    )
    assert list(chat.say().tools) == ["search"]
    assert list(chat.say().tools) == ["search", "b"]
    chat.body["tools"][1]["description"] = "New."
    with refused(BOUND):
        chat.say()


@pytest.mark.parametrize(
    ("changes", "body", "words", "code"),
    [
        ([add("z")], {}, "not defined", "tool_reference_unresolved"),
        ([add({"type": "web_search_20250305", "name": "a"})], {}, "another kind", "tool_name_conflict"),
        ([add(tool("z", "x" * 4_200_000))], {}, "too many", "available_tools_limit_exceeded"),
        ([remove("a"), remove("a")], {}, "already removed", None),
        ([add("a")], {}, "already available", None),
        ([remove("a")], {"tool_choice": {"type": "tool", "name": "a"}}, "absent from the final", None),
        (["Note."], {"tools": [tool("a", defer_loading=True)]}, "All tools cannot be deferred", None),
        (["Note."], {"tools": [tool("a"), tool("a")]}, "unique", None),
    ],
)
def test_bad_tool_changes(changes, body, words, code):
    chat = Chat(model="claude-haiku-5-5", betas=[betas.INLINE_TOOLS], tools=[tool("a")])
    with refused(words, code):
        chat.send([user("Hi."), system(*changes)], **body)


def mcp_chat(beta):
    api = FakeClaude(mcp_tools={"wiki": [tool("read")]})
    return Chat(api, betas=[beta, betas.INLINE_TOOLS], mcp_servers=[SERVER], tools=[TOOLSET])


def test_an_unpinned_mcp_list_that_changes_breaks_thinking():
    chat = mcp_chat("mcp-client-2025-11-20").talk(2)
    assert list(chat.api.last.tools) == ["mcp:wiki"]
    chat.api.mcp_tools["wiki"].append(tool("write"))
    with refused("The `tools` list differs"):
        chat.say()


def test_a_listing_pins_the_list_and_so_does_a_copy_of_it():
    chat = mcp_chat("mcp-client-2026-09-15").talk(1)
    chat.api.mcp_tools["wiki"].append(tool("write"))
    listing = chat.messages[1]["content"][0]
    assert listing == {"type": "mcp_tool_listing", "mcp_server_name": "wiki", "tools": [tool("read")]}
    assert [block["type"] for block in chat.say().response["content"]] == ["thinking", "text"]
    assert chat.say(tools=[{**TOOLSET, "tools": listing["tools"]}]).thinking_kept == 2


def test_an_mcp_server_can_join_late():
    chat = mcp_chat("mcp-client-2026-09-15")
    chat.body.update(mcp_servers=[], tools=[tool("a")], tool_choice={"type": "none"})
    chat.say()
    chat.body["mcp_servers"] = [SERVER]
    with refused("not referenced by any `mcp_toolset`"):
        chat.say()
    chat.say("Now.", system(add(TOOLSET)))
    seen = chat.say()
    assert (list(seen.tools), seen.thinking_kept) == (["a", "mcp:wiki"], 2)
    with refused("not defined in `mcp_servers`", "tool_reference_unresolved"):
        chat.say(mcp_servers=[])
