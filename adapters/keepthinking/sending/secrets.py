"""Finds the secret that seals a call's records."""

import os
import warnings
from collections.abc import Sequence
from functools import cache, lru_cache

from ..core.seal import Sealer

SECRET_VARIABLE = "KEEPTHINKING_SECRET"
_SHORTEST_SECRET = 16
_SHORTEST_API_KEY = 32  # gateways take placeholders such as "not-needed"
_RANDOM = os.urandom(32).hex()

_sealer = lru_cache(maxsize=1024)(Sealer)


def check_secrets(listed: Sequence[str], source: str = "secret") -> tuple[str, ...]:
    secrets = tuple(listed)
    if not secrets or any(not isinstance(item, str) or len(item) < _SHORTEST_SECRET for item in secrets):
        raise ValueError(
            f"{source} must be one or more strings of at least {_SHORTEST_SECRET} characters. "
            "Make one with: python -c 'import secrets; print(secrets.token_urlsafe(32))'"
        )
    return secrets


def sealer_for(secrets: tuple[str, ...] | None, api_key: str | None, scope: str) -> Sealer:
    if secrets is None:
        if listed := os.environ.get(SECRET_VARIABLE):
            secrets = check_secrets([item.strip() for item in listed.split(",") if item.strip()], SECRET_VARIABLE)
        elif api_key and len(api_key) >= _SHORTEST_API_KEY:
            secrets = (api_key,)
        else:
            secrets = (_process_secret(),)
    return _sealer(secrets, scope)


@cache
def _process_secret() -> str:
    warnings.warn(
        "keepthinking has no secret, and no API key long enough to derive one from, so it seals records with a random "
        f"key. Conversations may lose thinking after a restart or on another worker. Set {SECRET_VARIABLE} or secret=.",
        stacklevel=2,
    )
    return _RANDOM
