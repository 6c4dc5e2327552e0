"""What this process remembers of each endpoint. All of it is bounded, and forgetting it costs no right result."""

import threading
import time
from collections.abc import Mapping
from typing import Any

from cachetools import TTLCache

from ..core.api.capabilities import CLIENTS
from ..core.call import Caches, Endpoint
from .background import JOBS

REFUSALS_LAST = 3_600.0

CACHES = Caches()
_lock = threading.Lock()
_refusals: TTLCache[tuple[str, ...], Mapping[str, Any]] = TTLCache(256, REFUSALS_LAST, lambda: time.monotonic())


def endpoint_of(client: Any, model: str) -> Endpoint:
    classes = (cls.__name__.removeprefix("Async") for cls in type(client).__mro__)
    platform = next((CLIENTS[name] for name in classes if name in CLIENTS), "api")
    name = (str(client.base_url), model)
    with _lock:
        return Endpoint(name, platform, _refusals.get(name, {}), JOBS, CACHES)


def remember_refusals(endpoint: Endpoint, limits: Mapping[str, Any]) -> None:
    """So that only one call pays for finding them out."""
    with _lock:
        _refusals[endpoint.name] = {**_refusals.get(endpoint.name, {}), **limits}


def clear() -> None:
    with _lock:
        _refusals.clear()
