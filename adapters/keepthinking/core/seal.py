"""The stored string: `kt2.<sealed record>.<report>`. The record is encrypted and authenticated; the report is not.

Records aren't compressed: the length would then let someone who writes part of a prompt guess the rest.
"""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, cast

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .api.content import Json

VERSION = "kt2"


class Key(NamedTuple):
    """The first secret seals and all open, for one scope."""

    secrets: tuple[str, ...]
    scope: str


class Sealer:
    def __init__(self, key: Key, format_1: Key | None = None) -> None:
        """`format_1` is the key that the first release found for this call, if that was another."""
        self._keys = {VERSION: [key], "kt1": list(dict.fromkeys([format_1 or key, key]))}
        self.name = self.seal({})

    def seal(self, data: Json, report: str = "") -> str:
        secrets, scope = self._keys[VERSION][0]
        sealed = _cipher(secrets[0]).encrypt(json.dumps(data, separators=(",", ":")).encode(), _context(VERSION, scope))
        return f"{VERSION}.{urlsafe_b64encode(sealed).decode().rstrip('=')}.{report}"

    def open(self, stored: str) -> Json | None:
        """The record, or None if it is damaged or from another secret, scope or format."""
        version, _, rest = stored.partition(".")
        for secrets, scope in self._keys.get(version, ()):
            for secret in secrets:
                with suppress(InvalidTag, ValueError):
                    sealed = urlsafe_b64decode(rest.partition(".")[0] + "==")
                    return cast(Json, json.loads(_cipher(secret).decrypt(sealed, _context(version, scope))))
        return None


def _context(version: str, scope: str) -> list[bytes]:
    return [version.encode(), b"scope:" + scope.encode(errors="surrogatepass")]


@lru_cache(maxsize=64)
def _cipher(secret: str) -> AESSIV:
    return AESSIV(HKDF(SHA256(), 64, salt=None, info=b"keepthinking record").derive(secret.encode()))
