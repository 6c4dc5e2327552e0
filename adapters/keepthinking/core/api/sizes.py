"""Roughly how large content is, for use until the API has reported the real size."""

from typing import Any, NamedTuple

from .blocks import flattened
from .content import Json

_IMAGE_CHARACTERS = 6_400  # a full-size image costs about 1,600 tokens


class Size(NamedTuple):
    bytes: int
    tokens: int

    def counted(self, in_bytes: bool) -> int:
        return self.bytes if in_bytes else self.tokens


def measure(blocks: list[Json]) -> Size:
    size = characters = _length(blocks)
    for block in flattened(blocks):
        source = block.get("source")
        if isinstance(source, dict) and source.get("type") == "base64":
            data = _length(source.get("data"))
            characters += (_IMAGE_CHARACTERS if block.get("type") == "image" else data // 10) - data
    return Size(size, characters // 4 + 1)


def _length(value: Any) -> int:
    total, unseen = 0, [value]
    for item in unseen:
        if isinstance(item, dict):
            total += len("".join(map(str, item))) + 6 * len(item)
            unseen += item.values()
        elif isinstance(item, list):
            unseen += item
        else:
            total += len(str(item))
    return total


def estimate_tokens(blocks: list[Json]) -> int:
    """Deferred tools aren't read, so they don't count."""
    return measure([block for block in blocks if not block.get("defer_loading")]).tokens
