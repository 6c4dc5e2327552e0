"""Prompt caching: entries are written at breakpoints, and found within 20 positions before one."""

import threading
import time
from hashlib import blake2b
from typing import NamedTuple

from cachetools import FIFOCache

from ..api.blocks import THINKING, Json, as_blocks, inner_blocks, sorted_json
from ..api.errors import ApiError
from ..checks.request import Request
from ..checks.toolbox import Toolbox
from .context import Item, size_of

_LIFETIMES = {"5m": 300.0, "1h": 3600.0}
_MAX_BREAKPOINTS = 4
_LOOK_BACK = 20
_MAX_ENTRIES = 50_000


class Bill(NamedTuple):
    """Input tokens, by what they cost."""

    uncached: int
    read: int = 0
    written_5m: int = 0
    written_1h: int = 0

    @property
    def cost(self) -> float:
        return self.uncached + 0.05 * self.read + 1.25 * self.written_5m + 2 * self.written_1h

    def usage(self, output_tokens: int) -> Json:
        return {
            "input_tokens": self.uncached,
            "cache_creation_input_tokens": self.written_5m + self.written_1h,
            "cache_read_input_tokens": self.read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": self.written_5m,
                "ephemeral_1h_input_tokens": self.written_1h,
            },
            "output_tokens": output_tokens,
        }


def _lifetime(marker: object) -> str:
    if not isinstance(marker, dict) or marker.get("type") != "ephemeral":
        raise ApiError("cache_control.type: Input should be 'ephemeral'")
    if marker.get("ttl", "5m") not in _LIFETIMES:
        raise ApiError("cache_control.ephemeral.ttl: Input should be '5m' or '1h'")
    return str(marker.get("ttl", "5m"))


def _markers(block: Json) -> list[str]:
    """The lifetime of each breakpoint in or on a block."""
    kind = block.get("type")
    if kind in ("tool_result", "search_result", "document"):
        holders = [*inner_blocks(block), block]
    elif kind == "tool_addition":
        holders = [block["tool"].get("definition") or {}, block]
    elif "cache_control" in block:
        holders = [block]
    else:
        return []
    return [_lifetime(holder["cache_control"]) for holder in holders if holder.get("cache_control") is not None]


def check_breakpoints(request: Request, items: list[Item]) -> dict[int, str]:
    """Check the request's cache markers. Gives the lifetime of the breakpoint on each item that has one."""
    sent = [*request.tools, *as_blocks(request.body.get("system"))]
    sent += [block for message in request.messages for block in message.blocks]
    lifetimes = [lifetime for block in sent for lifetime in _markers(block)]
    points = {n: found[-1] for n, item in enumerate(items) if (found := _markers(item.block))} if lifetimes else {}
    if request.body.get("cache_control") is not None:
        automatic = _lifetime(request.body["cache_control"])
        lifetimes.append(automatic)
        for n in reversed(range(len(items))):
            if not items[n].turn_scoped and items[n].block.get("type") not in THINKING:
                if points.setdefault(n, automatic) != automatic:
                    raise ApiError("cache_control: the ttl differs from that of the last block's cache_control")
                break
    if len(lifetimes) > _MAX_BREAKPOINTS:
        raise ApiError(f"A maximum of 4 blocks with cache_control may be provided. Found {len(lifetimes)}.")
    if lifetimes != sorted(lifetimes):
        raise ApiError("a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block.")
    return points


def _parameters(request: Request, toolbox: Toolbox, items: list[Item]) -> list[object]:
    """Three groups of parameters. A change misses the cache from the tools on, `system` on, or the messages on."""
    media = [
        block
        for item in items
        if item.section == "user" and item.block["type"] != "text"
        for block in (item.block, *inner_blocks(item.block))
        if block.get("type") in ("image", "document")
    ]
    thinking = [request.thinking["type"], request.thinking.get("budget_tokens"), request.output_config.get("effort")]
    cites = any((block.get("citations") or {}).get("enabled") for block in media)
    return [
        [request.settings.account, request.model_id, thinking, toolbox.first_tool_is_inline],
        [request.body.get("speed"), request.output_config.get("format"), cites],
        [request.tool_choice, any(block["type"] == "image" for block in media)],
    ]


def _cache_text(item: Item) -> str:
    """Unlike the prefix check, the cache notices whitespace and the order of keys in a tool's input."""
    block = item.block
    if item.section == "tools":
        return f"{item.text}{block.get('input_schema')}"
    if block["type"] == "text":
        return f"{item.section}:{item.text}"
    parts = [
        block.get(key) for key in ("type", "id", "tool_use_id", "is_error", "input", "signature", "data", "source")
    ]
    media = [inner["source"] for inner in inner_blocks(block) if "source" in inner]
    return f"{item.section}:{parts}{media}{item.text}"


class Cache:
    def __init__(self) -> None:
        self.clock_offset = 0.0
        self._lock = threading.Lock()
        # For each key: when it expires, and the lifetime that a read renews.
        self._entries: FIFOCache[bytes, tuple[float, float]] = FIFOCache(_MAX_ENTRIES)

    def bill(self, request: Request, toolbox: Toolbox, items: list[Item], points: dict[int, str]) -> Bill:
        total = size_of(items)
        if not points:
            return Bill(total)
        keys, sizes, positions = self._index(request, toolbox, items, max(points))
        points = {n: points[n] for n in sorted(points) if sizes[n] >= request.model.cache_minimum}
        with self._lock:
            now = time.monotonic() + self.clock_offset
            hit = max((self._look_back(n, keys, positions, now) for n in points), default=-1)
            last_long = max((n for n, lifetime in points.items() if lifetime == "1h"), default=-1)
            if 0 <= hit < last_long and self._entries[keys[hit]][1] < _LIFETIMES["1h"]:
                # A five-minute entry is no start for a one-hour write.
                hit = max((self._look_back(n, keys, positions, now, "1h") for n in points), default=-1)
            if hit >= 0:  # a read renews an entry for its own lifetime, whatever the request asks for
                self._store(keys[hit], self._entries[keys[hit]][1], now)
            for n, lifetime in points.items():
                expires, own = self._entries.get(keys[n], (0.0, 0.0))
                self._store(keys[n], own if n <= hit and expires > now else _LIFETIMES[lifetime], now)
        read = sizes[hit] if hit >= 0 else 0
        long = max([read, *(sizes[n] for n, lifetime in points.items() if lifetime == "1h")])
        cached = max([long, *(sizes[n] for n in points)])
        return Bill(total - cached, read, cached - long, long - read)

    @staticmethod
    def _index(
        request: Request, toolbox: Toolbox, items: list[Item], last: int
    ) -> tuple[list[bytes], list[int], list[int]]:
        """For each item up to `last`: the key of the prompt that ends there, its tokens, and its position."""
        parameters = _parameters(request, toolbox, items)
        running = blake2b(digest_size=16)
        keys, sizes, positions = [], [], []
        level = size = position = 0
        previous = None
        for item in items[: last + 1]:
            while level <= {"tools": 0, "prompt": 1}.get(item.section, 2):
                running.update(sorted_json(parameters[level]).encode("utf-8", "surrogatepass"))
                level += 1
            running.update(f"\0{_cache_text(item)}".encode("utf-8", "surrogatepass"))
            kind = item.block.get("type")
            position += not (
                kind == previous and kind in ("tool_use", "tool_result") and request.platform.cache_joins_runs
            )
            previous = kind
            size += item.tokens
            keys.append(running.digest())
            sizes.append(size)
            positions.append(position)
        return keys, sizes, positions

    def _look_back(self, point: int, keys: list[bytes], positions: list[int], now: float, at_least: str = "5m") -> int:
        for n in range(point, -1, -1):
            if positions[point] - positions[n] >= _LOOK_BACK:
                break
            expires, lifetime = self._entries.get(keys[n], (0.0, 0.0))
            if expires > now and lifetime >= _LIFETIMES[at_least]:
                return n
        return -1

    def _store(self, key: bytes, lifetime: float, now: float) -> None:
        expires, _ = self._entries.pop(key, (0.0, 0.0))
        self._entries[key] = (max(expires, now + lifetime), lifetime)
