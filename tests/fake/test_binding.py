import pytest

from keepthinking.testing import FakeClaude, Reply, call, redacted_thinking, text, thinking
from keepthinking.testing.api import betas
from tests.fake.chat import BOUND, DROP, ERROR, MARKER, Chat, add, assistant, refused, result, system, tool, user


def tool_loop():
    chat = Chat(system="Be brief.", tools=[tool("a"), tool("b")])
    chat.api.script(call("a", x=1, y="z"))
    seen = chat.say("First.")
    chat.say([result(seen.response["content"][1]["id"])])
    return chat


HARMLESS = {
    "tool order": lambda chat: chat.body["tools"].reverse(),
    "system as a block": lambda chat: chat.body.update(system=[text("Be brief.", cache_control=MARKER)]),
    "edge whitespace": lambda chat: chat.messages[0].update(content=[text(" First.\n"), text(" ")]),
    "a whole float": lambda chat: chat.messages[1]["content"][1].update(input={"y": "z", "x": 1.0}),
    "a result as a block": lambda chat: chat.messages[2]["content"][0].update(content=[text("ok")]),
    "a deferred tool": lambda chat: chat.body["tools"].append(tool("c", defer_loading=True)),
    "other parameters": lambda chat: chat.body.update(tool_choice={"type": "none"}, output_config={"effort": "low"}),
}
BREAKING = {
    "system": (lambda chat: chat.body.update(system="Be  brief."), "The `system` prompt differs"),
    "a tool": (lambda chat: chat.body["tools"][0].update(description="New."), "The `tools` list differs"),
    "deferring": (lambda chat: chat.body["tools"][0].update(defer_loading=True), "The `tools` list differs"),
    "a question": (lambda chat: chat.messages[0].update(content="Second."), "first at `messages.0`"),
    "is_error": (lambda chat: chat.messages[2]["content"][0].update(is_error=False), "first at `messages.2`"),
    "a null": (lambda chat: chat.messages[1]["content"][1].update(toolset_name=None), "first at `messages.1`"),
    "an insertion": (lambda chat: chat.messages.insert(3, system("Note.")), "differs"),
    "a cut": (lambda chat: chat.messages.__delitem__(slice(1, 3)), "is missing from this request"),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_change_keeps_thinking(name):
    chat = tool_loop()
    HARMLESS[name](chat)
    assert chat.say().thinking_kept == 2


@pytest.mark.parametrize("name", BREAKING)
def test_an_edit_is_refused_with_its_cause(name):
    chat = tool_loop()
    edit, cause = BREAKING[name]
    edit(chat)
    with refused(BOUND):
        chat.say()
    assert cause in chat.api.last.mismatch
    assert chat.api.last.thinking_kept == 0


def test_an_empty_tool_list_and_a_split_message_are_differences():
    chat = Chat()
    chat.say([text("One."), text("Two.")])
    with refused(BOUND):
        chat.say(tools=[])
    chat.messages[:1] = [user("One."), user("Two.")]
    with refused(BOUND):
        chat.say()


def test_another_fake_accepts_the_signatures_and_gives_the_same_replies():
    first, second = Chat().talk(3), Chat().talk(3)
    assert first.messages == second.messages
    assert Chat().send([*first.messages, user("More.")]).thinking_kept == 3


def test_thinking_made_after_a_drop_is_valid():
    chat = Chat().talk(3)
    chat.messages[2] = user("Edited.")
    seen = chat.say(thinking=DROP)
    assert [entry["path"] for entry in seen.response["input_transformations"]] == [
        "messages.3.content.0",
        "messages.5.content.0",
    ]
    seen = chat.say(thinking=DROP)
    assert (seen.thinking_sent, seen.thinking_kept, seen.thinking_dropped) == (4, 2, 2)
    chat.strip(3, 5)
    assert chat.say(thinking=ERROR).thinking_kept == 3


def test_any_window_of_thinking_is_legal_but_not_a_gap_or_a_return():
    chat = Chat().talk(4)
    whole = list(chat.messages)
    chat.strip(1, 7)
    assert chat.say().thinking_kept == 2
    chat.messages[7] = whole[7]
    with refused("that preceded this one"):
        chat.say()
    chat.messages = list(whole)
    chat.strip(3)
    assert chat.say(thinking=DROP).thinking_dropped == 2
    assert chat.say(thinking=DROP).thinking_kept == 2


def test_harsh_gap_is_permanent():
    chat = Chat(FakeClaude(harsh=["gap_is_permanent"])).talk(3)
    chat.strip(3)
    chat.say(thinking=DROP)
    assert chat.say(thinking=DROP).thinking_dropped == 2
    chat.strip(5, 7, 9)
    assert chat.say().thinking_kept == 1


def test_harsh_dropped_predecessor():
    chat = Chat(FakeClaude(harsh=["dropped_predecessor"])).talk(2)
    chat.messages[2] = user("Edited.")
    chat.say(thinking=DROP)
    chat.strip(3)
    with refused("that preceded this one"):
        chat.say()


@pytest.mark.parametrize(("harsh", "dropped"), [((), 0), (["first_inline_tool"], 1)])
def test_harsh_first_inline_tool(harsh, dropped):
    chat = Chat(FakeClaude(harsh=harsh), betas=[betas.BINDING, betas.INLINE_TOOLS]).talk(1)
    assert chat.say("Use it.", system(add(tool("a"))), thinking=DROP).thinking_dropped == dropped


def test_an_unknown_option_value_is_named():
    with pytest.raises(ValueError, match="gap_is_permanent"):
        FakeClaude(harsh=[5])
    with pytest.raises(ValueError, match="bedrock-mantle"):
        FakeClaude().platform = "azure"


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda blocks: blocks[0].update(thinking="Other."), "cannot be modified"),
        (lambda blocks: blocks[0].update(signature=blocks[0]["signature"][:-4]), "Invalid `signature`"),
        (lambda blocks: blocks[0].update(signature=""), "Invalid `signature`"),
        (lambda blocks: blocks[1].update(data="é"), "Invalid `data`"),
        (lambda blocks: blocks.pop(0), "cannot be modified"),
        (lambda blocks: blocks.pop(1), "cannot be modified"),
    ],
)
def test_dropping_does_not_cure_damaged_thinking(damage, words):
    chat = Chat()
    chat.api.script([thinking("Hm."), redacted_thinking(), text("Yes.")])
    chat.say()
    assert chat.send([*chat.messages, user("More.")]).thinking_kept == 2
    damage(chat.messages[1]["content"])
    with refused(words):
        chat.say(thinking=DROP)
    assert BOUND not in chat.api.last.error


def test_an_old_account_reads_stale_thinking_on_a_lenient_model_only():
    api = FakeClaude(enforce=False)
    chat = Chat(api, "claude-opus-5-5").talk(1)
    seen = chat.say(system="New.")
    assert (seen.thinking_stale, seen.thinking_kept) == (1, 0)
    assert seen.response["input_transformations"][0]["type"] == "thinking_mismatch_allowed"
    with refused(BOUND):
        chat.say(system="New.", thinking=ERROR)
    with refused(BOUND):
        Chat(api, "claude-opus-7").talk(1).say(system="New.")
    assert Chat(api, "claude-opus-5").talk(1).say(system="New.", thinking=ERROR).thinking_kept == 1


def test_the_errors_index_skips_system_messages():
    chat = Chat()
    chat.say("Hello.", system("Note."))
    with refused("messages.1.content.0: Invalid"):
        chat.say(system="New.")
    assert chat.say(system="New.", thinking=DROP).response["input_transformations"][0]["path"] == "messages.2.content.0"


def test_a_model_switch_drops_thinking_for_that_request_only():
    chat = Chat(model="claude-fable-5-2").talk(2)
    seen = chat.say(model="us.anthropic.claude-opus-5-5-v1:0")
    assert {entry["reason"] for entry in seen.response["input_transformations"]} == {"model_binding_mismatch"}
    assert chat.say().thinking_kept == 3
    chat.api.account = "other"
    seen = chat.say()
    assert (seen.thinking_kept, seen.thinking_dropped) == (1, 3)
    assert seen.response["input_transformations"][0]["reason"] == "organization_binding_mismatch"


def test_changed_bytes_behind_a_url_break_thinking_and_a_new_url_does_not():
    chat = Chat()
    chat.api.urls = {"https://example.com/a": b"cat", "https://example.com/b": b"cat"}
    source = {"type": "url", "url": "https://example.com/a"}
    chat.say([{"type": "image", "source": source}])
    source["url"] = "https://example.com/b"
    assert chat.say().thinking_kept == 1
    chat.api.urls["https://example.com/b"] = b"dog"
    with refused(BOUND):
        chat.say()


def test_a_fallback_turn_goes_back_without_what_the_first_model_left():
    chat = Chat(model="claude-fable-5-2", betas=[betas.BINDING, *betas.FALLBACK]).talk(1)
    handover = {"type": "fallback", "from": {"model": "claude-fable-5-2"}, "to": {"model": "claude-opus-5-5"}}
    chat.api.script([thinking(), text("Well"), call("a"), handover, thinking(), text("Done.")])
    seen = chat.say(stream=True)
    assert (seen.response["model"], seen.response["stop_reason"]) == ("claude-opus-5-5", "end_turn")
    assert chat.answer[0]["message"]["input_transformations"] == []
    assert chat.answer[-2]["input_transformations"][0]["reason"] == "model_binding_mismatch"
    with refused("must be omitted"):
        chat.say()
    blocks = chat.messages[-1]["content"]
    chat.messages[-1] = assistant([blocks[1], *blocks[3:]])
    assert chat.say().thinking_kept == 2


def test_a_paused_turn_is_resumed_without_a_user_message():
    chat = Chat()
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    chat.api.script(Reply([search], "pause_turn"), [found, thinking(), text("Found.")])
    chat.say()
    with refused("without a corresponding result"):
        chat.say()
    chat.messages.append(assistant(chat.send().response["content"]))
    assert chat.say().thinking_kept == 2


def test_a_token_count_runs_the_check_and_leaves_dropped_thinking_out():
    chat = Chat().talk(1)
    request = {"model": "claude-opus-5-6", "messages": chat.messages, "betas": chat.betas}
    count = chat.client.beta.messages.count_tokens
    with refused(BOUND):
        count(**request, system="Four")
    assert count(**request).input_tokens - count(**request, system="Four", thinking=DROP).input_tokens == 299


def test_a_batch_drops_unless_it_asks_for_the_error():
    chat = Chat().talk(1)
    params = {"model": "claude-opus-5-6", "max_tokens": 9, "system": "New.", "messages": [*chat.messages, user("Hi.")]}
    batches = chat.client.beta.messages.batches
    items = [{"custom_id": "a", "params": params}, {"custom_id": "b", "params": {**params, "thinking": ERROR}}]
    batch = batches.create(requests=items, betas=chat.betas)
    assert batches.retrieve(batch.id).processing_status == "ended"
    assert [line.result.type for line in batches.results(batch.id)] == ["succeeded", "errored"]
    assert (chat.api.requests[-2].kind, chat.api.requests[-2].thinking_dropped) == ("batch", 1)
