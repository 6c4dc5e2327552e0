"""Plays each recorded conversation: the fake must accept and refuse what the live API did, in the same words."""

import json

import anthropic
import pytest

from keepthinking.testing import FakeClaude, Reply
from keepthinking.testing.api import betas
from keepthinking.testing.api.streams import assemble
from tests.fake.chat import Chat, assistant, refused, user
from tests.recordings import exchanges, names, needs_recordings

pytestmark = needs_recordings

# Most recordings lack their headers, so these are every beta that one of them needed.
BETAS = [
    betas.INLINE_TOOLS,
    betas.ON_DEMAND,
    betas.THRESHOLD,
    betas.MCP_WITHOUT_TOOLSETS,
    "advisor-tool-2026-03-01",
]


def signatures(content):
    return [block[key] for block in content for key in ("signature", "data") if block.get(key)]


def shape(events):
    """Each event's type with that of its block or delta, without pings and repeats."""
    kinds = [(e["type"], (e.get("content_block") or e.get("delta") or {}).get("type")) for e in events]
    kinds = [kind for kind in kinds if kind[0] != "ping"]
    return [kind for n, kind in enumerate(kinds) if not n or kind != kinds[n - 1]]


@pytest.mark.parametrize("name", [name for name in names() if exchanges(name)[0]["request"]])
@pytest.mark.filterwarnings("ignore:The model .* is deprecated")  # a recording keeps the model that made it
def test_the_fake_answers_as_the_api_did(name):
    api, fresh = FakeClaude(enforce="not-enforced" not in name), {}
    for exchange in exchanges(name):
        source = json.dumps(exchange["request"])
        for old, new in fresh.items():
            source = source.replace(old, new)
        body = json.loads(source)
        chat = Chat(api, betas=exchange["betas"] or BETAS + [betas.BINDING] * ("block_binding" in source))
        if exchange["status"] != 200:
            with pytest.raises(anthropic.BadRequestError) as caught:
                chat.send(**body)
            assert caught.value.body["error"] == (exchange["response"] or exchange["events"][0])["error"]
            continue
        reply = Reply.recorded(exchange)
        (api.script_compaction if "compaction" in body else api.script)(reply)
        response = chat.send(**body).response
        assert response["stop_reason"] == reply.stop_reason
        assert response.get("input_transformations") == reply.recording.get("input_transformations")
        fresh.update(zip(signatures(reply.content), signatures(response["content"]), strict=True))


def answers():
    return [
        pytest.param(exchange, id=f"{name}-{n}")
        for name in names()
        for n, exchange in enumerate(exchanges(name))
        if exchange["status"] == 200 and exchange["events"]
    ]


@pytest.mark.parametrize("exchange", answers())
def test_a_recorded_stream_keeps_its_events(exchange):
    chat = Chat()
    chat.api.script(Reply.recorded(exchange))
    seen = chat.say(stream=True)
    assert shape(chat.answer) == shape(exchange["events"])
    assert assemble(chat.answer)["content"] == seen.response["content"]


@pytest.mark.parametrize(
    "name",
    [
        "binding-400-then-drop-block-streamed",
        "compaction-threshold-streamed-cache",
        "mcp-connector-streamed",
        "programmatic-tool-call-streamed",
        "redacted-thinking-streamed",
        "tool-call-no-arguments-streamed",
    ],
)
def test_the_fakes_own_streams_have_the_recorded_shape(name):
    events = exchanges(name)[0]["events"]
    chat = Chat()
    chat.api.script(Reply(assemble(events)["content"], think=False))
    chat.say(stream=True)
    assert shape(chat.answer) == shape(events)


def test_a_fallback_block_needs_its_beta():
    recorded = exchanges("fallback-block-without-beta-400")[0]["response"]["error"]["message"]
    handover = {"type": "fallback", "from": {"model": "claude-fable-5"}, "to": {"model": "claude-opus-4-8"}}
    with refused(recorded.partition("tags:")[0]):
        Chat().send([user("Hi."), assistant([handover]), user("Hi.")])
