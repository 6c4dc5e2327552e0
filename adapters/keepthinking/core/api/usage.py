"""Arithmetic on the API's `usage` objects."""

from collections.abc import Iterable
from functools import reduce

from .blocks import SERVER_CALLS
from .content import Json

CACHE_READ, CACHE_WRITE, CACHE_WRITE_FOR_AN_HOUR = 0.05, 1.25, 2.0  # as multiples of the price of input
_INPUT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def input_tokens(usage: Json) -> int:
    return sum(usage.get(key) or 0 for key in _INPUT)


def last_pass(usage: Json) -> Json:
    """The figures that give the context's size. With server tools or compaction, the top level adds several passes."""
    passes = [item for item in usage.get("iterations") or () if item.get("type") in ("message", "fallback_message")]
    return passes[-1] if passes else usage


def context_of(response: Json) -> Json:
    """As `last_pass`, but empty if server tools have run and the API gives only the sum of its passes."""
    figures = response.get("usage") or {}
    several = any(block["type"] in SERVER_CALLS or "tool_use_id" in block for block in response["content"])
    return {} if several and not figures.get("iterations") else last_pass(figures)


def billed(main: Json, others: Iterable[Json]) -> Json:
    """`main` with the call's other requests added, and every compaction, which the API's top-level figures omit."""
    others = list(others)
    compactions = [
        i for usage in [main, *others] for i in usage.get("iterations") or () if i.get("type") == "compaction"
    ]
    return reduce(_added, [*others, *compactions], dict(main))


def _added(total: Json, more: Json) -> Json:
    """Every count adds up, at any depth: tokens, searches, and whatever the API comes to count."""
    total = dict(total)
    for key, value in more.items():
        if type(value) is int:
            total[key] = (total.get(key) or 0) + value
        elif isinstance(value, dict) and (counts := _added(total.get(key) or {}, value)):
            total[key] = counts
    return total
