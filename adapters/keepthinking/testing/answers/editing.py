"""Context editing. It trims what Claude reads after the prefix check, so it never breaks thinking."""

from dataclasses import replace

from ..api.blocks import Json, read_block
from .context import Item, size_of

_PLACEHOLDER = "[This tool result was cleared to save context.]"


def apply_edits(edits: list[Json], items: list[Item]) -> tuple[list[Item], list[Json]]:
    """The edited context, and the response's `applied_edits`."""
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
