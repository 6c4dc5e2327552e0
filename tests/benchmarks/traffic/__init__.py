"""Simulated input bill under real traffic: many users, pauses, retrieval, and a cache that expires."""

import os

from ..figures import Figure, Target
from ..frameworks import FRAMEWORKS
from .stories import STORIES
from .world import World

FIRST_SEED = int(os.environ.get("KEEPTHINKING_SEED", "500"))
SEEDS = 3
SETTINGS = (None, "5m", "1h")


def play(framework, story, seed, *, tiny=False, **setup):
    with World(framework, seed, tiny=tiny, **setup) as world:
        story(world)
    return world


def best_stock(framework, story, seed, *, tiny=False):
    """The bill at the cache setting that was best in hindsight, and that setting."""
    bills = {ttl: play(framework, story, seed, tiny=tiny, stock=True, ttl=ttl).bill for ttl in SETTINGS}
    return min((bill, ttl or "none") for ttl, bill in bills.items())


def compare(framework, name, tiny):
    story, target, _ = STORIES[name]
    seeds = range(FIRST_SEED, FIRST_SEED + (1 if tiny else SEEDS))
    stock = [best_stock(framework, story, seed, tiny=tiny) for seed in seeds]
    ours = [play(framework, story, seed, tiny=tiny) for seed in seeds]
    spread = sum(play(framework, story, seed, tiny=tiny, processes=3).bill for seed in seeds)
    theirs = sum(bill for bill, _ in stock)
    ratio = theirs / sum(world.bill for world in ours)
    cells = {
        "Stock's best": ", ".join(sorted({setting for _, setting in stock})),
        "Stock / ours": f"{ratio:.2f}",
        "On three processes": f"{theirs / spread:.2f}",
        "Stock / floor": f"{theirs / sum(world.floor for world in ours):.2f}",
    }
    return Figure(framework.NAME, name, cells, ratio, Target(f"≥{target:g}", low=target) if target else None)


def run(tiny):
    for name, (_, _, only) in STORIES.items():
        for framework in FRAMEWORKS:
            if only in (None, framework.NAME):
                yield compare(framework, name, tiny)
