"""Content blocks: their kinds, their text and their size."""

import json
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

Json = dict[str, Any]

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
CALLS = ("tool_use", *SERVER_CALLS)
TOOL_CHANGES = ("tool_addition", "tool_removal")
_MEDIA_TOKENS = 1500

sorted_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def digest(value: str, size: int = 8, *, after: bytes = b"") -> bytes:
    return blake2b(after + value.encode("utf-8", "surrogatepass"), digest_size=size).digest()


def as_blocks(content: Any) -> list[Json]:
    """A string is short for one text block."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content if isinstance(content, list) else []


def without(block: Json, *keys: str) -> Json:
    return {key: value for key, value in block.items() if key not in keys}


def is_server_result(block: Json) -> bool:
    return bool(block["type"].endswith("_tool_result"))


def is_summary(block: Json) -> bool:
    """A compaction block whose content is null is ignored on replay."""
    return block["type"] == "compaction" and block.get("content") is not None


def inner_blocks(block: Json) -> Iterator[Json]:
    """The blocks inside a tool result, a search result or a document, at any depth."""
    holder = block.get("source") if block.get("type") == "document" else block
    content = holder.get("content") if isinstance(holder, dict) else None
    if isinstance(content, list):
        for inner in content:
            if isinstance(inner, dict):
                yield inner
                yield from inner_blocks(inner)


def named_tools(block: Json) -> list[str]:
    """The tools that a tool search, the server's or the client's, has found."""
    content = block.get("content")
    if block["type"] == "tool_search_tool_result" and isinstance(content, dict):
        content = content.get("tool_references")
    elif block["type"] != "tool_result":
        return []
    if not isinstance(content, list):
        return []
    return [item["tool_name"] for item in content if item.get("type") == "tool_reference"]


def count_tokens(text: str) -> int:
    return (len(text) + 3) // 4


def read_block(block: Json) -> tuple[str, int]:
    """The text that Claude reads in a block, and its tokens."""
    kind = block.get("type")
    if kind == "text":
        text = block["text"]
    elif kind in CALLS:
        text = f"{block['name']} {sorted_json(block['input'])}"
    elif kind in ("tool_result", "mcp_tool_result", "search_result", "compaction"):
        return _read_all(block.get("content"))
    elif kind in ("image", "document"):
        source = block["source"]
        if source.get("type") not in ("text", "content"):
            return "", _MEDIA_TOKENS
        return _read_all(source.get("data", source.get("content")))
    else:
        text = sorted_json(without(block, "cache_control"))
    return text, count_tokens(text)


def _read_all(content: Any) -> tuple[str, int]:
    if isinstance(content, str):
        return content, count_tokens(content)
    parts = [read_block(block) for block in as_blocks(content)]
    return "\n".join(text for text, _ in parts), sum(tokens for _, tokens in parts)


def lost_in_fallback(content: list[Json]) -> set[int]:
    """The indexes of the blocks that must not be sent back, because a fallback model took over from their author."""
    last = max((j for j, block in enumerate(content) if block["type"] == "fallback"), default=0)
    answered = {block.get("tool_use_id") for block in content} if last else set()
    return {
        j
        for j, block in enumerate(content[:last])
        if block["type"] in (*THINKING, "connector_text", "tool_use")
        or (block["type"] == "server_tool_use" and block["id"] not in answered)
    }
