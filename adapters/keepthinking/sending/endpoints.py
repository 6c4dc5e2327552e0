"""What this process remembers of each endpoint. All of it is bounded, and forgetting it costs no right result."""

import re
import threading
import time
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from cachetools import TTLCache

from ..core.api.capabilities import CLIENTS
from ..core.call import Endpoint
from ..core.plan.delivered import Caches
from ..core.wire.cache.traffic import Memory, Traffic
from .background import JOBS
from .reply_store import FORGOTTEN_KEYS, SAVED

REFUSALS_LAST = 3_600.0
_ACCOUNT = ("api_key", "auth_token", "aws_access_key", "aws_profile", "project_id", "workspace_id")
_is_credential = re.compile(r"(?i)auth|key|token|workspace").search

CACHES = Caches()
TRAFFIC = Memory()
_lock = threading.Lock()
_skipped = 0.0
_refusals: TTLCache[tuple[str, ...], Mapping[str, Any]] = TTLCache(256, REFUSALS_LAST, lambda: time.monotonic())


def _credential(client: Any, extra_headers: Mapping[str, Any]) -> str:
    """A hash of whatever says whose call this is. One account's policy may refuse what another's allows."""
    headers = sorted(item for item in {**client.default_headers, **extra_headers}.items() if _is_credential(item[0]))
    return sha256(repr([headers, [getattr(client, name, None) for name in _ACCOUNT]]).encode()).hexdigest()


def endpoint_of(client: Any, model: str, extra_headers: Mapping[str, Any]) -> Endpoint:
    classes = (cls.__name__.removeprefix("Async") for cls in type(client).__mro__)
    platform = next((CLIENTS[name] for name in classes if name in CLIENTS), "api")
    name = (str(client.base_url), model, _credential(client, extra_headers))
    traffic = Traffic(TRAFFIC, hash(name), time.time() + _skipped)
    with _lock:
        return Endpoint(name, platform, _refusals.get(name, {}), JOBS, CACHES, traffic)


def remember_refusals(endpoint: Endpoint, limits: Mapping[str, Any]) -> None:
    """So that only one call pays for finding them out."""
    with _lock:
        _refusals[endpoint.name] = {**_refusals.get(endpoint.name, {}), **limits}


def skip(seconds: float) -> None:
    """Simulate a pause between calls. `FakeClaude.advance` does the same at the API's end."""
    global _skipped
    _skipped += seconds


def clear() -> None:
    global _skipped
    _skipped = 0.0
    with _lock:
        _refusals.clear()
    FORGOTTEN_KEYS.clear()
    SAVED.clear()
    TRAFFIC.facts.clear()
    TRAFFIC.prompts.clear()
