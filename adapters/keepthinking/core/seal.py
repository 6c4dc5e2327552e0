"""The stored string: `kt1.<sealed record>.<report>`. The record is encrypted and authenticated; the report is not.

Records aren't compressed: the length would then let someone who writes part of a prompt guess the rest.
"""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .api.content import Json

VERSION = "kt1"


class Sealer:
    """Seals with the first secret and opens with any, for one scope."""

    def __init__(self, secrets: tuple[str, ...], scope: str) -> None:
        self._ciphers = [_cipher(secret) for secret in secrets]
        self._context = [VERSION.encode(), b"scope:" + scope.encode(errors="surrogatepass")]
        self.name = self.seal({})

    def seal(self, data: Json, report: str = "") -> str:
        sealed = self._ciphers[0].encrypt(json.dumps(data, separators=(",", ":")).encode(), self._context)
        return f"{VERSION}.{urlsafe_b64encode(sealed).decode().rstrip('=')}.{report}"

    def open(self, stored: str) -> Json | None:
        """The record, or None if it is damaged or from another secret, scope or format."""
        version, _, rest = stored.partition(".")
        if version != VERSION:
            return None
        for cipher in self._ciphers:
            try:
                opened: Json = json.loads(
                    cipher.decrypt(urlsafe_b64decode(rest.partition(".")[0] + "=="), self._context)
                )
            except (InvalidTag, ValueError):
                continue
            return opened
        return None


@lru_cache(maxsize=64)
def _cipher(secret: str) -> AESSIV:
    return AESSIV(HKDF(SHA256(), 64, salt=None, info=b"keepthinking record").derive(secret.encode()))
