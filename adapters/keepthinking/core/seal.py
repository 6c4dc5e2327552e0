"""The stored string: `kt2.<sealed record>.<report>`. The record is encrypted and authenticated; the report is not.

Records aren't compressed: the length would then let someone who writes part of a prompt guess the rest.
"""

import json
from functools import lru_cache
from typing import NamedTuple

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .api.content import Json
from .records.digests import from_short, name_of, short

VERSION = "kt2"
_BY_JSON = b" "  # starts a record that orjson couldn't write, and so would misread


class Key(NamedTuple):
    """The first secret seals and all open, for one scope."""

    secrets: tuple[str, ...]
    scope: str


class Sealer:
    def __init__(self, key: Key, format_1: Key | None = None) -> None:
        """`format_1` is the key that the first release found for this call, if that was another."""
        keys = {VERSION: [key], "kt1": list(dict.fromkeys([format_1 or key, key]))}
        self._ciphers = {
            version: [(_cipher(secret), _context(version, scope)) for secrets, scope in listed for secret in secrets]
            for version, listed in keys.items()
        }
        self.name = self.seal({})

    def seal(self, data: Json, report: str = "") -> str:
        cipher, context = self._ciphers[VERSION][0]
        sealed = cipher.encrypt(_encode(data), context)
        return f"{VERSION}.{short(sealed)}.{report}"

    def names(self, text: str) -> list[str]:
        """A digest under each secret, the sealing one first. Without that secret, no guess at `text` can be checked."""
        ciphers = self._ciphers[VERSION]
        return [name_of(cipher.encrypt(text.encode(), [b"name", *context]).hex(), 24) for cipher, context in ciphers]

    def open(self, stored: str) -> Json | None:
        """The record, or None if it is damaged or from another secret, scope or format."""
        version, sealed, *_ = *stored.split(".", 2), ""
        for cipher, context in self._ciphers.get(version, ()):
            try:
                plain = cipher.decrypt(from_short(sealed), context)
            except (InvalidTag, ValueError):
                continue
            by_orjson = version != "kt1" and not plain.startswith(_BY_JSON)
            data: Json = orjson.loads(plain) if by_orjson else json.loads(plain)
            return data
        return None


def _encode(data: Json) -> bytes:
    try:
        return orjson.dumps(data, default=list)
    except TypeError:  # such as half a surrogate pair, or a huge number
        return _BY_JSON + json.dumps(data, separators=(",", ":")).encode()


def _context(version: str, scope: str) -> list[bytes]:
    return [version.encode(), b"scope:" + scope.encode(errors="surrogatepass")]


@lru_cache(maxsize=64)
def _cipher(secret: str) -> AESSIV:
    return AESSIV(HKDF(SHA256(), 64, salt=None, info=b"keepthinking record").derive(secret.encode()))
