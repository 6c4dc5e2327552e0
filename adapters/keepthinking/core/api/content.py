"""Message content as plain JSON."""

import json
import re
from contextlib import suppress
from math import isfinite
from typing import Any

import orjson

Json = dict[str, Any]

PLAIN_ONLY = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
_EXACT = frozenset((str, int, bool, type(None)))
SURROGATE = re.compile("[\ud800-\udfff]")

TURN_SCOPED: Json = {"clear_at": "next_user_message"}
"""The fields of a system message that Claude reads only until a user message follows it."""


def is_turn_scoped(message: Json) -> bool:
    return message.get("clear_at") == "next_user_message"


def as_blocks(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def shorthand(blocks: list[Json]) -> str | list[Json]:
    """The string that stands for one plain text block, or else the blocks."""
    lone_text = len(blocks) == 1 and blocks[0].keys() == {"type", "text"} and blocks[0]["type"] == "text"
    return blocks[0]["text"] if lone_text else blocks


def text_of(content: str | list[Json] | None) -> str:
    return "\n".join(block["text"] for block in as_blocks(content) if block.get("type") == "text").strip()


def unmarked(block: Json) -> Json:
    """The block or tool without its cache marker."""
    return without(block, "cache_control") if "cache_control" in block else block


def without(value: Json, *keys: str) -> Json:
    return {key: item for key, item in value.items() if key not in keys}


def is_blank(block: Json) -> bool:
    return block.get("type") == "text" and not block.get("text", "").strip()


def may_have_floats(value: Any) -> bool:
    """For a value that orjson has taken, and so is known not to hold itself."""
    unseen = [value]
    for item in unseen:
        if (kind := type(item)) is dict:
            unseen += item.values()
        elif kind is list:
            unseen += item
        elif kind not in _EXACT:
            return True
    return False


def is_json(value: Any) -> bool:
    """Whether it can be sent as it is."""
    with suppress(TypeError):
        dumped = orjson.dumps(value, option=PLAIN_ONLY)
        if not may_have_floats(value) or b"null" not in dumped:  # which is how it writes NaN
            return True
    unseen = [value]  # no recursion, because a tool's input may be nested deeply
    for item in unseen:
        if (kind := type(item)) is str:
            if not item.isascii() and SURROGATE.search(item):
                return False
        elif kind is dict:
            unseen += item.values()
            for key in item:
                if type(key) is not str or not (key.isascii() or is_json(key)):
                    return False
        elif kind is list:
            unseen += item
        elif not (item is None or kind in (int, bool) or (kind is float and isfinite(item))):
            return False
    return True


def tool_input(arguments: Json | str | None) -> Json:
    """The API takes only an object. Other providers keep the text that their model wrote, which can be anything."""
    try:
        value = json.loads(arguments or "{}") if isinstance(arguments, str | None) else arguments
    except ValueError:
        value = arguments
    return value if isinstance(value, dict) else {"input": value}
