"""Arithmetic on the API's `usage` objects."""

from collections.abc import Iterable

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
    """`main` with the tokens of every compaction added, which the API leaves out of its top-level figures."""
    others = list(others)
    compactions = [
        i for usage in [main, *others] for i in usage.get("iterations") or () if i.get("type") == "compaction"
    ]
    total = dict(main)
    for usage in [*others, *compactions]:
        for key in (*_INPUT, "output_tokens"):
            total[key] = (total.get(key) or 0) + (usage.get(key) or 0)
        if split := usage.get("cache_creation"):
            so_far = total.get("cache_creation") or {}
            total["cache_creation"] = so_far | {key: (so_far.get(key) or 0) + (n or 0) for key, n in split.items()}
    return total
