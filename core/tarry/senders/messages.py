"""A webhook request and its reply, apart from any HTTP server."""

from collections.abc import Mapping
from typing import Any, Self

import msgspec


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
        self.headers |= {name.lower(): value for name, value in (headers or {}).items()}
        self.raw_headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]

    @classmethod
    def of(cls, answer: Any) -> Self:
        return answer if isinstance(answer, cls) else cls(answer)


class Unauthentic(Exception):
    """The request does not prove who sent it. The text is for the operator, not the caller."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
