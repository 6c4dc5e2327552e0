"""What changes of the prompt add to a stored history, and the keys that seal it."""

import json
import sqlite3
from contextlib import closing, nullcontext

import langchain_anthropic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langgraph.checkpoint.sqlite import SqliteSaver

from keepthinking.core.seal import Key, Sealer
from keepthinking.langchain import ChatAnthropic
from keepthinking.testing import FakeClaude
from tests.behaviour.prompts.stories import kept, losing, turn, with_passages
from tests.chats import MODEL, RULES, SECRET, tool
from tests.formats.make import FOLDER

quietly = pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")


def records(chat):
    stored = [chat.stored(index) for index, message in enumerate(chat.messages) if chat.role(message) == "assistant"]
    return [json.dumps(Sealer(Key((SECRET,), "")).open(item)) for item in stored]


@quietly
def test_each_version_of_a_changing_part_is_stored_once(start, api):
    chat, names = start(tools=[tool("a")]), ["ALPHA1", "BRAVO2", "CHARLIE3", "BRAVO2", "DELTA4", "CHARLIE3"]
    for name in names:
        chat.prompt = with_passages(name)
        turn(chat, 3)
    assert {name: "".join(records(chat)).count(name) for name in names} == dict.fromkeys(names, 1)
    assert api.last.thinking_kept == 14


def slide(chat, turns):
    """Returns how many replies store the prompt."""
    stored = 0
    for number in range(turns):
        del chat.messages[:-4]
        chat.ask(f"Question {number}.")
        stored += "Rule 7" in records(chat)[-1]
    return stored


@quietly
def test_a_sliding_window_stops_storing_the_prompt_and_builds_up_again_when_it_stops(chat, api):
    assert slide(chat, 20) == 1
    chat.ask()
    chat.prompt += "Today is Tuesday."
    turn(chat)
    assert (kept(api)[-2:], api.failed) == ([1, 2], [])


def test_one_trim_is_no_sliding_window(chat, api):
    for minute in range(6):
        chat.prompt = f"{RULES}The time is 10:0{minute}."
        del chat.messages[: 2 * (minute == 3)]
        with losing("history_trimmed") if minute == 3 else nullcontext():
            turn(chat)
    assert kept(api) == [0, 1, 2, 0, 1, 2]


def test_a_change_while_the_prompt_isnt_stored_is_named_and_fails_no_request(chat, api):
    with pytest.warns(UserWarning, match="history_trimmed"):
        slide(chat, 8)
    chat.prompt += "Today is Tuesday."
    with losing("prompt_not_stored"):
        turn(chat)
    chat.prompt += "\nIt is raining."
    turn(chat)
    assert (kept(api)[-2:], api.failed) == ([0, 1], [])


@quietly
@pytest.mark.parametrize("options", [{"on_prompt_change": "restart"}, {"capabilities": {"clear_at": False}}], ids=str)
def test_nor_is_a_prompt_stored_each_time_that_restarts_at_every_call(start, api, options):
    chat = start(**options)
    for number in range(24):
        chat.prompt = with_passages(f"PASSAGE{number}")
        turn(chat)
    assert (sum("Rule 7" in record for record in records(chat)), api.failed) == (5, [])


def sqlite_size(model, path):
    window = wrap_model_call(lambda request, handler: handler(request.override(messages=request.messages[-5:])))
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        agent = create_agent(model, system_prompt=RULES * 10, middleware=[window], checkpointer=SqliteSaver(connection))
        for number in range(40):
            agent.invoke({"messages": [("user", f"Question {number}.")]}, {"configurable": {"thread_id": "1"}})
    return path.stat().st_size


@quietly
def test_with_a_sliding_window_the_checkpoints_are_at_most_twice_the_stock_ones(served, tmp_path):
    settings = {"model": MODEL, "max_tokens": 1024, "base_url": served.base_url, "api_key": served.api_key}
    dropping = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    stock = langchain_anthropic.ChatAnthropic(
        **settings, thinking=dropping, betas=["thinking-binding-controls-2026-08-01"]
    )
    sizes = (
        sqlite_size(ChatAnthropic(**settings, secret=SECRET), tmp_path / "ours.db"),
        sqlite_size(stock, tmp_path / "stock.db"),
    )
    assert sizes[0] <= 2 * sizes[1]


def test_a_key_that_is_passed_is_no_secret_even_beside_the_operators(start, api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", operators := "the-operators-key-0123456789-0123456789")
    chat = start(secret=None)
    chat.ask()
    assert [bool(Sealer(Key((key,), "")).open(chat.stored(1))) for key in (api.api_key, operators)] == [False, True]


@pytest.mark.parametrize("environment", [{}, {"ANTHROPIC_API_KEY": "the-operators-key-0123456789-0123456789"}], ids=len)
@pytest.mark.filterwarnings("ignore:keepthinking has no secret")
def test_the_first_format_opens_under_the_passed_key_and_the_scope_that_it_had(kind, environment, monkeypatch):
    stored = json.loads((FOLDER / "kt1" / f"{kind.name}-changes.json").read_text(encoding="utf-8"))
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    chat = kind(api := FakeClaude(), prompt=stored["prompt"], tools=stored["tools"], scope="a-user", secret=None)
    chat.clients["client"] = chat.clients["client"].with_options(api_key=SECRET)  # which sealed the fixture
    chat.reconfigure()
    chat.messages = kind.load(stored["messages"])
    chat.ask()
    chat.ask()
    assert (kept(api), api.failed) == ([stored["thinking"], stored["thinking"] + 1], [])


def test_the_first_format_opens_for_a_user_whom_it_didnt_know():
    old = Sealer(Key((SECRET,), "a-user"))
    stored = json.loads((FOLDER / "kt1" / "langchain-changes.json").read_text(encoding="utf-8"))
    record = stored["messages"][1]["data"]["response_metadata"]["keepthinking"]
    now = Sealer(Key((SECRET,), "found-only-now"), format_1=Key((SECRET,), "a-user"))
    assert (bool(now.open(record)), now.open(old.seal({"n": 1}))) == (True, None)
