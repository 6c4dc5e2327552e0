"""Overload, timeouts and broken streams, over real sockets: nothing is doubled, nothing leaks, the next turn works."""

import asyncio
import gc
from contextlib import suppress

import anthropic
import pytest

from keepthinking import Compaction
from keepthinking.testing import FakeClaude, Fault, call, text, thinking
from tests.chats import tool
from tests.waits import IMPATIENT, NEVER, eventually

WORDS = "One two three four five six."
REPLY = [thinking("Let me see."), text(WORDS), call("a", query="something to look up")]
EVENTS = range(16)


@pytest.fixture
def api():
    with FakeClaude() as fake:
        yield fake


@pytest.fixture
def talking(start):
    """A conversation with one turn of thinking, a changed prompt and a new question. The SDK retries twice."""

    def begin(**options):
        chat = start(tools=[tool("a")], **options)
        chat.ask()
        chat.prompt += "A change."
        chat.messages.append(chat.user("Next."))
        return chat

    return begin


async def step(chat, mode, **arguments):
    chat.mode = mode
    return await chat.astep(**arguments) if mode.startswith("a") else chat.step(**arguments)


def busy_connections(client):
    return [connection for connection in client._client._transport._pool.connections if not connection.is_idle()]


async def assert_carries_on(chat, kept=1):
    assert not busy_connections(chat.clients["client"])
    assert not busy_connections(chat.clients["async_client"])
    await step(chat, "async")
    assert chat.api.last.thinking_kept == kept


@pytest.mark.parametrize("status", [429, 529])
async def test_only_the_sdk_retries_overload(talking, api, mode, status):
    chat = talking()
    api.script(*[Fault(status)] * 3)
    with pytest.raises(anthropic.APIStatusError) as caught:
        await step(chat, mode)
    assert (caught.value.status_code, len(api.failed)) == (status, 3)
    api.script(Fault(status))
    await assert_carries_on(chat)
    assert chat.report().retries == 0


async def test_a_timeout(talking, api, mode):
    chat = talking()
    chat.clients = {name: client.with_options(max_retries=0) for name, client in chat.clients.items()}
    chat.reconfigure()
    api.script(Fault(delay=NEVER))
    with pytest.raises(anthropic.APITimeoutError):
        await step(chat, mode, timeout=IMPATIENT)
    assert eventually(lambda: len(api.requests) == 2)
    await assert_carries_on(chat)
    assert len(api.requests) == 3


async def test_overload_during_recovery_doesnt_multiply_retries(talking, api, mode, recwarn):
    chat = talking()
    chat.set_stored(1, None)
    bound = Fault(400, "Invalid `signature` in `thinking` block. The block is bound to a different conversation.")
    api.script(bound, *[Fault(529)] * 3)
    with pytest.raises(anthropic.APIStatusError, match="529"):
        await step(chat, mode)
    assert [request.status for request in api.requests[1:]] == [400, 529, 529, 529]
    await assert_carries_on(chat, kept=0)
    assert chat.report().lost == 1


async def test_overload_during_compaction(talking, api, mode):
    chat = talking(compaction=Compaction(("messages", 3), keep=("messages", 2)))
    api.script_compaction(*[Fault(529, code="compaction_unavailable")] * 3)
    report = await step(chat, mode)
    assert (report.notices, report.kept) == (("compaction_failed",), 1)
    assert [request.status for request in api.requests[1:]] == [529, 529, 529, 200]


async def read(chat, mode, said, stop_after=None):
    history, arguments = chat.request({})
    if mode == "stream":
        chunks = chat.chunks(history, arguments)
        for number, chunk in enumerate(chunks):
            said.append(chat.delta(chunk))
            if number == stop_after:
                chunks.close()
    else:
        chunks = await chat.achunks(history, arguments)
        async for chunk in chunks:
            said.append(chat.delta(chunk))
            if len(said) - 1 == stop_after:
                await chunks.aclose()


@pytest.mark.parametrize("mode", ["stream", "astream"])
@pytest.mark.parametrize("how", ["cut_after", "error_after"])
async def test_a_stream_breaks_at_each_event(talking, api, mode, how):
    chat, broken = talking(), 0
    question = list(chat.messages)
    for events in EVENTS:
        chat.messages, said, sent = list(question), [], len(api.requests)
        api.script(Fault(**{how: events}), REPLY)
        try:
            await read(chat, mode, said)
        except Exception:
            broken += 1
        else:
            assert "".join(said) == WORDS, "a broken stream passed for a whole one"
        assert WORDS.startswith("".join(said))
        assert len(api.requests) == sent + 1
        await assert_carries_on(chat)
    assert broken >= 12


@pytest.mark.parametrize("mode", ["stream", "astream"])
async def test_a_stream_is_abandoned_at_each_chunk(talking, api, mode):
    chat = talking()
    question = list(chat.messages)
    for chunks in range(10):
        chat.messages, said = list(question), []
        api.script(REPLY)
        await read(chat, mode, said, stop_after=chunks)
        assert WORDS.startswith("".join(said))
        for _ in range(20):  # the loop finalises a framework's inner generators
            await asyncio.sleep(0)
        await assert_carries_on(chat)


async def test_a_call_is_cancelled(talking, api):
    chat = talking()
    chat.mode = "astream"
    api.script(Fault(delay=NEVER))
    task = asyncio.create_task(chat.astep())
    while len(api.requests) < 2 and not task.done():
        await asyncio.sleep(0.001)
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    assert task.cancelled()
    await assert_carries_on(chat)


async def test_a_task_is_cancelled_at_each_chunk(talking, api):
    chat = talking()
    question = list(chat.messages)

    async def reader(said, stop_after):
        async for chunk in await chat.achunks(*chat.request({})):
            said.append(chat.delta(chunk))
            if len(said) > stop_after:
                asyncio.current_task().cancel()
                await asyncio.sleep(0)

    for chunks in range(10):
        chat.messages, said = list(question), []
        api.script(REPLY)
        with pytest.raises(asyncio.CancelledError):
            await asyncio.create_task(reader(said, chunks))
        assert WORDS.startswith("".join(said))
        gc.collect(1)  # as for any async generator that is left, its finaliser closes the stream
        for _ in range(20):
            await asyncio.sleep(0)
        await assert_carries_on(chat)


def test_half_a_streamed_turn_in_the_history_doesnt_stop_the_conversation(talking, api, recwarn):
    chat = talking()
    question = list(chat.messages)
    api.script(REPLY)
    chunks = list(chat.chunks(*chat.request({})))
    for count in range(1, len(chunks)):
        half = sum(chunks[1:count], chunks[0]) if chat.name == "langchain" else chunks[count - 1].message
        chat.messages = [*question, half]
        chat.ask()
        chat.ask()
        assert api.last.thinking_kept >= 2


def test_recovery_comes_before_the_first_chunk(talking, api, recwarn):
    chat = talking()
    chat.set_stored(1, None)
    api.script(REPLY)
    assert "".join(map(chat.delta, chat.chunks(*chat.request({})))) == WORDS
    assert len(api.failed) == 1
