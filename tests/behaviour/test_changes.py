"""Prompts, the application's own system messages and tools change, and the wire only grows."""

import json

import numpy
import pytest

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.testing import Reply, call, text, thinking
from tests.chats import RULES, LangChainChat, assert_sees_current, tool


def appended(api):
    return [message["content"] for message in api.last.body["messages"] if message["role"] == "system"]


def assert_only_grew(api):
    for before, after in zip(api.requests, api.requests[1:], strict=False):
        assert after.body["messages"][: len(before.body["messages"])] == before.body["messages"]
        assert (after.body.get("system"), after.body.get("tools")) == (
            before.body.get("system"),
            before.body.get("tools"),
        )


def test_midnight_passes_and_a_tool_arrives(start, api, mode):
    chat = start(mode=mode, prompt=RULES + "Today is Monday.", tools=[tool("a")])
    chat.ask("Hello", call("a"))
    chat.prompt = RULES + "Today is Tuesday."
    assert chat.run_tools().changes == ("prompt",)
    chat.tools.append(tool("b"))
    report = chat.ask()

    assert (report.kept, report.lost, report.changes, report.retries) == (2, 0, ("tool_added",), 0)
    assert api.last.thinking_kept == 2
    assert not api.failed
    assert {r.body["thinking"]["block_binding"]["prefix_mismatch_behavior"] for r in api.requests} == {"error"}
    assert "Rule 3" not in json.dumps(appended(api))
    assert_sees_current(chat)
    assert_only_grew(api)


def test_append_sends_a_mostly_new_prompt_whole_and_withdraws_a_removed_one(start, api):
    chat = start(on_prompt_change="append")
    chat.ask()
    chat.prompt = "You handle refunds."
    chat.ask()
    assert "\nYou handle refunds.\n" in api.last.instructions[-1]
    assert_sees_current(chat)
    chat.prompt = None
    chat.ask()
    assert api.last.thinking_kept == 2
    assert_sees_current(chat)


def test_a_prompt_arrives_late(start, api):
    chat = start(prompt=None)
    chat.ask()
    chat.prompt = "Be brief."
    chat.ask()
    assert "system" not in api.last.body
    assert api.last.thinking_kept == 1
    assert_sees_current(chat)


def test_restart_sends_only_the_new_prompt_for_good(start, api):
    chat = start(prompt="Agent A knows the code ALPHA77.", on_mismatch="raise")
    chat.ask()
    chat.ask()
    chat.prompt = "Agent B."
    report = chat.ask(on_prompt_change="restart")
    assert [(loss.cause, loss.blocks) for loss in report.losses] == [("restart", 2)]
    assert chat.ask().lost == 0
    assert api.last.thinking_kept == 1

    chat.reconfigure(on_mismatch="recover")
    chat.set_text(2, "An edit from before the restart.")
    with pytest.warns(ThinkingLostWarning):
        chat.ask()
    assert all("ALPHA77" not in json.dumps(request.body) for request in api.requests[2:])


def test_superseded_text_is_bounded(start, api):
    chat = start(on_prompt_change="append", capabilities={"clear_at": False})
    with pytest.warns(ThinkingLostWarning, match="superseded_limit") as caught:  # noqa: PT031
        for turn in range(12):
            chat.prompt = RULES + f"Passage {turn}: " + "word " * 4_000
            chat.ask()
            assert_sees_current(chat)
    [warned] = [item.message for item in caught if item.category is ThinkingLostWarning]
    assert max(request.input_tokens for request in api.requests) < 42_000
    assert (warned.report.lost, api.last.thinking_kept) == (7, 4)


def test_a_model_that_may_ignore_updates_at_each_step_gets_a_restart(start, api):
    chat = start(model="claude-sonnet-5-5", tools=[tool("a")])
    chat.ask("Go", call("a"))
    chat.prompt += "Step 1."
    assert chat.run_tools("ok", call("a")).kept == 1
    chat.prompt += "\nStep 2."
    with pytest.warns(ThinkingLostWarning, match="tool_step_changes"):
        assert chat.run_tools().lost == 2
    assert api.last.system == chat.prompt
    assert not appended(api)


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-opus-5", "claude-haiku-4-5"])
def test_without_bound_thinking_the_request_is_plain(start, api, model):
    chat = start(model=model, tools=[tool("a")])
    chat.ask()
    chat.prompt, chat.tools = "Another prompt.", [tool("b")]
    chat.ask()
    assert (api.last.system, api.last.body["tools"], appended(api)) == ("Another prompt.", [tool("b")], [])
    assert "thinking" not in api.last.body
    assert not api.last.betas


def test_nothing_is_frozen_until_claude_thinks(chat, api):
    chat.ask("Hi", Reply("No thought.", think=False))
    chat.prompt = "The second."
    chat.ask()
    assert (api.last.system, appended(api)) == ("The second.", [])
    chat.prompt = "The third."
    chat.ask("Hi", Reply("No thought.", think=False))
    chat.ask()
    assert (api.last.system, api.last.thinking_kept) == ("The second.", 1)
    assert_sees_current(chat)


def test_own_system_message_moves_to_a_legal_place_and_stays(chat, api):
    chat.ask()
    chat.messages.append(chat.system("Answer in French."))
    chat.ask()
    chat.ask()
    roles = [message["role"] for message in api.last.body["messages"]]
    assert roles == ["user", "assistant", "user", "system", "assistant", "user"]
    assert api.last.thinking_kept == 2
    assert_only_grew(api)


def test_own_system_message_sent_once_lapses(chat, api):
    chat.ask()
    chat.messages += [chat.user("Go"), chat.system("Wrap up now.")]
    assert chat.step().changes == ("system_message",)
    assert api.last.instructions[1:] == ["Wrap up now."]
    del chat.messages[-2]
    assert chat.ask().changes == ()
    assert api.last.instructions[1:] == []
    assert chat.ask().changes == ()
    assert api.last.thinking_kept == 3
    assert_only_grew(api)


def test_the_latest_of_two_own_system_messages_wins(chat, api):
    for language in ["French", "English", "French"]:
        chat.messages = [message for message in chat.messages if chat.text(message) != f"Use {language}."]
        chat.messages += [chat.user("Hi"), chat.system(f"Use {language}.")]
        chat.step()
    assert (api.last.instructions[-2:], api.last.thinking_kept) == (["Use English.", "Use French."], 2)


def test_removing_a_repeated_system_message_puts_the_one_before_it_back_in_force(chat, api):
    for language in ["French", "English", "French"]:
        chat.messages += [chat.user("Hi"), chat.system(f"Use {language}.")]
        chat.step()
    del chat.messages[-2]
    chat.ask()
    assert chat.ask().changes == ()
    assert (api.last.instructions[-1], api.last.thinking_kept) == ("Use English.", 4)


def test_a_clients_own_search_names_a_tool_that_is_bound_only_now(api):
    chat = LangChainChat(api, tools=[tool("find")])
    chat.ask("Go", call("find"))
    chat.tools.append(tool("a", defer_loading=True))
    chat.run_tools([{"type": "tool_reference", "tool_name": "a"}], call("a"))
    chat.run_tools()
    assert (list(api.last.tools), api.last.thinking_kept, api.failed) == (["find", "a"], 2, [])


def test_append_withdraws_a_message_without_quoting_it_and_restates_one_that_stays(start, api):
    chat = start(on_prompt_change="append")
    chat.messages += [chat.system("Go."), chat.system("Stay."), chat.user("Hi")]
    chat.messages.insert(0, chat.user("Hello."))
    chat.step()
    assert len(appended(api)) == 1  # as the stock class sends them
    del chat.messages[1]
    assert chat.ask().changes == ("withdrawal", "system_message")
    *earlier, withdrawal, restated = api.last.instructions[1:]
    assert (earlier, restated, api.last.thinking_kept) == (["Go.", "Stay."], "Stay.", 1)
    assert "no longer apply" in withdrawal


def test_own_system_messages_join_the_prompt_where_none_can_be_sent(start, api):
    chat = start(model="claude-sonnet-4-6", prompt="First.")
    chat.messages += [chat.user("Hi"), chat.system("Second.")]
    chat.step()
    assert api.last.instructions == ["First.", "Second."]
    assert not appended(api)


def test_tools_are_filtered_reordered_and_reworded(chat, api):
    a, b, c = tool("a"), tool("b"), tool("c")
    steps = [
        ([a, b], ()),
        ([b, c], ("tool_removed", "tool_added")),
        ([a, b], ("tool_removed", "tool_added")),
        ([b, a], ()),
        ([b, tool("a", "Reworded.")], ("tool_added",)),
        ([], ("tool_removed", "tool_removed")),
        ([a, c], ("tool_added", "tool_added")),
    ]
    for turn, (chat.tools, changes) in enumerate(steps):
        assert chat.ask().changes == changes
        assert api.last.thinking_kept == turn
        assert_sees_current(chat)
    assert not api.failed
    assert_only_grew(api)


def test_the_first_tool_arrives_late(chat, api):
    chat.ask()
    chat.tools = [tool("a")]
    chat.ask("Go", call("a"), tool_choice={"type": "auto"})
    chat.run_tools()
    assert "tools" not in api.last.body
    assert api.last.thinking_kept == 2


def test_a_call_to_a_withdrawn_tool_has_a_name_that_no_tool_has(start, api, mode):
    chat = start(mode=mode, tools=[tool("wipe"), tool("b")])
    chat.ask()
    chat.tools = [tool("b")]
    chat.ask("Go", [thinking(), call("wipe"), thinking(), call("b")])
    assert [name for _, name in chat.calls(chat.messages[-1])] == ["wipe__unavailable", "b"]
    chat.run_tools("No such tool.")
    assert api.last.body["messages"][-2]["content"] == api.requests[-2].response["content"]
    assert api.last.thinking_kept == 3


def test_deferred_tools_come_and_go(chat, api):
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    betas = {"betas": ["advanced-tool-use-2025-11-20"]}
    found = [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": search["name"], "input": {"pattern": "a"}},
        {
            "type": "tool_search_tool_result",
            "tool_use_id": "srvtoolu_1",
            "content": {
                "type": "tool_search_tool_search_result",
                "tool_references": [{"type": "tool_reference", "tool_name": "a"}],
            },
        },
        text("Found."),
    ]
    chat.tools = [search, tool("a", defer_loading=True), tool("b", defer_loading=True)]
    chat.ask("Find", found, **betas)
    chat.tools = [search, tool("a", defer_loading=True), tool("c", defer_loading=True)]
    assert chat.ask(**betas).changes == ()
    assert [entry["name"] for entry in api.last.body["tools"]] == [search["name"], "a", "c"]

    chat.tools[1] = tool("a", "Reworded.", defer_loading=True)
    chat.ask(**betas)
    assert api.last.tools["a"]["description"] == "Reworded."
    del chat.tools[1]
    chat.ask(**betas)
    assert list(api.last.tools) == [search["name"]]
    assert api.last.thinking_kept == 3

    chat.prompt = "A fresh start, in a history that still mentions the tool."
    chat.ask(on_prompt_change="restart", **betas)
    chat.tools.append(tool("a", defer_loading=True))
    chat.ask(**betas)
    assert (list(api.last.tools), api.last.thinking_kept, api.failed) == ([search["name"]], 1, [])


def test_a_dated_tool_keeps_its_beta_after_removal(chat, api):
    chat.tools = [tool("a"), {"type": "web_fetch_20250910", "name": "web_fetch"}]
    chat.ask(betas=["web-fetch-2025-09-10"])
    chat.tools = [tool("a")]
    chat.ask()
    assert "web-fetch-2025-09-10" in api.last.betas
    assert (list(api.last.tools), api.last.thinking_kept) == (["a"], 1)


def test_changes_wait_for_a_paused_turn(start, api, mode):
    search = {"type": "web_search_20250305", "name": "web_search"}
    chat = start(mode=mode, tools=[search])
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    chat.ask("Search", Reply([use], stop_reason="pause_turn"))
    chat.prompt += "A change."
    api.script(
        [{"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}, thinking(), text("Done.")]
    )
    assert chat.step().notices == ("change_waiting",)
    assert chat.ask().changes == ("prompt",)
    assert api.last.thinking_kept == 2
    assert not api.failed
    assert_sees_current(chat)


def test_a_forced_tool_is_asked_for_in_words(start, api):
    chat = start(tools=[tool("a")])
    chat.ask("Go", call("a"), tool_choice={"type": "tool", "name": "a"})
    assert api.last.body["tool_choice"] == {"type": "auto"}
    assert api.last.instructions[-1] == 'Respond by calling the "a" tool, not in text alone.'
    assert chat.run_tools().changes == ()
    assert api.last.instructions[1:] == []
    assert api.last.thinking_kept == 1


def test_a_tool_that_is_forced_on_each_turn_is_asked_for_each_time(start, api):
    chat = start(tools=[tool("a")], on_prompt_change="restart")
    for _ in range(3):
        chat.ask("Go", call("a"), tool_choice={"type": "any"})
        assert api.last.body["messages"][-1]["role"] == "system"
        chat.run_tools()
    assert api.last.thinking_kept == 5


def test_forcing_a_tool_doesnt_turn_off_thinking_with_a_budget(start, api):
    chat = start(model="claude-haiku-4-5", tools=[tool("a")])
    chat.ask("Go", call("a"), tool_choice={"type": "any"}, thinking={"type": "enabled", "budget_tokens": 1024})
    assert api.last.thinking_made == 1


def test_forcing_a_tool_that_isnt_bound_is_an_error(start):
    with pytest.raises(ValueError, match="'typo', which isn't one"):
        start(tools=[tool("a")]).ask(tool_choice={"type": "tool", "name": "typo"})


def test_selecting_tools_for_each_turn_never_piles_up(chat, api):
    tools = [tool(f"tool_{n}", "word " * 200) for n in range(30)]
    for turn in range(70):
        chat.tools = [tools[(5 * turn + n) % 30] for n in range(5)]
        chat.ask()
    assert api.last.thinking_kept == 69
    assert_sees_current(chat)

    chat.ask(compaction=Compaction(("messages", 20), keep=("messages", 10)))
    for _ in range(2):
        chat.tools = [tools.pop()]
        chat.ask(compaction=Compaction(("messages", 20), keep=("messages", 2)))
    assert (sum(request.kind == "compaction" for request in api.requests), api.failed) == (1, [])
    assert_sees_current(chat)


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-opus-5-6"])
def test_a_tool_whose_definition_has_left_the_wire_isnt_run_either(start, model):
    chat = start(model=model, tools=[tool("wipe"), tool("b")])
    chat.ask()
    chat.prompt, chat.tools = "Another agent.", [tool("b")]
    chat.ask("Go", call("wipe"), on_prompt_change="restart")
    assert [name for _, name in chat.calls(chat.messages[-1])] == ["wipe__unavailable"]


def test_text_but_no_tool_change_follows_a_pause_that_ends_in_a_result(start, api):
    chat = start(tools=[{"type": "web_search_20250305", "name": "web_search"}])
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    result = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    chat.ask("Search", Reply([use, result], stop_reason="pause_turn"))
    chat.prompt, chat.tools = chat.prompt + "A change.", [*chat.tools, tool("a")]
    api.script("Done.")
    assert chat.step().changes == ("prompt",)
    assert chat.ask().changes == ("tool_added",)
    assert (api.last.thinking_kept, api.failed) == (2, [])


def test_values_from_numpy_are_sent_as_the_values_they_are(start, api):
    chat = start(tools=[tool("a", numpy.str_("From an array."))])
    chat.ask()
    assert api.last.tools["a"]["description"] == "From an array."


def test_own_cache_marker_goes_on_the_frozen_tools(start, api):
    marker = {"type": "ephemeral"}
    chat = start(tools=[tool("a"), tool("b", cache_control=marker)])
    chat.ask()
    chat.tools = [tool("a"), tool("c", cache_control=marker)]
    chat.ask()
    assert api.last.body["tools"] == [tool("a"), tool("b", cache_control=marker)]
    assert api.last.thinking_kept == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_mismatch": "ignore"}, "on_mismatch"),
        ({"prompt_cache": "2h"}, "prompt_cache"),
        ({"compaction": 1000}, "compaction"),
        ({"secret": "short"}, "at least 16"),
        ({"capabilities": {"prefix": True}}, "no entry 'prefix'"),
        ({"capabilities": {"platform": "azure"}}, "must be one of"),
    ],
)
def test_a_bad_option_is_named(start, options, message):
    with pytest.raises(ValueError, match=message):
        start(**options)


def test_two_tools_with_one_name_are_refused_before_sending(start, api):
    chat = start(tools=[tool("a"), tool("a", "Another.")])
    with pytest.raises(ValueError, match="'a' is given more than once"):
        chat.ask()
    assert not api.requests
