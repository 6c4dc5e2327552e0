"""Faults in a history that the API would refuse. They are repaired in the request only, the same way each time."""

from collections.abc import Collection

from ..api.blocks import SERVER_CALLS
from ..api.content import Json, as_blocks, is_blank
from ..history.turn import Turn

_NO_RESULT = "No result was recorded for this call. It may not have run."


def with_unique_ids(message: Json, position: int) -> tuple[Json, list[str]]:
    """Some providers give every call to a tool the same id."""
    content = [
        {**block, "id": f"{block['id']}_{position}_{index}"} if block["type"] == "tool_use" else block
        for index, block in enumerate(message["content"])
    ]
    return {**message, "content": content}, [block["id"] for block in content if block["type"] == "tool_use"]


def one_result_for_each_call(reply: Turn | None, sent_ids: list[str] | None, blocks: list[Json]) -> list[Json]:
    """The content that follows `reply`, with the results first, whatever the application has stored."""
    calls = reply.calls if reply else ()
    unanswered = dict(zip(sent_ids or calls, calls, strict=True))
    toolsets = (reply.toolsets if reply else None) or {}
    results, rest = [], []
    for block in blocks:
        if block.get("type") != "tool_result":
            rest += [] if is_blank(block) else [block]
        elif sent_as := next((id_ for id_, stored in unanswered.items() if stored == block.get("tool_use_id")), None):
            del unanswered[sent_as]
            results.append({**block, "tool_use_id": sent_as})
        elif not (reply and block.get("tool_use_id") in reply.declined_calls):
            rest += _without_call(block)
    results += [{"type": "tool_result", "tool_use_id": i, "content": _NO_RESULT, "is_error": True} for i in unanswered]
    named = [{"toolset_name": toolsets[b["tool_use_id"]], **b} if b["tool_use_id"] in toolsets else b for b in results]
    return named + rest


def _without_call(result: Json) -> list[Json]:
    """A result whose call was removed is still read as a document, and still as data."""
    content = [b for b in as_blocks(result.get("content")) if b.get("type") in ("text", "image") and not is_blank(b)]
    others = [block for block in as_blocks(result.get("content")) if block.get("type") in ("document", "search_result")]
    title = "The result of an earlier tool call"
    document = {"type": "document", "title": title, "source": {"type": "content", "content": content}}
    return [document, *others] if content else others


def without_server_calls(message: Json, ids: Collection[str]) -> Json:
    """For a turn that was cut off or never resumed."""
    content = [block for block in message["content"] if block["type"] not in SERVER_CALLS or block["id"] not in ids]
    return {"role": "assistant", "content": content or "(interrupted)"}


def as_prefill(message: Json) -> Json:
    """A final assistant message mustn't end in whitespace."""
    if isinstance(message["content"], str):
        return {**message, "content": message["content"].rstrip()}
    *blocks, last = message["content"]
    return {**message, "content": [*blocks, {**last, "text": last["text"].rstrip()}]} if "text" in last else message
