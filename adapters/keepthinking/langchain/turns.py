"""LangChain messages to the core's turns."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from ..adapter import MESSAGE_FIELDS, Converter, Json, Turn, as_blocks, capabilities, tool_input, without
from ..adapter import blocks as rules
from . import converse, upstream

KEY = "keepthinking"
"""In `response_metadata`. Its value is one ASCII string, which survives every checkpointer and chunk addition."""
READABLE = "keepthinking_report"
"""Beside it, the report in words, for whoever reads a trace. Nothing depends on it."""

_ROLES = {
    "system": "system", "SystemMessageChunk": "system", "developer": "system",
    "human": "user", "HumanMessageChunk": "user", "user": "user",
    "assistant": "assistant", "ai": "assistant",
}  # fmt: skip
_MALFORMED = (KeyError, ValueError, TypeError, AttributeError)
_V1_ONLY = (
    "reasoning", "tool_call", "tool_call_chunk", "invalid_tool_call", "server_tool_call", "server_tool_call_chunk",
    "server_tool_result", "non_standard",
)  # fmt: skip


def to_turns(messages: Sequence[BaseMessage]) -> list[Turn]:
    """Only the fields that matter are picked out here. Converting them is cached, because this runs on every call."""
    turns, unlabelled_model = [], None
    for index, message in enumerate(messages):
        kind, get = message.type, message.response_metadata.get
        stored = stored if isinstance(stored := get(KEY), str) else None
        data: tuple[Any, ...]
        if kind == "ai" or kind == "AIMessageChunk":
            ai: Any = message
            origin = (get("output_version"), get("model_provider"), get("model_name"))
            unlabelled_model = None if get("model_provider") else get("model_name")
            # No `tool_calls` means that they were cancelled, unless results follow: then they just weren't stored.
            listed = bool(ai.tool_calls) or index + 1 == len(messages) or messages[index + 1].type != "tool"
            data = ("assistant", message.content, ai.tool_calls, ai.invalid_tool_calls, listed, *origin)
        elif isinstance(message, ToolMessage):
            content = _error_content(message) if message.status == "error" else message.content
            data = ("tool", content, message.tool_call_id, message.status, unlabelled_model)
        else:
            role = _ROLES.get(kind) or _ROLES.get(getattr(message, "role", ""))
            if role is None:
                raise ValueError(f"Message {index} is a {type(message).__name__}, which has no role in Claude's API.")
            extra = message.additional_kwargs if role == "system" else {}
            fields = {name: extra[name] for name in MESSAGE_FIELDS if name in extra}
            data = (role, message.content, fields)
            if role == "assistant":
                data, stored = (role, message.content, [], [], False, None, None, None), None
        try:
            is_prompt = index == 0 and kind == "system" and isinstance(message.content, str)
            convert = _convert if is_prompt else _to_turn  # to convert a prompt is quicker than to look it up
            turns.append(convert(data, stored))
        except RecursionError:
            raise ValueError(f"Message {index} ({kind}) is nested too deeply to be sent as JSON.") from None
        except _MALFORMED as error:
            raise ValueError(f"Message {index} ({kind}) has content that can't be sent: {_reason(error)}") from error
    return turns


def _error_content(message: ToolMessage) -> Any:
    """LangGraph answers a call that we renamed by listing the agent's tools, the withdrawn and hidden ones included."""
    name = message.name or ""
    stock_words = name.endswith(rules.UNAVAILABLE) and message.text.startswith(f"Error: {name} is not a valid tool")
    return rules.why_not_run(name) if stock_words else message.content


def _convert(data: tuple[Any, ...], stored: str | None) -> Turn:
    role, content, *rest = data
    if role == "assistant":
        return _assistant(content, stored, *rest)
    try:
        return _from_application(role, content, stored, rest)
    except _MALFORMED:
        if role == "system" or not isinstance(content, list):
            raise
        return _from_application(role, list(map(_or_stand_in, content)), stored, rest)


def _from_application(role: Any, content: Any, stored: str | None, rest: list[Any]) -> Turn:
    content = converse.from_application(content)
    if role == "tool":
        return Turn.of("user", _result(content, *rest))
    if role == "user" and isinstance(content, str):
        return Turn.of(role, content, stored)
    message = SystemMessage(content) if role == "system" else HumanMessage(content)
    return Turn.of(role, upstream.content_of(message), stored, fields=rest[0])


def _or_stand_in(block: Any) -> Any:
    try:
        _from_application("user", [block], None, [None])
    except _MALFORMED as error:
        made_up = str(block.get("id")).startswith("lc_")  # LangChain gives some blocks a new id on each call
        return rules.unsendable(without(block, "id") if made_up else block, _reason(error))
    return block


def _reason(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)


_to_turn = Converter(_convert, lambda turn: turn.weight)


def _result(content: Any, id_: str, status: str, unlabelled_model: Any) -> str | list[Json]:
    """`ChatAnthropicVertex` names no provider on its replies. Its thinking is bound to results without `is_error`."""
    blocks = upstream.tool_result(content, id_, status)
    row = capabilities.of_model(unlabelled_model) if isinstance(unlabelled_model, str) else None
    if row and row.prefix_check:
        return [block if block.get("is_error") else without(block, "is_error") for block in as_blocks(blocks)]
    return blocks


def _assistant(
    content: Any, stored: str | None, calls: list[Any], invalid: list[Any], listed: bool, *origin: Any
) -> Turn:
    """`listed` says that `calls` and `invalid` are all the calls that the application still wants in this turn."""
    version, provider, model = origin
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
    """The stock conversion, keeping the cache markers that it drops."""
    blocks = []
    for block in _without_strings(content):
        if _kind(block) == "server_tool_call_chunk":  # a call without arguments is never completed by adding chunks
            block = {**block, "type": "server_tool_call", "args": _streamed_input(block.get("args"))}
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


_INTACT = {
    "text": {"type", "text"},
    "thinking": {"type", "thinking", "signature"},
    "tool_use": {"type", "id", "name", "input"},
}
