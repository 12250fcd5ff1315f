"""One HTTP/1.1 connection on the public port, as a protocol for uvicorn to run.

uvicorn's own protocol limits neither the size of a request's head nor the time it takes, and
the task, timer and ASGI messages that it makes for each request cost as much as ingest's work.
"""

import asyncio
import time
from typing import Any, Protocol, cast
from urllib.parse import unquote

import httptools
from uvicorn.server import ServerState

from tarry.logs import log
from tarry.senders.messages import Reply, Request

# Also bounds the headers kept with an event, which must fit in a record beside the largest body.
MAX_HEAD = 32 * 1024
HEAD_TIMEOUT = 10.0
# Longer than the usual proxy's, or it would send a request down a connection that is closing.
IDLE_TIMEOUT = 75.0
# Closing with data unread resets the connection, and the caller might never see the reply.
_LINGER = 2.0

_MALFORMED = Reply("This is not valid HTTP/1.1.\n", 400)
_HEAD_TOO_LARGE = Reply(f"The URL and headers are over the limit of {MAX_HEAD} bytes.\n", 431)
_FAILED = Reply("Tarry failed. Its log has the cause.\n", 500)


class Exchange(Protocol):
    """A request whose head has arrived. It ends by calling its connection's `reply`."""

    deadline: float

    def begin(self) -> None: ...

    def add(self, chunk: bytes) -> None: ...

    def complete(self) -> None: ...

    def expire(self) -> None:
        """The deadline has passed: reply now."""

    def abandon(self) -> None:
        """The rest of the body will never come."""


class Router(Protocol):
    def __call__(self, via: "Connection", path: str, request: Request, at: float) -> Exchange: ...


class Connection(asyncio.Protocol):
    def __init__(self, router: Router, *, server_state: ServerState, **_uvicorn: Any) -> None:
        self._router = router
        self._open = cast("set[Connection]", server_state.connections)
        self._parser: Any = httptools.HttpRequestParser(self)
        self._exchange: Exchange | None = None
        self._deadline = time.monotonic() + IDLE_TIMEOUT
        self._started = 0.0
        self._url = b""
        self._method = ""
        self._headers: dict[str, str] = {}
        # At least the bytes of head, chunk framing or trailer since the last byte of a body.
        self._framing = 0
        self._unread = False
        self._keep_alive = True
        # Set once no further request will be served.
        self._deaf = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._open.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._open.discard(self)
        self._deaf = True
        self._parser = None
        if self._exchange and self._unread:
            self._exchange.abandon()

    def eof_received(self) -> bool:
        """A caller that has sent everything still gets its reply."""
        self._keep_alive = False
        return self._exchange is not None and not self._unread

    def pause_writing(self) -> None:
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.resume_reading()

    def shutdown(self) -> None:
        """uvicorn is stopping. A request that has begun is still answered."""
        self._keep_alive = False
        if self._exchange is None and not self._unread:
            self._transport.close()

    def check_deadline(self, now: float) -> None:
        if self._deadline <= now:
            if self._exchange:
                self._exchange.expire()
            else:
                self._transport.abort()

    def data_received(self, data: bytes) -> None:
        if self._deaf:
            return
        self._framing += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserCallbackError:
            log.exception("request failed")
            self._fail(_FAILED)
        except httptools.HttpParserError:
            self._fail(_MALFORMED)
        if self._framing > MAX_HEAD:
            self._fail(_HEAD_TOO_LARGE)

    def reply(self, exchange: Exchange | None, reply: Reply) -> None:
        if exchange is not self._exchange:
            return
        self._exchange = None
        if self._transport.is_closing():
            return
        body = b"" if self._method == "HEAD" else reply.body
        if self._keep_alive and not self._unread:
            self._transport.write(reply.head + b"\r\n" + body)
            self._deadline = time.monotonic() + IDLE_TIMEOUT
            return
        self._transport.write(reply.head + b"connection: close\r\n\r\n" + body)
        self._deadline = time.monotonic() + _LINGER
        if self._unread or self._deaf:
            self._transport.write_eof()
        else:
            self._transport.close()
        self._deaf = True

    # The parser calls the methods below.

    def on_message_begin(self) -> None:
        if self._exchange or self._deaf:
            # A pipelined request. HTTP has the caller send it again once the connection closes.
            self._deaf, self._keep_alive = True, False
        elif not self._unread:
            self._started = time.monotonic()
            self._deadline = self._started + HEAD_TIMEOUT
            self._unread = True
        self._url = b""
        self._headers = {}

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._exchange is None:  # or else it is a trailer
            self._headers[name.lower().decode()] = value.rstrip(b" \t").decode("latin-1")

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        if self._deaf or parser.should_upgrade():
            return
        if self._framing > MAX_HEAD and len(self._head()) > MAX_HEAD:
            self._fail(_HEAD_TOO_LARGE)
            return
        self._framing = 0
        try:
            url = httptools.parse_url(self._url)
        except httptools.HttpParserInvalidURLError:
            self._fail(_MALFORMED)
            return
        self._method = parser.get_method().decode()
        if not parser.should_keep_alive() or parser.get_http_version() != "1.1":
            self._keep_alive = False
        query = url.query.decode("latin-1") if url.query else ""
        path = (url.path or b"/").decode("latin-1")
        request = Request(headers, b"", query, "", self._method)
        exchange = self._router(
            self, unquote(path) if "%" in path else path, request, self._started
        )
        self._exchange, self._deadline = exchange, exchange.deadline
        exchange.begin()
        if "expect" in headers and self._exchange and headers["expect"].lower() == "100-continue":
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, chunk: bytes) -> None:
        self._framing = 0
        if self._exchange and not self._deaf:
            self._exchange.add(chunk)

    def on_message_complete(self) -> None:
        self._framing = 0
        if self._exchange and not self._deaf:
            self._unread = False
            self._exchange.complete()

    def _decline_upgrade(self, rest: bytes) -> None:
        # Java's client offers HTTP/2 on every plain request, and the parser then skips the body.
        if self._headers.pop("upgrade", None) is None or self._exchange:
            self._fail(_MALFORMED)
            return
        head = self._head()
        self._parser = httptools.HttpRequestParser(self)
        self.data_received(head + rest)

    def _head(self) -> bytes:
        fields = "".join(f"{name}: {value}\r\n" for name, value in self._headers.items())
        start = b"%s %s HTTP/1.1\r\n" % (self._parser.get_method(), self._url)
        return start + fields.encode("latin-1") + b"\r\n"

    def _fail(self, reply: Reply) -> None:
        if self._deaf:
            return
        self._deaf, self._keep_alive = True, False
        exchange = self._exchange
        if exchange and not self._unread and reply is not _FAILED:
            return  # the fault lies after a whole request, which gets its own reply
        self.reply(exchange, reply)
        if exchange:
            exchange.abandon()
