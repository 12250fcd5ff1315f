"""The ways in which senders prove who they are. One declaration both verifies and signs."""

import binascii
import hashlib
import hmac
import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from email.utils import formatdate
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, urlsplit

from tarry.senders.keys import Key, KeyLoader, text_key
from tarry.senders.messages import Request, Unauthentic
from tarry.senders.times import read_micros

# Each costs a pass over the body where the key is public.
MAX_SIGNATURES = 8

_DECODERS: dict[str, Callable[[str], bytes]] = {"hex": bytes.fromhex, "base64": binascii.a2b_base64}
PLACEHOLDER = re.compile(r"\{(body|timestamp|method|url|path|header:[\w-]+)\}", re.ASCII)

_Part = Callable[[Request, str], bytes]


class Scheme(ABC):
    # What the secret looks like, for the message about one that does not.
    secret_form: str = "text"

    @property
    def signature_headers(self) -> tuple[str, ...]:
        """Kept with the event, but never displayed."""
        return ()

    @property
    def credential_headers(self) -> tuple[str, ...]:
        """Never kept."""
        return ()

    @property
    def signs_url(self) -> bool:
        return False

    @abstractmethod
    def load(self, secret: str) -> Any:
        """The key to verify and sign with. Raises ValueError."""

    @abstractmethod
    def verify(self, request: Request, keys: Sequence[Any], now: float) -> Any:
        """Raise Unauthentic unless a key vouches for the request. A signature returns that key."""

    @abstractmethod
    def sign(self, request: Request, key: Any, now: float) -> None:
        """Change the request as its sender would."""


@dataclass(frozen=True, kw_only=True)
class Signature(Scheme):
    """A signature in a header, over a template of the request's parts."""

    header: str
    # What stands before a signature. The last is for a key pair, where there are two.
    prefixes: tuple[str, ...] = ("",)
    # What stands between the header's entries, where it can have several.
    separator: str | None = None
    signed: str = "{body}"
    algorithm: str = "sha256"
    encoding: str = "hex"
    key: KeyLoader = text_key
    secret_form: str = "text"
    timestamp_header: str | None = None
    # What stands before the timestamp, where that is an entry of the signature's header.
    timestamp_prefix: str | None = None
    timestamp_format: str = "seconds"
    tolerance: float | None = 300.0

    @property
    def signature_headers(self) -> tuple[str, ...]:
        return (self.header,)

    @property
    def signs_url(self) -> bool:
        return "{url}" in self.signed

    def load(self, secret: str) -> Key:
        return self.key(secret, self.algorithm)

    def verify(self, request: Request, keys: Sequence[Key], now: float) -> Key:
        signatures, timestamp = self._read_header(required(request, self.header))
        if self.timestamp_header:
            timestamp = required(request, self.timestamp_header)
        for message in self.messages(request, timestamp):
            for key in keys:
                if key.signed(message, signatures):
                    if timestamp and self.tolerance is not None:
                        check_age(timestamp, now, self.tolerance)
                    return key
        hint = " Check public_url too: it is signed." if self.signs_url else ""
        raise Unauthentic("mismatch", f"No secret matched the signature in {self.header}.{hint}")

    def sign(self, request: Request, key: Key, now: float) -> None:
        timestamp = {
            "seconds": str(int(now)),
            "milliseconds": str(int(now * 1000)),
            "rfc2822": formatdate(now),
        }[self.timestamp_format]
        if self.timestamp_header:
            request.headers[self.timestamp_header] = timestamp
        signature = key.sign(next(iter(self.messages(request, timestamp))))
        text = signature.hex() if self.encoding == "hex" else b64encode(signature).decode()
        entry = self.prefixes[-1 if len(signature) == 64 else 0] + text
        if self.timestamp_prefix:
            entry = f"{self.timestamp_prefix}{timestamp}{self.separator}{entry}"
        request.headers[self.header] = entry

    def messages(self, request: Request, timestamp: str) -> Iterable[Sequence[bytes]]:
        """Each message, in parts, that the sender may have signed."""
        return ([part(request, timestamp) for part in self._parts],)

    def _read_header(self, value: str) -> tuple[list[bytes], str]:
        signatures, timestamp = [], ""
        for entry in value.split(self.separator) if self.separator else (value,):
            entry = entry.strip()
            if self.timestamp_prefix and entry.startswith(self.timestamp_prefix):
                timestamp = entry.removeprefix(self.timestamp_prefix)
                continue
            for prefix in self.prefixes:
                if entry.startswith(prefix):
                    try:
                        signatures.append(_DECODERS[self.encoding](entry[len(prefix) :]))
                    except ValueError:
                        break  # a malformed entry must not hide a good one
        if not signatures:
            form = f"{self.prefixes[0]}<{self.encoding}>"
            raise Unauthentic("malformed", f"The header {self.header} holds no {form}.")
        if self.timestamp_prefix and not timestamp:
            raise Unauthentic("malformed", f"The header {self.header} holds no timestamp.")
        return signatures[:MAX_SIGNATURES], timestamp

    @cached_property
    def _parts(self) -> list[_Part]:
        pieces = PLACEHOLDER.split(self.signed)
        return [_value(text) if i % 2 else _literal(text) for i, text in enumerate(pieces) if text]


@dataclass(frozen=True, kw_only=True)
class Token(Scheme):
    """The secret itself, in a header or a query parameter."""

    header: str = "authorization"
    prefix: str = ""
    parameter: str | None = None

    @property
    def credential_headers(self) -> tuple[str, ...]:
        return (self.header,)

    def load(self, secret: str) -> bytes:
        return secret.encode()

    def verify(self, request: Request, keys: Sequence[bytes], now: float) -> None:
        if self.parameter and (found := parse_qs(request.query).get(self.parameter)):
            place, offered = self.parameter, found[0].encode()
        else:
            place, value = self.header, required(request, self.header)
            # HTTP's scheme names, such as Bearer, have no fixed case.
            if not value.lower().startswith(self.prefix.lower()):
                raise Unauthentic("malformed", f"{place} does not start with {self.prefix!r}.")
            offered = value[len(self.prefix) :].strip(" \t").encode("latin-1")
        if not is_any_of(offered, keys):
            raise Unauthentic("mismatch", f"No secret matched the value of {place}.")

    def sign(self, request: Request, key: bytes, now: float) -> None:
        request.headers[self.header] = self.prefix + key.decode("latin-1")


@dataclass(frozen=True, kw_only=True)
class Basic(Token):
    prefix: str = "Basic "
    secret_form: str = "user:password"

    def load(self, secret: str) -> bytes:
        if ":" not in secret:
            raise ValueError("no colon")
        return b64encode(secret.encode())


def required(request: Request, header: str) -> str:
    if value := request.headers.get(header):
        return value
    raise Unauthentic("missing", f"The header {header} is missing.")


def is_any_of(offered: bytes, secrets: Iterable[bytes]) -> bool:
    # Digests are compared, so that the time taken says nothing of a secret's length either.
    digest = hashlib.sha256(offered).digest()
    return any(hmac.compare_digest(digest, hashlib.sha256(each).digest()) for each in secrets)


def check_age(timestamp: object, now: float, tolerance: float) -> None:
    micros = read_micros(timestamp)
    if micros is None:
        raise Unauthentic("malformed", "The signed timestamp is missing, or is not a time.")
    age = now - micros / 1e6
    if abs(age) > tolerance:
        raise Unauthentic(
            "stale",
            f"The timestamp is {abs(age):.0f} s {'old' if age > 0 else 'ahead'}, and the "
            f"tolerance is {tolerance:g} s. Check this machine's clock.",
        )


def full_url(request: Request) -> str:
    return f"{request.url}?{request.query}" if request.query else request.url


def _literal(text: str) -> _Part:
    encoded = text.encode()
    return lambda _request, _timestamp: encoded


def _value(name: str) -> _Part:
    if name.startswith("header:"):
        header = name.removeprefix("header:").lower()
        return lambda request, _: required(request, header).encode("latin-1")
    parts: dict[str, _Part] = {
        "body": lambda request, _: request.body,
        "timestamp": lambda _, timestamp: timestamp.encode("latin-1"),
        "method": lambda request, _: request.method.encode(),
        "url": lambda request, _: full_url(request).encode(),
        "path": lambda request, _: urlsplit(request.url).path.encode(),
    }
    return parts[name]
