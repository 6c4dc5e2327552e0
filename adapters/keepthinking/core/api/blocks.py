"""What the API's content blocks mean for replay. Blocks of unknown types pass through."""

from collections.abc import Collection, Iterable
from typing import Any

from .content import Json, is_blank
from .not_run import UNAVAILABLE, own_name

PAUSE = "keepthinking_pause"
"""The type of the block that marks a pause in a stored reply. It is never sent."""

UNSENDABLE = "keepthinking_unsendable"

CHANGES = ("tool_addition", "tool_removal")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
CALLS = ("tool_use", *SERVER_CALLS)
FOREIGN_REASONING = ("reasoning", "reasoning_content")
"""What LangChain's own format and Bedrock Converse have in place of thinking."""
NOT_SAID = ("compaction", "fallback", "mcp_tool_listing", PAUSE)
"""The blocks in a reply that tell how it was made."""


def is_thinking(block: Json) -> bool:
    kind = block.get("type")
    return kind in ("thinking", "redacted_thinking") or (kind == "connector_text" and "signature" in block)


def is_summary(block: Json) -> bool:
    return block.get("type") == "compaction"


def is_from_code(block: Json) -> bool:
    """Whether it is a call that code on the server has made, and not Claude itself."""
    return bool((block.get("caller") or {}).get("type", "direct") != "direct")


def is_signed(summary: Json) -> bool:
    """Only on-demand compaction signs a summary."""
    return bool(summary.get("signature"))


def unsigned_summary(text: str) -> Json:
    return {"type": "compaction", "content": text}


def unsendable(block: Json, why: object) -> Json:
    """An adapter's stand-in for a block that has no form in the API. It is an error in the question, and else text."""
    return {"type": UNSENDABLE, "block": block, "why": str(why)}


def tool_changes(blocks: Iterable[Json]) -> list[Json]:
    return [block for block in blocks if block.get("type") in CHANGES]


def may_remember(block: Json) -> bool:
    """Whether the block can hold something that was erased from the messages before it."""
    return is_thinking(block) or is_summary(block)


def takes_marker(block: Json) -> bool:
    return not (is_thinking(block) or is_blank(block) or block.get("type") in ("fallback", PAUSE, *CHANGES))


def open_server_calls(blocks: list[Json]) -> tuple[str, ...]:
    answered = {block.get("tool_use_id") for block in blocks}
    return tuple(b["id"] for b in blocks if b.get("type") in SERVER_CALLS and b.get("id") not in answered)


def after_fallback(blocks: list[Json]) -> list[Json]:
    """Leave out the thinking and the calls of a model that declined before a server-side fallback took over."""
    kinds = [block.get("type") for block in blocks]
    if "fallback" not in kinds:
        return blocks
    last = max(index for index, kind in enumerate(kinds) if kind == "fallback")
    unanswered = open_server_calls(blocks)
    declined = ("thinking", "redacted_thinking", "connector_text", "tool_use")
    return [b for b in blocks[:last] if b.get("type") not in declined and b.get("id") not in unanswered] + blocks[last:]


def replayable(blocks: list[Json]) -> list[Json]:
    """An assistant turn as it may go back: no unsigned thinking, no empty text, each call under its own name."""
    result = []
    for block in after_fallback(blocks):
        kind = block.get("type")
        if kind == "thinking":
            if not block.get("signature"):
                continue
            block = {**block, "thinking": block.get("thinking") or ""}
        elif (kind == "redacted_thinking" and not block.get("data")) or (kind == "text" and not block.get("text")):
            continue
        elif kind == "tool_use" and block["name"].endswith(UNAVAILABLE):
            block = {**block, "name": own_name(block["name"])}
        result.append(block)
    return result


def flattened(blocks: Any) -> list[Json]:
    """The blocks, and those inside them."""
    found = []
    for block in blocks if isinstance(blocks, list) else [blocks]:
        if isinstance(block, dict):
            found.append(block)
            if isinstance(inner := block.get("content") or block.get("tool_references"), list | dict):
                found += flattened(inner)
    return found


def found_tools(blocks: list[Json]) -> tuple[str, ...]:
    """Deferred tools that a tool search has named."""
    return tuple(b["tool_name"] for b in flattened(blocks) if b.get("type") == "tool_reference" and "tool_name" in b)


def listed_servers(blocks: list[Json]) -> list[str]:
    return [block["mcp_server_name"] for block in blocks if block.get("type") == "mcp_tool_listing"]


def without_mentions(value: Any, tools: Collection[str], servers: Collection[str]) -> Any:
    """Content without the search results and MCP listings that name these."""
    if isinstance(value, list):
        kept = [b for b in value if b.get("tool_name") not in tools and b.get("mcp_server_name") not in servers]
        return [without_mentions(block, tools, servers) for block in kept]
    if isinstance(value, dict) and found_tools([value]):
        nested = value.keys() & {"content", "tool_references"}
        return value | {key: without_mentions(value[key], tools, servers) for key in nested}
    return value


def has_marker(blocks: list[Json]) -> bool:
    return any(block.get("cache_control") for block in flattened(blocks))


def has_url(blocks: list[Json]) -> bool:
    return any(isinstance(source := b.get("source"), dict) and source.get("type") == "url" for b in flattened(blocks))
