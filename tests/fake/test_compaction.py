import pytest

from keepthinking.testing import FakeClaude, Fault, call
from keepthinking.testing.api import betas
from tests.fake.chat import BOUND, DROP, Chat, add, assistant, refused, remove, result, system, tool, user

BETAS = [betas.BINDING, betas.ON_DEMAND, betas.INLINE_TOOLS]
SUMMARIZE = {"type": "summarize"}
THRESHOLD = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}


def test_kept_thinking_survives_one_compaction_after_another():
    chat = Chat(betas=BETAS, system="Base.").talk(4)
    seen = chat.compact(3)
    assert (seen.kind, seen.response["stop_reason"], seen.usage["input_tokens"]) == ("compaction", "compaction", 0)
    assert [entry["type"] for entry in seen.usage["iterations"]] == ["compaction"]
    assert chat.say().thinking_kept == 3
    chat.compact(3)
    assert chat.say().thinking_kept == 3
    assert "Question 0" not in chat.api.last.text


def test_the_block_may_open_the_first_kept_message():
    chat = Chat(betas=BETAS).talk(2)
    chat.compact(2)
    chat.messages[:2] = [user([*chat.messages[0]["content"], {"type": "text", "text": "Question 1."}])]
    assert chat.say().thinking_kept == 1


@pytest.mark.parametrize("changes", [{"system": "Other."}, {"tools": [tool("a")]}, {"model": "claude-opus-5"}])
def test_a_compaction_with_another_setup_breaks_kept_thinking(changes):
    chat = Chat(betas=BETAS).talk(2)
    chat.compact(1, **changes)
    assert chat.say(thinking=DROP).thinking_dropped == 2
    assert chat.say(thinking=DROP).thinking_kept == 1


def test_kept_turns_must_follow_the_range_and_differ_in_role():
    chat = Chat(betas=BETAS).talk(3)
    chat.compact(2)
    del chat.messages[1:3]
    with refused(BOUND):
        chat.say()
    chat.messages = []
    chat.say("Hi.", system("Note."))
    chat.compact(1)
    with refused("must follow a 'user' message"):
        chat.say()
    chat.messages = [user("One.")]
    chat.say("Two.")
    chat.compact(1)
    with refused(BOUND):
        chat.say()


def test_new_thinking_is_bound_to_its_summary():
    chat = Chat(betas=BETAS).talk(1)
    whole = list(chat.messages)
    chat.compact(2)
    chat.say(system="A free change.")
    assert chat.say(system="A free change.").thinking_kept == 1
    assert (
        chat.send([*whole, *chat.messages[1:], user("Hi.")], system="A free change.", thinking=DROP).thinking_kept == 0
    )


@pytest.mark.parametrize(("harsh", "kept"), [((), 1), (["compaction_after_drops"], 0)])
def test_harsh_compaction_after_drops(harsh, kept):
    chat = Chat(FakeClaude(harsh=harsh), betas=BETAS, thinking=DROP).talk(1)
    chat.body["system"] = "New."
    chat.say()
    chat.compact(3)
    assert chat.say().thinking_kept == kept


def test_the_block_carries_tool_changes_but_no_instructions():
    chat = Chat(betas=BETAS, tools=[tool("a"), tool("b")])
    chat.say("Hi.", system("Note.", remove("a"), add(tool("c"))))
    chat.compact(2)
    assert chat.messages[0]["content"][0]["tool_changes"] == [remove("a"), add(tool("c"))]
    seen = chat.say()
    assert (list(seen.tools), seen.instructions, seen.thinking_kept) == (["b", "c"], [], 1)


def test_either_beta_makes_a_summary_carry_the_tool_changes():
    chat = Chat(betas=[betas.ON_DEMAND, betas.TOOL_CHANGES], tools=[tool("a"), tool("b")])
    chat.say("Hi.", system(remove("a")))
    chat.compact(3)
    assert list(chat.say().tools) == ["b"]


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda messages: messages[0]["content"][0].update(content="Other."), "compaction_content_mismatch"),
        (lambda messages: messages[0]["content"][0].update(signature="AAAA"), "compaction_signature_invalid"),
        (lambda messages: messages[0]["content"][0].update(tool_changes=[]), "compaction_tool_changes_mismatch"),
        (lambda messages: messages.insert(0, user("Hi.")), "compaction_block_misplaced"),
        (lambda messages: messages.append(messages[0]), "compaction_block_ambiguous"),
    ],
)
def test_a_damaged_block_is_refused(damage, code):
    chat = Chat(betas=BETAS).talk(1)
    chat.compact(2)
    damage(chat.messages)
    with refused(code=code):
        chat.say()


def test_bad_compaction_requests():
    chat = Chat(betas=BETAS)
    chat.api.script(call("a"))
    chat.say()
    with refused(code="compaction_incomplete_turn"):
        chat.compact(2)
    with refused("stop_sequences"):
        chat.compact(1, stop_sequences=["x"])


def test_scripted_compactions_leave_the_replies_alone():
    chat = Chat(betas=BETAS).talk(1)
    chat.api.script("Next.")
    chat.api.script_compaction(Fault(529), None, "Short.")
    with refused(code="compaction_unavailable", status=529):
        chat.compact(2)
    assert chat.send(compaction=SUMMARIZE).response["content"] == []
    chat.compact(2, stream=True)
    assert [event["type"] for event in chat.answer[1:3]] == ["content_block_start", "content_block_stop"]
    seen = chat.say()
    assert (seen.text, seen.response["content"][1]["text"]) == ("Short.\nGo on.", "Next.")


def test_a_code_can_be_followed_through_summaries():
    chat = Chat(betas=BETAS)
    chat.say("My password is SECRET123, thank you.")
    for _ in range(2):
        chat.compact(len(chat.messages))
        seen = chat.say()
        assert "SECRET123" in seen.text
        assert "password" not in seen.text


def test_threshold_compaction_hides_what_came_before():
    chat = Chat(
        betas=[betas.THRESHOLD, betas.INLINE_TOOLS], tools=[tool("a")], context_management={"edits": [THRESHOLD]}
    )
    chat.say("Hi.", system("Note.", remove("a")))
    seen = chat.say("word " * 41_000)
    assert [block["type"] for block in seen.response["content"]] == ["compaction", "thinking", "text"]
    assert [entry["type"] for entry in seen.usage["iterations"]] == ["compaction", "message"]
    seen = chat.say()
    assert (seen.thinking_kept, seen.instructions, list(seen.tools)) == (1, [], ["a"])
    del chat.messages[:4]
    assert chat.say().thinking_kept == 2


def test_turns_put_back_behind_a_paused_compaction_lose_their_thinking():
    edits = {"edits": [{**THRESHOLD, "pause_after_compaction": True}]}
    chat = Chat(betas=[betas.THRESHOLD], context_management=edits).talk(1)
    seen = chat.say("word " * 41_000)
    assert seen.response["stop_reason"] == "compaction"
    assert chat.send().thinking_made == 1
    with refused(BOUND):
        chat.send([assistant(seen.response["content"]), *chat.messages[:2], user("Hi.")])


def test_context_editing_trims_what_claude_reads_without_breaking_thinking():
    chat = Chat(FakeClaude(rule=lambda seen: call("a")), betas=[betas.EDITING], tools=[tool("a")])
    seen = chat.say()
    clear = {"type": "clear_tool_uses_20250919", "trigger": {"type": "tool_uses", "value": 2}}
    chat.body["context_management"] = {"edits": [{**clear, "keep": {"type": "tool_uses", "value": 1}}]}
    for n in range(3):
        seen = chat.say([result(seen.response["content"][1]["id"], f"result {n} " * 50)])
    assert ["result 0" in seen.text, "result 1" in seen.text, "result 2" in seen.text] == [False, False, True]
    assert (seen.thinking_kept, seen.response["context_management"]["applied_edits"][0]["cleared_tool_uses"]) == (3, 2)


def test_clearing_thinking_keeps_the_last_turns():
    edit = {"type": "clear_thinking_20251015", "keep": {"type": "thinking_turns", "value": 1}}
    seen = Chat(betas=[betas.EDITING]).talk(3).say(context_management={"edits": [edit]})
    assert seen.thinking_kept == 1
    assert seen.response["context_management"]["applied_edits"] == [
        {"type": "clear_thinking_20251015", "cleared_thinking_turns": 2, "cleared_input_tokens": 600}
    ]
