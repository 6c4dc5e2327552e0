"""Short diffs of two texts or JSON values, as lines that start with "-" or "+"."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar
from unicodedata import normalize

from ...core.api.content import Json
from ..words import clip, counted

T = TypeVar("T")

MAX_LINES = 3
_CONTEXT = 40  # characters shown before the first difference in a long line
_ABSENT: Any = object()


def field_diff(old: Json, new: Json) -> tuple[str, ...]:
    path, before, after = first_difference(old, new)
    prose = path[-1:] in (["text"], ["content"]) and isinstance(before, str) and isinstance(after, str)
    field = path[2:] if path[:1] == ["content"] else path
    return (*([f"  {clip('.'.join(field))}"] if field and not prose else []), *diff_of(before, after))


def first_difference(old: Any, new: Any) -> tuple[list[str], Any, Any]:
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
            at, old, new = differing(old, new)
            path.append(str(at))
            old, new = old[0] if old else _ABSENT, new[0] if new else _ABSENT
        else:
            return path, old, new


def differing(old: list[T], new: list[T]) -> tuple[int, list[T], list[T]]:
    """Where two lists first differ, and the lists without the start and the end that they share."""
    start = _common_start(old, new)
    end = _common_start(old[start:][::-1], new[start:][::-1])
    return start, old[start : len(old) - end], new[start : len(new) - end]


def _common_start(old: Sequence[Any], new: Sequence[Any]) -> int:
    return next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def diff_of(old: Any, new: Any) -> tuple[str, ...]:
    if not (isinstance(old, str) and isinstance(new, str)):
        sides = (("-", old), ("+", new))
        return tuple(f"{sign} {clip(shown(value))}" for sign, value in sides if value is not _ABSENT)
    before, after = old.split("\n"), new.split("\n")
    in_before, in_after = set(before), set(after)
    removed = [line for line in before if line and line not in in_after]
    added = [line for line in after if line and line not in in_before]
    if not removed and not added:  # only the order or the blank lines differ
        removed, added = [old], [new]
    if removed and added and normalize("NFC", removed[0]) == normalize("NFC", added[0]):  # they would look the same
        removed[0], added[0] = ascii(removed[0]), ascii(added[0])
    if removed and added and (skip := _common_start(removed[0], added[0]) - _CONTEXT) > _CONTEXT:
        removed[0], added[0] = f"...{removed[0][skip:]}", f"...{added[0][skip:]}"
    return (*capped("-", removed, len(removed), "line"), *capped("+", added, len(added), "line"))


def capped(sign: str, lines: list[str], total: int, noun: str) -> list[str]:
    """The first few of `total` lines, and a count of the rest."""
    listed = [f"{sign} {clip(line)}" for line in lines[:MAX_LINES]]
    return listed + [f"{sign} (and {counted(total - len(listed), f'more {noun}')})"] * (total > len(listed))


def shown(value: Any) -> str:
    if isinstance(value, dict) and value.get("type") == "text":
        return str(value.get("text"))
    if isinstance(value, dict) and value.get("type") == "tool_use":
        return f"(call) {value.get('name')} {shown(value.get('input'))}"
    if isinstance(value, dict) and value.get("type") == "tool_result" and isinstance(value.get("content"), list):
        return f"(result) {' '.join(map(shown, value['content'][:1]))}"
    return json.dumps(value, ensure_ascii=False)
