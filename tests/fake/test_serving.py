"""Scripts, streams, faults, platforms and gateways, over a socket and in process."""

import asyncio
import gc
import itertools
import json
import socket
import sys
import threading
from contextlib import ExitStack

import anthropic
import httpx2
import pytest

from keepthinking.testing import FakeClaude, Fault, Gateway, Reply, call, text, thinking
from keepthinking.testing.api import betas
from keepthinking.testing.api.models import PLATFORMS
from tests.fake.chat import BOUND, ERROR, MARKER, Chat, add, assistant, refused, system, tool, user
from tests.waits import IMPATIENT, NEVER, eventually

ASK = {"model": "claude-opus-5-6", "max_tokens": 100, "messages": [user("Hi.")]}


@pytest.fixture(params=["socket", "in process"])
def api(request):
    if request.param == "in process":
        yield FakeClaude()
        return
    with FakeClaude() as api:
        yield api


def test_the_script_comes_before_the_rule_and_a_refusal_uses_none_of_it(api):
    api.rule = lambda seen: "Ruled." if seen.question == "Rule?" else None
    api.script(Reply("Scripted.", think=False))
    chat = Chat(api)
    with refused():
        chat.say("")
    assert chat.say("Rule?").response["content"] == [text("Scripted.")]
    assert chat.say("Rule?").response["content"][1] == text("Ruled.")
    assert "from the fake" in chat.say().response["content"][1]["text"]
    assert api.failed == api.requests[:1]


def test_a_stream_adds_up_to_the_response(api):
    api.script([thinking("A long line of thought."), text("Héllo, " * 9), call("a", x=[1, "é"]), call("b")])
    with api.client().messages.stream(**ASK) as stream:
        message = stream.get_final_message()
    assert [block.to_dict(exclude_none=True) for block in message.content] == api.last.response["content"]
    assert message.usage.output_tokens == api.last.usage["output_tokens"]


def test_the_sdk_retries_through_faults(api):
    api.script(Fault(529), Fault(429), "At last.")
    assert api.client().messages.create(**ASK).content[1].text == "At last."
    assert [seen.status for seen in api.requests] == [529, 429, 200]


@pytest.mark.parametrize(
    ("fault", "errors"),
    [
        (Fault(cut_after=2), (httpx2.RemoteProtocolError, anthropic.APIConnectionError)),
        (Fault(error_after=2), anthropic.APIStatusError),
    ],
)
def test_a_broken_stream_leaves_its_reply_for_the_next_try(api, fault, errors):
    api.script(fault, "Whole.")
    client, events = api.client(), []
    with pytest.raises(errors):
        events.extend(client.messages.create(**ASK, stream=True))
    assert [event.type for event in events] == ["message_start", "content_block_start"]
    assert client.messages.create(**ASK).content[1].text == "Whole."


def test_a_delayed_reply_is_used_up_only_if_the_client_waits(api):
    api.script(Fault(delay=NEVER), Fault(delay=0.01), "First.", "Second.")
    client = api.client(max_retries=0)
    with pytest.raises(anthropic.APITimeoutError):
        client.messages.create(**ASK, timeout=IMPATIENT)
    assert eventually(lambda: api.requests)
    assert [client.messages.create(**ASK).content[1].text for _ in range(2)] == ["First.", "Second."]


def test_an_exception_in_a_rule_fails_the_test():
    with pytest.raises(ZeroDivisionError), FakeClaude(lambda seen: 1 / 0) as api, refused("ZeroDivision", status=500):
        api.client().messages.create(**ASK)


async def test_five_hundred_clients_at_once_leave_no_thread_behind():
    with FakeClaude() as api:
        api.script(*[Fault(delay=0.2)] * 500)
        async with api.async_client(max_retries=0) as client:
            answers = await asyncio.gather(*[client.messages.create(**ASK) for _ in range(500)])
        idle = api.client()
        idle.messages.create(**ASK)
    assert len({answer.id for answer in answers}) == 500
    assert not [thread for thread in threading.enumerate() if thread.name == "FakeClaude"]


def connect(api):
    return socket.create_connection(("127.0.0.1", httpx2.URL(api.base_url).port), timeout=30)


def read_to_the_end(connection):
    with connection, connection.makefile("rb") as reader:
        return reader.read()


BODY = json.dumps(ASK).encode()
HEAD = b"POST /v1/messages HTTP/1.1\r\nHost: fake\r\n"
POST = HEAD + b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)


def open_sockets():
    return {item for item in gc.get_objects() if type(item) is socket.socket and item.fileno() != -1}


def test_closing_leaves_no_thread_or_socket_of_an_idle_unfinished_or_delayed_request():
    arrived, threads, earlier = threading.Event(), set(threading.enumerate()), open_sockets()
    with ExitStack() as clients:
        with FakeClaude(lambda seen: arrived.set() or Fault(delay=600)) as api:
            idle, unfinished, delayed = (clients.enter_context(connect(api)) for _ in range(3))
            unfinished.sendall(POST[:-1])
            delayed.sendall(POST)
            assert arrived.wait(30)
            its_sockets = open_sockets() - earlier - {idle, unfinished, delayed}
        assert set(threading.enumerate()) <= threads
        assert {item.fileno() for item in its_sockets} == {-1}


def test_a_connection_carries_several_requests_even_if_chunked_or_sent_together():
    last = HEAD + b"Connection: close\r\nX-Tag: a\r\nx-tag: b\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in (BODY[:9], BODY[9:], b""))
    with FakeClaude() as api:
        connection = connect(api)
        connection.sendall(POST + last + chunks)
        assert read_to_the_end(connection).count(b"HTTP/1.1 200 ") == 2
    assert [seen.body for seen in api.requests] == [ASK, ASK]
    assert api.last.headers["x-tag"] == "a, b"


@pytest.mark.parametrize("sent", [b"", b"Not HTTP.\r\n\r\n", POST[:-1]])
def test_a_client_that_sends_no_whole_request_is_hung_up_on(sent, monkeypatch):
    crashed = []
    monkeypatch.setattr(threading, "excepthook", lambda crash: crashed.append(crash.thread.name))
    with FakeClaude() as api:
        connection = connect(api)
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        assert read_to_the_end(connection) == b""
    assert api.requests == []
    assert "FakeClaude" not in crashed


def test_the_work_of_checking_is_in_proportion_to_the_history():
    def lines_run(turns):
        body = {**ASK, "cache_control": MARKER, "messages": [user("Hi."), assistant("Hello.")] * turns + [user("Hi.")]}
        client, events, tracer = FakeClaude().http_client(), itertools.count(), sys.gettrace()

        def count(frame, event, argument):
            next(events)
            return count

        sys.settrace(count)
        try:
            assert client.post("/v1/messages", json=body).status_code == 200
        finally:
            sys.settrace(tracer)
        return next(events)

    assert lines_run(1000) < 11 * lines_run(100)


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_each_platform_through_its_own_client(api, platform):
    api.platform = platform
    chat = Chat(api, thinking=ERROR).talk(1)
    assert chat.say(stream=True).thinking_kept == 1
    assert chat.answer[0]["message"]["input_transformations"] == []
    with refused(BOUND):
        chat.say(system="New.")
    api.script(Fault(error_after=1))
    with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
        chat.say(stream=True)
    async with api.async_client() as client:
        async with client.messages.stream(**ASK) as stream:
            assert "from the fake" in await stream.get_final_text()
        counted = await client.beta.messages.count_tokens(model=ASK["model"], messages=ASK["messages"])
    assert counted.input_tokens == api.last.input_tokens


@pytest.mark.parametrize(
    ("platform", "beta"),
    [("vertex", betas.INLINE_TOOLS), ("vertex-anthropic", betas.ON_DEMAND), ("bedrock", betas.INLINE_TOOLS)],
)
def test_a_platform_refuses_the_betas_that_it_lacks(platform, beta):
    with refused(f"Unexpected value(s) `{beta}`"):
        Chat(FakeClaude(platform=platform), betas=[beta]).say()


@pytest.mark.parametrize(
    ("gateway", "body", "words"),
    [
        (Gateway(strips_betas=True), {"thinking": ERROR}, "block_binding: Extra inputs"),
        (Gateway(refuses=["block_binding"]), {"thinking": ERROR}, "block_binding: Extra inputs"),
        (Gateway(refuses=["betas"]), {}, "for the `anthropic-beta` header"),
        (Gateway(refuses=["cache_control"]), {"cache_control": MARKER}, "cache_control: Extra inputs"),
        (Gateway(refuses=["compaction"]), {"compaction": {"type": "summarize"}}, "compaction: Extra inputs"),
        (Gateway(refuses=["system_messages"]), {"messages": [user("Hi."), system("A.")]}, 'Unexpected role "system"'),
        (Gateway(refuses=["tool_changes"]), {"messages": [user("Hi."), system(add(tool("a")))]}, "Input tag"),
    ],
)
def test_a_gateway_refuses_what_the_api_accepts(gateway, body, words):
    chat, body = Chat(betas=[betas.BINDING, betas.INLINE_TOOLS, betas.ON_DEMAND]), {"messages": [user("Hi.")], **body}
    assert chat.send(**body).status == 200
    chat.api.gateway = gateway
    with refused(words):
        chat.send(**body)


def test_a_gateway_can_drop_the_report():
    assert "input_transformations" not in Chat(FakeClaude(gateway=Gateway(drops_transformations=True))).say().response
