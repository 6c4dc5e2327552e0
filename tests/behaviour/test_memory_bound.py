"""All the caches of a process hold at most 100 MB: their limits add up to less, and entries weigh what they hold."""

import gc
import random
import tracemalloc

import pytest

from keepthinking import Compaction
from keepthinking.core.caches import CONVERTED, Cache
from keepthinking.core.plan.delivered import Caches
from keepthinking.sending import background, endpoints, reply_store
from keepthinking.testing import call
from tests.chats import tool

DRAW = random.Random(1)


def words(length):
    return "".join(DRAW.choices("abcdefgh ", k=length))


# A call's arguments, the prompt and further tools.
SHAPES = {
    "rows": lambda: ({"rows": [{"id": DRAW.random(), "tags": [words(3)]} for _ in range(200)]}, "Be brief.", []),
    "wide text": lambda: ({"query": words(9_000) + "😀"}, "Be brief.", []),
    "little": lambda: ({}, "Be brief.", []),
    "wide prompts": lambda: ({}, "\n".join(words(30) for _ in range(300)) + "😀", []),
    "tools": lambda: ({}, "Be brief.", [tool(f"t{DRAW.getrandbits(40)}", words(200)) for _ in range(20)]),
}


def caches():
    return [item for item in gc.get_objects() if type(item) is Cache]


def test_the_limits_add_up_to_less_than_100_mb():

    listed = [CONVERTED, Caches().delivered, *vars(endpoints.TRAFFIC).values(), *vars(reply_store).values()]
    assert 90e6 < sum(item._entries.maxsize for item in listed if type(item) is Cache) + background._ROOM < 100e6


@pytest.mark.parametrize("shape", SHAPES)
def test_entries_weigh_at_least_what_they_hold(start, api, shape):
    def converse():
        arguments, prompt, tools = SHAPES[shape]()
        chat = start(prompt=prompt, tools=[tool("look"), *tools])
        for _ in range(2):
            chat.ask(words(20), call("look", **arguments), "Done.")
            chat.save_and_load()
        api.requests.clear()

    def emptied():
        for cache in caches():
            cache.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    emptied()
    tracemalloc.start()
    try:
        for _ in range(4):
            converse()
        gc.collect()
        held, weight = tracemalloc.get_traced_memory()[0], sum(cache._entries.currsize for cache in caches())
        assert weight / 20 < held - emptied() < weight
    finally:
        tracemalloc.stop()


def test_the_oldest_summaries_make_room(start, monkeypatch):
    monkeypatch.setattr(background, "_ROOM", 30_000)
    for number in range(8):
        chat = start(compaction=Compaction(("messages", 3), keep=("messages", 1)))
        for _ in range(3):
            chat.ask(f"Question of user {number}.")
    assert 1 < len(background.JOBS._jobs) <= 4
