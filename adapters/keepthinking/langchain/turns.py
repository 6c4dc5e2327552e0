"""LangChain messages to the core's turns."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage

from ..adapter import MESSAGE_FIELDS, Converter, Json, Turn, as_blocks, capabilities, malformed, not_run, without
from ..adapter import blocks as rules
from . import ai_messages, converse, upstream

KEY = "keepthinking"
"""In `response_metadata`. Its value is one ASCII string, which survives every checkpointer and chunk addition."""
READABLE = "keepthinking_report"
"""Beside it, the report in words, for whoever reads a trace. Nothing depends on it."""

_ROLES = {
    "system": "system", "SystemMessageChunk": "system", "developer": "system",
    "human": "user", "HumanMessageChunk": "user", "user": "user",
    "assistant": "assistant", "ai": "assistant",
}  # fmt: skip


def to_turns(messages: Sequence[BaseMessage]) -> list[Turn]:
    """Only the fields that matter are picked out here. Converting them is cached, because this runs on every call."""
    turns = []
    unlabelled_model = None  # the last reply's model, if that reply names no provider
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
            convert = _convert if is_prompt else _convert_cached  # to convert a prompt is quicker than to look it up
            turns.append(convert(data, stored))
        except (*malformed.ERRORS, RecursionError) as error:
            raise malformed.error_for(index, kind, malformed.reason(error)) from error
    return turns


def _error_content(message: ToolMessage) -> Any:
    """LangGraph answers a call that we renamed by listing the agent's tools, the withdrawn and hidden ones included."""
    name = message.name or ""
    stock_words = name.endswith(not_run.UNAVAILABLE) and message.text.startswith(f"Error: {name} is not a valid tool")
    return not_run.why_not_run(name) if stock_words else message.content


def _convert(data: tuple[Any, ...], stored: str | None) -> Turn:
    role, content, *rest = data
    if role == "assistant":
        return ai_messages.to_turn(content, stored, *rest)
    try:
        return _from_application(role, content, stored, rest)
    except malformed.ERRORS:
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
    except malformed.ERRORS as error:
        made_up = str(block.get("id")).startswith("lc_")  # LangChain gives some blocks a new id on each call
        return rules.unsendable(without(block, "id") if made_up else block, malformed.reason(error))
    return block


_convert_cached = Converter(_convert, lambda turn: turn.weight)


def _result(content: Any, id_: str, status: str, unlabelled_model: Any) -> str | list[Json]:
    """`ChatAnthropicVertex` names no provider on its replies. Its thinking is bound to results without `is_error`."""
    blocks = upstream.tool_result(content, id_, status)
    row = capabilities.of_model(unlabelled_model) if isinstance(unlabelled_model, str) else None
    if row and row.prefix_check:
        return [block if block.get("is_error") else without(block, "is_error") for block in as_blocks(blocks)]
    return blocks
