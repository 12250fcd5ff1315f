"""A webhook request and its reply, apart from any HTTP server."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Self

import msgspec

from tarry.senders.fields import HEADER_NAME

_HEADER_NAME = re.compile(HEADER_NAME)
_FRAMING = ("connection", "content-length", "transfer-encoding")
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Request(msgspec.Struct, gc=False):
    """Header names are in lower case, and values are their bytes read as Latin-1."""

    headers: dict[str, str]
    body: bytes
    query: str = ""
    # The address that the sender was given, without a query.
    url: str = ""
    method: str = "POST"


class Reply:
    """An HTTP response. Bytes are sent as they are, a string as text, anything else as JSON."""

    def __init__(
        self, body: Any = b"", status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        if not 200 <= status <= 599:
            raise ValueError(f"{status} is not the status of a reply. Use 200 to 599.")
        self.status = status
        self.headers: dict[str, str] = {}
        if isinstance(body, bytes):
            self.body = body
        elif isinstance(body, str):
            self.body = body.encode(errors="replace")
            self.headers["content-type"] = "text/plain; charset=utf-8"
            self.headers["x-content-type-options"] = "nosniff"
        else:
            self.body = msgspec.json.encode(body)
            self.headers["content-type"] = "application/json"
        if status != 204:
            self.headers["content-length"] = str(len(self.body))
        elif self.body:
            raise ValueError("A reply with status 204 has no body. Use 200.")
        for name, value in (headers or {}).items():
            if not (_HEADER_NAME.fullmatch(name) and value.isprintable()):
                raise ValueError(f"The header {name!r} has a line break or the like. Remove it.")
            if name.lower() not in _FRAMING:
                self.headers[name.lower()] = value
        lines = [f"HTTP/1.1 {status} {_PHRASES.get(status, '')}"]
        lines += [f"{name}: {value}" for name, value in self.headers.items()]
        # As sent, up to the blank line.
        self.head = "".join(f"{line}\r\n" for line in lines).encode()

    @classmethod
    def of(cls, answer: Any) -> Self:
        return answer if isinstance(answer, cls) else cls(answer)


class Unauthentic(Exception):
    """The request does not prove who sent it. The text is for the operator, not the caller."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
