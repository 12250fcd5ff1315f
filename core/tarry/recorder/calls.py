"""Describes an HTTP call well enough to compare it, without what could be a credential.

Headers are left out. A value under a name such as `token` is hidden. Any other text is shown only
if it is a plain word, a short number, a date or part of the event, and otherwise becomes a digest.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from msgspec import Struct

from tarry.payload import PayloadError, parse_body

# Past this, a body is compared by the digest of its start.
MAX_BODY = 1024 * 1024
HIDDEN = "[hidden]"

# A digest survives being put in a URL, and is its own digest. So a handler that is given one in
# place of an ID, and passes it on, makes the same call as the handler that had the ID.
_DIGEST = re.compile(r"~[0-9a-f]{12}")
_WORD = r"(?:[A-Z]?[a-z]{1,14}(?:[A-Z][a-z]{2,14})?|[A-Z]{2,4}|v\d)"
_WORDS = re.compile(rf"{_WORD}(?:[-_. ]{_WORD})?|")
_NUMBER_OR_DATE = re.compile(r"-?\d{1,6}(?:\.\d{1,6})?|\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]{5,21})?")
_RANDOM_LOOKING = re.compile(r"(?=[A-Za-z]{0,15}\d)[A-Za-z\d]{16}|[A-Za-z]{40}")
# A bare token in a query, or XML that is labelled as a form, arrives as a field's name.
_FIELD_NAME = re.compile(r"(?!.*[0-9A-Fa-f]{8}-)@?[\w$.\[\] -]{0,64}")
_SECRET_NAME = re.compile(
    r"(?i:secret|token|passw|passphrase|passcode|credential|signature|authorization|cookie|apikey)"
    r"|(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:key|auth|pass|pwd?|sig|jwt|otp|pin|cv[vc]|session|hmac)(?![a-z])"
)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_SHORTEST_ID = 6
_MOST_IDS = 200


class Call(Struct, omit_defaults=True):
    method: str
    host: str
    path: str
    query: dict[str, Any] = {}
    body: Any = None
    # Both are None if there was no reply.
    status: int | None = None
    seconds: float | None = None
    reply: Any = None

    @property
    def route(self) -> str:
        """Its method and address, with a star for each ID."""
        parts = self.path.split("/")
        parts = [part if _WORDS.fullmatch(part) and not part.isupper() else "*" for part in parts]
        return f"{self.method} {self.host}{'/'.join(parts)}"


class Describer:
    """Describes the calls that were made for one event, in order."""

    def __init__(self, event_data: Any) -> None:
        self._in_event = set(map(str, _open_texts(event_data)))
        self._sent: set[str] = set()
        # Texts that a reply introduced, such as the ID of what a call created.
        self._ids: dict[str, str] = {}

    def call(self, method: str, url: str, body: bytes, content_type: str) -> Call:
        address = urlsplit(url)
        host = address.netloc.rpartition("@")[2].lower()
        query = parse_qs(address.query, keep_blank_values=True)
        return Call(
            method.upper(),
            host.removesuffix(_DEFAULT_PORTS.get(address.scheme, "")),
            "/".join(self._text(unquote(part)) for part in (address.path or "/").split("/")),
            self.conceal(
                {k: values[0] if len(values) == 1 else values for k, values in query.items()}
            ),
            self.conceal(_parsed(body, content_type)),
        )

    def reply(self, body: bytes) -> Any:
        data = _parsed(body, "")
        # A number is recorded as it is, so a shadow run will pass on the real one.
        for text in (value for value in _open_texts(data) if isinstance(value, str)):
            new = len(text) >= _SHORTEST_ID and text not in self._sent and not self._is_shown(text)
            if new and len(self._ids) < _MOST_IDS:
                self._ids[text] = digest(text)
        return self.conceal(data)

    def conceal(self, value: Any, secret: bool = False) -> Any:
        if isinstance(value, dict):
            return {
                self._name(name): self.conceal(inner, secret or bool(_SECRET_NAME.search(name)))
                for name, inner in value.items()
            }
        if isinstance(value, list):
            return [self.conceal(inner, secret) for inner in value]
        if secret and value is not None and not isinstance(value, bool):
            return HIDDEN
        if isinstance(value, bytes):
            return digest(value.decode("latin-1"))
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        self._sent.add(text)
        if self._is_shown(text):
            return text
        if text not in self._ids:
            for known in sorted(self._ids, key=len, reverse=True):
                text = text.replace(known, self._ids[known])
        return digest(text)

    def _name(self, name: str) -> str:
        is_plain = _FIELD_NAME.fullmatch(name) and not _RANDOM_LOOKING.search(name)
        return name if is_plain or self._is_shown(name) else digest(name)

    def _is_shown(self, text: str) -> bool:
        if text in self._in_event:
            return len(text) <= 200 and "/" not in text and text.isprintable()
        return bool(_NUMBER_OR_DATE.fullmatch(text) or _WORDS.fullmatch(text))


def digest(text: str) -> str:
    if _DIGEST.fullmatch(text):
        return text
    return f"~{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:12]}"


def _parsed(body: bytes, content_type: str) -> Any:
    if len(body) < MAX_BODY:
        with suppress(PayloadError):
            return parse_body(body, content_type) if body else None
    return body[:MAX_BODY]


def _open_texts(value: Any) -> Iterator[str | int]:
    """The strings and whole numbers that are not under the name of a secret."""
    if isinstance(value, dict):
        for name, inner in value.items():
            if not _SECRET_NAME.search(name):
                yield from _open_texts(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _open_texts(inner)
    elif isinstance(value, str | int):
        yield value
