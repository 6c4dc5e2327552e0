"""Names the difference between two prompts, tool lists or histories, and cuts a short diff from it."""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple
from unicodedata import normalize

from ...core.canonical import Json, encode
from ..findings import Change
from ..reading.request import LOADS
from ..tracking.store import Store
from ..words import clip, counted

_CONTEXT = 40
_LINES = 3
_ABSENT: Any = object()
_MEDIA = ("image", "document")


class Step(NamedTuple):
    """A message, or a block before thinking in its own turn."""

    key: bytes
    at: int  # the message's index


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
        diff = _diff(before, after) if before != after else _diff(*_descend(old["system"], new["system"])[1:])
        found.append(Change("system_changed", "system", f"the system prompt {what}", diff))
    if old["tools"] != new["tools"]:
        found.append(_in_tools(old["tools"], new["tools"]))
    return found


def _in_tools(old: Json, new: Json) -> Change:
    removed, added = [name for name in old if name not in new], [name for name in new if name not in old]
    edited = [name for name in old if name in new and old[name] != new[name]]
    diff = [f"{sign} {clip(', '.join(names))}" for sign, names in (("-", removed), ("+", added)) if names]
    for name in edited[:_LINES]:
        path, before, after = _descend(old[name], new[name])
        diff += [f"  {clip('.'.join([name, *path]))}", *_diff(before, after)]
    counts = (("added", added), ("removed", removed), ("redefined", edited))
    what = ", ".join(f"{counted(len(names), 'tool')} {verb}" for verb, names in counts if names)
    return Change("tools_changed", "tools", what, tuple(diff))


def in_history(store: Store, old: list[bytes], new: list[Step], end: int) -> Change:
    """`old` and `new` run up to the thinking's turn. `end` is the index that follows `new`."""
    start = _shared(old, [step.key for step in new])
    old, new = old[start:], new[start:]
    same = _shared(old[::-1], [step.key for step in reversed(new)])
    place = f"messages.{new[0].at if new else end}"
    old, keys = old[: len(old) - same], [step.key for step in new[: len(new) - same]]
    if not old and not keys:  # the start of the older history has faded
        return Change("message_edited", "messages", "an earlier message changed")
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
    return Change(cause, place, what, (*_listed(store, "-", old), *_listed(store, "+", keys)))


def in_turn(store: Store, old: list[bytes], new: list[bytes], index: int) -> Change:
    """The blocks before some thinking in its own turn differ."""
    before, after = (
        {
            "role": "assistant",
            "content": [block for key in keys for block in (store.read(key) or {}).get("content", ())],
        }
        for keys in (old, new)
    )
    return _in_message(before, after, f"messages.{index}", " before its thinking")


def _in_message(old: Json, new: Json, place: str, more: str) -> Change:
    if old["content"] == new["content"] and old.get(LOADS) != new.get(LOADS):
        tools = _in_tools(old.get(LOADS, {}), new.get(LOADS, {}))
        return Change("tools_changed", "tools", f"a deferred tool changed after {place} had named it", tools.diff)
    gone, come = _differing(old["content"], new["content"])
    if len(gone) > len(come) and (lost := _absent(gone, come)):
        gone, come = lost, []
    kinds = {str(block.get("type")) for block in (*gone[:1], *come[:1])}
    if "tool_result" in kinds:
        cause, noun = "tool_result_edited", "a tool result"
    elif "tool_use" in kinds:
        cause, noun = "tool_call_edited", "a tool call"
    elif kinds.intersection(_MEDIA):
        cause, noun = "media_changed", "an image or document"
    elif old["role"] == "assistant":
        cause, noun = "reply_edited", "Claude's reply"
    else:
        cause, noun = "message_edited", f"a {old['role']} message"
    how, diff = _in_blocks(gone, come) or ("", in_fields(old, new))
    return Change(cause, place, f"{noun} changed{more}{how}", diff)


def _differing(old: list[Json], new: list[Json]) -> tuple[list[Json], list[Json]]:
    """The two lists without the start and the end that they share."""
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    return old[start : len(old) - end], new[start : len(new) - end]


def _absent(gone: list[Json], come: list[Json]) -> list[Json]:
    """The blocks that were dropped, if the others are as they were."""
    kept = set(map(encode, come))
    lost = [block for block in gone if encode(block) not in kept]
    return lost if len(lost) == len(gone) - len(come) else []


def _in_blocks(gone: list[Json], come: list[Json]) -> tuple[str, tuple[str, ...]] | None:
    """Words and a diff for whole blocks that were lost, added, joined or split."""
    if len(gone) == len(come):
        return None
    if not gone or not come:
        kinds = ", ".join(dict.fromkeys(str(block.get("type")) for block in gone or come))
        how = f"{counted(len(gone or come), 'block')} {'lost' if gone else 'added'} ({clip(kinds)})"
    elif all(block.get("type") == "text" for block in (*gone, *come)) and _letters(gone) == _letters(come):
        how = f"{counted(len(gone), 'text block')} became {len(come)}"
    else:
        return None
    lines = (
        _some(sign, [*map(_shown, side[:_LINES])], len(side), "block") for sign, side in (("-", gone), ("+", come))
    )
    return f": {how}", tuple(chain(*lines))


def _letters(blocks: list[Json]) -> str:
    return "".join(word for block in blocks for word in block["text"].split())


def in_fields(old: Json, new: Json) -> tuple[str, ...]:
    path, before, after = _descend(old, new)
    prose = path[-1:] in (["text"], ["content"]) and isinstance(before, str) and isinstance(after, str)
    field = path[2:] if path[:1] == ["content"] else path
    return (*([f"  {clip('.'.join(field))}"] if field and not prose else []), *_diff(before, after))


def _descend(old: Any, new: Any) -> tuple[list[str], Any, Any]:
    """The path to the first difference, and the two values there."""
    path: list[str] = []
    while True:
        if isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type"):
            key = next((k for k in [*old, *new] if old.get(k, _ABSENT) != new.get(k, _ABSENT)), None)
            if key is None:
                return path, old, new
            path.append(key)
            old, new = old.get(key, _ABSENT), new.get(key, _ABSENT)
        elif isinstance(old, list) and isinstance(new, list):
            at = _shared(old, new)
            tail = _shared(old[at:][::-1], new[at:][::-1])
            path.append(str(at))
            old, new = (items[at] if at < len(items) - tail else _ABSENT for items in (old, new))
        else:
            return path, old, new


def _shared(old: Sequence[Any], new: Sequence[Any]) -> int:
    """The length of the common start."""
    return next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _diff(old: Any, new: Any) -> tuple[str, ...]:
    if not (isinstance(old, str) and isinstance(new, str)):
        return tuple(
            f"{sign} {clip(_shown(value))}" for sign, value in (("-", old), ("+", new)) if value is not _ABSENT
        )
    before, after = old.split("\n"), new.split("\n")
    in_before, in_after = set(before), set(after)
    gone = [line for line in before if line and line not in in_after]
    come = [line for line in after if line and line not in in_before]
    if not gone and not come:  # only the order or the blank lines differ
        gone, come = [old], [new]
    if gone and come and normalize("NFC", gone[0]) == normalize("NFC", come[0]):  # they would look the same
        gone[0], come[0] = ascii(gone[0]), ascii(come[0])
    if gone and come and (skip := _shared(gone[0], come[0]) - _CONTEXT) > _CONTEXT:
        gone[0], come[0] = f"...{gone[0][skip:]}", f"...{come[0][skip:]}"
    return (*_some("-", gone, len(gone), "line"), *_some("+", come, len(come), "line"))


def _listed(store: Store, sign: str, keys: list[bytes]) -> list[str]:
    messages = [message for key in keys[:_LINES] if (message := store.read(key))]
    lines = [f"{m['role']}: {' '.join(map(_shown, m['content'][:_LINES]))}" for m in messages]
    return _some(sign, lines, len(keys), "message")


def _some(sign: str, lines: list[str], total: int, noun: str) -> list[str]:
    shown = [f"{sign} {clip(line)}" for line in lines[:_LINES]]
    return shown + [f"{sign} (and {counted(total - len(shown), f'more {noun}')})"] * (total > len(shown))


def _shown(value: Any) -> str:
    if isinstance(value, dict) and value.get("type") == "text":
        return str(value.get("text"))
    if isinstance(value, dict) and value.get("type") == "tool_use":
        return f"(call) {value.get('name')} {_shown(value.get('input'))}"
    if isinstance(value, dict) and value.get("type") == "tool_result" and isinstance(value.get("content"), list):
        return f"(result) {' '.join(map(_shown, value['content'][:1]))}"
    return json.dumps(value, ensure_ascii=False)
