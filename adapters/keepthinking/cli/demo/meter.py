"""Measures a conversation at the SDK, from requests and responses alone, so the fake and the API are read alike."""

from typing import Any

import anthropic

from ...core.api.blocks import is_thinking
from ...core.api.content import as_blocks

WRITE, READ = 1.25, 0.05  # Opus 5.6's prices for a cached token, as shares of an input token's


class Meter(anthropic.Middleware):
    def __init__(self) -> None:
        self.failed = self.kept = self.possible = self._made = 0
        self.cost = 0.0

    async def handle_async(self, request: Any, call_next: Any) -> Any:
        response = await call_next(request)
        if response.status_code == 400:
            self.failed += 1
            self.possible += self._made
        elif response.status_code == 200:
            reply = await response.json()
            sent = sum(is_thinking(b) for message in request.json["messages"] for b in as_blocks(message["content"]))
            self.kept += sent - len(reply.get("input_transformations") or ())  # each entry is dropped or stale
            self.possible += self._made
            self._made += sum(map(is_thinking, reply["content"]))
            weights = {"input_tokens": 1, "cache_creation_input_tokens": WRITE, "cache_read_input_tokens": READ}
            self.cost += sum(weight * (reply["usage"].get(name) or 0) for name, weight in weights.items())
        return response
