"""Names the difference between two prompts, tool lists or histories."""

from itertools import chain

from ...core.api.content import Json
from ...core.records.digests import encode
from ..findings import Change
from ..reading.request import DEFERRED_TOOLS
from ..tracking.store import Step, Store
from ..words import clip, counted
from .diffs import MAX_LINES, capped, diff_of, differing, field_diff, first_difference, shown

_MEDIA = ("image", "document")


def in_setup(store: Store, old_key: bytes, new_key: bytes) -> list[Change]:
    if old_key == new_key:
        return []
    old, new = store.read(old_key), store.read(new_key)
    if old is None or new is None:
        return [Change("system_changed", "system", "the system prompt or the tools changed")]
    found = []
    if old["system"] != new["system"]:
        before, after = ("\n\n".join(str(b.get("text")) for b in setup["system"]) for setup in (old, new))
        what = "changed" if before and after else "was added" if after else "was removed"
        if before == after:  # the text is the same, so its blocks or their fields differ
            _, before, after = first_difference(old["system"], new["system"])
        found.append(Change("system_changed", "system", f"the system prompt {what}", diff_of(before, after)))
    if old["tools"] != new["tools"]:
        found.append(_in_tools(old["tools"], new["tools"]))
    return found


def _in_tools(old: Json, new: Json) -> Change:
    removed, added = [name for name in old if name not in new], [name for name in new if name not in old]
    edited = [name for name in old if name in new and old[name] != new[name]]
    diff = [f"{sign} {clip(', '.join(names))}" for sign, names in (("-", removed), ("+", added)) if names]
    for name in edited[:MAX_LINES]:
        path, before, after = first_difference(old[name], new[name])
        diff += [f"  {clip('.'.join([name, *path]))}", *diff_of(before, after)]
    counts = (("added", added), ("removed", removed), ("redefined", edited))
    what = ", ".join(f"{counted(len(names), 'tool')} {verb}" for verb, names in counts if names)
    return Change("tools_changed", "tools", what, tuple(diff))


def in_history(store: Store, old: list[bytes], new: list[Step], end: int) -> Change:
    """`old` and `new` run up to the thinking's turn. `end` is the index that follows `new`."""
    start, old, keys = differing(old, [step.key for step in new])
    index = new[start].message_index if start < len(new) else end
    place = f"messages.{index}"
    if not old and not keys:  # the start of the older history has been forgotten
        return Change("history_edited", "messages", "an earlier message changed")
    if len(old) == len(keys) and sorted(old) != sorted(keys):
        before, after = store.read(old[0]), store.read(keys[0])
        more = sum(a != b for a, b in zip(old, keys, strict=True)) - 1
        if before and after and before["role"] == after["role"]:
            return _in_message(before, after, place, f", and {counted(more, 'later message')} too" if more else "")
    if len(old) == len(keys) and sorted(old) == sorted(keys):
        cause, what = "messages_reordered", f"{len(old)} messages changed places"
    elif not keys:
        cause, what = "messages_removed", f"{counted(len(old), 'message')} removed"
    elif not old:
        cause, what = "messages_inserted", f"{counted(len(keys), 'message')} inserted"
    else:
        cause, what = "messages_replaced", f"{counted(len(old), 'message')} replaced by {len(keys)}"
    if index <= 1 and len(keys) < len(old):  # a trim may spare the first question or a summary
        cause = "history_trimmed"
    return Change(cause, place, what, (*_listed(store, "-", old), *_listed(store, "+", keys)))


def in_turn(store: Store, old: list[bytes], new: list[bytes], index: int) -> Change:
    """The blocks before some thinking in its own turn differ."""
    before, after = ([b for key in keys for b in (store.read(key) or {}).get("content", ())] for keys in (old, new))
    then, now = ({"role": "assistant", "content": blocks} for blocks in (before, after))
    return _in_message(then, now, f"messages.{index}", " before its thinking")


def _in_message(old: Json, new: Json, place: str, more: str) -> Change:
    if old["content"] == new["content"] and old.get(DEFERRED_TOOLS) != new.get(DEFERRED_TOOLS):
        tools = _in_tools(old.get(DEFERRED_TOOLS, {}), new.get(DEFERRED_TOOLS, {}))
        return Change("tools_changed", "tools", f"a deferred tool changed after {place} had named it", tools.diff)
    _, removed, added = differing(old["content"], new["content"])
    if len(removed) > len(added) and (lost := _absent(removed, added)):
        removed, added = lost, []
    kinds = {str(block.get("type")) for block in (*removed[:1], *added[:1])}
    if "tool_result" in kinds:
        cause, noun = "tool_result_edited", "a tool result"
    elif "tool_use" in kinds:
        cause, noun = "tool_call_edited", "a tool call"
    elif kinds.intersection(_MEDIA):
        cause, noun = "media_changed", "an image or document"
    elif old["role"] == "assistant":
        cause, noun = "reply_edited", "Claude's reply"
    else:
        cause, noun = "history_edited", f"a {old['role']} message"
    how, diff = _in_blocks(removed, added) or ("", field_diff(old, new))
    return Change(cause, place, f"{noun} changed{more}{how}", diff)


def _absent(removed: list[Json], added: list[Json]) -> list[Json]:
    """The blocks that were dropped, if the others are as they were."""
    kept = set(map(encode, added))
    lost = [block for block in removed if encode(block) not in kept]
    return lost if len(lost) == len(removed) - len(added) else []


def _in_blocks(removed: list[Json], added: list[Json]) -> tuple[str, tuple[str, ...]] | None:
    """Words and a diff for whole blocks that were lost, added, joined or split."""
    if len(removed) == len(added):
        return None
    if not removed or not added:
        kinds = ", ".join(dict.fromkeys(str(block.get("type")) for block in removed or added))
        how = f"{counted(len(removed or added), 'block')} {'lost' if removed else 'added'} ({clip(kinds)})"
    elif all(block.get("type") == "text" for block in (*removed, *added)) and _letters(removed) == _letters(added):
        how = f"{counted(len(removed), 'text block')} became {len(added)}"
    else:
        return None
    sides = (("-", removed), ("+", added))
    lines = (capped(sign, [*map(shown, blocks[:MAX_LINES])], len(blocks), "block") for sign, blocks in sides)
    return f": {how}", tuple(chain(*lines))


def _letters(blocks: list[Json]) -> str:
    return "".join(word for block in blocks for word in block["text"].split())


def _listed(store: Store, sign: str, keys: list[bytes]) -> list[str]:
    messages = [message for key in keys[:MAX_LINES] if (message := store.read(key))]
    lines = [f"{m['role']}: {' '.join(map(shown, m['content'][:MAX_LINES]))}" for m in messages]
    return capped(sign, lines, len(keys), "message")
