"""The places in a request that can hold a cache marker, and the markers that the application has set itself."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...api.blocks import flattened, is_from_code
from ...api.content import Json, as_blocks, is_blank, is_turn_scoped, unmarked, without
from ...plan.toolbox import key_of

SHORT, LONG = 300, 3_600
"""The two lifetimes, in seconds."""
TOOLS, SYSTEM, MESSAGES, END = range(4)
_MARKABLE = ("text", "image", "document", "search_result", "tool_use", "tool_result", "tool_addition", "compaction")
_HOLDS_BLOCKS = {"content", "tool_references", "tool", "definition"}
_MIDDLEWARE = {"type": "ephemeral", "ttl": "5m"}


class Spot(NamedTuple):
    """Spots sort in the order in which the cache reads them. The top-level marker is in the section `END`."""

    section: int
    item: int = 0
    block: int = 0


def marker(lifetime: int = SHORT) -> Json:
    return {"type": "ephemeral", "ttl": "1h"} if lifetime == LONG else {"type": "ephemeral"}


def marked_system(frozen: str | list[Json] | None, current: str | list[Json] | None) -> str | list[Json] | None:
    """The stored prompt, with the markers that the application has on its current one."""
    given = as_blocks(current)
    markers = {index: block["cache_control"] for index, block in enumerate(given) if block.get("cache_control")}
    if not markers or not frozen:
        return frozen
    blocks = list(as_blocks(frozen))
    for index, found in markers.items():
        at = len(blocks) - 1 if index == len(given) - 1 else min(index, len(blocks) - 1)
        blocks[at] = {**blocks[at], "cache_control": found}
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


def split_system(system: list[Json], offsets: Sequence[int]) -> tuple[list[Json], set[int]]:
    """The same text with a block ending at each offset, and the indexes of those blocks.

    The offsets count a newline between blocks. One that would leave a blank block moves to the block's edge, and one
    that another prompt has put mid-line is ignored.
    """
    blocks, ends, done = list[Json](), set(), 0
    for block in system:
        text, start = block["text"], 0
        for cut in (at - done for at in offsets if 0 < at - done <= len(text) + 1):
            if cut <= len(text) and text[cut - 1] != "\n":
                continue
            if text[start:cut].strip() and text[cut:].strip():
                blocks.append({"type": "text", "text": text[start:cut]})
                start = cut
            ends.add(len(blocks) if text[start:cut].strip() else len(blocks) - 1)
        blocks.append({**block, "text": text[start:]})
        done += len(text) + 1
    return blocks, ends


def without_framework_default(params: Json) -> Json:
    """LangChain's caching middleware, which deepagents always adds, marks the request, its prompt and its last tool.

    deepagents then adds its memory to the prompt, with a plain marker.
    """
    listed = {key: as_blocks(params[key]) for key in ("tools", "system") if params.get(key)}
    found = [item.get("cache_control") for items in listed.values() for item in items]
    if params.get("cache_control") != _MIDDLEWARE or ("system" in listed and _MIDDLEWARE not in found):
        return params
    for key, items in listed.items():
        listed[key] = [unmarked(item) if item.get("cache_control") == _MIDDLEWARE else item for item in items]
    if "system" in listed and found[-1] == marker():
        listed["system"][-1] = unmarked(listed["system"][-1])
    return without(params, "cache_control") | listed


def without_any(params: Json) -> Json:
    keys = params.keys() & {"tools", "system", "messages"}
    return without(params, "cache_control") | {key: _replaced(params[key], {}) for key in keys}


def _replaced(content: Any, field: Json) -> Any:
    """With `field` in place of each marker on its blocks or inside them."""
    if isinstance(content, list):
        return [_replaced(item, field) for item in content]
    if not isinstance(content, dict):
        return content
    inside = {key: _replaced(content[key], field) for key in content.keys() & _HOLDS_BLOCKS}
    return unmarked(content) | inside | (field if content.get("cache_control") else {})


def _marked(holder: Json, field: Json) -> Json:
    """Markers that it has already stay where they are, and only their lifetime changes."""
    replaced: Json = _replaced(holder, field)
    return holder | field if replaced == _replaced(holder, {}) else replaced


def markers_in(params: Json, *, in_messages: bool) -> list[tuple[Spot, int]]:
    """With their lifetimes. Without `in_messages`, the messages are known to have none."""
    holders = [(Spot(TOOLS, index), tool) for index, tool in enumerate(params.get("tools", ()))]
    holders += [(Spot(SYSTEM, index), block) for index, block in enumerate(as_blocks(params.get("system")))]
    for index, message in enumerate(params["messages"] if in_messages else ()):
        for at, block in enumerate(as_blocks(message["content"])):
            inner = [*flattened(block), *flattened(block.get("tool", {}).get("definition"))]
            holders += [(Spot(MESSAGES, index, at), holder) for holder in inner]
    found = [(spot, holder.get("cache_control")) for spot, holder in [*holders, (Spot(END), params)]]
    return [(spot, LONG if given.get("ttl") == "1h" else SHORT) for spot, given in found if given]


def spots(messages: list[Json], indexes: Iterable[int], *, backwards: bool = False) -> Iterator[Spot]:
    """The blocks of these messages that can take a marker."""
    for index in indexes:
        blocks = () if is_turn_scoped(messages[index]) else as_blocks(messages[index]["content"])
        # A call made from code, and its result, can't.
        nearby = [*as_blocks(messages[index - 1]["content"] if index else None), *blocks]
        from_code = {b.get("id") for b in nearby if is_from_code(b)}
        for at in reversed(range(len(blocks))) if backwards else range(len(blocks)):
            block = blocks[at]
            if (
                block.get("type") in _MARKABLE
                and not is_blank(block)
                and from_code.isdisjoint([block.get("id", ""), block.get("tool_use_id", "")])
            ):
                yield Spot(MESSAGES, index, at)


def last_spot(messages: list[Json], stop: int) -> Spot | None:
    return next(spots(messages, reversed(range(stop)), backwards=True), None)


def with_markers(params: Json, lifetimes: Mapping[Spot, int]) -> Json:
    """Copies whatever it changes, because the blocks belong to cached turns."""
    params = dict(params)
    for (section, item, block), lifetime in lifetimes.items():
        field = {"cache_control": marker(lifetime)}
        if section == END:
            params |= field
        elif section == MESSAGES:
            messages = params["messages"] = list(params["messages"])
            content = list(as_blocks(messages[item]["content"]))
            content[block] = _marked(content[block], field)
            messages[item] = messages[item] | {"content": content}
        else:
            key = "tools" if section == TOOLS else "system"
            items = params[key] = list(as_blocks(params[key]))
            items[item] = items[item] | field
    return params
