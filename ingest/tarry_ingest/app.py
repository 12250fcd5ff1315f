"""Routes the public port: webhooks straight to their source, and the rest to Starlette."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request as StarletteRequest
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Message

from tarry.senders.messages import Reply, Request
from tarry_ingest.connection import HEAD_TIMEOUT, Connection, Exchange
from tarry_ingest.hooks import PREFIX, Delivery, Hooks
from tarry_ingest.outcomes import refused


class App:
    def __init__(self, hooks: Hooks, delivery: Callable[..., Delivery]) -> None:
        self._delivery = delivery
        self._hooks = hooks
        routes = [Route("/healthz", self._healthz), Route("/readyz", self._readyz)]
        self.starlette = Starlette(routes=routes)
        self.starlette.router.redirect_slashes = False

    def __call__(self, via: Connection, path: str, request: Request, at: float) -> Exchange:
        if gate := self._hooks.gates.get(path):
            request.url = gate.url
            return self._delivery(self._hooks, gate, via, request, at)
        if path.startswith(PREFIX):
            outcome = refused(404, "unknown_source", f"No source is at {path[:100]!r}.")
            self._hooks.outcomes.record("", outcome, time.monotonic() - at)
        return _Page(self.starlette, via, path, request.method, at)

    async def _healthz(self, _request: StarletteRequest) -> Response:
        return PlainTextResponse("ok\n")

    async def _readyz(self, _request: StarletteRequest) -> Response:
        if self._hooks.health.ready():
            return PlainTextResponse("ready\n")
        return PlainTextResponse("not ready\n", 503)


class _Page:
    """A request that Starlette answers. None of its routes reads a body or a header."""

    def __init__(self, app: Starlette, via: Connection, path: str, method: str, at: float) -> None:
        self.deadline = at + HEAD_TIMEOUT
        self._app = app
        self._connection = via
        self._scope = {"type": "http", "method": method, "path": path, "headers": []}
        self._start: Message = {}
        self._task: asyncio.Task[Any] | None = None

    def begin(self) -> None:
        pass

    def add(self, chunk: bytes) -> None:
        self.complete()

    def complete(self) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._app(self._scope, self._receive, self._send))

    def expire(self) -> None:
        self._connection.reply(self, Reply(status=408))

    def abandon(self) -> None:
        pass

    async def _receive(self) -> Message:
        return {"type": "http.request"}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
        else:
            headers = {name.decode(): value.decode() for name, value in self._start["headers"]}
            self._connection.reply(self, Reply(message["body"], self._start["status"], headers))
