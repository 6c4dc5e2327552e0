"""What Claude reads: the request without what was cleared, dropped, edited out or replaced by a summary."""

from dataclasses import dataclass, replace

from ..api.blocks import THINKING, Json, as_blocks, count_tokens, named_tools, read_block, sorted_json, without
from ..checks.binding import Binding, Verdict
from ..checks.request import Request
from ..checks.toolbox import Toolbox, is_deferred, referenced_key
from ..seen import Seen

_TOKENS_PER_MESSAGE = 3
_PLACEHOLDER = "[This tool result was cleared to save context.]"


@dataclass(slots=True)
class Item:
    """One block as Claude reads it. `section` is "tools", "prompt" or the role of the block's message."""

    section: str
    block: Json
    text: str
    tokens: int
    turn_scoped: bool = False  # its message is cleared at the next user message
    verdict: Verdict | None = None  # only thinking has one


def _definition(request: Request, tool: Json) -> str:
    listed = request.mcp_list(tool["mcp_server_name"], tool) if tool.get("type") == "mcp_toolset" else None
    return sorted_json({**without(tool, "cache_control"), **({"tools": listed} if listed else {})})


def render(request: Request, toolbox: Toolbox, binding: Binding) -> list[Item]:
    items = []
    for tool in request.tools:
        if not is_deferred(tool):
            text = _definition(request, tool)
            items.append(Item("tools", tool, text, count_tokens(text)))
    items += [Item("prompt", block, *read_block(block)) for block in as_blocks(request.body.get("system"))]
    verdicts = {verdict.path: verdict for verdict in binding.verdicts}
    last_user = next((message.index for message in reversed(request.active) if message.role == "user"), -1)
    for message in request.active:
        scoped = message.raw.get("clear_at") == "next_user_message"
        if scoped and message.index < last_user:
            continue
        overhead = _TOKENS_PER_MESSAGE
        for path, block in message.located:
            verdict = None
            if block["type"] in THINKING:
                verdict = verdicts[path]
                if not verdict.read:
                    continue
                text, tokens = block.get("thinking", ""), verdict.tokens
            else:
                text, tokens = read_block(block)
                if block["type"] != "text" and (loaded := _loaded_tools(request, toolbox, block)):
                    text, tokens = f"{text}\n{loaded}", tokens + count_tokens(loaded)
                tokens, overhead = tokens + overhead, 0
            items.append(Item(message.role, block, text, tokens, scoped, verdict))
    return items


def _loaded_tools(request: Request, toolbox: Toolbox, block: Json) -> str:
    """The definitions that a block brings in without spelling them out."""
    changes = [block] if block["type"] == "tool_addition" else block.get("tool_changes") or []
    added = [change["tool"] for change in changes if change["type"] == "tool_addition"]
    keys = [*named_tools(block), *(referenced_key(tool) for tool in added if "definition" not in tool)]
    tools = [toolbox.declared[key] for key in keys if key in toolbox.declared]
    if block["type"] == "compaction":
        tools += [tool["definition"] for tool in added if "definition" in tool]
    return "\n".join(_definition(request, tool) for tool in tools)


def size_of(items: list[Item]) -> int:
    return sum(item.tokens for item in items)


def apply_edits(edits: list[Json], items: list[Item]) -> tuple[list[Item], list[Json]]:
    """The edited context, and the response's `applied_edits`. Edits follow the prefix check, so they break nothing."""
    applied = []
    for edit in edits:
        if edit["type"] == "clear_thinking_20251015":
            (edited, count), counted = _clear_thinking(edit, items), "cleared_thinking_turns"
        elif edit["type"] == "clear_tool_uses_20250919":
            (edited, count), counted = _clear_tool_uses(edit, items), "cleared_tool_uses"
        else:
            continue
        saved = max(0, size_of(items) - size_of(edited))
        if count and saved >= (edit.get("clear_at_least") or {}).get("value", 0):
            applied.append({"type": edit["type"], counted: count, "cleared_input_tokens": saved})
            items = edited
    return items, applied


def _clear_thinking(edit: Json, items: list[Item]) -> tuple[list[Item], int]:
    keep = edit.get("keep") or {"type": "thinking_turns", "value": 1}
    if keep == "all" or keep["type"] == "all":
        return items, 0
    # A turn runs from one user input to the next, through any tool calls.
    turn, turns = 0, []
    for item in items:
        turn += item.section == "user" and item.block["type"] != "tool_result"
        turns.append(turn)
    cleared = set(sorted({turn for item, turn in zip(items, turns, strict=True) if item.verdict})[: -keep["value"]])
    kept = [item for item, turn in zip(items, turns, strict=True) if not (item.verdict and turn in cleared)]
    return kept, len(cleared)


def _clear_tool_uses(edit: Json, items: list[Item]) -> tuple[list[Item], int]:
    calls = [item.block for item in items if item.section == "assistant" and item.block["type"] == "tool_use"]
    trigger = edit.get("trigger") or {"type": "input_tokens", "value": 100_000}
    if (len(calls) if trigger["type"] == "tool_uses" else size_of(items)) <= trigger["value"]:
        return items, 0
    clearable = [call for call in calls if call["name"] not in (edit.get("exclude_tools") or ())]
    keep = (edit.get("keep") or {}).get("value", 3)
    cleared = {call["id"] for call in clearable[: max(0, len(clearable) - keep)]}
    inputs = edit.get("clear_tool_inputs") or ()

    def clear(item: Item) -> Item:
        block = item.block
        if block.get("type") == "tool_result" and block["tool_use_id"] in cleared:
            block = {**block, "content": _PLACEHOLDER}
        elif block.get("type") == "tool_use" and block["id"] in cleared and (inputs is True or block["name"] in inputs):
            block = {**block, "input": {}}
        else:
            return item
        text, tokens = read_block(block)
        return replace(item, block=block, text=text, tokens=tokens)

    return [clear(item) for item in items], len(cleared)


def _effort(request: Request) -> str | None:
    """The effort that a system message sets applies only once a user turn brings more than tool results."""
    effort: str | None = request.output_config.get("effort")
    waiting, new_input = effort, False
    for message in request.active:
        if message.role == "system":
            waiting = (message.raw.get("output_config") or {}).get("effort") or waiting
        else:
            new_input = message.role == "user" and any(block["type"] != "tool_result" for block in message.blocks)
        if new_input:
            effort = waiting
    return effort


def describe(seen: Seen, request: Request, toolbox: Toolbox, items: list[Item]) -> None:
    """Fill in what Claude reads."""
    seen.passages = [item.text for item in items if item.text]
    seen.instructions = [
        item.text for item in items if item.section in ("prompt", "system") and item.block["type"] == "text"
    ]
    seen.tools = toolbox.on_offer()
    seen.effort = _effort(request)
    verdicts = [item.verdict for item in items if item.verdict]
    seen.thinking_stale = sum(verdict.reason is not None for verdict in verdicts)
    seen.thinking_kept = len(verdicts) - seen.thinking_stale
    seen.input_tokens = size_of(items)


def describe_arrival(seen: Seen, request: Request) -> None:
    """Fill in what can be told before the request is judged."""
    lines = [block["text"] for block in as_blocks(request.body.get("system"))]
    seen.system = "\n".join([*(text.removesuffix("\n") for text in lines[:-1]), *lines[-1:]])
    seen.thinking_sent = sum(block["type"] in THINKING for message in request.messages for block in message.blocks)
    asked = next((message.blocks for message in reversed(request.messages) if message.role == "user"), [])
    seen.question = "\n".join(block["text"] for block in asked if block["type"] == "text")
