"""Measures a *trial*: a function that does the untimed preparation and returns the action to time."""

import asyncio
import cProfile
import gc
import pstats
import re
import time
import tracemalloc
from collections import Counter
from contextlib import contextmanager
from functools import cache
from statistics import median

from keepthinking.core.caches import Cache

_runners = []


@contextmanager
def event_loop():
    """One loop for all calls, as in a server, so that background jobs and connections outlive a call."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        _runners.append(runner)
        try:
            yield
        finally:
            _runners.pop()


def wait(coroutine):
    return _runners[-1].get_loop().run_until_complete(coroutine)


@contextmanager
def own_garbage_only():
    """The collector stays on, but doesn't walk the other benchmarks' histories."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _seconds(trial):
    action = trial()
    with own_garbage_only():
        start = time.process_time()
        action()
        return time.process_time() - start


def medians(trials, budget):
    """Each trial's median process time, over rounds that take turns to go first, for about `budget` seconds."""
    samples, order = [[] for _ in trials], list(range(len(trials)))
    end, fewest = time.process_time() + budget, 3 if budget else 1
    while len(samples[0]) < fewest or time.process_time() < end:
        for index in order:
            samples[index].append(_seconds(trials[index]))
        order.append(order.pop(0))
        gc.collect(1)
    return [median(times) for times in samples]


def peak_bytes(trial):
    action = trial()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def profile(trial, rounds=3):
    """Lines that show where the time goes, by package and by function. A built-in counts towards its caller."""
    profiler = cProfile.Profile()
    for _ in range(rounds):
        action = trial()
        with own_garbage_only():
            profiler.runcall(action)
    stats, packages, functions = pstats.Stats(profiler), Counter(), Counter()
    for key, (_, _, own, _, callers) in stats.stats.items():
        owners = {caller: row[2] for caller, row in callers.items()} if key[0] == "~" else {key: own}
        for (path, _, function), seconds in owners.items():
            module = re.sub(r".*/(site-packages/|adapters/|python3\.\d+/|(?=tests/))", "", path)
            installed = "site-packages" in path or module.startswith(("keepthinking", "tests"))
            packages[module.partition("/")[0] if installed else "standard library"] += seconds / stats.total_tt
            functions[f"{module}: {function}"] += seconds / stats.total_tt
    by_package = ", ".join(f"{name} {share:.0%}" for name, share in packages.most_common(5))
    return [by_package, *(f"{share:4.0%}  {name}" for name, share in functions.most_common(6))]


@cache
def _caches():
    return [item for item in gc.get_objects() if type(item) is Cache]


def empty_caches():
    """As in a worker that has never seen the conversation."""
    for each in _caches():
        each._entries.clear()
