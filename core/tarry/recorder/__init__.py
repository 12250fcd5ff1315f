"""Records what a synchronous webhook handler does, from inside its ASGI or WSGI application."""

import json
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import Context, copy_context
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from tarry.config import load_settings
from tarry.errors import ConfigError, TarryError
from tarry.event import Event
from tarry.payload import PayloadError
from tarry.recorder.calls import Describer
from tarry.recorder.clients import Exchange, exchanges, watch_clients
from tarry.recorder.deliveries import Delivery, is_accepted
from tarry.recorder.streams import Kept, Tee
from tarry.senders.messages import Request
from tarry.senders.reader import Reader, displayed_headers, read_events
from tarry.senders.settings import source_named

__all__ = ["Recorder"]

Asgi = Callable[[Any, Any, Any], Awaitable[None]]
Wsgi = Callable[[Any, Any], Iterable[bytes]]

_logger = logging.getLogger(__name__)


class _Visit:
    """A request that the old handler is working on."""

    def __init__(self, headers: dict[str, str], max_body: int) -> None:
        self.headers = headers
        self.body = Kept(max_body)
        self.exchanges: list[Exchange] = []
        self.received_at = datetime.now(UTC)
        # What a server answers for a handler that raises.
        self.status = 500
        self._began = time.monotonic()
        self._seconds: float | None = None

    def answered(self) -> float:
        """Stop the clock, unless it has stopped, and read it."""
        if self._seconds is None:
            self._seconds = round(time.monotonic() - self._began, 4)
        return self._seconds


class Recorder:
    """Appends a line to `file` for each POST to `path`. Several processes may share the file.

    `source` names the sender's section in `config`, which says where an event's ID is. With
    `bodies`, the events themselves are kept too, so that `tarry import` can load the file.
    """

    def __init__(
        self,
        file: str | Path,
        *,
        source: str,
        path: str,
        bodies: bool = False,
        config: str | Path | None = None,
    ) -> None:
        self._settings = load_settings(None if config is None else Path(config))
        self._reader = Reader(source, source_named(self._settings, source).sender)
        self._file = Path(file).absolute()
        self._path = path.strip("/")
        self._bodies = bodies
        try:
            self._append(b"")
        except OSError as error:
            raise ConfigError(
                f"Cannot write to {self._file}: {error.strerror}. Record to another place."
            ) from None
        watch_clients()

    def asgi(self, app: Asgi) -> Asgi:
        async def recorded(scope: Any, receive: Any, send: Any) -> None:
            if scope["type"] != "http" or not self._wants(scope["method"], scope["path"]):
                return await app(scope, receive, send)
            headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
            visit = _Visit(headers, self._settings.max_body)

            async def receive_and_keep() -> Any:
                message = await receive()
                visit.body.add(message.get("body"))
                return message

            async def send_and_note(message: Any) -> None:
                if message["type"] == "http.response.start":
                    visit.status = message["status"]
                elif not message.get("more_body"):
                    visit.answered()
                await send(message)

            token = exchanges.set(visit.exchanges)
            try:
                return await app(scope, receive_and_keep, send_and_note)
            finally:
                exchanges.reset(token)
                self._write(visit)

        return recorded

    def wsgi(self, app: Wsgi) -> Wsgi:
        def recorded(environ: Any, start_response: Any) -> Iterable[bytes]:
            path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
            if not self._wants(environ["REQUEST_METHOD"], path):
                return app(environ, start_response)
            headers = {
                name.removeprefix("HTTP_").replace("_", "-").lower(): value
                for name, value in environ.items()
                if name.startswith(("HTTP_", "CONTENT_"))
            }
            visit = _Visit(headers, self._settings.max_body)
            environ["wsgi.input"] = Tee(environ["wsgi.input"], visit.body)

            def start_and_note(status: str, *rest: Any, **named: Any) -> Any:
                visit.status = int(status[:3])
                return start_response(status, *rest, **named)

            context = copy_context()
            context.run(exchanges.set, visit.exchanges)
            try:
                chunks = context.run(app, environ, start_and_note)
            except BaseException:
                visit.status = 500
                self._write(visit)
                raise
            return _WsgiReply(chunks, context, visit, self._write)

        return recorded

    def _wants(self, method: str, path: str) -> bool:
        return method == "POST" and path.strip("/") == self._path

    def _write(self, visit: _Visit) -> None:
        try:
            line = json.dumps(msgspec.to_builtins(self._describe(visit)), separators=(",", ":"))
            self._append(f"{line}\n".encode())
        except Exception as error:  # The handler has done its work, and must not fail now.
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            _logger.error("A delivery was not recorded in %s: %s", self._file, cause)

    def _describe(self, visit: _Visit) -> Delivery:
        seconds, source, body = visit.answered(), self._reader.source, bytes(visit.body)
        events: list[Event] = []
        data = None
        with suppress(TarryError, PayloadError):
            events = read_events(self._settings, source, visit.headers, body)
            data = [event.data for event in events]
        describer = Describer(data)
        calls = [exchange.describe(describer) for exchange in visit.exchanges]
        ids = [event.id for event in events]
        delivery = Delivery(source, ids, visit.received_at, seconds, visit.status, calls)
        # A request that the handler refused may be forged.
        if self._bodies and events and is_accepted(visit.status):
            whole = self._reader.unparsed(Request(visit.headers, body), 0)
            delivery.headers = displayed_headers(self._settings, whole)
            delivery.body = body.decode(errors="surrogateescape")
        return delivery

    def _append(self, line: bytes) -> None:
        # One write of an appending file never interleaves with another process's.
        descriptor = os.open(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        with open(descriptor, "wb", buffering=0) as file:
            file.write(line)


class _WsgiReply:
    """A WSGI handler may go on working while its reply is read, and when it is closed."""

    def __init__(
        self,
        chunks: Iterable[bytes],
        context: Context,
        visit: _Visit,
        write: Callable[[_Visit], None],
    ) -> None:
        self._chunks, self._context, self._visit, self._write = chunks, context, visit, write

    def __iter__(self) -> Iterator[bytes]:
        run = self._context.run
        try:
            chunks = run(iter, self._chunks)
            while (chunk := run(next, chunks, None)) is not None:
                yield chunk
        except Exception:
            self._visit.status = 500
            raise
        self._visit.answered()

    def close(self) -> None:
        try:
            if close := getattr(self._chunks, "close", None):
                self._context.run(close)
        finally:
            self._write(self._visit)
