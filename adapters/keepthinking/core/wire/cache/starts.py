"""The starts that a request may share with other conversations: its tools, its prompt, its first messages."""

import marshal
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple
from zlib import crc32

from ...api.content import Json, as_blocks
from ...history.history import History
from ...plan.plan import Plan
from ...records.record import Position
from .markers import END, MESSAGES, SYSTEM, TOOLS, Spot
from .traffic import Sighting, Traffic

_SMALLEST = 1_600  # characters; the API caches nothing under 512 tokens
_SETTINGS = ("model", "output_config", "speed")
_LAST_BLOCKS = 3


class Start(NamedTuple):
    spot: Spot
    key: int  # a checksum of the request up to there. A collision can only cost money
    seen: Sighting | None
    blocks_after: int = 0


def tools_key(plan: Plan, params: Json) -> tuple[int, int]:
    """Covers the parameters whose change costs the whole cache, too. With a rough size in characters."""
    toolbox = plan.delivered.toolbox
    loaded = [tool for tool in toolbox.declared.values() if not tool.get("defer_loading")]
    dumped = marshal.dumps(loaded, 2)
    has_tools = bool(loaded or toolbox.by_value)  # the first tool changes the start, even if a message brings it
    settings = [has_tools, plan.desired.params.get("thinking"), *map(params.get, _SETTINGS)]
    return checksum(repr(settings), crc32(dumped)), len(dumped)


def checksum(text: str, before: int = 0) -> int:
    return crc32(text.encode(errors="surrogatepass"), before)


def starts_of(params: Json, tools: tuple[int, int], ends: Collection[int], traffic: Traffic) -> tuple[list[Start], int]:
    """Those large enough to cache, shortest first, and the whole prompt's key. `ends` is from `split_system`."""
    (key, size), found = tools, []
    loaded = [index for index, tool in enumerate(params.get("tools", ())) if not tool.get("defer_loading")]
    if loaded and size >= _SMALLEST:
        found.append(Start(Spot(TOOLS, loaded[-1]), key, traffic.fact(key)))
    blocks = as_blocks(params.get("system"))
    for index, block in enumerate(blocks):
        key, size = checksum(block["text"], key), size + len(block["text"])
        if size >= _SMALLEST and (index in ends or index == len(blocks) - 1):
            found.append(Start(Spot(SYSTEM, index), key, traffic.fact(key)))
    return found, key


def starts_in_message(message: Json, key: int, traffic: Traffic) -> list[Start]:
    """For a call without earlier turns, such as a question on a document or on a transcript that keeps growing.

    Gives the message's last few blocks, and the longest start that an earlier call's message had among its own.
    """
    blocks, found = as_blocks(message["content"]), []
    for index, block in enumerate(blocks[:-1]):
        key = checksum(block.get("text") or repr(block), key)
        found.append(Start(Spot(MESSAGES, 0, index), key, traffic.fact(key), len(blocks) - 1 - index))
    seen = [start for start in found[:-_LAST_BLOCKS] if start.seen]
    return seen[-1:] + found[-_LAST_BLOCKS:]


def start_of_history(history: History, until: int, key: int, traffic: Traffic) -> Start:
    """The turns before a position, which an application may send again with another question or for another answer."""
    key = hash((key, history.digest(Position(until))))
    return Start(Spot(END), key, traffic.fact(key))


def opens_with_much(history: History) -> bool:
    """Whether what precedes the first reply is large enough to cache by itself."""
    opening = takewhile(lambda turn: turn.role != "assistant", history.turns)
    return 4 * sum(turn.size.tokens for turn in opening) >= _SMALLEST
