"""What a process remembers of its traffic takes at most 16 MB."""

import pickle
import tracemalloc

import pytest

from keepthinking.core.wire.cache.traffic import Lesson, Memory, Prompt, Traffic
from keepthinking.core.wire.cache.visits import Remembered
from tests.benchmarks.traffic.stories import LONG_PROMPT
from tests.chats import LangChainChat


@pytest.mark.parametrize("text", ["", "a" * 9_000, "a" * 9_000 + "\N{GRINNING FACE}"], ids=["short", "long", "wide"])
def test_full_of_the_largest_facts_and_of_prompts(api, monkeypatch, text):
    lessons, learn = [], Traffic.learn
    monkeypatch.setattr(Traffic, "learn", lambda traffic, lesson: lessons.append(lesson) or learn(traffic, lesson))
    for number in range(2):
        chat = LangChainChat(api, prompt=f"{LONG_PROMPT}\nCustomer: C-{number}")
        chat.ask()
    chat.ask()
    [largest] = [pickle.dumps(fact) for fact in lessons[-1].facts.values() if isinstance(fact, Remembered)]

    memory = Memory()
    tracemalloc.start()
    try:
        for key in range(2**60, 2**60 + 25_000):
            prompts = {key: [Prompt(f"{text}{key}", False)]}
            learn(Traffic(memory, -key, 0), Lesson([], {key: pickle.loads(largest)}, prompts))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 8_000_000 < peak <= 16_000_000
