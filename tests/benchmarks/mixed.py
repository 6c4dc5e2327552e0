"""Simulated input bill over 200 workloads whose every trait is drawn at random, and why some cost more than stock."""

from functools import partial
from statistics import median

from .figures import Figure
from .frameworks import FRAMEWORKS
from .traffic import FIRST_SEED, SETTINGS, play, random_mix

WORKLOADS = 200
LOW = 0.9
LONG_RUN = 150  # requests


def _bills(seeds, *, tiny, requests=1, **setup):
    story = partial(random_mix.story, requests=requests)
    return {seed: play(FRAMEWORKS[seed % 2], story, seed, tiny=tiny, **setup).bill for seed in seeds}


def _least(runs):
    return {seed: min(bills[seed] for bills in runs) for seed in runs[0]}


def _figure(case, best, bills):
    """`best` has stock's bills at its best setting in hindsight."""
    ratios = sorted(best[seed] / bill for seed, bill in bills.items())
    cells = {
        "Workloads": str(len(ratios)),
        "Worst": f"{ratios[0]:.2f}",
        "Median": f"{median(ratios):.2f}",
        "All bills added up": f"{sum(map(best.get, bills)) / sum(bills.values()):.2f}",
        f"Below {LOW}": str(sum(ratio < LOW for ratio in ratios)),
    }
    return Figure("Both, in turn", case, cells, ratios[0])


def run(tiny):
    seeds, bills = (
        range(1_000 * FIRST_SEED, 1_000 * FIRST_SEED + (2 if tiny else WORKLOADS)),
        partial(_bills, tiny=tiny),
    )
    stock = [bills(seeds, stock=True, ttl=ttl) for ttl in SETTINGS]
    best, ours = _least(stock), bills(seeds)
    yield _figure("Ours", best, ours)
    for ttl, fixed in zip(SETTINGS, stock, strict=True):
        yield _figure(f"Stock, always {ttl or 'uncached'}", best, fixed)

    low = [seed for seed in seeds if best[seed] / ours[seed] < LOW]
    tuned = _least([bills(low, prompt_cache=ttl or False) for ttl in SETTINGS])
    if kept := [seed for seed in low if best[seed] / tuned[seed] < LOW]:
        yield _figure("Our misses at every `prompt_cache`", best, {seed: ours[seed] for seed in kept})
    if unknown := [seed for seed in low if seed not in kept]:
        yield _figure("Our other misses", best, {seed: ours[seed] for seed in unknown})
        longer = partial(bills, unknown, requests=1 if tiny else LONG_RUN)
        best = _least([longer(stock=True, ttl=ttl) for ttl in SETTINGS])
        yield _figure(f"The same, kept up for {LONG_RUN} requests", best, longer())
