"""The URL paths of the Claude API, Google Cloud and Bedrock, and of Message Batches."""

import itertools
import re
import traceback
from base64 import b64decode
from urllib.parse import unquote, urlsplit

from ..answers.engine import Engine, Outcome
from ..api.blocks import Json
from ..api.errors import ApiError, expect
from ..api.models import PLATFORMS
from ..seen import Seen
from .encodings import Response, decode, encode, json_response, response_for

_MESSAGES = re.compile(r"/v1/messages(/count_tokens)?$")
_BATCHES = re.compile(r"/v1/messages/batches(?:/(\w+)(/results)?)?$")
_VERTEX = re.compile(r"/publishers/anthropic/models/(.+):(?:streamRawPredict|rawPredict)$")
_BEDROCK = re.compile(r"/model/(.+)/(invoke|invoke-with-response-stream|count-tokens)$")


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
            response = json_response(error.body(), error.status)
        except Exception as error:
            self.crash = self.crash or error
            response = json_response(ApiError(f"FakeClaude failed:\n{traceback.format_exc()}", status=500).body(), 500)
            response.headers["x-should-retry"] = "false"
        response.headers["request-id"] = f"req_fake{next(self._request_numbers):016}"
        return response

    def _route(self, method: str, url: str, headers: dict[str, str], content: bytes) -> Response:
        path = unquote(urlsplit(url).path)
        if (match := _BATCHES.search(path)) and PLATFORMS[self._engine.settings.platform].batches:
            if method == "POST" and not match[1]:
                return self._create_batch(url, headers, decode(content))
            if method == "GET" and match[1] in self._batches:
                return self._read_batch(url, match[1], results=bool(match[2]))
        elif method == "POST" and (match := _MESSAGES.search(path)):
            kind = "count_tokens" if match[1] else "message"
            return response_for(self._serve(kind, decode(content), len(content), headers))
        elif method == "POST" and (match := _VERTEX.search(path)):
            kind, model = ("count_tokens", "") if match[1] == "count-tokens" else ("message", match[1])
            return response_for(self._serve(kind, decode(content), len(content), headers, model))
        elif method == "POST" and (match := _BEDROCK.search(path)):
            return self._invoke(match[1], match[2], headers, content)
        raise ApiError(f"Not found: {method} {path}", status=404)

    def _invoke(self, model: str, action: str, headers: dict[str, str], content: bytes) -> Response:
        body, kind = decode(content), "count_tokens" if action == "count-tokens" else "message"
        if kind == "count_tokens":
            # Bedrock counts a whole InvokeModel body, which has to have `max_tokens`.
            body = decode(b64decode(body["input"]["invokeModel"]["body"]))
            body.pop("max_tokens", None)
        headers = {**headers, "anthropic-beta": ",".join(body.get("anthropic_beta") or [])}
        outcome = self._serve(kind, body, len(content), headers, model, stream="stream" in action)
        if kind == "count_tokens" and outcome.body:
            outcome.body = {"inputTokens": outcome.body["input_tokens"]}
        return response_for(outcome, bedrock=True)

    def _serve(
        self, kind: str, body: Json, size: int, headers: dict[str, str], model: str = "", *, stream: bool = False
    ) -> Outcome:
        """Vertex and Bedrock give the `model` in the URL, and Bedrock asks for a `stream` there too."""
        stream = (stream or bool(body.get("stream"))) and kind == "message"
        if kind == "message" and body.get("compaction") is not None:
            kind = "compaction"
        betas = {value.strip() for value in headers.get("anthropic-beta", "").split(",")} - {""}
        version = re.search(r"\d{4}-\d\d-\d\d", str(body.get("anthropic_version") or headers.get("anthropic-version")))
        seen = Seen(kind, body, size, headers, betas, model or str(body.get("model") or ""))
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
            outcome = self._serve("batch", item["params"], len(encode(item["params"])), headers)
            outcome.on_delivery()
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
            return Response(200, {"content-type": "application/x-jsonl"}, [encode(line) + b"\n" for line in lines])
        errored = sum(line["result"]["type"] == "errored" for line in lines)
        counts = {"processing": 0, "succeeded": len(lines) - errored, "errored": errored, "canceled": 0, "expired": 0}
        return json_response(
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
