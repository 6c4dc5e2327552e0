"""The most that settings can do for the stock classes."""

from typing import Any

import anthropic

from ...core.api.content import as_blocks

DROP_BLOCK = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
CACHE = {"type": "ephemeral"}


class Caching(anthropic.Middleware):
    """The markers of LangChain's caching middleware, for both frameworks: the last tool, the prompt and the end."""

    def __init__(self, ttl: str) -> None:
        self._marker = {"cache_control": CACHE | {"ttl": ttl}}

    async def handle_async(self, request: Any, call_next: Any) -> Any:
        body = request.json | self._marker
        for key in ("tools", "system"):
            *first, last = as_blocks(body[key])
            body[key] = [*first, last | self._marker]
        return await call_next(request.copy(body=body))
