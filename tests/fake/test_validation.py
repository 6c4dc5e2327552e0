import pytest

from keepthinking.testing import text
from keepthinking.testing.api import betas
from tests.fake.chat import ERROR, MARKER, Chat, add, assistant, refused, result, system, tool, user

ALL = [betas.BINDING, betas.INLINE_TOOLS, betas.CLEAR_AT, betas.EFFORT, betas.ON_DEMAND]
HI, OK = user("Hi."), assistant("Hello.")
CALL = {"type": "tool_use", "id": "t1", "name": "a", "input": {}}
LOW = system(output_config={"effort": "low"})
ONCE = {"clear_at": "next_user_message"}


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([], "at least one message"),
        ([system("A."), HI], "use the top-level 'system' parameter"),
        ([HI, OK, system("A.")], "must follow a 'user' message"),
        ([HI, OK, LOW, system("A.")], "must follow a 'user' message"),
        ([HI, system("A."), HI], "must precede an 'assistant' message"),
        ([HI, system()], "at least one block"),
        ([HI, system(CALL)], "text, tool_addition, and tool_removal blocks only"),
        ([HI, system(add(tool("a")), **ONCE)], "supports text blocks only"),
        ([HI, system(text("A.", cache_control=MARKER), **ONCE)], "cache_control is not permitted"),
        ([{**HI, **ONCE}], "only permitted on role 'system'"),
        ([HI, assistant([CALL]), HI], "without `tool_result` blocks"),
        ([HI, assistant([CALL]), user([text("A."), result("t1")])], "without `tool_result` blocks"),
        ([HI, assistant([CALL]), user([result("t1"), result("t1")])], "single result"),
        ([HI, OK, user([result("t1")])], "unexpected `tool_use_id`"),
        ([HI, *[assistant([CALL]), user([result("t1")])] * 2], "must be unique"),
        ([HI, assistant([]), HI], "non-empty content"),
        ([user([text("")])], "must be non-empty"),
        ([user(" ")], "non-whitespace"),
        ([HI, OK], "prefill"),
        ([user([text("A.", index=0)])], "text.index: Extra inputs are not permitted"),
        ([HI, assistant([{**CALL, "partial_json": ""}])], "partial_json: Extra inputs"),
        ([assistant([{"type": "compaction", "content": "A.", "text": None}]), HI], "compaction.text: Extra inputs"),
        ([assistant([{"type": "compaction", "content": "A.", "signature": None}]), HI], "signature: Extra inputs"),
        ([user([{"type": "image_url"}])], "Input tag 'image_url'"),
        ([user([{"type": "text"}])], "Field required"),
        (["Hi."], "valid dictionary"),
    ],
)
def test_bad_messages(messages, words):
    with refused(words):
        Chat(betas=ALL).send(messages)


@pytest.mark.parametrize(
    ("model", "body", "words"),
    [
        ("opus-5-6", {"temperature": 1}, "temperature"),
        ("opus-5-6", {"colour": 1}, "colour: Extra inputs"),
        ("opus-5-6", {"tools": [tool("a")], "tool_choice": {"type": "any"}}, "not supported for this model"),
        ("opus-5-6", {"thinking": {"type": "disabled"}}, '"thinking.type.disabled" is not supported'),
        ("sonnet-5-5", {"thinking": {"type": "disabled"}}, "To turn thinking off"),
        ("haiku-4-5", {"thinking": {"type": "adaptive"}}, "adaptive thinking is not supported"),
        ("haiku-5-5", {"thinking": {**ERROR, "type": "disabled"}}, "block_binding: Extra inputs"),
        ("sonnet-5", {"messages": [HI, system("A.")]}, "role 'system' is not supported"),
        ("fable-5", {"messages": [HI, LOW]}, "per-turn effort"),
        ("haiku-5-5", {"messages": [HI, LOW], "thinking": {"type": "disabled"}}, "effort cannot change"),
    ],
)
def test_what_a_model_refuses(model, body, words):
    with refused(words):
        Chat(model=f"claude-{model}", betas=ALL).send(**{"messages": [HI], **body})


@pytest.mark.parametrize(
    ("beta", "body", "words"),
    [
        (betas.BINDING, {"thinking": ERROR}, "block_binding: Extra inputs"),
        (betas.CLEAR_AT, {"messages": [HI, system("A.", **ONCE)]}, "clear_at: Extra inputs"),
        (betas.EFFORT, {"messages": [LOW, HI]}, "messages.0.output_config: Extra inputs"),
        (betas.INLINE_TOOLS, {"messages": [HI, system(add(tool("a")))]}, "Input tag 'tool_addition'"),
        (betas.ON_DEMAND, {"compaction": {"type": "summarize"}}, "requires anthropic-beta"),
        (betas.EDITING, {"context_management": {"edits": []}}, "context_management: Extra inputs"),
        ("advisor-tool-2026-03-01", {"tools": [{"type": "advisor_20260301", "name": "advisor"}]}, "Input tag"),
    ],
)
def test_a_feature_needs_its_beta(beta, body, words):
    body = {"messages": [HI], **body}
    assert Chat(betas=[beta]).send(**body).status == 200
    with refused(words):
        Chat(betas=[]).send(**body)


def test_a_turn_scoped_message_lasts_until_the_next_user_message():
    chat = Chat(betas=ALL, system="Base.")
    assert chat.say("Hi.", system("Stays."), system("Goes.", **ONCE)).instructions == ["Base.", "Stays.", "Goes."]
    seen = chat.say()
    assert (seen.instructions, seen.thinking_kept) == (["Base.", "Stays."], 1)
    assert "Goes." not in seen.text


def test_effort_waits_for_new_input():
    chat, loop = Chat(betas=ALL), [HI, assistant([CALL]), user([result("t1")]), LOW]
    assert chat.send([HI, LOW]).effort == "low"
    assert chat.send(loop).effort is None
    assert chat.send([*loop, OK, HI]).effort == "low"


def test_what_the_fake_returned_is_accepted_back():
    chat = Chat()
    chat.api.script([{"type": "hologram", "shape": [1]}, text("Look.", glow=True)])
    chat.say()
    assert chat.say().thinking_kept == 1


def test_a_prompt_beyond_the_window_is_refused():
    chat = Chat()
    chat.api.window = 100
    with refused("prompt is too long"):
        chat.say("word " * 100)


def test_an_unknown_model_is_not_found_unless_it_is_an_alias():
    chat = Chat(model="house-model")
    with refused("house-model", status=404):
        chat.say()
    chat.api.aliases["house-model"] = "claude-opus-5-6"
    assert chat.say().thinking_made == 1
