"""Fields that a framework's format drops from a reply, and how they are put back.

A patch applies only to a block that is exactly as the framework first stored it, so an edit always wins.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from ..api.content import Json, unmarked
from .digests import name_of

LostFields = list[list[Any]]
"""For each affected block: its index, its name as stored, and edits, each `[path]` to delete or `[path, value]`."""


def _edits(stored: Any, original: Any, path: list[Any]) -> Iterator[list[Any]]:
    if isinstance(stored, dict) and isinstance(original, dict):
        yield from ([[*path, key]] for key in stored if key not in original)
        for key, value in original.items():
            yield from _edits(stored[key], value, [*path, key]) if key in stored else [[[*path, key], value]]
    elif isinstance(stored, list) and isinstance(original, list) and len(stored) == len(original):
        for index, (left, right) in enumerate(zip(stored, original, strict=True)):
            yield from _edits(left, right, [*path, index])
    elif stored != original:
        yield [path, original]


def describe(stored: list[Json], original: list[Json]) -> LostFields:
    if len(stored) != len(original):
        return []
    pairs = enumerate(zip(stored, original, strict=True))
    return [[index, name_of(left, 6), list(_edits(left, right, []))] for index, (left, right) in pairs if left != right]


def restore(stored: list[Json], lost: LostFields) -> list[Json]:
    blocks = list(stored)
    # Thinking may have been removed since, so a block is found by its content, at or before its first index.
    names = [name_of(unmarked(block), 6) for block in stored]
    for first_index, name, edits in lost:
        index = next((i for i in range(min(first_index, len(names) - 1), -1, -1) if names[i] == name), None)
        if index is None:
            continue
        names[index] = ""
        blocks[index] = deepcopy(blocks[index])
        for path, *value in edits:
            parent: Any = blocks[index]
            for key in path[:-1]:
                parent = parent[key]
            if value:
                parent[path[-1]] = value[0]
            else:
                del parent[path[-1]]
    return blocks
