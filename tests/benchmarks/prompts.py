"""Client CPU for a very long prompt that changes, as a multiple of stock's. Growth is from a tenth of the size."""

import itertools
import random
import warnings
from functools import cache, partial

from keepthinking import ThinkingLostWarning

from . import histories, workload
from .canned import Canned
from .figures import Figure, at_most, duration
from .frameworks import FRAMEWORKS
from .timing import empty_caches, medians
from .workload import Story

_versions = itertools.count(1_000)
_LINE = 78  # bytes


@cache
def _lines(size):
    return [f"Item {n} costs 5 if {workload.prose(n, 14)}" for n in range(size // _LINE)]


def _clock(size, version):
    return "\n".join([*_lines(size), f"The time is {version // 60 % 24:02}:{version % 60:02}."])


def _passages(size, version):
    return "\n".join([*_lines(size), "<documents>", workload.prose(version, 2_000), "</documents>"])


def _scattered(change, size, version, *, times=None):
    """Every version but the first changes one line in fifty, or so many lines."""
    lines = list(_lines(size))
    for at in random.Random(version).sample(range(len(lines)), (times or len(lines) // 50) if version else 0):
        lines[at] = change(lines[at], workload.prose(f"{version} {at}", 15))
    return "\n".join(lines)


_rewritten = partial(_scattered, lambda line, new: new)
_added = partial(_scattered, lambda line, new: f"{line}\n{new}")
_corrected = partial(_scattered, lambda line, new: line.replace("costs 5", "costs 6"))


# The prompt, its size, the calls before the timed one, and whether that keeps all their thinking.
CASES = {
    "A clock": (_clock, 1_000_000, 30, True),
    "New passages at its end": (_passages, 1_000_000, 5, True),
    "12 lines added": (partial(_added, times=12), 3_000_000, 1, True),
    "12 lines corrected": (partial(_corrected, times=12), 3_000_000, 1, True),
    "One line in 50 rewritten": (_rewritten, 3_000_000, 1, False),
}


def trials(framework, prompt, size, calls, keeps):
    """Ours on a worker that made the call before, ours on one that didn't, and stock."""
    api, story = Canned(), Story()
    ours, stock = (framework.Caller(model(api), framework.TOOLS) for model in (framework.ours, framework.stock))

    def next_call(caller, messages, version):
        messages = [*messages, histories.following(framework, story, messages, version)]
        request = [framework.system(prompt(size, version)), *messages]
        api.queue(story.reply(len(messages), next(_versions)))

        def action():
            with warnings.catch_warnings(action="ignore", category=ThinkingLostWarning):
                return [*messages, caller.call(request)]

        return action

    earlier = []
    for version in range(calls - 1):
        earlier = next_call(ours, earlier, version)()

    def trial(caller, *, cold=False):
        empty_caches()
        stored = histories.saved(framework, next_call(caller, earlier, calls - 1)())
        if cold:
            empty_caches()
        return next_call(caller, histories.loaded(framework, stored), next(_versions))

    if keeps and framework.adapter.report(trial(ours)()[-1]).lost:
        raise AssertionError("Thinking was lost.")
    return [partial(trial, ours), partial(trial, ours, cold=True), partial(trial, stock)]


def run(tiny):
    for framework in FRAMEWORKS:
        for case, (prompt, size, calls, keeps) in CASES.items():
            size, calls = (20_000, min(calls, 3)) if tiny else (size, calls)
            large, small = (trials(framework, prompt, each, calls, keeps) for each in (size, size // 10))
            warm, cold, stock, tenth = medians([*large, small[1]], 0 if tiny else 3)
            cells = {
                "Stock": duration(stock),
                "Known to the worker": f"{warm / stock:.2f}",
                "New to the worker": f"{cold / stock:.2f}",
                "Growth": f"{cold / tenth:.1f}",
            }
            name, score = f"{case}, {size / 1e6:g} MB", max(warm, cold) / stock
            yield Figure(framework.NAME, name, cells, score, at_most(3), large[1])
