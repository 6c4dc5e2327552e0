"""The schema of messages and their blocks."""

from typing import Any

from ..api import betas
from ..api.blocks import CALLS, THINKING, TOOL_CHANGES, Json, as_blocks
from ..api.errors import ApiError, expect, expect_only, extra_input, unknown_tag
from .parameters import check_effort
from .request import Request

_CALL: dict[str, type] = {"id": str, "name": str, "input": dict}
_RESULT: dict[str, type] = {"tool_use_id": str}
_SERVER_TOOLS = ("advisor", "bash_code_execution", "code_execution", "text_editor_code_execution", "tool_search")

# For each type of block: its required fields, and its optional ones.
_SCHEMA: dict[str, tuple[dict[str, type], str]] = {
    "text": ({"text": str}, "cache_control citations"),
    "image": ({"source": dict}, "cache_control transformations"),
    "document": ({"source": dict}, "cache_control citations context title"),
    "search_result": ({"content": list, "source": str, "title": str}, "cache_control citations"),
    "thinking": ({"thinking": str, "signature": str}, ""),
    "redacted_thinking": ({"data": str}, ""),
    "connector_text": ({}, "cache_control connector_text signature text"),
    "tool_use": (_CALL, "cache_control caller toolset_name"),
    "tool_result": (_RESULT, "cache_control content is_error status toolset_name"),
    "tool_reference": ({"tool_name": str}, "cache_control"),
    "server_tool_use": (_CALL, "cache_control caller"),
    "mcp_tool_use": ({**_CALL, "server_name": str}, "cache_control"),
    "mcp_tool_result": (_RESULT, "cache_control content is_error"),
    "mcp_tool_listing": ({"mcp_server_name": str, "tools": list}, ""),
    "web_search_tool_result": (_RESULT, "cache_control caller content"),
    "web_fetch_tool_result": (_RESULT, "cache_control caller content"),
    **{f"{tool}_tool_result": (_RESULT, "cache_control content") for tool in _SERVER_TOOLS},
    "container_upload": ({"file_id": str}, "cache_control"),
    "compaction": ({}, "cache_control content encrypted_content signature tool_changes"),
    "tool_addition": ({"tool": dict}, "cache_control"),
    "tool_removal": ({"tool": dict}, "cache_control"),
    "fallback": ({"from": dict, "to": dict}, "trigger"),
}
_FIELDS = {kind: {"type", *required, *optional.split()} for kind, (required, optional) in _SCHEMA.items()}
_NEEDS_BETA = {
    "compaction": frozenset({betas.ON_DEMAND, betas.THRESHOLD}),
    "fallback": betas.FALLBACK,
    "mcp_tool_listing": betas.MCP_LISTING,
    **dict.fromkeys(TOOL_CHANGES, betas.ANY_TOOL_CHANGES),
}
# The fields that a system message may have besides its role and content, and the beta that each needs.
_MESSAGE_FIELDS = {"clear_at": betas.CLEAR_AT, "output_config": betas.EFFORT}
_TAGS = ", ".join(f"'{kind}'" for kind in sorted(_SCHEMA.keys() - _NEEDS_BETA.keys()))
_REFUSED_IN_ROLE = {
    "user": {*THINKING, *CALLS, *TOOL_CHANGES, "fallback", "mcp_tool_listing", "tool_reference"},
    "assistant": {*TOOL_CHANGES, "image", "tool_result", "tool_reference"},
}
# From this API version on, an assistant turn has no documents and a user's text no citations.
_STRICTER_SINCE = "2026-10-21"


def check_shapes(request: Request) -> None:
    system = request.body.get("system")
    if system is not None and not isinstance(system, str):
        expect(system, list, "system")
        for j, block in enumerate(system):
            _check_block(request, block, f"system.{j}")
            if block["type"] != "text":
                raise ApiError(f"system.{j}.type: Input should be 'text'")
    messages = request.body.get("messages")
    expect(messages, list, "messages")
    if not messages:
        raise ApiError("messages: at least one message is required")
    if len(messages) > 100_000:
        raise ApiError("messages: List should have at most 100000 items")
    for i, message in enumerate(messages):
        _check_message(request, message, f"messages.{i}", last=i == len(messages) - 1)


def _check_message(request: Request, message: Any, path: str, *, last: bool) -> None:
    expect(message, dict, path)
    role, content = message.get("role"), message.get("content")
    if role not in ("user", "assistant", "system"):
        raise ApiError(f"{path}.role: Input should be 'user', 'assistant' or 'system'")
    if not isinstance(content, str):
        expect(content, list, f"{path}.content")
    for name in sorted(message.keys() - {"role", "content"}):
        if _MESSAGE_FIELDS.get(name) not in request.betas:
            raise extra_input(f"{path}.{name}")
        if role != "system":
            raise ApiError(f"{path}: {name} is only permitted on role 'system' messages")
    blocks = as_blocks(content)
    for j, block in enumerate(blocks):
        _check_block(request, block, f"{path}.content.{j}")
    if role == "system":
        _check_system_message(request, message, blocks, path)
    elif not blocks and not (last and role == "assistant"):
        raise ApiError(
            f"{path}: all messages must have non-empty content except for the optional final assistant message"
        )
    for j, block in enumerate(blocks):
        kind = block["type"]
        refused = kind in _REFUSED_IN_ROLE.get(role, ())
        if kind == "document" and role == "assistant":
            refused = request.version >= _STRICTER_SINCE
        if refused:
            raise ApiError(f"{path}.content.{j}: `{kind}` blocks are not permitted in `{role}` messages")
        if role == "user" and kind == "text" and block.get("citations") and request.version >= _STRICTER_SINCE:
            raise ApiError(f"{path}.content.{j}: `citations` are not permitted on text in `user` messages")
    if blocks and all(block["type"] == "text" and not block["text"].strip() for block in blocks):
        raise ApiError(f"{path}: text content blocks must contain non-whitespace text")


def _check_system_message(request: Request, message: Json, blocks: list[Json], path: str) -> None:
    model, config = request.model, message.get("output_config")
    if not model.system_messages:
        raise ApiError("role 'system' is not supported on this model")
    if not blocks and config is None:
        raise ApiError(f"{path}: system content must contain at least one block")
    kinds = {block["type"] for block in blocks}
    if kinds - {"text", *TOOL_CHANGES}:
        raise ApiError(
            f"{path}: role 'system' supports text, tool_addition, and tool_removal blocks only",
            code="compaction_block_misplaced" if "compaction" in kinds else None,
        )
    if message.get("clear_at") not in (None, "never", "next_user_message"):
        raise ApiError(f"{path}.clear_at: Input should be 'next_user_message' or 'never'")
    if message.get("clear_at") == "next_user_message":
        if config is not None:
            raise ApiError(f"{path}: output_config is not permitted on a turn-scoped system message")
        if kinds != {"text"}:
            raise ApiError(f"{path}: a turn-scoped system message supports text blocks only")
        if any(block.get("cache_control") for block in blocks):
            raise ApiError(f"{path}: cache_control is not permitted on a turn-scoped system message")
    if config is not None:
        expect(config, dict, f"{path}.output_config")
        expect_only(config, {"effort"}, f"{path}.output_config")
        check_effort(config, f"{path}.output_config")
        if not model.message_effort or model.name in request.platform.no_message_effort:
            raise ApiError(
                f"{path}: output_config.effort requires a model that supports per-turn effort; this model does not"
            )
        if not request.thinking_on:
            raise ApiError(f"{path}: effort cannot change when thinking is disabled on this model")


def _check_block(request: Request, block: Any, path: str) -> None:
    expect(block, dict, path)
    kind = block.get("type")
    expect(kind, str, f"{path}.type")
    fields = _FIELDS.get(kind)
    if fields is None:
        if kind not in request.settings.returned:
            raise unknown_tag(path, kind, _TAGS)
        return
    if kind in _NEEDS_BETA and not _NEEDS_BETA[kind] & request.betas:
        raise unknown_tag(path, kind, _TAGS)
    for name, expected in _SCHEMA[kind][0].items():
        if not isinstance(block.get(name), expected):
            expect(block.get(name), expected, f"{path}.{kind}.{name}")
    if not block.keys() <= fields:
        expect_only(block, fields | request.settings.returned.get(kind, set()), f"{path}.{kind}")
    if kind == "text" and not block["text"]:
        raise ApiError(f"{path}: text content blocks must be non-empty")
    if kind in ("tool_result", "search_result") and not isinstance(block.get("content", ""), str):
        expect(block["content"], list, f"{path}.{kind}.content")
        for k, inner in enumerate(block["content"]):
            _check_block(request, inner, f"{path}.{kind}.content.{k}")
    if kind == "compaction":
        _check_compaction_block(request, block, path)


def _check_compaction_block(request: Request, block: Json, path: str) -> None:
    # A compaction block goes back with the fields it came with and no others, null or not.
    for name in ("encrypted_content", "signature", "tool_changes"):
        if name in block and block[name] is None and name not in request.settings.returned.get("compaction:null", ()):
            raise extra_input(f"{path}.compaction.{name}")
    if block.get("signature") is not None and betas.ON_DEMAND not in request.betas:
        raise unknown_tag(path, "compaction", _TAGS)
    if block.get("tool_changes") is not None and not betas.ANY_TOOL_CHANGES & request.betas:
        raise extra_input(f"{path}.compaction.tool_changes")


def accept_back(returned: dict[str, set[str]], content: list[Json]) -> None:
    """Note the block types and fields of a reply, so that they are accepted when they come back."""
    for block in content:
        returned.setdefault(block["type"], set()).update(block)
        if block["type"] == "compaction":
            returned.setdefault("compaction:null", set()).update(name for name in block if block[name] is None)
