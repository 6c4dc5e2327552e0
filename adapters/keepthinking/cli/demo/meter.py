"""Measures a run at the SDK, from requests and responses alone, so the fake and the API are read alike."""

from collections import Counter
from typing import Any

import anthropic

from ...core.api import usage
from ...core.api.blocks import is_thinking
from ...core.api.content import as_blocks

# Opus 5.6's prices, as shares of an input token's.
PRICES = {"input_tokens": 1, "cache_read_input_tokens": usage.CACHE_READ}
PRICES |= {"ephemeral_5m_input_tokens": usage.CACHE_WRITE, "ephemeral_1h_input_tokens": usage.CACHE_WRITE_FOR_AN_HOUR}


class Meter(anthropic.Middleware):
    def __init__(self) -> None:
        self.failed = self.kept = self.possible = 0
        self.cost = 0.0
        self._made: Counter[str] = Counter()  # thinking blocks, by the conversation's first question

    async def handle_async(self, request: Any, call_next: Any) -> Any:
        response = await call_next(request)
        if response.status_code == 200:
            reply, contents = await response.json(), [as_blocks(m["content"]) for m in request.json["messages"]]
            sent = sum(is_thinking(block) for blocks in contents for block in blocks)
            self.kept += sent - len(reply.get("input_transformations") or ())  # each entry is dropped or stale
            self.possible += self._made[contents[0][0]["text"]]
            self._made[contents[0][0]["text"]] += sum(map(is_thinking, reply["content"]))
            tokens = reply["usage"] | (reply["usage"].get("cache_creation") or {})
            self.cost += sum(price * (tokens.get(name) or 0) for name, price in PRICES.items())
        return response
