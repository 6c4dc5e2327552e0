"""Whatever the traffic and the application's own markers, ours are legal and change nothing that Claude reads."""

import random

import pytest

from tests.benchmarks import workload
from tests.benchmarks.traffic import random_mix
from tests.benchmarks.traffic.world import World


class Marking(World):
    """An application with markers of its own, legal in themselves, on its tools and on the request."""

    def turn(self, messages, prompt, tools=(), **arguments):
        count, long = self.own_markers
        marked = [
            {**tool, "cache_control": {"type": "ephemeral", "ttl": "1h" if index < long else "5m"}}
            for index, tool in enumerate(tools[:count])
        ]
        top = {"cache_control": {"type": "ephemeral"}} if self.at_top else {}
        super().turn(messages, prompt, [*marked, *tools[count:]], **top, **arguments)

    def size(self, full):
        return min(full, 5)

    def _answer(self, seen):
        reply = super()._answer(seen)
        return reply if isinstance(reply, dict) else [workload.prose(n, 5) for n in range(self.blocks)]


def play(framework, seed, **options):
    draw = random.Random(seed)
    platform, processes = draw.choice(["api", "api", "vertex", "bedrock"]), draw.choice([1, 3])
    with Marking(framework, seed, platform=platform, processes=processes, **options) as world:
        world.own_markers, world.at_top = (draw.choice([0, 0, 1, 2, 3]), draw.randrange(3)), draw.random() < 0.2
        world.blocks = draw.choice([1, 1, 25])
        random_mix.story(world)
    return world.api


def as_read(api):
    return [("".join(seen.passages), seen.thinking_kept) for seen in api.requests if seen.status == 200]


@pytest.mark.parametrize("seed", range(40))
def test_markers_are_legal_and_change_nothing_that_claude_reads(framework, seed):
    cached, plain = (
        play(framework, seed, prompt_cache=[True, True, "1h"][seed % 3]),
        play(framework, seed, prompt_cache=False),
    )
    assert [seen.error for seen in cached.failed] == [seen.error for seen in plain.failed]
    assert not any("cache" in seen.error for seen in cached.failed)
    assert as_read(cached) == as_read(plain)
