"""An application moves from the stock class to `on_mismatch="monitor"`, and from there to the defaults."""

import pytest
from llama_index.llms.anthropic import Anthropic as Stock

from keepthinking import ThinkingLostWarning
from keepthinking.llama_index import report
from keepthinking.testing import FakeClaude, redacted_thinking

from .kit import MODEL, ask, claude, kept, result, system

TOOLS = [{"name": "add", "input_schema": {"type": "object"}}]


def stock(api):
    llm = Stock(MODEL, api_key=api.api_key)
    llm._client = api.client()  # it has no argument for that
    return llm


def talk(llm, history, days, **arguments):
    for day in days:
        history[:1] = [system(f"Today is {day}.")]
        history.append(result(ask(llm, history, "Add.", tools=TOOLS, **arguments)))
        ask(llm, history, tools=TOOLS, **arguments)
    return history


@pytest.mark.parametrize("streaming", [False, True])
def test_an_application_that_works_on_the_stock_class_gets_no_400_from_measuring(api, streaming):
    theirs = FakeClaude()
    talk(stock(theirs), [], ["Monday", "Tuesday"], streaming=streaming)
    with pytest.warns(ThinkingLostWarning, match="left_out_by_stock"):
        history = talk(claude(api, on_mismatch="monitor"), [], ["Monday", "Tuesday"], streaming=streaming)

    assert [seen.text for seen in api.requests] == [seen.text for seen in theirs.requests]
    assert ([seen.thinking_sent for seen in api.requests + theirs.requests], api.failed) == (8 * [0], [])
    assert [report(message).lost for message in history if message.role == "assistant"] == [0, 1, 1, 1]


def test_redacted_thinking_is_left_out_too(api):
    llm, history = claude(api, on_mismatch="monitor"), [system("Today is Monday.")]
    api.script([redacted_thinking(), "Hello."])
    ask(llm, history, "Hello.")
    history[0] = system("Today is Tuesday.")
    with pytest.warns(ThinkingLostWarning, match="left_out_by_stock"):
        ask(llm, history, "Again.")
    assert (api.last.thinking_sent, api.failed) == (0, [])


def test_thinking_with_text_is_sent_as_the_stock_class_sends_it(api):
    api.thinking_text = "Hm."
    talk(claude(api, on_mismatch="monitor"), [], ["Monday", "Monday"])
    assert kept(api) == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*left_out_by_stock")
def test_after_measuring_thinking_builds_up_from_the_last_reply(api):
    history = talk(claude(api, on_mismatch="monitor"), [], ["Monday"])
    talk(claude(api), history, ["Monday", "Tuesday"])
    assert (kept(api), api.failed) == ([0, 0, 1, 2, 3, 4], [])


def test_a_history_whose_thinking_the_stock_class_never_sent_back_continues(api):
    history = talk(stock(api), [], ["Monday", "Monday"])
    with pytest.warns(ThinkingLostWarning, match="api_mismatch") as caught:
        talk(claude(api), history, ["Monday", "Tuesday"])

    # Each later block was made without the first in view, so they aren't valid together.
    assert [warning.message.report.lost for warning in caught] == [3]
    assert (kept(api)[-4:], len(api.failed)) == ([1, 2, 3, 4], 1)
