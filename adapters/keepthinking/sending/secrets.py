"""Finds the secret that seals a call's records."""

import os
import warnings
from collections.abc import Sequence
from functools import cache, lru_cache

from ..core.seal import Key, Sealer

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


def sealer_for(secrets: tuple[str, ...] | None, api_key: str | None, scope: str, format_1_scope: str = "") -> Sealer:
    """`api_key` is the client's. If it isn't the environment's it may be an end user's, so alone it seals nothing."""
    if secrets is None and (listed := os.environ.get(SECRET_VARIABLE)):
        secrets = check_secrets([item.strip() for item in listed.split(",") if item.strip()], SECRET_VARIABLE)
    if secrets is not None:
        return _sealer(Key(secrets, scope), Key(secrets, format_1_scope))
    operators = os.environ.get("ANTHROPIC_API_KEY", "")
    secret = operators if len(operators) >= _SHORTEST_API_KEY else _process_secret() + (api_key or "")
    format_1_secret = api_key if api_key and len(api_key) >= _SHORTEST_API_KEY else secret
    return _sealer(Key((secret,), scope), Key((format_1_secret,), format_1_scope))


@cache
def _process_secret() -> str:
    warnings.warn(
        "keepthinking has no secret, and no ANTHROPIC_API_KEY in the environment to derive one from, so it seals "
        "records with a random key. Conversations may lose thinking after a restart or on another worker. "
        f"Set {SECRET_VARIABLE} or secret=.",
        stacklevel=2,
    )
    return _RANDOM
