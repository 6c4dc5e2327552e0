"""Simulated input cost of a 24-turn agent."""

import random
import warnings
from functools import partial

import anthropic

from keepthinking.cli.demo.stock import CACHE
from keepthinking.core.api.content import as_blocks
from keepthinking.testing import FakeClaude

from . import workload
from .figures import Figure, Target
from .frameworks import FRAMEWORKS
from .workload import PROMPT

TURNS = 24
STEPS = 3  # model calls in a turn
_ALL = range(len(workload.TOOL_NAMES))


def _selected(turn):
    return sorted(random.Random(turn).sample(_ALL, 8))


def _cheaper(times):
    return Target(f"≥{times:g}", low=times)


# The prompt and the tools' indexes for a turn and step.
CASES = {
    "Clock in the prompt": (lambda turn, step: (workload.with_clock(turn), _ALL), _cheaper(3)),
    "Prompt changes at each step": (lambda turn, step: (workload.with_clock(STEPS * turn + step), _ALL), _cheaper(8)),
    "Tools selected per turn": (lambda turn, step: (PROMPT, _selected(turn)), _cheaper(2.5)),
    "New passages each turn": (lambda turn, step: (f"{PROMPT}\n{workload.prose(turn, 1_000)}", _ALL), _cheaper(2)),
    "Nothing changes": (lambda turn, step: (PROMPT, _ALL), Target("within 2%", 1 / 1.02, 1 / 0.98)),
}


class _ByHand(anthropic.Middleware):
    """Adds a cache marker after the prompt's fixed part. Without `at_end`, it removes the one on the conversation."""

    def __init__(self, api, *, at_end):
        self._at_end = at_end
        self.client = lambda: api.client().with_middleware(self)
        self.async_client = lambda: api.async_client().with_middleware(self)

    def _marked(self, request):
        body = {key: value for key, value in request.json.items() if self._at_end or key != "cache_control"}
        rest = "".join(block["text"] for block in as_blocks(body["system"])).removeprefix(PROMPT)
        system = [{"type": "text", "text": PROMPT, "cache_control": CACHE}, *as_blocks(rest)]
        return request.copy(body=body | {"system": system})

    def handle(self, request, call_next):
        return call_next(self._marked(request))

    async def handle_async(self, request, call_next):
        return await call_next(self._marked(request))


def converse(framework, case, *, stock, turns=TURNS, by_hand=None):
    """The fake, after the whole conversation. `by_hand` has the arguments of `_ByHand`."""
    # LlamaIndex's stock class leaves out thinking that has no text.
    api = FakeClaude(thinking_text="Let me think.")
    clients = _ByHand(api, **by_hand) if by_hand else api
    agent = framework.Agent(framework.stock(clients, dropping=True) if stock else framework.ours(api))

    def prepare_call(number):
        prompt, indexes = CASES[case][0](*divmod(number, STEPS))
        agent.set(prompt, [framework.TOOLS[index] for index in indexes])

    def rule(seen):
        number = len(api.requests) - 1
        prepare_call(number + 1)
        return workload.action(2 * number + 1, number, sorted(seen.tools))

    api.rule = rule
    prepare_call(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*\(text_removed\)")
        for turn in range(turns):
            agent.ask(workload.question(turn))
    if api.failed or len(api.requests) != STEPS * turns:
        raise AssertionError(f"{case}: {len(api.requests)} requests, of which these failed: {api.failed}")
    return api


def thinking_to_keep(case, calls):
    """At each call. The first passages leave with the thinking that was made with them in view."""
    lost = STEPS if case == "New passages each turn" else 0
    return [call - lost * (call >= lost) for call in range(calls)]


def _bill(api):
    return sum(seen.cost for seen in api.requests)


def compare(framework, case, ours, stock, tuned=()):
    our_cost, stock_cost = _bill(ours), _bill(stock)
    made = sum(seen.thinking_made for seen in ours.requests[:-1])
    cells = {
        "Thinking kept, ours": f"{ours.last.thinking_kept}/{made}",
        "Thinking kept, stock": f"{stock.last.thinking_kept}/{made}",
        "Stock / ours": f"{stock_cost / our_cost:.2f}",
        "Tuned / ours": f"{min(map(_bill, [stock, *tuned])) / our_cost:.2f}",
    }
    return Figure(framework.NAME, case, cells, stock_cost / our_cost, CASES[case][1])


def run(tiny):
    for framework in FRAMEWORKS:
        for case in CASES:
            talk = partial(converse, framework, case, turns=2 if tiny else TURNS)
            ours, stock = talk(stock=False), talk(stock=True)
            tuned = [talk(stock=True, by_hand={"at_end": at_end}) for at_end in (True, False)]
            assert [seen.thinking_kept for seen in ours.requests] == thinking_to_keep(case, len(ours.requests))
            yield compare(framework, case, ours, stock, tuned)
