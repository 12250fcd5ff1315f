"""HTTP requests, responses and errors, and the pooled client that carries them."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

if TYPE_CHECKING:
    import aiohttp

READ_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
MAX_RESPONSE = 64 * 1024 * 1024
_CONNECT_TIMEOUT = 10.0
# Below common servers' idle limits. A POST on a connection that the server is just closing
# would have an unknown outcome.
_KEEP_ALIVE = 1.0


@dataclass(frozen=True)
class Request:
    method: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    timeout: float

    @cached_property
    def label(self) -> str:
        """Names the call in errors. A path or query may hold a secret, so it has neither."""
        return f"{self.method} {urlsplit(self.url).netloc.rpartition('@')[2]}"

    def json(self) -> Any:
        return msgspec.json.decode(self.body)


class Response(msgspec.Struct, frozen=True):
    """A whole response. Header names are in lower case."""

    status: int
    headers: dict[str, str] = {}
    body: bytes = b""

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        return msgspec.json.decode(self.body)

    def __repr__(self) -> str:
        return f"Response(status={self.status}, {len(self.body)} bytes)"


Transport = Callable[[Request], Awaitable[Response]]


class HttpError(Exception):
    """A call failed. `response` and `status` are None if there was no reply."""

    of_a_read = False

    def __init__(self, message: str, response: Response | None = None, *, sent: bool = True):
        super().__init__(message)
        self.response = response
        self.status = None if response is None else response.status
        # After a 302, a form was either accepted or sent on to a login page.
        self.outcome_unknown = sent and self.status in (None, 302, 504)

    def retry_after(self, now: float) -> float:
        """The seconds that the server asked us to wait, or 0."""
        value = "" if self.response is None else self.response.headers.get("retry-after", "")
        if value.strip().isdecimal():
            return float(value)
        date = parsedate_tz(value)
        return 0.0 if date is None or date[0] > 9999 else max(0.0, mktime_tz(date) - now)


class PooledTransport:
    """One connection pool for all of a worker's automations."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def __call__(self, request: Request) -> Response:
        import aiohttp  # a fifth of a second that only callers should pay

        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        # Connecting has its own, shorter limit, so that "never sent" is told from "no reply".
        connecting = min(_CONNECT_TIMEOUT, request.timeout / 2)
        try:
            async with self._session.request(
                request.method,
                request.url,
                headers=request.headers,
                data=request.body or None,
                timeout=aiohttp.ClientTimeout(total=request.timeout, connect=connecting),
                allow_redirects=request.method in READ_METHODS,
            ) as reply:
                body = bytearray()
                async for chunk in reply.content.iter_any():
                    body += chunk
                    if len(body) > MAX_RESPONSE:
                        raise ValueError(
                            f"{request.label}: the response is over {MAX_RESPONSE >> 20} MiB. "
                            "Stream it with a client of your own, inside ctx.step."
                        )
                headers = {
                    name.decode("latin-1").lower(): value.decode("latin-1")
                    for name, value in reply.raw_headers
                }
                return Response(reply.status, headers, bytes(body))
        # aiohttp's errors quote the whole URL, so none of them is chained.
        except aiohttp.ClientConnectorError as error:
            problem = f"{request.label}: could not connect ({error.os_error})"
            raise HttpError(problem, sent=False) from None
        except aiohttp.ConnectionTimeoutError:
            raise HttpError(f"{request.label}: connecting timed out", sent=False) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise HttpError(f"{request.label}: no reply ({type(error).__name__})") from None

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
