"""`keepthinking demo`: the same traffic with and without keepthinking, in each installed framework."""

import asyncio
import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import anthropic

from ...core.report import ThinkingLostWarning
from ...diagnosis.words import inert
from ...sending import endpoints
from ...testing import FakeClaude
from .. import CommandError
from ..api import api_errors, live_client
from . import story
from .meter import Meter
from .stock import DROP_BLOCK, Caching

_FRAMEWORKS = {"langchain": ("langchain", "langchain_anthropic"), "llamaindex": ("llama_index", "llama_index.core")}
_LEGEND = """
drop_block: the API's setting that discards invalid thinking, to avoid the 400.
Thinking kept: the earlier thinking blocks that Claude read, over all calls.
Cost: input tokens, weighted by Opus 5.6's prices for cache reads and writes."""


def run(live: bool, model: str, framework: str | None) -> int:
    wanted = [framework] if framework else list(_FRAMEWORKS)
    installed = [name for name in wanted if all(map(find_spec, _FRAMEWORKS[name]))]
    if not installed:
        extras = " or ".join(f"keepthinking[{name}]" for name in wanted)
        raise CommandError(f"it runs a real agent, so it needs a framework. Install {extras}.")
    with api_errors(), warnings.catch_warnings(action="ignore", category=ThinkingLostWarning):  # the table says it
        if live:
            with live_client() as client:
                calls = 2 * 3 * len(story.STEPS) * len(installed)  # two for each question, in three runs
                print(f"This calls {inert(model)} at {client.base_url.host} about {calls} times, and is billed.")
        else:
            print(f"A fake API plays {inert(model)}: no key, no network, no charge.")
        print(story.DESCRIPTION, "Pauses are left out." if live else "Customers pause between questions.", flush=True)
        for name in installed:
            asyncio.run(_compare(import_module(f"{__name__}.in_{name}"), model, None if live else FakeClaude()))
    print(_LEGEND if live else f"{_LEGEND}\nStock with drop_block ran with no cache, 5m and 1h. The cheapest is shown.")
    return 0


async def _compare(framework: Any, model: str, fake: FakeClaude | None) -> None:
    async def measure(build: Any, ttl: str = "no") -> Meter:
        endpoints.clear()  # so that no run learns from another's traffic
        meter, connect = Meter(), fake.async_client if fake else anthropic.AsyncAnthropic
        async with connect(middleware=[meter] if ttl == "no" else [meter, Caching(ttl)]) as client:
            llm = build(model=model, max_tokens=4_096, async_client=client)
            meter.failed = await story.play(framework.agent(llm), fake)
        return meter

    print(f"\n{framework.TITLE:<33}answered   thinking kept   {'simulated cost' if fake else 'cost'}", flush=True)
    _show(f"{framework.STOCK} as it comes", await measure(framework.stock))
    lifetimes = ("no", "5m", "1h") if fake else ("5m",)  # without pauses, five minutes is enough
    dropping = {ttl: await measure(partial(framework.stock, DROP_BLOCK), ttl) for ttl in lifetimes}
    best = min(dropping, key=lambda ttl: dropping[ttl].cost)
    _show(f"{framework.STOCK} + drop_block, {best} cache", dropping[best])
    ours = await measure(framework.ours)
    _show("keepthinking", ours, f" ({ours.cost / dropping[best].cost - 1:+.0%})")
    print(framework.NOTE, end="")


def _show(label: str, meter: Meter, difference: str = "") -> None:
    answered, kept = f"{len(story.STEPS) - meter.failed} of {len(story.STEPS)}", f"{meter.kept} of {meter.possible}"
    rest = f"{meter.failed} got the 400 error" if meter.failed else f"{kept:<16}{meter.cost:,.0f}{difference}"
    print(f"  {label:<31}{answered:>8}   {rest}", flush=True)
