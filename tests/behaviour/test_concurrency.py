"""Many conversations on one model object: nothing crosses between them, and what is cached stays bounded."""

import asyncio
import copy
import gc
import json
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from keepthinking.core.caches import Cache, Converter
from keepthinking.testing import FakeClaude
from tests.chats import tool

CONVERSATIONS = 500
TURNS = 3


def owners(value):
    return set(re.findall(r"<user (\d+)>", json.dumps(value)))


@pytest.fixture
def api():
    with FakeClaude(lambda seen: f"For {seen.question}") as fake:
        yield fake


def conversations(first):
    for user in range(CONVERSATIONS):
        chat = copy.copy(first)
        chat.messages, chat.user_id = [], user
        yield chat


def prepare(chat, turn):
    mark = f"<user {chat.user_id}>"
    chat.prompt, chat.tools = f"You serve {mark}. Turn {turn}.", [tool(f"tool_{turn}", mark)]
    chat.messages.append(chat.user(mark))
    return {"scope": mark}


def check(api, chats):
    assert (len(api.requests), api.failed) == (CONVERSATIONS * TURNS, [])
    assert all(len(owners(request.body)) == 1 for request in api.requests)
    assert sum(request.thinking_kept for request in api.requests) == CONVERSATIONS * sum(range(TURNS))
    assert all(owners(chat.dump()) == {str(chat.user_id)} for chat in chats)


def test_with_threads(start, api):
    def talk(chat):
        for turn in range(TURNS):
            chat.mode = ("call", "stream")[turn % 2]
            assert chat.step(**prepare(chat, turn)).kept == turn
        return chat

    with ThreadPoolExecutor(CONVERSATIONS) as pool:
        check(api, list(pool.map(talk, conversations(start()))))


async def test_with_asyncio(start, api):
    async def talk(chat):
        for turn in range(TURNS):
            chat.mode = ("async", "astream")[turn % 2]
            assert (await chat.astep(**prepare(chat, turn))).kept == turn
        return chat

    check(api, await asyncio.gather(*map(talk, conversations(start()))))


def test_finished_conversations_stop_adding_to_memory(start, api, monkeypatch):
    for cache in [item for item in gc.get_objects() if type(item) is Cache]:
        monkeypatch.setattr(cache, "_entries", Cache(200_000)._entries)  # so that they fill within the test

    def held():
        api.requests.clear()
        gc.collect()
        ours = [tracemalloc.Filter(True, "*/keepthinking/*"), tracemalloc.Filter(False, "*/testing/*")]
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(ours).traces)

    sizes = []
    tracemalloc.start()
    try:
        for chat in conversations(start()):
            prepare(chat, 0)
            chat.messages[0] = chat.user(f"{chat.user_id} " * 5_000)
            chat.step()
            if chat.user_id in (99, 499):
                sizes.append(held())
    finally:
        tracemalloc.stop()
    assert sizes[1] < sizes[0] + 1_500_000  # the 400 conversations between them have 8 MB of text


def test_a_cache_holds_no_more_than_its_limit():
    cache = Cache(1_000)
    for number in range(5_000):
        cache.put(number, str(number), 10)
        assert cache.get(0) == "0"  # in use, so it stays
    assert sum(cache.get(number) is not None for number in range(5_000)) == 100


def test_a_cache_tells_apart_what_python_calls_equal():
    as_json = Converter(json.dumps)
    assert [as_json({"a": value}) for value in (1, True, 1.0)] == ['{"a": 1}', '{"a": true}', '{"a": 1.0}']


def test_a_cache_tells_bytes_from_any_text():
    shown, values = Converter(repr), [b"x", "x", ["bytes", "x"], "#1:x", [b"1", b"2"], [b"1,#1:2"]]
    assert list(map(shown, values)) == list(map(repr, values))


@pytest.mark.parametrize("edit", [True, 1.0, "1", None, [1], 2])
def test_an_edit_is_seen_in_a_history_that_has_been_converted(edit):
    as_json, history = Converter(json.dumps), ["first", {"input": {"a": [1]}}, "last"]
    for _ in range(3):
        assert list(map(as_json, history)) == list(map(json.dumps, history))
    history[1]["input"]["a"][0] = edit
    assert list(map(as_json, history)) == list(map(json.dumps, history))


def test_a_buffer_that_changes_in_place_is_seen():
    as_text, data = Converter(bytes), bytearray(b"old")
    assert [as_text(data) for _ in range(4)] == [b"old"] * 4
    data[:] = b"new"
    assert as_text(data) == b"new"
