"""`keepthinking demo`: each figure is checked against the fake's own account."""

import re
from collections import defaultdict

import pytest
from langchain.agents import create_agent
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

from keepthinking.cli import demo, main
from keepthinking.cli.demo import desk, in_langchain, story
from keepthinking.cli.demo.stock import Caching
from keepthinking.langchain import ChatAnthropic, report
from keepthinking.testing import FakeClaude


def rows(shown):
    return [re.split(r" {2,}", line.strip()) for line in shown.splitlines() if " of 18 " in line]


def runs(fake):
    """The requests of each run, which its tools' descriptions tell apart."""
    found = defaultdict(list)
    for seen in fake.requests:
        found[seen.body["tools"][0]["description"]].append(seen)
    return list(found.values())


def bill(run):
    return sum(seen.cost for seen in run)


def kept(run):
    return sum(seen.thinking_kept for seen in run)


def test_it_shows_keepthinking_beside_stock_at_its_best_on_one_screen(capsys, monkeypatch):
    fakes = []
    monkeypatch.setattr(demo, "FakeClaude", lambda: fakes.append(FakeClaude()) or fakes[-1])
    assert main(["demo"]) == 0
    shown, errors = capsys.readouterr()
    assert errors == ""
    assert len(shown.splitlines()) <= 22  # with the command above it and the shell's prompt below
    assert max(map(len, shown.splitlines())) < 80
    assert shown.count("simulated cost") == 2
    assert "simulated MCP server" in shown

    for fake, stock, table in zip(fakes, ["stock", "stock*"], [rows(shown)[:3], rows(shown)[3:]], strict=True):
        plain, *dropping, ours = runs(fake)
        assert [run[0].body.get("cache_control", {}).get("ttl") for run in dropping] == [None, "5m", "1h"]
        ttl, best = min(zip(["no", "5m", "1h"], dropping, strict=True), key=lambda pair: bill(pair[1]))
        # LlamaIndex's stock class sends back no thinking, so the API has nothing to refuse.
        refused, read = (15, 18) if stock == "stock" else (0, 0)
        as_it_comes = (
            ["3 of 18", "15 got the 400 error"] if refused else ["18 of 18", "0 of 198", f"{bill(plain):,.0f}"]
        )
        assert table == [
            [f"{stock} as it comes", *as_it_comes],
            [f"{stock} + drop_block, {ttl} cache", "18 of 18", f"{read} of 198", f"{bill(best):,.0f}"],
            ["keepthinking", "18 of 18", "198 of 198", f"{bill(ours):,.0f} ({bill(ours) / bill(best) - 1:+.0%})"],
        ]
        assert (sum(seen.status == 400 for seen in plain), kept(best), kept(ours)) == (refused, read, 198)
        assert bill(ours) < 0.9 * bill(best)
        assert [run[0].usage["cache_read_input_tokens"] for run in runs(fake)] == 5 * [0]
        assert "Monday" in ours[0].instructions[-1]
        assert "Tuesday" in ours[-1].instructions[-1]
        assert 4_000 < ours[0].input_tokens < 6_000
        assert [len(seen.tools) for seen in ours[::2]] == 4 * [20] + 12 * [28] + 2 * [20]


@pytest.mark.parametrize(("framework", "stock_keeps"), [("langchain", 18), ("llamaindex", 0)])
def test_live_it_says_that_it_is_billed_and_its_figures_are_the_servers(framework, stock_keeps, fake_claude, capsys):
    fake_claude.thinking_tokens, fake_claude.enforce = 1000, False
    assert main(["demo", "--live", "--framework", framework, "--model", "claude-opus-5-5"]) == 0
    shown = capsys.readouterr().out
    assert f"claude-opus-5-5 at 127.0.0.1 about {len(fake_claude.requests)} times, and is billed" in shown
    assert "Pauses are left out" in shown
    assert not re.search("fake|simulated cost", shown)
    assert [kept(run) for run in runs(fake_claude)][1:] == [stock_keeps, 198]
    for row, run in zip(rows(shown), runs(fake_claude), strict=True):
        assert (row[1], row[2], row[3].split()[0]) == ("18 of 18", f"{kept(run)} of 198", f"{bill(run):,.0f}")


def test_without_a_framework_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(demo, "find_spec", lambda name: None)
    assert main(["demo"]) == 2
    assert "Install keepthinking[langchain] or keepthinking[llamaindex]" in capsys.readouterr().err


async def test_stock_gets_the_cache_markers_of_langchains_own_middleware():
    def find_order(order: int):
        """Look an order up."""

    fake = FakeClaude()
    for in_sdk, in_agent in [([Caching("1h")], []), ([], [AnthropicPromptCachingMiddleware(ttl="1h")])]:
        model = in_langchain.stock(
            model="claude-opus-5-6", max_tokens=4096, async_client=fake.async_client(middleware=in_sdk)
        )
        agent = create_agent(model, [find_order], system_prompt=desk.PROMPT, middleware=in_agent)
        fake.script("Hello.")
        await agent.ainvoke({"messages": "Hello."})
    assert fake.requests[0].body == fake.requests[1].body


async def test_the_fake_and_the_model_class_both_see_the_pauses(fake_claude):
    model, threads, misses = (
        ChatAnthropic(model="claude-opus-5-6", max_tokens=4096, prompt_cache="5m"),
        defaultdict(list),
        [],
    )

    async def ask(customer, prompt, tools, question):
        threads[customer].append(("user", question))
        threads[customer].append(await model.ainvoke([("system", desk.PROMPT), *threads[customer]]))
        misses.extend([report(threads[customer][-1]).cache_miss] * (customer == "Ada"))

    await story.play(ask, fake_claude)
    assert misses == ["", "", "expired", "", "", "expired"]
    assert report(threads["Ada"][-1]).kept == 5
