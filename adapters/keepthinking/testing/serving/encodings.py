"""Bodies as bytes: JSON, server-sent events and Bedrock's binary event stream."""

import json
import struct
import zlib
from base64 import b64encode
from dataclasses import dataclass, field
from typing import Any

from ..answers.engine import Outcome
from ..api.blocks import Json
from ..api.errors import ApiError, expect


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    chunks: list[bytes]
    outcome: Outcome = field(default_factory=Outcome)  # for its delay and whether the connection is cut


def encode(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def decode(content: bytes) -> Json:
    try:
        body: Json = json.loads(content)
    except ValueError as error:
        raise ApiError(f"The request body is not valid JSON: {error}") from None
    expect(body, dict, "body")
    return body


def json_response(value: Any, status: int = 200, outcome: Outcome | None = None) -> Response:
    headers, content = {"content-type": "application/json"}, encode(value)
    if status in (408, 409, 429) or status >= 500:
        headers["retry-after-ms"] = "1"
    outcome = outcome or Outcome()
    return Response(status, headers, [content[: len(content) // 2] if outcome.cut else content], outcome)


def _server_sent(event: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event))


def _aws_frame(event: Json) -> bytes:
    """An event in AWS's binary event stream: lengths, a checksum, string headers, the payload, a checksum."""
    if event["type"] == "error":
        fields = {":message-type": "exception", ":exception-type": "modelStreamErrorException"}
        payload = encode({"message": event["error"]["message"]})
    else:
        fields = {":message-type": "event", ":event-type": "chunk"}
        payload = encode({"bytes": b64encode(encode(event)).decode()})
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in {**fields, ":content-type": "application/json"}.items()
    )
    lengths = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def response_for(outcome: Outcome, *, bedrock: bool = False) -> Response:
    if error := outcome.error:
        # InvokeModel has an envelope of its own, with no type and no code.
        return json_response({"message": error.message} if bedrock else error.body(), error.status, outcome)
    if outcome.events is None:
        return json_response(outcome.body, 200, outcome)
    kind, frame = ("application/vnd.amazon.eventstream", _aws_frame) if bedrock else ("text/event-stream", _server_sent)
    return Response(200, {"content-type": kind}, list(map(frame, outcome.events)), outcome)
