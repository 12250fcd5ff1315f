"""Secrets and public keys, in the forms that senders hand them out.

Each loader takes the secret's text and a hash's name, and raises ValueError if it cannot read it.
"""

import hashlib
import hmac
import unicodedata
from base64 import b64decode
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tarry.errors import TarryError


class Key(Protocol):
    def sign(self, message: Sequence[bytes]) -> bytes: ...

    def signed(self, message: Sequence[bytes], signatures: Sequence[bytes]) -> bool:
        """Whether any of the signatures is this key's, for the parts of the message joined."""


class SharedKey:
    def __init__(self, key: bytes, algorithm: str) -> None:
        if not key:
            raise ValueError("the key is empty")
        self._keyed = hmac.new(key, digestmod=getattr(hashlib, algorithm))

    def sign(self, message: Sequence[bytes]) -> bytes:
        mac = self._keyed.copy()
        for part in message:
            mac.update(part)
        return mac.digest()

    def signed(self, message: Sequence[bytes], signatures: Sequence[bytes]) -> bool:
        expected = self.sign(message)
        for signature in signatures:  # noqa: SIM110 (any() costs a generator for each request)
            if hmac.compare_digest(expected, signature):
                return True
        return False


class KeyPair:
    """A receiver has only the public half. The private half serves to sign test requests."""

    def __init__(self, public: Any, private: Any, *options: Any) -> None:
        from cryptography.exceptions import InvalidSignature

        self._public, self._private, self._options = public, private, options
        self._mismatch = InvalidSignature

    def sign(self, message: Sequence[bytes]) -> bytes:
        if self._private is None:
            raise TarryError(
                "Only the sender can sign for a public key. To send test events, give the source "
                "a private key of your own as its secret."
            )
        return bytes(self._private.sign(b"".join(message), *self._options))

    def signed(self, message: Sequence[bytes], signatures: Sequence[bytes]) -> bool:
        whole = b"".join(message)
        for signature in signatures:
            try:
                self._public.verify(signature, whole, *self._options)
            except self._mismatch:
                continue
            return True
        return False


KeyLoader = Callable[[str, str], Key]


def text_key(secret: str, algorithm: str) -> Key:
    return SharedKey(secret.encode(), algorithm)


def normalised_key(secret: str, algorithm: str) -> Key:
    return text_key(unicodedata.normalize("NFKD", secret), algorithm)


def hex_key(secret: str, algorithm: str) -> Key:
    return SharedKey(bytes.fromhex(secret), algorithm)


def base64_key(secret: str, algorithm: str) -> Key:
    return SharedKey(_unbase64(secret), algorithm)


def standard_key(secret: str, algorithm: str) -> Key:
    if secret.startswith(("whpk_", "whsk_")):
        return _ed25519(_unbase64(secret[5:]), private=secret.startswith("whsk_"))
    return base64_key(secret.removeprefix("whsec_"), algorithm)


def ed25519_hex_key(secret: str, _algorithm: str) -> Key:
    key = bytes.fromhex(secret)
    return _ed25519(key, private=len(key) == 64)


def ecdsa_key(secret: str, _algorithm: str) -> Key:
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    der, private = _unbase64(secret), None
    try:
        public = serialization.load_der_public_key(der)
    except ValueError:
        private = serialization.load_der_private_key(der, None)
        public = private.public_key()
    if not isinstance(public, ec.EllipticCurvePublicKey):
        raise ValueError("not an elliptic-curve key")
    return KeyPair(public, private, ec.ECDSA(hashes.SHA256()))


def _ed25519(key: bytes, *, private: bool) -> Key:
    from cryptography.hazmat.primitives.asymmetric import ed25519

    if not private:
        return KeyPair(ed25519.Ed25519PublicKey.from_public_bytes(key), None)
    pair = ed25519.Ed25519PrivateKey.from_private_bytes(key[:32])
    return KeyPair(pair.public_key(), pair)


def _unbase64(text: str) -> bytes:
    bare = text.rstrip("=")
    return b64decode(bare + "=" * (-len(bare) % 4), validate=True)
