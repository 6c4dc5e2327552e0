"""HTTP: the paths and encodings of the Claude API, Google Cloud and Bedrock, and Message Batches."""

import itertools
import json
import re
import struct
import traceback
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from ..answers.engine import Engine, Outcome
from ..api.blocks import Json
from ..api.errors import ApiError, expect
from ..api.models import PLATFORMS
from ..seen import Seen

_MESSAGES = re.compile(r"/v1/messages(/count_tokens)?$")
_BATCHES = re.compile(r"/v1/messages/batches(?:/(\w+)(/results)?)?$")
_VERTEX = re.compile(r"/publishers/anthropic/models/(.+):(?:streamRawPredict|rawPredict)$")
_BEDROCK = re.compile(r"/model/(.+)/(invoke|invoke-with-response-stream|count-tokens)$")


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    chunks: list[bytes]
    delay: float = 0.0
    # Whether the connection breaks after the chunks.
    cut: bool = False
    delivered: Callable[[], None] | None = None


def _encode(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _decode(content: bytes) -> Json:
    try:
        body: Json = json.loads(content)
    except ValueError as error:
        raise ApiError(f"The request body is not valid JSON: {error}") from None
    expect(body, dict, "body")
    return body


def _json(value: Any, status: int = 200) -> Response:
    headers = {"content-type": "application/json"}
    if status in (408, 409, 429) or status >= 500:
        headers["retry-after-ms"] = "1"
    return Response(status, headers, [_encode(value)])


def _server_sent(event: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), _encode(event))


def _aws_frame(event: Json) -> bytes:
    """An event in AWS's binary event stream: lengths, a checksum, string headers, the payload, a checksum."""
    if event["type"] == "error":
        fields = {":message-type": "exception", ":exception-type": "modelStreamErrorException"}
        payload = _encode({"message": event["error"]["message"]})
    else:
        fields = {":message-type": "event", ":event-type": "chunk"}
        payload = _encode({"bytes": b64encode(_encode(event)).decode()})
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in {**fields, ":content-type": "application/json"}.items()
    )
    lengths = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def _response(outcome: Outcome, *, bedrock: bool = False) -> Response:
    if outcome.error:
        # InvokeModel has an envelope of its own, with no type and no code.
        response = _json({"message": outcome.error.message} if bedrock else outcome.error.body(), outcome.error.status)
    elif outcome.events is None:
        response = _json(outcome.body)
        if outcome.cut:
            response.chunks = [response.chunks[0][: len(response.chunks[0]) // 2]]
    elif bedrock:
        headers = {"content-type": "application/vnd.amazon.eventstream"}
        response = Response(200, headers, [_aws_frame(event) for event in outcome.events])
    else:
        response = Response(200, {"content-type": "text/event-stream"}, [_server_sent(e) for e in outcome.events])
    response.delay, response.cut, response.delivered = outcome.delay, outcome.cut, outcome.delivered
    return response


class Router:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._batches: dict[str, list[Json]] = {}
        self._batch_numbers = itertools.count(1)
        self._request_numbers = itertools.count(1)
        # An exception from a test's rule, or from the fake itself.
        self.crash: Exception | None = None

    def handle(self, method: str, url: str, headers: dict[str, str], content: bytes) -> Response:
        """`headers` has lower-case names."""
        try:
            response = self._route(method, url, headers, content)
        except ApiError as error:
            response = _json(error.body(), error.status)
        except Exception as error:
            self.crash = self.crash or error
            response = _json(ApiError(f"FakeClaude failed:\n{traceback.format_exc()}", status=500).body(), 500)
            response.headers["x-should-retry"] = "false"
        response.headers["request-id"] = f"req_fake{next(self._request_numbers):016}"
        return response

    def _route(self, method: str, url: str, headers: dict[str, str], content: bytes) -> Response:
        path = unquote(urlsplit(url).path)
        if (match := _BATCHES.search(path)) and PLATFORMS[self._engine.settings.platform].batches:
            if method == "POST" and not match[1]:
                return self._create_batch(url, headers, _decode(content))
            if method == "GET" and match[1] in self._batches:
                return self._read_batch(url, match[1], results=bool(match[2]))
        elif method == "POST" and (match := _MESSAGES.search(path)):
            return _response(self._serve(_decode(content), len(content), headers, counting=bool(match[1])))
        elif method == "POST" and (match := _VERTEX.search(path)):
            counting = match[1] == "count-tokens"
            model = None if counting else match[1]
            return _response(self._serve(_decode(content), len(content), headers, counting=counting, model=model))
        elif method == "POST" and (match := _BEDROCK.search(path)):
            return self._invoke(match[1], match[2], headers, content)
        raise ApiError(f"Not found: {method} {path}", status=404)

    def _invoke(self, model: str, action: str, headers: dict[str, str], content: bytes) -> Response:
        body, counting = _decode(content), action == "count-tokens"
        if counting:
            # Bedrock counts a whole InvokeModel body, which has to have `max_tokens`.
            body = _decode(b64decode(body["input"]["invokeModel"]["body"]))
            body.pop("max_tokens", None)
        headers = {**headers, "anthropic-beta": ",".join(body.get("anthropic_beta") or [])}
        outcome = self._serve(body, len(content), headers, counting=counting, model=model, stream="stream" in action)
        if counting and outcome.body:
            outcome.body = {"inputTokens": outcome.body["input_tokens"]}
        return _response(outcome, bedrock=True)

    def _serve(
        self,
        body: Json,
        size: int,
        headers: dict[str, str],
        *,
        counting: bool = False,
        batch: bool = False,
        model: str | None = None,
        stream: bool = False,
    ) -> Outcome:
        kind = "compaction" if body.get("compaction") is not None else "message"
        kind = "count_tokens" if counting else "batch" if batch else kind
        betas = {value.strip() for value in headers.get("anthropic-beta", "").split(",")} - {""}
        version = re.search(r"\d{4}-\d\d-\d\d", str(body.get("anthropic_version") or headers.get("anthropic-version")))
        seen = Seen(kind, body, size, headers, betas, model or str(body.get("model") or ""))
        stream = (stream or bool(body.get("stream"))) and not (counting or batch)
        try:
            return self._engine.serve(seen, version[0] if version else "2023-06-01", stream=stream)
        except Exception as error:
            seen.status, seen.error = 500, f"FakeClaude failed: {error!r}"
            raise

    def _create_batch(self, url: str, headers: dict[str, str], body: Json) -> Response:
        expect(body.get("requests"), list, "requests")
        for n, item in enumerate(body["requests"]):
            expect(item, dict, f"requests.{n}")
            expect(item.get("custom_id"), str, f"requests.{n}.custom_id")
            expect(item.get("params"), dict, f"requests.{n}.params")
        if len({item["custom_id"] for item in body["requests"]}) != len(body["requests"]):
            raise ApiError("requests: each `custom_id` must be unique")
        results = []
        for item in body["requests"]:
            outcome = self._serve(item["params"], len(_encode(item["params"])), headers, batch=True)
            if outcome.delivered:
                outcome.delivered()
            result: Json = {"type": "succeeded", "message": outcome.body}
            if outcome.error:
                result = {"type": "errored", "error": outcome.error.body()}
            results.append({"custom_id": item["custom_id"], "result": result})
        batch_id = f"msgbatch_{next(self._batch_numbers):024}"
        self._batches[batch_id] = results
        return self._read_batch(url, batch_id, results=False)

    def _read_batch(self, url: str, batch_id: str, *, results: bool) -> Response:
        lines = self._batches[batch_id]
        if results:
            return Response(200, {"content-type": "application/x-jsonl"}, [_encode(line) + b"\n" for line in lines])
        errored = sum(line["result"]["type"] == "errored" for line in lines)
        counts = {"processing": 0, "succeeded": len(lines) - errored, "errored": errored, "canceled": 0, "expired": 0}
        return _json(
            {
                "id": batch_id,
                "type": "message_batch",
                "processing_status": "ended",
                "request_counts": counts,
                "created_at": "2026-01-01T00:00:00Z",
                "ended_at": "2026-01-01T00:00:00Z",
                "expires_at": "2026-01-02T00:00:00Z",
                "archived_at": None,
                "cancel_initiated_at": None,
                "results_url": f"{url.partition('/v1/messages/batches')[0]}/v1/messages/batches/{batch_id}/results",
            }
        )
