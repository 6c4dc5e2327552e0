"""State travels with the messages, sealed."""

import base64
import json

import pytest

from keepthinking import ThinkingLostWarning
from keepthinking.sending import secrets
from tests.chats import SECRET, assert_sees_current, tool

OTHER = "another-secret-0123456789"


def with_changed_prompt(chat, **arguments):
    chat.prompt, chat.tools = "The vault code is VAULT123.", [tool("open_vault")]
    chat.ask(**arguments)
    chat.prompt += "\nThe second vault code is VAULT456."
    chat.ask(**arguments)
    return chat


def test_a_front_end_learns_nothing_of_the_prompt_or_tools(chat):
    with_changed_prompt(chat)
    sealed = [base64.urlsafe_b64decode(chat.stored(index).split(".")[1] + "==") for index in (1, 3)]
    assert "vault" not in json.dumps(chat.dump()).lower() + str(sealed).lower()


def test_a_record_holds_no_conversation_text_and_is_small(chat):
    for turn in range(40):
        chat.ask(f"QUESTION{turn}", f"ANSWER{turn}")
    opened = json.dumps([secrets.sealer_for((SECRET,), None, "").open(chat.stored(index)) for index in range(1, 80, 2)])
    assert "Rule 7" in opened
    assert "QUESTION" not in opened
    assert "ANSWER" not in opened
    assert max(len(chat.stored(index)) for index in range(3, 80, 2)) < 300


@pytest.mark.parametrize(
    ("before", "after"),
    [({}, {"secret": OTHER}), ({"scope": "user-1"}, {"scope": "user-2"}), ({"scope": "user-1"}, {"scope": None})],
)
def test_a_record_from_another_secret_or_scope_has_no_effect(start, api, before, after):
    chat = with_changed_prompt(start(**before))
    chat.reconfigure(**after)
    chat.prompt, chat.tools = "A public prompt.", []
    with pytest.warns(ThinkingLostWarning, match="secret or scope changed"):
        assert chat.ask().notices == ("secret_or_scope_changed",)
    assert chat.ask().notices == ()
    assert "vault" not in json.dumps([request.body for request in api.requests[2:]]).lower()
    assert api.last.thinking_kept == 1


def test_the_scope_defaults_to_the_requests_user(chat, api):
    with_changed_prompt(chat, extra_body={"metadata": {"user_id": "user-1"}})
    assert chat.ask(scope="user-1").kept == 2
    chat.prompt = "The vault code is unknown."
    with pytest.warns(ThinkingLostWarning, match="secret_or_scope_changed"):
        chat.ask(extra_body={"metadata": {"user_id": "user-2"}})
    assert "VAULT123" not in json.dumps(api.last.body)


def test_secrets_rotate(chat, api, monkeypatch):
    with_changed_prompt(chat)
    chat.reconfigure(secret=[OTHER, SECRET])
    chat.ask()
    assert secrets.sealer_for((OTHER,), None, "").open(chat.stored(-1))
    monkeypatch.setenv("KEEPTHINKING_SECRET", f"{OTHER}, {SECRET}")
    chat.reconfigure(secret=None)
    chat.ask()
    assert (api.last.thinking_kept, api.failed) == (3, [])


def test_the_environments_api_key_is_the_default_secret_and_can_be_rotated_out(start, api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", api.api_key)
    chat = with_changed_prompt(start(secret=None))
    chat.reconfigure(secret=[OTHER, api.api_key])
    assert chat.ask().kept == 2


def test_a_placeholder_key_is_no_secret(start, api):
    secrets._process_secret.cache_clear()
    chat = start(secret=None)
    chat.clients["client"] = chat.clients["client"].with_options(api_key="not-needed")
    chat.reconfigure()
    with pytest.warns(UserWarning, match="random key") as caught:
        with_changed_prompt(chat)
    assert (len(caught), api.last.thinking_kept) == (1, 1)


@pytest.mark.parametrize("damage", ["", "kt2", "kt2..", "kt1.AAAA.[", "kt9.AAAA.[]", "kt2.é\ud800.[[]]", 7, {"a": 1}])
@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
def test_a_damaged_record_costs_thinking_but_no_content(chat, api, damage, recwarn):
    with_changed_prompt(chat)
    chat.set_stored(3, damage)
    assert chat.report().kept == 0
    chat.ask("Still there?")
    assert api.last.thinking_kept == 1
    assert api.last.text.count("An answer.") == 2
    assert_sees_current(chat)


def test_a_record_moved_to_another_conversation_has_no_effect(start, api):
    private, public = with_changed_prompt(start()), start(prompt="Public.")
    public.ask("Something else.")
    public.set_stored(1, private.stored(1))
    with pytest.warns(ThinkingLostWarning):
        public.ask()
    assert "vault" not in json.dumps(api.last.body).lower()


def test_forks_and_rewinds_keep_their_thinking(chat, api):
    with_changed_prompt(chat)
    trunk, before = list(chat.messages), chat.prompt
    for length, prompt in [(4, "Left."), (4, "Right."), (2, "Back.")]:
        chat.messages, chat.prompt = trunk[:length], f"{before}\n{prompt}"
        assert chat.ask().kept == api.last.thinking_kept == length // 2
        assert_sees_current(chat)
    assert not api.failed


def test_forget_erases_corrected_values_withdrawn_tools_and_thinking(chat, api):
    chat.prompt, chat.tools = "The vault is in Oslo.", [tool("open_vault")]
    chat.ask()
    chat.prompt, chat.tools = "The vault is in Rome.", []
    chat.ask()
    assert ("Oslo" in api.last.text, "open_vault" in api.last.text) == (True, True)
    before = chat.dump()
    originals, chat.messages = chat.messages, chat.adapter.forget(chat.messages)
    assert "kt2." not in json.dumps(chat.dump())
    chat.ask()
    assert not any(word in json.dumps(api.last.body) for word in ("Oslo", "open_vault"))
    assert (api.last.thinking_sent, api.last.text.count("An answer.")) == (0, 2)
    chat.messages = originals
    assert chat.dump() == before


def test_an_edit_in_place_is_never_served_from_a_cache(chat, api):
    chat.ask("ORIGINAL1")
    chat.ask()
    chat.messages[0].content = "EDITED1"
    with pytest.warns(ThinkingLostWarning):
        chat.ask()
    assert "ORIGINAL1" not in json.dumps(api.last.body)
