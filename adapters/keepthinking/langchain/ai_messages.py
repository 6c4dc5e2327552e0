"""An `AIMessage` back to the blocks that the API returned, or for another model's reply to blocks that it takes.

LangChain stores a reply in the provider's own format or in its standard one, *v1*, and whole or as a sum of chunks.
"""

import json
from typing import Any

from langchain_core.messages import AIMessage

from ..adapter import Json, Turn, as_blocks, capabilities, tool_input, without
from . import converse, upstream

_V1_ONLY = (
    "reasoning", "tool_call", "tool_call_chunk", "invalid_tool_call", "server_tool_call", "server_tool_call_chunk",
    "server_tool_result", "non_standard",
)  # fmt: skip
_INTACT = {
    "text": {"type", "text"},
    "thinking": {"type", "thinking", "signature"},
    "tool_use": {"type", "id", "name", "input"},
}
"""The fields of each block that no way of storing it changes."""


def to_turn(
    content: Any,
    stored: str | None,
    calls: list[Any],
    invalid: list[Any],
    listed: bool,
    version: Any,
    provider: Any,
    model: Any,
) -> Turn:
    """`listed` says that `calls` and `invalid` are all the calls that the application still wants in this turn.

    The last three are the message's `output_version`, `model_provider` and `model_name`.
    """
    ours = stored is not None
    if ours and version != "v1" and not invalid and _is_as_made(content, calls):
        return Turn.of("assistant", content, stored)
    if provider == "openai" and version != "v1" and isinstance(content, list):  # its own blocks would be a 400
        content, version = AIMessage(content, response_metadata={"model_provider": provider}).content_blocks, "v1"
    row = capabilities.of_model(model) if isinstance(model, str) else None
    if provider in ("bedrock", "bedrock_converse") and row and isinstance(content, list):
        content, provider = converse.from_claude(content), "anthropic"
    v1 = isinstance(content, list) and (version == "v1" or any(_is_v1(block, ours) for block in content))
    if v1:
        content = _from_v1(content, provider or "anthropic")
    if ours:
        given = as_blocks(_without_strings(content))
        as_shown = [_settled(block) for block in given]
        ids = {call["id"] for call in (*calls, *invalid)}
        by_calls = _with_calls([b for b in as_shown if b["type"] != "tool_use" or not listed or b["id"] in ids], calls)
        # LangChain holds each call twice. Stock sends the content's copy in v1 and that of `tool_calls` otherwise.
        by_content = _with_calls(as_shown, calls, edits=False)
        first, second = (by_content, by_calls) if v1 else (by_calls, by_content)
        lossy = v1 or any("index" in block and block["type"] not in _INTACT for block in given)  # it may be the API's
        return Turn.of(
            "assistant", first, stored, may_lack_fields=lossy, other_reading=None if first == second else second
        )
    invalid = [{**call, "args": json.dumps(tool_input(call.get("args")))} for call in invalid]
    message = AIMessage(
        _without_strings(content),
        tool_calls=calls,
        invalid_tool_calls=invalid,
        response_metadata={"model_provider": provider},
    )
    formatted = upstream.content_of(message)
    blocks = formatted if isinstance(formatted, str) else [_settled(b) for b in formatted if _kind(b) not in _V1_ONLY]
    return Turn.of("assistant", blocks, unbound=row is not None and not row.prefix_check, is_whole=bool(provider))


def _is_as_made(content: Any, calls: list[Any]) -> bool:
    """Most replies: nothing has been added to their blocks, and both copies of each call agree."""
    blocks = content if type(content) is list else [None]
    for block in blocks:
        if type(block) is not dict or block.keys() != _INTACT.get(block.get("type", "")):
            return False
    in_content = [(b["id"], b["name"], b["input"]) for b in content if b["type"] == "tool_use"]
    return in_content == [(call["id"], call["name"], call["args"]) for call in calls]


def _is_v1(block: Any, ours: bool) -> bool:
    kind = _kind(block)
    return kind in _V1_ONLY or (ours and kind == "text" and "annotations" in block)


def _kind(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None


def _without_strings(content: Any) -> Any:
    if isinstance(content, str):
        return content
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in content if block]


def _from_v1(content: list[Any], provider: str) -> list[Json]:
    """The stock conversion, but it keeps cache markers and takes null for an absent field."""
    blocks = []
    for block in _without_strings(content):
        if _kind(block) == "server_tool_call_chunk":  # a call without arguments is never completed by adding chunks
            block = {**block, "type": "server_tool_call", "args": _streamed_input(block.get("args"))}
        block = without(block, *(key for key in ("extras", "annotations") if block.get(key) is None))
        marker = block.get("cache_control") or block.get("extras", {}).get("cache_control")
        blocks += [{**b, "cache_control": marker} if marker else b for b in upstream.from_v1([block], provider)]
    return blocks


def _streamed_input(text: str | None) -> Json:
    """Empty if the stream was cut inside it."""
    try:
        value = json.loads(text or "{}")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _settled(block: Json) -> Json:
    """Without what adding up chunks leaves behind."""
    if "type" not in block:
        raise KeyError("type")
    if "partial_json" in block:
        block = {**block, "input": block.get("input") or _streamed_input(block["partial_json"])}
    return without(block, "index", "partial_json")


def _with_calls(blocks: list[Json], calls: list[Any], *, edits: bool = True) -> list[Json]:
    """The blocks with the calls that only `tool_calls` has and, with `edits`, with its names and arguments."""
    listed = {call["id"]: {"name": call["name"], "input": call["args"]} for call in calls}
    result = []
    for block in blocks:
        edit = listed.pop(block["id"], None) if block["type"] == "tool_use" else None
        result.append({**block, **edit} if edit and edits else block)
    return result + [{"type": "tool_use", "id": upstream.call_id(id_), **call} for id_, call in listed.items()]


def through_v1(blocks: list[Json]) -> list[Json]:
    """A reply's blocks as they come back from a message that was stored in the v1 format."""
    if all(block.keys() == _INTACT.get(block["type"]) for block in blocks):
        return blocks
    message = AIMessage(list(blocks), response_metadata={"model_provider": "anthropic"})
    return [_settled(block) for block in _from_v1(message.content_blocks, "anthropic")]
