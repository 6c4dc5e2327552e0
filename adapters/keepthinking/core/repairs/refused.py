"""Faults that only the API can find, such as a damaged image, a dead URL or a block type that it doesn't know.

Its error seldom says reliably which block it means. So the error gives a kind of block, and those are tried in turn:
a refused request is free. The fixes that work are kept in the reply's record, and later calls apply them at once.
"""

import re
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

from ..api.blocks import flattened, is_summary, is_thinking, measure
from ..api.content import Json, text_of, without
from ..api.errors import MANY_IMAGES
from .content import as_text, rewritten, text

_ONE_BY_ONE = 4
_CUT = "\n\n(The rest of this was left out, because it was too long to send.)"


class Fix(NamedTuple):
    position: int  # of the turn; -1 for a tool
    block: int  # as `numbered` counts
    how: str  # a key of `_EDITS`, or `tool_schema`
    detail: Any = ""


class Located(NamedTuple):
    position: int
    number: int
    block: Json


def _left_out(block: Json, why: str) -> Json:
    return text(f"(This {block['type']} block was left out. The API refused the request with it: {why})")


def _shortened(block: Json, length: int) -> Json:
    field = "text" if block["type"] == "text" else "content"
    return {**block, field: block[field][:length] + _CUT}


_EDITS: dict[str, Callable[[Json, Any], Json]] = {
    "left_out": _left_out,
    "shortened": _shortened,
    "sent_as_text": lambda block, _: (
        text(block["content"]) if is_summary(block) and block["content"] else as_text(block)
    ),
    "field_removed": without,
    "citations_enabled": lambda block, _: {**block, "citations": {"enabled": True}},
}
LOSSLESS = ("field_removed", "citations_enabled")


def numbered(blocks: list[Json], change: Callable[[int, Json], Json]) -> list[Json]:
    """Thinking isn't counted, because it may be removed later."""
    numbers = count()
    return rewritten(blocks, lambda block: block if is_thinking(block) else change(next(numbers), block))


def located(position: int, blocks: list[Json]) -> list[Located]:
    found: list[Located] = []

    def note(number: int, block: Json) -> Json:
        found.append(Located(position, number, block))
        return block

    numbered(blocks, note)
    return found


def fixed(blocks: list[Json], fixes: Sequence[Fix]) -> list[Json]:
    def change(number: int, block: Json) -> Json:
        for fix in fixes:
            block = _EDITS[fix.how](block, fix.detail) if fix.block == number else block
        return block

    return numbered(blocks, change)


class Refusal(NamedTuple):
    error: str
    """A pattern. `suspects` is given its first group."""
    suspects: Callable[[Json, str], Any]
    how: str = "left_out"
    all_at_once: bool = True


def _source(block: Json, key: str) -> Any:
    return block["source"].get(key) if isinstance(block.get("source"), dict) else None


def _is_uncited(block: Json, kind: str) -> bool:
    return block["type"] == kind and not (block.get("citations") or {}).get("enabled")


def _is_web_search(block: Json, _: str) -> bool:
    return block["type"] == "web_search_tool_result" or (block["type"], block.get("name")) == _SEARCH_CALL


_SEARCH_CALL = ("server_tool_use", "web_search")
REFUSALS = (
    Refusal(r"or disabled on all\W+(\w+)", _is_uncited, "citations_enabled"),
    Refusal(r"messages\.\S+\.(\w+): Extra inputs", lambda b, name: name in b, "field_removed"),
    Refusal(r"(?i)citation|document index", lambda b, _: b["type"] == "text" and "citations" in b, "field_removed"),
    Refusal(r"Input tag '(\w+)'", lambda b, kind: b["type"] == kind, "sent_as_text"),
    Refusal(r"compaction`?[ _](?:block|signature|content|tool_changes)", lambda b, _: is_summary(b), "sent_as_text"),
    Refusal(r"(?:srv|mcp)toolu_\w+", lambda b, id_: id_ in (b.get("id"), b.get("tool_use_id")), "sent_as_text"),
    Refusal(r"encrypted_content", _is_web_search),  # it opens only for the account that searched
    Refusal(r"\bfile_\w+", lambda b, id_: id_ in (b.get("file_id"), _source(b, "file_id"))),
    Refusal(MANY_IMAGES, lambda b, _: b["type"] == "image", all_at_once=False),
    Refusal(r"(?i)download|\burl\b|robots", lambda b, _: _source(b, "url"), all_at_once=False),
    Refusal(r"(?i)image", lambda b, _: b["type"] == "image", all_at_once=False),
    Refusal(r"(?i)pdf|document", lambda b, _: b["type"] == "document", all_at_once=False),
)


def guesses(error: str, blocks: Sequence[Located], pointed_at: Sequence[Located], spared: int) -> list[list[Fix]]:
    """The sets of fixes to try, the smallest first. Nothing is taken from the turn at position `spared`."""
    for refusal in REFUSALS:
        if (match := re.search(refusal.error, error)) is None:
            continue
        named, how = match[match.lastindex or 0], refusal.how
        suspects = [at for at in blocks if refusal.suspects(at.block, named)]
        if not suspects:
            continue
        pointed = [at for at in pointed_at if at in suspects]
        suspects = [at for at in suspects if at.position != spared or how in LOSSLESS]
        if refusal.error == MANY_IMAGES:  # the oldest half, then three quarters, so that this is seldom needed again
            groups = [
                suspects[: len(suspects) - (len(suspects) >> n)] for n in range(1, len(suspects).bit_length() + 1)
            ]
        elif refusal.all_at_once:
            groups = [suspects]
        elif any(at.position == spared for at in pointed):
            groups = []
        else:
            newest = [at for at in suspects if at.position == suspects[-1].position]
            singles = [[at] for at in reversed(suspects[-_ONE_BY_ONE:])]
            groups = [pointed[:_ONE_BY_ONE][-1:], *singles, newest, suspects[: -len(newest)], suspects]
        field = named if match.lastindex else "citations"
        detail = {"left_out": re.sub(r".*messages\.\S+: ", "", error)[:200], "field_removed": field}.get(how, "")
        tries = [tuple(Fix(at.position, at.number, how, detail) for at in group) for group in groups if group]
        return list(map(list, dict.fromkeys(tries)))
    return []


def for_size(blocks: Sequence[Located], limit: int, *, in_bytes: bool) -> list[Fix]:
    """Cut down the blocks that each take a large share of the `limit`, in tokens or bytes, to a quarter in all."""
    leaves = [at for at in blocks if not isinstance(at.block.get("content"), list) and "input" not in at.block]
    large = [at for at in leaves if measure([at.block])[not in_bytes] > limit // 32]
    fixes = []
    for position, number, block in large:
        words = block.get("content") if block["type"] == "tool_result" else text_of([block])
        length = min(len(words or "") // 2, limit // (4 if in_bytes else 1) // len(large))
        how, detail = ("shortened", length) if words else ("left_out", "it was too large")
        fixes.append(Fix(position, number, how, detail))
    return fixes


def along_path(error: str, params: Json) -> list[Json]:
    """The objects on the path that an error starts with, such as `messages.3.content.0.image`, the innermost first."""
    path = re.search(r"\b(?:messages|tools)\.\d[\w.]*", error)
    node: Any = params
    found = []
    for step in path[0].split(".") if path else ():
        if isinstance(node, list) and step.isdigit() and int(step) < len(node):
            found.append(node := node[int(step)])
        elif isinstance(node, dict) and isinstance(node.get(step), dict | list):  # other steps name a type or a value
            found.append(node := node[step])
    return [node for node in reversed(found) if isinstance(node, dict)]


def inside(nodes: Sequence[Json], blocks: Sequence[Located]) -> list[Located]:
    """The blocks in the first of the nodes that has any."""
    for node in nodes:
        held = [without(block, "cache_control") for block in flattened([node])]
        if found := [at for at in blocks if without(at.block, "cache_control") in held]:
            return found
    return []
