"""Removed text stays gone through summaries, pruning, pauses, other models, gateways and the first record format."""

import json
import re

import pytest
from llama_index.core.llms import ChatMessage
from llama_index.core.prompts import ChatPromptTemplate

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.testing import FakeClaude, Fault, Gateway, call
from tests.behaviour.prompts.stories import (
    PAUSE,
    RESUMED,
    SEARCH,
    ask_and_prune,
    is_sent,
    kept,
    losing,
    remind,
    summaries,
    turn,
    with_passages,
)  # fmt: skip
from tests.chats import RULES, LangChainChat, LlamaIndexChat, assert_sees_current, tool
from tests.formats.make import FOLDER
from tests.waits import wait_for_jobs

SOON = Compaction(("messages", 7), keep=("messages", 2))


def with_a_changing_part(chat):
    chat.prompt = with_passages("ALPHA1")
    chat.ask()
    chat.prompt = with_passages("BRAVO2")
    with losing():
        chat.ask()
    return chat


def test_a_similar_new_line_doesnt_hide_a_removed_one(start, api):
    chat = start(prompt=f"{RULES}Facts:\n- Has diabetes")
    chat.ask()
    chat.prompt += "\n- Has children"
    chat.ask()
    chat.prompt = f"{RULES}Facts:\n- Has children"
    with losing():
        chat.ask()
    assert not is_sent("diabetes", api.last)


def test_a_prompt_of_one_line(start, api):
    chat = start(prompt="You are a support assistant. Answer from this: ALPHA1 is on the second floor.")
    chat.ask()
    chat.prompt = "You are a support assistant. Answer from this: the shop BRAVO2 opens at nine."
    with losing():
        chat.ask()
    chat.prompt = "You are a support assistant. Answer from this: nothing is known of CHARLIE3."
    turn(chat)
    assert (kept(api), "ALPHA1" in api.last.text, "BRAVO2" in api.last.text) == ([0, 0, 1], False, False)


def test_a_system_message_that_moved_and_then_left_is_gone(chat, api):
    chat.messages += [chat.user("Hello."), chat.system("The card is SECRET1.")]
    chat.step()
    chat.ask()
    chat.messages += [chat.user("Go on."), chat.messages.pop(1)]
    chat.step()
    del chat.messages[-2]
    with losing():
        chat.ask()
    assert ("SECRET1" in api.last.text, api.last.thinking_kept) == (False, 1)


def test_a_reminder_before_the_question_costs_thinking_once(chat, api):
    def ask(number):
        chat.messages += [chat.system(f"REMINDER{number}"), chat.user("Go on.")]
        chat.step()
        del chat.messages[-3]
        assert api.last.text.count("REMINDER") == 1

    chat.ask()
    ask(1)
    with losing():
        ask(2)
    ask(3)
    ask(4)
    assert kept(api) == [0, 1, 1, 2, 3]


def test_a_rewind_sends_the_tool_changes_that_it_took_back(start, api):
    chat = start(tools=[tool("a"), tool("b")])
    chat.ask()
    chat.prompt, chat.tools = f"{RULES}The card is SECRET1.", [tool("a"), tool("c")]
    chat.ask("Go.", call("c"))
    chat.run_tools()
    chat.prompt = RULES
    with losing():
        turn(chat)
    assert (kept(api), api.failed, is_sent("SECRET1", api.last)) == ([0, 1, 2, 1], [], False)


def test_a_rewind_past_a_tool_that_a_search_found_and_that_has_left(api):
    chat = LangChainChat(api, tools=[tool("find")])
    chat.ask()
    chat.prompt = f"{RULES}The card is SECRET1."
    chat.ask("Go.", call("find"))
    chat.tools.append(tool("a", defer_loading=True))
    chat.run_tools([{"type": "tool_reference", "tool_name": "a"}])
    chat.prompt, chat.tools = RULES, [tool("find")]
    with losing():
        turn(chat)
    turn(chat)
    assert (api.failed, is_sent("SECRET1", api.last), api.last.thinking_kept >= 1) == ([], False, True)


def test_a_part_that_has_stopped_changing_is_sent_once_and_cached(chat, api):
    with_a_changing_part(chat)
    chat.prompt = with_passages("CHARLIE3", words=200)
    reports = [chat.ask() for _ in range(8)]
    assert json.dumps(api.last.body).count("CHARLIE3") <= 5
    assert (api.last.text.count("CHARLIE3"), api.last.thinking_kept) == (1, 8)
    assert reports[-1].cache_read_tokens >= reports[-2].input_tokens

    chat.prompt = with_passages("DELTA4")
    with losing():
        turn(chat)
    assert 3 <= api.last.thinking_kept < 8
    assert "CHARLIE3" not in api.last.text


def test_the_cleared_copies_are_bounded(start, api):
    chat = start(on_prompt_change="append")
    with losing("superseded_limit"):
        for number in range(30):
            chat.prompt = with_passages(f"PASSAGE{number}", words=8_000)
            turn(chat)
    assert max(seen.size for seen in api.requests) < 2_300_000


def test_known_passages_lose_nothing_from_the_first_call(api):
    chat = LlamaIndexChat(api, prompt=None)
    template = ChatPromptTemplate([ChatMessage(f"{RULES}\nSources:\n{{context_str}}", role="system")])
    for name in ("ALPHA1", "BRAVO2", "CHARLIE3"):
        chat.messages[: bool(chat.messages)] = chat.model._get_messages(template, context_str=f"{name} is here.")
        chat.ask()
        assert (api.last.text.count(" is here."), name in api.last.text) == (1, True)
    assert kept(api) == [0, 1, 2]


def test_on_sonnet_a_changing_part_is_used_until_a_tool_is_called(start, api):
    chat = with_a_changing_part(start(model="claude-sonnet-5-5", tools=[tool("a")]))
    chat.prompt = with_passages("CHARLIE3")
    turn(chat, 3)
    assert [seen.body["messages"][-1]["role"] for seen in api.requests[-3:]] == ["system", "system", "user"]
    chat.prompt = with_passages("DELTA4")
    with losing():
        turn(chat, 2)
    assert (kept(api), "CHARLIE3" in api.last.text) == ([0, 0, 1, 2, 3, 2, 3], False)


def test_haiku_takes_a_change_at_each_step(start, api):
    chat = start(model="claude-haiku-5-5", tools=[tool("a")])
    turn(chat, 4, lambda: setattr(chat, "prompt", f"{RULES}Step {len(api.requests)}."))
    assert kept(api) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "gateway", [Gateway(strips_betas=True), Gateway(refuses="betas"), Gateway(refuses="system_messages")], ids=str
)
def test_where_no_message_can_be_cleared_each_removal_is_a_fresh_start(start, api, gateway):
    api.gateway, chat = gateway, start(prompt=with_passages("PASSAGE0"))
    chat.ask()
    for number in range(1, 4):
        chat.prompt = with_passages(f"PASSAGE{number}")
        with losing():
            turn(chat)
        assert json.dumps(api.last.body).count("PASSAGE") == 1
        chat.ask()
    assert kept(api) == [0, 0, 1, 0, 1, 0, 1]


def test_a_gateway_that_refuses_clear_at_gets_a_plain_reminder(chat, api):
    chat.ask()
    chat.messages.append(chat.user("Go on."))
    api.script(Fault(400, "messages.3.clear_at: Extra inputs are not permitted"))
    assert remind(chat, "Wrap up now.").notices == ("refused:clear_at",)
    assert (api.last.body["messages"][-1].keys(), api.last.thinking_kept) == ({"role", "content"}, 1)
    with losing():
        chat.ask()
    assert (is_sent("Wrap up", api.last), api.last.thinking_kept) == (False, 1)


def test_a_gateway_that_refuses_effort_in_a_message_gets_the_parameter(chat, api):
    chat.ask(output_config={"effort": "high"})
    api.script(Fault(400, "messages.3.output_config: Extra inputs are not permitted"))
    assert chat.ask(output_config={"effort": "low"}).notices == ("refused:message_effort",)
    chat.ask(output_config={"effort": "high"})
    assert ([seen.body["output_config"]["effort"] for seen in api.requests[2:]], kept(api)) == (
        ["low", "high"],
        [0, 1, 2],
    )


def test_a_paused_turn_keeps_its_changing_part_unless_text_leaves_it(start, api):
    chat = with_a_changing_part(start(tools=[SEARCH]))
    chat.ask("Search.", PAUSE)
    api.script(RESUMED)
    assert chat.step().notices == ()
    assert_sees_current(chat)

    chat.messages.pop()
    chat.prompt = with_passages("CHARLIE3")
    api.script(RESUMED)
    with losing():
        chat.step()
    assert_sees_current(chat)
    assert (kept(api), api.failed, is_sent("BRAVO2", api.last)) == ([0, 0, 1, 2, 0], [], False)


def test_text_that_leaves_during_a_detour_is_gone_on_return(start, api):
    chat = start(prompt=f"{RULES}The card is SECRET1.")
    chat.ask()
    chat.prompt = RULES
    chat.reconfigure(model="claude-sonnet-4-6")
    with pytest.warns(UserWarning, match="model_binding_mismatch"):
        chat.ask()
    chat.reconfigure(model="claude-opus-5-6")
    with losing():
        chat.ask()
    assert not any(is_sent("SECRET1", seen) for seen in api.requests[1:])


@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-sonnet-4-6"])
@pytest.mark.parametrize("where", ["prompt", "system message"])
def test_a_summary_that_saw_removed_text_is_retired(start, api, where, model, recwarn):
    chat = start(model=model, compaction=SOON, prompt=RULES + "The card is SECRET1." * (where == "prompt"))
    chat.ask()
    chat.messages += [chat.system("The card is SECRET1.")] * (where != "prompt")
    api.script_compaction("They spoke of SECRET1.")
    for _ in range(4):
        chat.ask("TOPIC11")
    assert "They spoke of SECRET1." in api.last.text

    chat.prompt, chat.messages = RULES, [message for message in chat.messages if chat.role(message) != "system"]
    first = len(api.requests)
    for _ in range(2):
        turn(chat)
    assert not any(is_sent("SECRET1", seen) for seen in api.requests[first:])
    assert ("TOPIC11" in api.last.text, api.failed) == (True, [])


def test_a_summary_stays_when_the_removed_text_came_after_it(start, api):
    chat = start(compaction=Compaction(("messages", 9), keep=("messages", 2)))
    for _ in range(5):
        chat.ask()
    chat.prompt += "The card is SECRET1."
    chat.ask()
    chat.prompt = RULES
    with losing():
        chat.ask()
    assert (len(summaries(api)), kept(api)[-3:], is_sent("SECRET1", api.last)) == (1, [1, 2, 2], False)


def test_a_summary_stays_when_a_model_takes_the_system_messages_in_its_prompt(start, api):
    chat = start(compaction=SOON)
    chat.messages += [chat.user("Hello."), chat.system("Be brief.")]
    chat.step()
    for _ in range(3):
        chat.ask()
    chat.reconfigure(model="claude-haiku-4-5")
    with pytest.warns(ThinkingLostWarning) as caught:
        report = chat.ask()
    assert ("text_removed" in str(caught[0].message), report.compacted, len(summaries(api))) == (False, 0, 1)
    assert ("Be brief." in api.last.system, "Hello." in api.last.text, api.failed) == (True, False, [])


def test_and_when_the_next_model_takes_them_as_messages_again(start, api):
    chat = start(model="claude-sonnet-5", compaction=SOON)
    chat.messages += [chat.user("Hello."), chat.system("The card is SECRET1.")]
    chat.step()
    api.script_compaction("They spoke of SECRET1.")
    for _ in range(3):
        chat.ask()
    chat.reconfigure(model="claude-opus-5-6", compaction=None)
    turn(chat)
    assert (kept(api), "They spoke of SECRET1." in api.last.text) == ([0, 1, 2, 1, 2], True)
    del chat.messages[1]
    with losing():
        turn(chat)
    assert not is_sent("SECRET1", api.last)


def test_a_summary_is_written_without_the_changing_part(start, api):
    chat = with_a_changing_part(start(compaction=SOON))
    chat.ask()
    with losing():
        turn(chat)
    assert ["BRAVO2" in seen.text for seen in summaries(api)] == [False]
    chat.prompt = with_passages("CHARLIE3")
    turn(chat)
    assert (len(summaries(api)), kept(api), "BRAVO2" in api.last.text) == (1, [0, 0, 1, 0, 1], False)


def test_after_a_summary_a_value_that_is_back_as_it_was_first_is_current(start, api):
    chat = start(compaction=Compaction(("messages", 9), keep=("messages", 4)))
    for day in ["Monday", "Tuesday", "Wednesday", "Thursday", "Monday"]:
        chat.prompt = f"{RULES}Today is {day}."
        turn(chat)
    assert (len(summaries(api)), api.last.thinking_kept, "Thursday" in api.last.text) == (1, 2, True)


def test_a_background_summary_that_saw_removed_text_isnt_used(start, api):
    chat = start(compaction=Compaction(SOON.trigger, SOON.keep, background=True), prompt=f"{RULES}The card is SECRET1.")
    api.script_compaction("They spoke of SECRET1.")
    assert [chat.ask().notices for _ in range(4)][-1] == ("compaction_started",)
    wait_for_jobs()
    chat.prompt, first = RULES, len(api.requests)
    with losing():
        chat.ask()
    wait_for_jobs()
    assert chat.ask().compacted > 0
    assert not any(is_sent("SECRET1", seen) for seen in api.requests[first:])


def test_a_threshold_summary_that_saw_removed_text_is_retired(start, api):
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}
    chat = start(prompt=f"{RULES}The card is SECRET1.")
    chat.ask()
    chat.ask("word " * 41_000, context_management={"edits": [edit]})
    summary = api.last.response["content"][0]["content"]
    chat.ask()
    assert summary in api.last.text
    chat.prompt = RULES
    with losing():
        turn(chat)
    turn(chat)
    assert (is_sent(summary, api.last), api.last.thinking_kept, api.failed) == (False, 1, [])


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
def test_a_summary_for_pruning_reads_no_passage_that_has_left(chat, api):
    with_a_changing_part(chat)
    for number in range(18):
        first, name = len(api.requests), ["ALPHA1", "BRAVO2", "BRAVO2", "CHARLIE3"][number % 4]
        chat.prompt = with_passages(name)
        ask_and_prune(chat)
        chat.save_and_load()
        assert {found for seen in api.requests[first:] for found in re.findall(r"(\w+) says: ", seen.text)} == {name}
        assert len(api.requests) > first + 1 or api.last.thinking_kept == kept(api)[-2] + 1
    assert (len(summaries(api)) >= 3, api.failed, len(chat.messages) < 12) == (True, [], True)


def test_pruning_keeps_the_thinking_behind_a_changing_part_that_is_still_current(chat, api):
    with_a_changing_part(chat)
    for _ in range(8):
        ask_and_prune(chat)
        chat.save_and_load()
    assert (len(summaries(api)) >= 2, min(kept(api)[2:]), api.failed) == (True, 1, [])


def test_pruning_keeps_thinking_that_the_api_has_accepted_without_its_record(api):
    chat = LangChainChat(api)
    for _ in range(2):
        ask_and_prune(chat)
    chat.set_stored(1, None)
    for _ in range(3):
        ask_and_prune(chat)
    assert (len(summaries(api)), kept(api), api.failed) == (1, [0, 1, 2, 2, 3], [])


def test_pruning_by_one_agent_costs_the_others_thinking_and_shows_it_no_prompt(chat, api):
    front, back = f"You are the front desk. Greet visitors.\n{RULES}", f"You are the billing clerk. SECRET1\n{RULES}"
    for chat.prompt in (back, back, front, front, back):
        chat.ask("word " * 200)
    chat.prompt = front
    ask_and_prune(chat)
    assert not is_sent("SECRET1", summaries(api)[0])
    chat.prompt = back
    with losing("pruned_by_another_agent"):
        turn(chat)
    turn(chat)
    assert (api.last.thinking_kept, api.failed) == (1, [])


@pytest.mark.parametrize("story", ["changes", "compacted", "pruned"])
def test_a_removal_from_a_thread_of_the_first_format(kind, story):
    stored = json.loads((FOLDER / "kt1" / f"{kind.name}-{story}.json").read_text(encoding="utf-8"))
    chat = kind(api := FakeClaude(), prompt=stored["prompt"], tools=stored["tools"], scope="a-user")
    chat.messages = kind.load(stored["messages"])
    chat.prompt = chat.prompt.replace(RULES.splitlines(keepends=True)[7], "")
    with losing():
        turn(chat)
    turn(chat)
    assert (kept(api), api.failed) == ([0, 1], [])
    assert not any(is_sent(words, api.last) for words in ("Rule 7:", "Monday", "Once only"))


def test_a_summary_whose_tools_were_lost_with_a_record_goes_as_text(start, api, recwarn):
    """The thinking behind it is then invalid, so giving it up is no needless loss."""
    chat = start(compaction=SOON)
    chat.ask()
    chat.tools = [tool("a")]
    for _ in range(3):
        chat.ask()
    signed = api.last.body
    chat.set_stored(1, None)
    chat.reconfigure(compaction=None)
    chat.ask()
    assert "tool_changes" in signed["messages"][0]["content"][0]
    assert ("compaction" in json.dumps(api.last.body["messages"][0]), api.last.thinking_sent, api.failed) == (
        False,
        0,
        [],
    )
    assert_sees_current(chat)
