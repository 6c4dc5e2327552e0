"""The form in which content is compared: what the API's prefix check ignores is left out.

Digests of this form are stored in records, so it is part of the record format.
"""

import json
from contextlib import suppress
from functools import partial
from hashlib import sha256
from math import isfinite
from typing import Any

import orjson
import pybase64

from ..api.content import PLAIN_ONLY, Json, as_blocks, may_have_floats, unmarked

NO_HISTORY = bytes(12)
_SORTED = PLAIN_ONLY | orjson.OPT_SORT_KEYS
_dumps = partial(json.dumps, sort_keys=True, separators=(",", ":"), default=str, check_circular=False)


def canonical(content: str | list[Json] | None) -> list[Json]:
    """Content without cache markers, blank text, whitespace at the ends of a text, or the string shorthand."""
    result = []
    for block in as_blocks(content):
        if not isinstance(block, dict):
            result.append(block)
        elif block.get("type") == "text":
            if text := block.get("text", "").strip():
                result.append({**unmarked(block), "text": text})
        else:
            result.append(_nested_canonical(unmarked(block)))
    return result


def _nested_canonical(block: Json) -> Json:
    content = block.get("content")
    if isinstance(content, list) or (isinstance(content, str) and block.get("type") == "tool_result"):
        return {**block, "content": canonical(content)}
    for key in ("source", "tool", "definition"):
        if key in block and isinstance(block[key], dict):
            return {**block, key: _nested_canonical(unmarked(block[key]))}
    return block


class _Fraction(float):
    """orjson hands a subclass to `_spelled`. Its own spelling of a fraction isn't that of `json`, and has changed."""


def _spelled(value: Any) -> orjson.Fragment:
    if type(value) is not _Fraction or not isfinite(value):
        raise TypeError
    return orjson.Fragment(repr(value))


def _whole_numbers(value: Any) -> Any:
    # A front end written in JavaScript sends 1.0 back as 1. A comprehension would halve the depth that this can reach.
    if isinstance(value, dict):
        copy = {}
        for key, item in value.items():
            copy[str(key)] = item if type(item) is str else _whole_numbers(item)
        return copy
    if isinstance(value, list | tuple):
        return list(map(_whole_numbers, value))
    if isinstance(value, float):
        return int(value) if value.is_integer() else _Fraction(value)
    return value


def encode(value: Any) -> str:
    """JSON that doesn't depend on key order or on how a number is written."""
    return _dumps(_whole_numbers(value))


def _in_utf8(value: Any) -> bytes:
    """What `encode` gives, but with only the escapes that JSON demands, and ten times as fast."""
    dumped = orjson.dumps(value, None, _SORTED)
    return orjson.dumps(_whole_numbers(value), _spelled, _SORTED) if may_have_floats(value) else dumped


def quick_digest(value: Any) -> bytes:
    """`message_digest` of plain JSON. Raises `TypeError` for anything else, such as NaN or a date."""
    return sha256(_in_utf8(value)).digest()


def message_digest(value: Any) -> bytes:
    """Since record format 2, messages are hashed in UTF-8."""
    return sha256(_dumps(_whole_numbers(value), ensure_ascii=False).encode(errors="surrogatepass")).digest()


def digest(value: Any) -> bytes:
    """Of what `encode` gives."""
    with suppress(TypeError):
        if (quick := _in_utf8(value)).isascii() and b"\x7f" not in quick:
            return sha256(quick).digest()
    return sha256(encode(value).encode()).digest()


def chained(before: bytes, message: bytes) -> bytes:
    """The digest of a history with one more message."""
    return sha256(before + message).digest()[: len(NO_HISTORY)]


def short(raw: bytes, length: int | None = None) -> str:
    return pybase64.b64encode_as_string(raw, b"-_")[:length].rstrip("=")


def from_short(text: str) -> bytes:
    return pybase64.b64decode(text + "=" * (-len(text) % 4), b"-_")


def name_of(value: Any, length: int = 12) -> str:
    """A short name that follows from the value alone."""
    return short(digest(value), length)
