"""The figures that don't depend on time, and that each benchmark runs and measures what it says."""

import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from keepthinking.core.records.record import Record
from keepthinking.sending.secrets import sealer_for
from keepthinking.testing import FakeClaude

from . import cost, histories, page, records, workload
from .__main__ import GROUPS, measure
from .canned import Canned
from .figures import at_most, beside_stock, table
from .frameworks import FRAMEWORKS, conditions
from .timing import empty_caches, profile
from .trials import call
from .workload import TURN, Story


@pytest.fixture(params=FRAMEWORKS, ids=lambda framework: framework.NAME)
def framework(request):
    with conditions():
        yield request.param


@pytest.mark.parametrize("group", GROUPS)
def test_each_group_runs_and_has_a_place_on_the_page(group):
    figures = measure(group, tiny=True)
    assert figures
    assert all(figure.cells for figure in figures)
    assert f"`{group}`" in (page.DOCS / "benchmarks.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("case", cost.CASES)
def test_simulated_cost_with_all_thinking_kept(framework, case):
    ours, stock = (cost.converse(framework, case, stock=stock) for stock in (False, True))
    assert [seen.thinking_kept for seen in ours.requests] == cost.thinking_to_keep(case, 72)
    assert ours.failed == stock.failed == []
    assert [seen.tools.keys() for seen in ours.requests] == [seen.tools.keys() for seen in stock.requests]
    assert [seen.thinking_sent for seen in stock.requests] == list(range(72))
    assert all("cache_control" in seen.body["tools"][-1] and "cache_control" in seen.body for seen in stock.requests)

    figure = cost.compare(framework, case, ours, stock)
    assert figure.target.low <= figure.score <= figure.target.high


def test_the_agent_has_the_stated_sizes():
    api = FakeClaude()
    texts = (workload.PROMPT, workload.run_tool("a query"))
    assert [len(text) // workload.CHARACTERS for text in texts] == [1_200, 500]
    assert (len(workload.TOOL_NAMES), api.thinking_tokens, cost.TURNS) == (20, 300, 24)


def test_records_add_at_most_15_percent_even_where_thinking_has_no_text(framework):
    assert 0 < records.measure(framework, "Thinking text omitted").score <= 0.15


def _wire_and_records(framework, messages):
    """But for what a record says of the cache, which depends on the time and on the traffic before it."""
    sealer = sealer_for((workload.SECRET,), None, "")
    turns = framework.to_turns(messages)
    return [(turn.message, replace(Record.load(sealer.open(turn.stored or "") or {}), visit=())) for turn in turns]


@pytest.mark.parametrize("story", [Story(), Story(images=True), Story(clock=TURN)], ids=["plain", "images", "clock"])
def test_the_quickly_built_histories_are_those_of_real_calls(framework, story):
    api, messages = Canned(), []
    caller = framework.Caller(framework.ours(api), framework.TOOLS)
    while len(messages) < 40:
        messages.append(histories.following(framework, story, messages, len(messages)))
        api.queue(story.reply(len(messages), len(messages)))
        messages.append(caller.call(histories.request(framework, story, messages)))

    for build in (histories.by_model, histories.by_core):
        built = histories.loaded(framework, build(framework, story, 40))
        assert _wire_and_records(framework, built) == _wire_and_records(framework, messages)


def test_a_timed_call_has_two_new_messages_and_stock_sends_as_much(framework, monkeypatch):
    bodies, answer = [], Canned.handle_request
    monkeypatch.setattr(Canned, "handle_request", lambda api, sent: bodies.append(sent.content) or answer(api, sent))
    ours, stock = call(framework, 20)
    for trial in (ours, ours, stock):
        trial()()
    first, second, stocks = (json.loads(body) for body in bodies[1::2])
    assert [a == b for a, b in zip(first["messages"], second["messages"], strict=True)] == [True] * 17 + [False] * 2
    assert (len(stocks["messages"]), len(stocks["tools"])) == (19, len(first["tools"]))
    assert bodies[1].count(b'"signature"') == bodies[5].count(b'"signature"') == 9


def test_emptying_the_caches_converts_a_history_again(framework):
    messages = [framework.user("A question.")]
    (turn,) = framework.to_turns(messages)
    assert framework.to_turns(messages)[0] is turn
    empty_caches()
    assert framework.to_turns(messages)[0] is not turn


def test_the_page_and_chart_come_from_the_figures_and_state_a_miss(tmp_path):
    shutil.copy(page.DOCS / "benchmarks.md", tmp_path)
    slow = beside_stock("LangChain", "10 messages", 0.003, 0.002, target=at_most(1.1))
    results = {"traffic": [beside_stock("LlamaIndex", "A <clock>", 4, 1)], "calls": [slow], "fake": [slow]}
    page.write(results, tmp_path)

    text = (tmp_path / "benchmarks.md").read_text(encoding="utf-8")
    assert f"<!-- calls -->\n\n{table([slow])}\n\n<!-- /calls -->" in text
    assert all(words in table([slow]) for words in ("1.50", "**missed**"))
    assert {"A <clock>", "25%"} <= set(ElementTree.parse(tmp_path / "benchmarks.svg").getroot().itertext())


def test_a_profile_names_the_function_that_takes_the_time():
    assert "workload.py: prose" in "".join(profile(lambda: lambda: workload.prose(0, 100)))
