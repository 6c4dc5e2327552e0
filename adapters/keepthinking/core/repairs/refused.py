"""Faults that only the API can find, such as a damaged image, a dead URL or a block type that it doesn't know.

Its error seldom says reliably which block it means. So the error gives a kind of block, and those are tried in turn:
a refused request is free. The fixes that work are kept in the reply's record, and later calls apply them at once.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, count, groupby
from typing import Any, NamedTuple

from ..api.blocks import flattened, is_summary, is_thinking
from ..api.content import Json, unmarked, without
from ..api.errors import MANY_IMAGES
from ..api.sizes import measure
from .content import as_text, image_type_of, rewritten, text

_ONE_BY_ONE = 8
_NEVER_AS_TEXT = ("text", "tool_use", "tool_result")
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
    """About the first `length` characters of the block, and a note."""
    if _source(block, "type") == "text":
        return {**block, "source": {**block["source"], "data": block["source"]["data"][:length] + _CUT}}
    if block["type"] not in ("text", "tool_result", "search_result"):
        return text(f"(This {block['type']} block and any others here were left out, as too large to send.)")
    field = "text" if block["type"] == "text" else "content"
    if isinstance(block.get(field), str):
        return {**block, field: block[field][:length] + _CUT}
    for index, item in enumerate(block.get(field) or ()):
        if (size := measure([item]).bytes) > length:
            return {**block, field: [*block[field][:index], _shortened(item, length)]}
        length -= size
    return block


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
    """One after another, because a fix counts the blocks that those before it have left."""
    for fix in fixes:
        blocks = numbered(blocks, partial(_edited, fix))
    return blocks


def _edited(fix: Fix, number: int, block: Json) -> Json:
    return _EDITS[fix.how](block, fix.detail) if number == fix.block else block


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


_DOWNLOAD = r"(?i)download|\burl\b|robots"
_SEARCH_CALL = ("server_tool_use", "web_search")
REFUSALS = (
    Refusal(r"or disabled on all\W+(\w+)", _is_uncited, "citations_enabled"),
    Refusal(r"messages\.\S+\.(\w+): Extra inputs", lambda b, name: name in b, "field_removed"),
    Refusal(r"(?i)citation|document index", lambda b, _: b["type"] == "text" and "citations" in b, "field_removed"),
    Refusal(r"Input tag '([^']+)'", lambda b, kind: b["type"] == kind, "sent_as_text"),
    Refusal(r"compaction`?[ _](?:block|signature|content|tool_changes)", lambda b, _: is_summary(b), "sent_as_text"),
    Refusal(r"(?:srv|mcp)toolu_\w+", lambda b, id_: id_ in (b.get("id"), b.get("tool_use_id")), "sent_as_text"),
    Refusal(r"encrypted_content", _is_web_search),  # it opens only for the account that searched
    Refusal(r"\bfile_\w+", lambda b, id_: id_ in (b.get("file_id"), _source(b, "file_id"))),
    Refusal(MANY_IMAGES, lambda b, _: b["type"] == "image"),
    Refusal(_DOWNLOAD, lambda b, _: _source(b, "url"), all_at_once=False),
    Refusal(r"(?i)image", lambda b, _: b["type"] == "image", all_at_once=False),
    Refusal(r"(?i)pdf|document(?!ation)", lambda b, _: b["type"] == "document", all_at_once=False),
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
        pointed = [at for at in pointed_at if at in suspects][-1:] or [at for at in suspects if _is_no_image(at.block)]
        suspects = [at for at in suspects if at.position != spared or how in LOSSLESS]
        if refusal.error == MANY_IMAGES:  # the oldest half, then three quarters, so that this is seldom needed again
            groups = [
                suspects[: len(suspects) - (len(suspects) >> n)] for n in range(1, len(suspects).bit_length() + 1)
            ]
        elif refusal.all_at_once:
            groups = [suspects]
        else:
            groups = _likeliest_first(suspects, pointed, spared)
        field = named if match.lastindex else "citations"
        detail = {"left_out": re.sub(r".*messages\.\S+: ", "", error)[:200], "field_removed": field}.get(how, "")
        tries = [tuple(Fix(at.position, at.number, how, detail) for at in group) for group in groups if group]
        as_it_is = [()] * (refusal.error == _DOWNLOAD)  # a download may fail only once
        return list(map(list, dict.fromkeys([*as_it_is, *tries])))
    # Whatever else is wrong with the block that the error points at, Claude can read it as text.
    others = [at for at in pointed_at if at.position != spared and at.block["type"] not in _NEVER_AS_TEXT]
    if others and others == pointed_at and re.search(r"messages\.\d+\.content\.\d", error):
        return [[Fix(at.position, at.number, "sent_as_text") for at in others]]
    return []


def _is_no_image(block: Json) -> bool:
    return block["type"] == "image" and isinstance(data := _source(block, "data"), str) and not image_type_of(data)


def _likeliest_first(suspects: list[Located], pointed: list[Located], spared: int) -> list[list[Located]]:
    """A damaged file shows when it is new, and links expire from the oldest on."""
    if any(at.position == spared for at in pointed):
        return []
    newest = [at for at in suspects if at.position == suspects[-1].position]
    singles = [[at] for at in [*suspects[-1:], *suspects[:1], *reversed(suspects[-_ONE_BY_ONE:])]]
    oldest = [suspects[: 2**n] for n in range(1, len(suspects).bit_length())]
    return [pointed, *singles, *sorted([newest, *oldest, suspects[: -len(newest)], suspects], key=len)]


def for_size(turns: Sequence[tuple[int, str, list[Json]]], limit: int, *, in_bytes: bool) -> list[Fix]:
    """Cut what no summary can part down to a quarter of the `limit`, in tokens or bytes.

    That is a reply, or all that the user and the tools say between two replies.
    `turns` has each one's position, role and blocks.
    """
    parts = [
        [(at, measure([at.block]).counted(in_bytes)) for turn, _, blocks in run for at in _outermost(turn, blocks)]
        for _, run in groupby(turns, key=lambda turn: turn[1])
    ]
    totals = [sum(size for _, size in part) for part in parts]
    # The sizes are estimates, so the largest is cut even if it seems to fit.
    too_large = max(min(max(totals, default=0), limit * 3 // 4), limit // 32)
    fixes = []
    for part, total in zip(parts, totals, strict=True):
        room = min(total // 2, limit // 4) if total >= too_large else total
        for done, (at, size) in enumerate(sorted(part, key=lambda item: item[1])):
            share = min(size, room // (len(part) - done))  # small blocks stay whole, and the others share the rest
            room -= share
            if share < size:
                fixes.append(Fix(at.position, at.number, "shortened", measure([at.block]).bytes * share // size))
    return sorted(fixes, reverse=True)  # so that none changes the number of the next


def _outermost(position: int, blocks: list[Json]) -> list[Located]:
    """Without the blocks inside results, and without calls, which can't be cut."""
    found = located(position, blocks)
    numbers = accumulate(len(located(position, [block])) for block in blocks if not is_thinking(block))
    return [at for number in numbers if "input" not in (at := found[number - 1]).block]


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
        held = [unmarked(block) for block in flattened([node])]
        if found := [at for at in blocks if unmarked(at.block) in held]:
            return found
    return []
