"""Each kind of change: what Claude gets, and how much thinking is kept."""

import json
from itertools import count, pairwise

import pytest

from keepthinking import PrefixMismatchError
from keepthinking.testing import call
from tests.behaviour.prompts.stories import is_sent, kept, losing, remind, turn, with_passages
from tests.chats import RULES, assert_sees_current, tool


def test_added_text_is_read_once_with_its_heading(start, api):
    chat = start(prompt=f"## Facts\n- Likes tea\n\n## Rules\n{RULES}")
    chat.ask()
    for fact in ("Has a cat", "Plays chess"):
        chat.prompt = chat.prompt.replace("\n\n## Rules", f"\n- {fact}\n\n## Rules")
        assert chat.ask().changes == ("prompt",)
        assert "## Facts" in api.last.instructions[-1]
    assert_sees_current(chat)
    assert [api.last.text.count(fact) for fact in ("Likes tea", "Has a cat", "Plays chess")] == [1, 1, 1]
    assert kept(api) == [0, 1, 2]


def test_a_corrected_value_is_a_plain_statement(start, api):
    chat = start(prompt=f"Today is Monday, and this is step 1.\n{RULES}")
    chat.ask()
    chat.prompt = f"Today is Tuesday, and this is step 2.\n{RULES}"
    chat.ask()
    assert api.last.instructions[-1] == "Corrected in the system prompt: Today is Tuesday, and this is step 2."
    assert kept(api) == [0, 1]


def test_a_removal_costs_only_the_thinking_that_had_the_text_in_view_and_only_once(start, api):
    minutes = count()

    def ask(*facts):
        chat.prompt = "\n".join([f"{RULES}\nFacts:", *facts, f"It is 10:{next(minutes):02}."])
        chat.ask()
        assert_sees_current(chat)

    chat = start()
    ask("- Likes tea")
    ask("- Likes tea")
    ask("- Likes tea", "- Has SECRET1")
    ask("- Likes tea", "- Has SECRET1", "- Has SECRET2")
    with losing():
        ask("- Likes tea", "- Has SECRET2")
    ask("- Likes tea", "- Has SECRET3")
    ask("- Likes tea")
    assert (kept(api), api.failed) == ([0, 1, 2, 3, 2, 3, 4], [])
    assert [seen.text.count("SECRET") for seen in api.requests[4:]] == [1, 1, 0]
    assert not is_sent("SECRET1", api.last)


def test_the_warning_names_append_and_raise_stops_before_sending(start, api):
    chat = start(prompt=with_passages("ALPHA1"), on_mismatch="raise")
    chat.ask()
    chat.prompt = with_passages("BRAVO2")
    with pytest.raises(PrefixMismatchError, match="on_prompt_change='append'"):
        chat.ask()
    assert len(api.requests) == 1


def test_append_keeps_all_thinking_and_nothing_piles_up(start, api):
    chat = start(on_prompt_change="append")
    for number in range(6):
        chat.prompt = with_passages(f"PASSAGE{number}")
        turn(chat)
    assert (kept(api), api.last.text.count("PASSAGE")) == (list(range(6)), 2)


def test_each_agent_has_its_own_thinking_and_cache_back(chat, api):
    agents = {"a": f"You are the front desk.\n{RULES}", "b": f"You are the billing clerk.\n{RULES.upper()}"}
    reports = []
    for name in "aabbab":
        chat.prompt, chat.tools = agents[name], [tool(name)]
        reports.append(chat.ask())
        assert (api.last.system.strip(), api.last.body["tools"][0]["name"]) == (agents[name].strip(), name)
        assert len(api.last.body["tools"]) == 1
    assert kept(api) == [0, 1, 0, 1, 2, 2]
    assert [report.changes for report in reports] == [(), (), ("handoff",), (), ("handoff",), ("handoff",)]
    assert [
        reports[4].cache_read_tokens >= reports[1].input_tokens,
        reports[5].cache_read_tokens >= reports[3].input_tokens,
    ] == [True, True]


def test_a_system_message_that_isnt_stored_is_for_its_request(chat, api):
    chat.messages.append(chat.user("Hello."))
    remind(chat, "Wrap up now.")
    chat.ask()
    assert (["Wrap up" in seen.text for seen in api.requests], kept(api)) == ([True, False], [0, 1])


def test_one_that_turns_out_to_be_stored_stays(chat, api):
    chat.messages += [chat.user("Hello."), chat.system("Answer in French.")]
    chat.step()
    for _ in range(3):
        chat.ask()
    assert ([seen.text.count("French") for seen in api.requests], kept(api)) == ([1] * 4, [0, 1, 2, 3])
    assert json.dumps(api.last.body).count("French") == 2


def test_tools_change_by_additions_and_removals(start, api):
    chat = start(tools=[tool("a")])
    chat.ask()
    chat.tools = [tool("b")]
    assert chat.ask().changes == ("tool_removed", "tool_added")
    assert (list(api.last.tools), kept(api)) == (["b"], [0, 1])


def test_a_change_of_effort_between_turns_keeps_the_cache(chat, api):
    efforts = ["high", "high", "low", "low", None, "max"]
    reports = [chat.ask(**{"output_config": {"effort": effort}} if effort else {}) for effort in efforts]
    assert [seen.effort for seen in api.requests] == [effort or "medium" for effort in efforts]
    assert [report.changes for report in reports[1:]] == [(), ("effort",), (), ("effort",), ("effort",)]
    assert all(now.cache_read_tokens >= before.input_tokens for before, now in pairwise(reports[1:]))
    assert kept(api) == list(range(6))


def test_within_a_tool_loop_the_effort_changes_by_its_parameter(start, api):
    chat = start(tools=[tool("a")])
    chat.ask("Go.", call("a"), output_config={"effort": "high"})
    chat.run_tools(output_config={"effort": "low"})
    assert (api.last.effort, kept(api)) == ("low", [0, 1])


def todos(step):
    return "\n".join(f"- [{'x' * (n < step % 5):1}] Look into TASK{step // 2 + n} with care" for n in range(5))


LONG_RUNS = {
    "a clock": (lambda turn, step: f"{RULES}The time is {9 + step // 60:02}:{step % 60:02}.", 0),
    "a step counter": (lambda turn, step: f"This is step {step} of 100.\n{RULES}", 0),
    "growing facts": (lambda turn, step: "Facts:\n" + "".join(f"- FACT{n}\n" for n in range(step)) + f"\n{RULES}", 0),
    "new passages": (lambda turn, step: with_passages(*(f"PASSAGE{turn}_{n}" for n in range(4)), words=80), 3),
    "a rewritten todo list": (lambda turn, step: f"{RULES}\nYour todo list:\n{todos(step)}\n\nWork through it.", 2),
}


@pytest.mark.parametrize(("prompt", "lost"), LONG_RUNS.values(), ids=LONG_RUNS)
def test_twenty_four_turns_of_three_steps(start, api, prompt, lost, recwarn):
    chat = start(tools=[tool("a")])

    def update():
        chat.prompt = prompt(len(api.requests) // 3, len(api.requests))

    for _ in range(24):
        turn(chat, 3, update)
    assert (kept(api), api.failed) == ([step - lost * (step >= lost) for step in range(72)], [])
    assert len([item for item in recwarn if "Thinking was lost" in str(item.message)]) == bool(lost)
    assert (api.last.text.count("PASSAGE") in (0, 4), api.last.text.count("TASK") in (0, 5)) == (True, True)
