"""Cache markers: the application's own go back on the frozen copy, and without any we add one at the end."""

from collections.abc import Mapping

from ..api.blocks import takes_marker
from ..api.content import Json, as_blocks, is_turn_scoped
from ..options import PromptCache
from ..plan.toolbox import key_of


def marked_system(frozen: str | list[Json] | None, current: str | list[Json] | None) -> str | list[Json] | None:
    markers = {
        index: block["cache_control"] for index, block in enumerate(as_blocks(current)) if block.get("cache_control")
    }
    if not markers or not frozen:
        return frozen
    blocks = list(as_blocks(frozen))
    for index, marker in markers.items():
        last = index == len(as_blocks(current)) - 1
        at = len(blocks) - 1 if last else min(index, len(blocks) - 1)
        blocks[at] = {**blocks[at], "cache_control": marker}
    return blocks


def marked_tools(frozen: Mapping[str, Json], current: list[Json]) -> list[Json]:
    entries = dict(frozen)
    for tool in current:
        if tool.get("cache_control"):
            loaded = [key for key, entry in entries.items() if not entry.get("defer_loading")]
            # A marker on the last tool means "all of the tools", whichever is last in the frozen order.
            key = key_of(tool) if key_of(tool) in loaded and tool is not current[-1] else next(reversed(loaded), None)
            if key is not None:
                entries[key] = {**entries[key], "cache_control": tool["cache_control"]}
    return list(entries.values())


def default_marker(setting: PromptCache = True) -> Json:
    return {"type": "ephemeral", "ttl": "1h"} if setting == "1h" else {"type": "ephemeral"}


def mark_last_block(messages: list[Json], marker: Json) -> None:
    """Does what the top-level field does, for an endpoint that lacks it."""
    for at in reversed(range(len(messages))):
        blocks = [] if is_turn_scoped(messages[at]) else list(as_blocks(messages[at]["content"]))
        for index in reversed(range(len(blocks))):
            if takes_marker(block := blocks[index]):
                blocks[index] = {"cache_control": marker, **block}
                messages[at] = {**messages[at], "content": blocks}
                return
