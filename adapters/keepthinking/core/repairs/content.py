"""Faults that one block shows by itself. Each rule gives the block as it can be sent, or None to leave it out."""

import json
import re
from base64 import b64decode
from collections.abc import Callable
from math import isfinite
from typing import Any, Literal

from ..api.blocks import CALLS, CHANGES, FOREIGN_REASONING, UNSENDABLE, is_thinking
from ..api.content import SURROGATE, Json, as_blocks, is_blank, is_json, tool_input, unmarked, without
from .tools import is_legal, legal_name, sendable

Place = Literal["system", "user", "assistant", "reply", "skip"]
"""A `reply` is an assistant turn that was made with its tools under their legal names."""

_LONGEST_CALL_NAME = 200
_IMAGE_STARTS = {"iVBORw0KGgo": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
_NEVER_FROM_CLAUDE = ("image", "document", "tool_result")
_ENCODED = re.compile(r"[A-Za-z0-9+/=_-]{200,}")


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def as_text(block: Json) -> Json:
    """All that Claude could read of a block that can't be sent."""
    words = json.dumps(unmarked(block), ensure_ascii=False, sort_keys=True, default=_without_bytes)
    return text(_ENCODED.sub("...", words))


def _without_bytes(value: object) -> str:
    return "..." if isinstance(value, bytes) else str(value)


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_encodable, value))
    if isinstance(value, str):
        return SURROGATE.sub("?", value)  # as LangGraph's checkpointers store it
    return str(value) if isinstance(value, float) and not isfinite(value) else value


def unsendable(block: Json, place: Place) -> Json:
    """What the adapter found no form for, such as audio or a file that is gone."""
    return as_text(block["block"]) if block.get("type") == UNSENDABLE else block


def invalid_json(block: Json, place: Place) -> Json:
    """Half of a surrogate pair, as in a text that was cut inside an emoji, or NaN."""
    return block if is_json(block) else _encodable(block)


def blank_text(block: Json, place: Place) -> Json | None:
    return None if place == "user" and is_blank(block) else block


def foreign_reasoning(block: Json, place: Place) -> Json | None:
    """Another API's reasoning, such as Bedrock Converse's, or a reply's thinking that was passed on as input."""
    foreign = block.get("type") in FOREIGN_REASONING
    return None if foreign or (place == "user" and is_thinking(block)) else block


def wrong_role(block: Json, place: Place) -> Json:
    refused = {"user": CALLS, "assistant": _NEVER_FROM_CLAUDE}.get(place, ())
    return as_text(block) if block.get("type") in refused else block


def image_type(block: Json, place: Place) -> Json:
    """The API checks the stated type against the bytes."""
    source = block.get("source") if block.get("type") == "image" else None
    if not isinstance(source, dict) or not isinstance(data := source.get("data"), str):
        return block
    data = data.partition(",")[2] if data.startswith("data:") else data
    kind = image_type_of(data)
    return {**block, "source": {**source, "media_type": kind, "data": data}} if kind else block


def image_type_of(data: str) -> str | None:
    return next((kind for start, kind in _IMAGE_STARTS.items() if data.startswith(start)), None)


def text_file(block: Json, place: Place) -> Json:
    """Only a PDF can go as bytes. A CSV file or the like has to go as text."""
    source = block.get("source") if block.get("type") == "document" else None
    if not isinstance(source, dict) or source.get("type") != "base64" or source.get("media_type") == "application/pdf":
        return block
    try:
        words = b64decode(source.get("data") or "").decode()
    except ValueError:
        return block
    return {**block, "source": {"type": "text", "media_type": "text/plain", "data": words}}


def mixed_search_results(block: Json, place: Place) -> Json:
    """Beside search results, a tool's result can have nothing else."""
    content = as_blocks(block.get("content")) if block.get("type") == "tool_result" else []
    if (found := next((item for item in content if item.get("type") == "search_result"), None)) is None:
        return block
    if any(item["type"] not in ("text", "search_result") for item in content):
        return {**block, "content": [as_text(b) if b["type"] == "search_result" else b for b in content]}
    like = unmarked(found) | {"source": "tool", "title": "Note"}
    return {**block, "content": [like | {"content": [b]} if b["type"] == "text" else b for b in content]}


def error_result(block: Json, place: Place) -> Json:
    """An error result needs text, can hold nothing else, and can't also have a `status`."""
    if block.get("type") != "tool_result":
        return block
    if "status" in block and "is_error" in block:
        block = without(block, "status" if block["is_error"] else "is_error")
    if not block.get("is_error") and block.get("status") != "failed":
        return block
    content = as_blocks(block.get("content"))
    if all(map(is_blank, content)):
        return {**block, "content": "The call failed, and gave no reason."}
    if all(item.get("type") == "text" for item in content):
        return block
    return {**without(block, "is_error", "status"), "content": [text("The call failed."), *content]}


def call_id(block: Json, place: Place) -> Json:
    """Some providers give calls no id. Their results then pair up by order."""
    key = {"tool_use": "id", "tool_result": "tool_use_id"}.get(block.get("type", ""))
    return {**block, key: "call"} if key and not block.get(key) else block


def call_input(block: Json, place: Place) -> Json:
    """A front end may store the arguments as text."""
    is_call = block.get("type") == "tool_use"
    return {**block, "input": tool_input(block.get("input"))} if is_call else block


def tool_name(block: Json, place: Place) -> Json:
    """Whatever names a tool uses the name that it has on the wire."""
    kind = block.get("type")
    if kind == "tool_use" and (place == "reply" or not 0 < len(block["name"]) <= _LONGEST_CALL_NAME):
        return {**block, "name": legal_name(block["name"])}
    if kind == "tool_reference" and "tool_name" in block:
        return {**block, "tool_name": legal_name(block["tool_name"])}
    if kind in CHANGES and "definition" in (tool := block["tool"]):
        return {**block, "tool": {**tool, "definition": sendable(tool["definition"])[0]}}
    if kind in CHANGES and tool.get("type") == "tool_reference":
        return {**block, "tool": {**tool, "name": legal_name(tool["name"])}}
    return block


RULES: tuple[Callable[[Json, Place], Json | None], ...] = (
    unsendable, invalid_json, blank_text, foreign_reasoning, wrong_role, image_type, text_file, error_result,
    mixed_search_results, call_id, call_input, tool_name,
)  # fmt: skip


def is_ordinary(blocks: list[Json], role: str) -> bool:
    """A quick test that most turns pass: only text, thinking, calls and results, none of which a rule would change."""
    sound: object
    for block in blocks:
        kind = block.get("type")
        if role == "user":
            words = block.get("content") if block.get("tool_use_id") else kind == "text" and block.get("text")
            sound = type(words) is str and words and not words.isspace() and "status" not in block
        elif kind == "tool_use":
            sound = is_legal(block["name"]) and block["id"] and "toolset_name" not in block
            sound = sound and type(block.get("input")) is dict
        else:
            sound = kind in ("text", "thinking")
        if not sound or "cache_control" in block:
            return False
    return True


def rewritten(blocks: list[Json], change: Callable[[Json], Json | None]) -> list[Json]:
    """`change` is given each block, and before a tool's result, each block in it."""
    result = []
    for block in blocks:
        if block.get("type") == "tool_result" and isinstance(block.get("content"), list):
            block = {**block, "content": rewritten(block["content"], change)}
        if (changed := change(block)) is not None:
            result.append(changed)
    return result


def repaired(blocks: list[Json], place: Place) -> tuple[list[Json], tuple[str, ...]]:
    """The blocks as they can be sent, and the names of the rules that changed them."""
    names: tuple[str, ...] = ()
    for rule in RULES:
        if (changed := rewritten(blocks, lambda block: rule(block, place))) != blocks:  # noqa: B023
            blocks, names = changed, (*names, rule.__name__)
    return blocks, names
