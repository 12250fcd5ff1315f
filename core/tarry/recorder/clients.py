"""Watches the common HTTP clients. Outside a recorded request, they work as before."""

import re
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial, wraps
from http.client import HTTPConnection
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import aiohttp

from tarry.effects.transport import READ_METHODS
from tarry.recorder.calls import MAX_BODY, Call, Describer
from tarry.recorder.streams import Kept, Tee

_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]+)[^\n]*\n")
_GZIP = b"\x1f\x8b"


class Exchange:
    """One outbound call, as it happens."""

    def __init__(self, method: str, url: str, content_type: str = "") -> None:
        self.method, self.url, self.content_type = method, url, content_type
        self.body, self.reply = Kept(MAX_BODY), Kept(MAX_BODY)
        self.body_follows = self.chunked = self.reply_chunked = False
        self._began = time.monotonic()
        self._status: int | None = None
        self._seconds: float | None = None

    def answered(self, status: int) -> None:
        self._status, self._seconds = status, round(time.monotonic() - self._began, 4)

    def describe(self, describer: Describer) -> Call:
        body = _content(self.body, self.chunked)
        call = describer.call(self.method, self.url, body, self.content_type)
        call.status, call.seconds = self._status, self._seconds
        if call.method not in READ_METHODS:  # a shadow run makes its reads for itself
            call.reply = describer.reply(_content(self.reply, self.reply_chunked))
        return call


exchanges: ContextVar[list[Exchange] | None] = ContextVar("exchanges", default=None)


@cache
def watch_clients() -> None:
    """urllib, urllib3, requests and boto3 all go through http.client."""
    _wrap(HTTPConnection, "putrequest", _putrequest)
    _wrap(HTTPConnection, "putheader", _putheader)
    _wrap(HTTPConnection, "endheaders", _endheaders)
    _wrap(HTTPConnection, "send", _send)
    _wrap(HTTPConnection, "getresponse", _getresponse)
    _wrap(aiohttp.ClientSession, "_request", _aiohttp_request)
    if find_spec("httpx"):
        httpx = import_module("httpx")
        _wrap(httpx.Client, "send", _httpx_send)
        _wrap(httpx.AsyncClient, "send", _httpx_send_async)


def _wrap(owner: type, name: str, watcher: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if exchanges.get() is None:
            return original(self, *args, **kwargs)
        return watcher(partial(original, self, *args, **kwargs), self, *args, **kwargs)

    setattr(owner, name, method)


def _begin(method: str, url: str, content_type: str = "") -> Exchange:
    exchange = Exchange(method, url, content_type)
    if (made := exchanges.get()) is not None:
        made.append(exchange)
    return exchange


def _putrequest(go: Any, connection: Any, method: str, url: str, *_: Any, **__: Any) -> None:
    go()
    if url.startswith("/"):  # otherwise it is whole, for a proxy
        scheme = "https" if connection.default_port == 443 else "http"
        host = connection._tunnel_host or connection.host
        port = connection._tunnel_port or connection.port
        url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}{url}"
    connection._tarry = _begin(method, url)


def _putheader(go: Any, connection: Any, header: str | bytes, *values: Any) -> None:
    go()
    if exchange := getattr(connection, "_tarry", None):
        name, *texts = (
            v.decode("latin-1") if isinstance(v, bytes) else v for v in (header, *values)
        )
        if name.lower() == "content-type":
            exchange.content_type = "".join(texts)
        exchange.chunked |= name.lower() == "transfer-encoding"


def _endheaders(go: Any, connection: Any, message_body: Any = None, **_: Any) -> None:
    exchange = getattr(connection, "_tarry", None)
    if exchange and message_body is not None:
        exchange.body.add(message_body)
    go()
    if exchange:
        exchange.body_follows = True


def _send(go: Any, connection: Any, data: Any) -> None:
    if (exchange := getattr(connection, "_tarry", None)) and exchange.body_follows:
        exchange.body.add(data)
    go()


def _getresponse(go: Any, connection: Any) -> Any:
    exchange = vars(connection).pop("_tarry", None)
    response = go()
    if exchange:
        exchange.answered(response.status)
        # Below the response's own methods, which urllib3 passes by for a chunked body.
        response.fp = response.fp and Tee(response.fp, exchange.reply)
        exchange.reply_chunked = response.chunked
    return response


def _httpx_send(go: Any, _client: Any, request: Any, **_: Any) -> Any:
    return _httpx_answered(_httpx_begin(request), go())


async def _httpx_send_async(go: Any, _client: Any, request: Any, **_: Any) -> Any:
    return _httpx_answered(_httpx_begin(request), await go())


def _httpx_begin(request: Any) -> Exchange:
    exchange = _begin(request.method, str(request.url), request.headers.get("content-type", ""))
    with suppress(RuntimeError):  # a stream
        exchange.body.add(request.content)
    return exchange


def _httpx_answered(exchange: Exchange, response: Any) -> Any:
    exchange.answered(response.status_code)
    with suppress(RuntimeError):  # a stream
        exchange.reply.add(response.content)
    return response


def _aiohttp_request(go: Any, session: Any, *_: Any, **options: Any) -> Any:
    given = options.get("middlewares")
    return go(middlewares=(*(session._middlewares if given is None else given), _aiohttp_watch))


async def _aiohttp_watch(request: aiohttp.ClientRequest, send: Any) -> Any:
    exchange = _begin(request.method, str(request.url), request.headers.get("content-type", ""))
    if isinstance(request.body, aiohttp.BytesPayload):
        exchange.body.add(await request.body.as_bytes())
    response = await send(request)
    exchange.answered(response.status)
    read = response.read

    async def read_and_keep() -> Any:
        content = await read()
        exchange.reply.clear()
        exchange.reply.add(content)
        return content

    response.read = read_and_keep
    return response


def _content(kept: Kept, chunked: bool) -> bytes:
    content = bytes(kept)
    if chunked:
        chunks, at = [], 0
        while size := _CHUNK_SIZE.match(content, at):
            end = size.end() + int(size[1], 16)
            chunks.append(content[size.end() : end])
            at = end + len(b"\r\n")
        content = b"".join(chunks)
    if content.startswith(_GZIP):
        with suppress(zlib.error):
            return zlib.decompressobj(zlib.MAX_WBITS + 16).decompress(content, MAX_BODY)
    return content
