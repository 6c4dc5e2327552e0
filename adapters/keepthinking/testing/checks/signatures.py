"""Signatures. They hold all that the checks need, under a fixed key, so any fake accepts those of any other."""

import hmac
import json
import struct
from base64 import b64decode, b64encode
from typing import NamedTuple

_KEY = b"keepthinking.testing: a fake's key, no secret"
_MAC = 24
_STAMP = struct.Struct(">8s8s8s8s16s16sI8sH8s8sI???25s")
NOTHING = bytes(8)


class Stamp(NamedTuple):
    """The signature of a thinking block."""

    id: bytes
    predecessor: bytes
    system: bytes
    tools: bytes
    history: bytes
    # Two bytes for each of the last eight messages, to say where a history differs, and the number of messages.
    trail: bytes
    length: int
    # The on-demand compaction block that opened the request, and how many compactions led to it.
    summary: bytes
    depth: int
    account: bytes
    text: bytes
    tokens: int
    joins_previous: bool
    joins_next: bool
    # Whether thinking was dropped or context cleared on the request that made it.
    after_loss: bool
    model: bytes


class Seal(NamedTuple):
    """The signature of an on-demand compaction block. Digests are in hex."""

    content: str
    tool_changes: str
    # The fingerprint at the end of the summarised range, where the kept turns carry on.
    history: str
    trail: str
    length: int
    last_role: str
    system: str
    tools: str
    named: list[str]
    named_digest: str
    depth: int
    # The blocks that this one replaced, newest first, and the least depth of thinking that outlives them.
    ancestors: list[str]
    floor: int


def _wrap(purpose: bytes, payload: bytes) -> str:
    return b64encode(hmac.digest(_KEY + purpose, payload, "sha256")[:_MAC] + payload).decode()


def _unwrap(purpose: bytes, signature: str) -> bytes | None:
    try:
        payload = b64decode(signature, validate=True)[_MAC:]
    except (ValueError, TypeError):
        return None
    return payload if _wrap(purpose, payload) == signature else None


def write_stamp(stamp: Stamp) -> str:
    return _wrap(b"thinking", _STAMP.pack(*stamp))


def read_stamp(signature: str) -> Stamp | None:
    payload = _unwrap(b"thinking", signature)
    return Stamp._make(_STAMP.unpack(payload)) if payload else None


def write_seal(seal: Seal) -> str:
    return _wrap(b"compaction", json.dumps(seal, separators=(",", ":")).encode())


def read_seal(signature: str) -> Seal | None:
    payload = _unwrap(b"compaction", signature)
    return Seal._make(json.loads(payload)) if payload else None
