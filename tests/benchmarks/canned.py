"""A transport that answers at once with bytes made beforehand, so that only the client's work is timed."""

import json
from collections import deque

import anthropic
import httpx2

from keepthinking.testing import FakeClaude
from keepthinking.testing.api.streams import events_of

from .workload import MODEL

PIECE = 16
"""Characters in a streamed event."""
_USAGE = {
    "input_tokens": 854,
    "cache_creation_input_tokens": 0,  # the figures never change, so a write would make every next call a miss
    "cache_read_input_tokens": 120_000,
    "output_tokens": 340,
}


def message_of(content):
    stop = {"text": "end_turn"}.get(content[-1]["type"], content[-1]["type"])
    message = {"id": "msg_01" + "x" * 22, "type": "message", "role": "assistant", "model": MODEL}
    ending = {"stop_reason": stop, "stop_sequence": None, "usage": _USAGE, "input_transformations": []}
    return message | {"content": content} | ending


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks):
        self._chunks = chunks

    def __iter__(self):
        yield from self._chunks

    async def __aiter__(self):
        for chunk in self._chunks:
            yield chunk


class Canned(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self):
        self.queued, self.last = deque(), None

    def queue(self, content, *, stream=False):
        """Add one response with these blocks."""
        message = message_of(content)
        if stream:
            chunks = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events_of(message)]
            self.queued.append(("text/event-stream", chunks))
        else:
            self.queued.append(("application/json", [json.dumps(message).encode()]))

    def handle_request(self, request):
        self.last = request
        kind, chunks = self.queued.popleft()
        return httpx2.Response(200, headers={"content-type": kind}, stream=_Body(chunks))

    async def handle_async_request(self, request):
        return self.handle_request(request)

    def client(self):
        return self._client(anthropic.Anthropic, httpx2.Client)

    def async_client(self):
        return self._client(anthropic.AsyncAnthropic, httpx2.AsyncClient)

    def _client(self, sdk, http):
        http_client = http(transport=self, trust_env=False)
        return sdk(api_key=FakeClaude.api_key, base_url="http://127.0.0.1:0", max_retries=0, http_client=http_client)
