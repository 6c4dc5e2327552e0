"""Signatures. They hold all that the checks need, under a fixed key, so any fake accepts those of any other."""

import hmac
import json
import struct
from base64 import b64decode, b64encode
from typing import NamedTuple

_KEY = b"keepthinking.testing: a fake's key, no secret"
_MAC_BYTES = 24
_THINKING_LAYOUT = struct.Struct(">8s8s8s8s16s16sI8sH8s8sI???25s")
NOTHING = bytes(8)


class ThinkingSignature(NamedTuple):
    """What a thinking block is bound to. `prefix.py` makes the digests and the checkpoints."""

    id: bytes
    predecessor: bytes  # the id of the last valid thinking block before it
    system: bytes
    tools: bytes
    history: bytes
    checkpoints: bytes
    message_count: int
    summary_id: bytes  # the on-demand compaction block that opened the request
    depth: int  # how many on-demand compactions the conversation had been through
    account: bytes
    text: bytes
    tokens: int
    joins_previous: bool  # the block just before it is thinking too
    joins_next: bool
    after_loss: bool  # the request that made it had thinking dropped or context cleared
    model: bytes


class SummarySignature(NamedTuple):
    """The signature of an on-demand compaction block. Digests are in hex."""

    content: str
    tool_changes: str
    # The prefix at the end of the summarised messages, from which the kept ones carry on.
    history: str
    checkpoints: str
    message_count: int
    last_role: str
    system: str
    tools: str
    named_tools: list[str]  # the deferred tools that the summarised messages name
    named_digest: str
    depth: int  # how many on-demand compactions there have been, this one included
    ancestors: list[str]  # the ids of the earlier compaction blocks, newest first
    min_depth: int  # thinking with a lower `depth` than this is no longer valid


def _wrap(purpose: bytes, payload: bytes) -> str:
    return b64encode(hmac.digest(_KEY + purpose, payload, "sha256")[:_MAC_BYTES] + payload).decode()


def _unwrap(purpose: bytes, signature: str) -> bytes | None:
    try:
        payload = b64decode(signature, validate=True)[_MAC_BYTES:]
    except (ValueError, TypeError):
        return None
    return payload if _wrap(purpose, payload) == signature else None


def write_thinking(signature: ThinkingSignature) -> str:
    return _wrap(b"thinking", _THINKING_LAYOUT.pack(*signature))


def read_thinking(signature: str) -> ThinkingSignature | None:
    payload = _unwrap(b"thinking", signature)
    return ThinkingSignature._make(_THINKING_LAYOUT.unpack(payload)) if payload else None


def write_summary(signature: SummarySignature) -> str:
    return _wrap(b"compaction", json.dumps(signature, separators=(",", ":")).encode())


def read_summary(signature: str) -> SummarySignature | None:
    payload = _unwrap(b"compaction", signature)
    return SummarySignature._make(json.loads(payload)) if payload else None
