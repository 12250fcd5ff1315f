"""A pipeline for users' tests: no Kafka, no Java and no waiting."""

import asyncio
import fnmatch
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import msgspec
from sqlalchemy import select

from tarry.config import load_settings
from tarry.effects.transport import HttpError, Request, Response
from tarry.event import Event, micros
from tarry.modules import load_user_code
from tarry.records import DeadLetter
from tarry.resources import Resource
from tarry.senders import read_events
from tarry.senders.fields import text_of
from tarry.source_rules import rules_for
from tarry.units import Duration, seconds
from tarry_ops.rehearsal import Rehearsal
from tarry_processors.scheduling.outcomes import Failure
from tarry_processors.scheduling.rows import Run as Row
from tarry_processors.store import registry, tables
from tarry_processors.store.exchange import RUN_COLUMNS
from tarry_processors.store.letters import letter_for

Responder = Callable[[Request], Response]


@dataclass(frozen=True)
class Run:
    """One attempt. `error` is None if it succeeded."""

    automation: str
    burst: list[Event]
    attempt: int
    at: datetime
    error: str | None

    @property
    def event(self) -> Event:
        return self.burst[-1]


class FakeHttp:
    """Answers `ctx.http`. Nothing reaches the network."""

    def __init__(self) -> None:
        self.calls: list[Request] = []
        # What must fail the test, though the handler would take it for a failed call.
        self.mistakes: list[Exception] = []
        self._routes: list[tuple[str, str, Responder]] = []

    def route(self, method: str, url: str, responder: Responder) -> None:
        """Let a function answer. The URL is a glob, and the latest matching route wins."""
        self._routes.insert(0, (method.upper(), url, responder))

    def reply(
        self,
        method: str,
        url: str,
        *,
        status: int = 200,
        json: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        lowered = {name.lower(): value for name, value in (headers or {}).items()}
        self.route(
            method, url, lambda _: Response(status, dict(lowered), msgspec.json.encode(json))
        )

    def drop(self, method: str, url: str) -> None:
        """Take the request and send no reply, so that its outcome is unknown."""

        def hang_up(request: Request) -> Response:
            raise HttpError(f"{request.label}: no reply")

        self.route(method, url, hang_up)

    async def __call__(self, request: Request) -> Response:
        self.calls.append(request)
        spellings = (request.url, request.url.partition("?")[0])
        for method, url, responder in self._routes:
            matches = url in spellings or any(fnmatch.fnmatchcase(s, url) for s in spellings)
            if method == request.method and matches:
                return self._answer(responder, request)
        return self._answer(_refuse, request)

    def _answer(self, responder: Responder, request: Request) -> Response:
        try:
            if not isinstance(response := responder(request), Response):
                raise AssertionError(f"The route of {request.label} must return a tarry.Response.")
        except AssertionError as mistake:
            self.mistakes.append(mistake)
            raise HttpError(f"{request.label}: the test has no reply for it", sent=False) from None
        return response


def _refuse(call: Request) -> Response:
    raise AssertionError(
        f"A handler called {call.method} {call.url}. Give it an answer first, with "
        "pipeline.http.reply(method, url, json=...)."
    )


class Pipeline:
    """Each call returns once every automation has done all that it can at the current time."""

    def __init__(self, config: Path | None = None) -> None:
        self.http = FakeHttp()
        self.runs: list[Run] = []
        self._settings = load_settings(config)
        self._code = load_user_code(self._settings)
        self._stack = AsyncExitStack()
        self._hung = False
        # A loop of its own serves plain and async tests alike.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._rehearsal: Rehearsal = self._wait(self._start())

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._rehearsal.now, UTC)

    @property
    def dead_letters(self) -> list[DeadLetter]:
        store, runs, bodies = self._rehearsal.store, tables.runs, tables.bodies
        automations = {known.id: known for known in registry.all_registered(store)}
        same = (bodies.c.key == runs.c.key) & (bodies.c.automation == runs.c.automation)
        query = select(runs.c.automation, bodies.c.record, *RUN_COLUMNS).join(bodies, same)
        with store.transaction(writes=False) as connection:
            found = connection.execute(query.where(tables.IS_DEAD).order_by(runs.c.log_offset))
            return [letter_for(automations[own], Row(*row), body) for own, body, *row in found]

    def provide(self, resource: Resource[Any], value: Any) -> None:
        """Give handlers this value in place of the resource."""
        resource.hold(self._stack, value)

    def open(self, resource: Resource[Any]) -> None:
        """Open the real resource. None is opened unasked, since it may lead to production."""
        self._wait(resource.open(self._stack))

    def send(
        self,
        source: str,
        body: Any = None,
        *,
        id: str | int | None = None,
        type: str | None = None,
        entity: str | int | None = None,
        created_at: datetime | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Deliver a body (JSON data, text or bytes) now. Keywords override the source's fields."""
        body = body.encode() if isinstance(body, str) else body
        raw = body if isinstance(body, bytes) else msgspec.json.encode({} if body is None else body)
        given = {name.lower(): value for name, value in (headers or {}).items()}
        given.setdefault("content-type", "application/json")
        now = self._rehearsal.now
        for event in read_events(self._settings, source, given, raw, received_at=now):
            if id is not None:
                event.entity = str(id) if event.entity == event.id else event.entity
                event.id = str(id)
            event.type, event.entity = type or event.type, text_of(entity) or event.entity
            if created_at is not None:
                event.created_micros = micros(created_at.timestamp())
            self._rehearsal.append(event)
        self.advance("0s")

    def advance(self, duration: Duration) -> None:
        """Move the clock. Grace periods, quiet periods and retries fall due on the way."""
        __tracebackhide__ = True
        self._wait(self._rehearsal.advance_to(self._rehearsal.now + seconds(duration)))
        if self._hung:
            raise AssertionError("A handler outlived twice its timeout. A worker would restart.")
        if self.http.mistakes:
            first, self.http.mistakes = self.http.mistakes[0], []
            raise first

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        try:
            self._wait(self._stack.aclose())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._rehearsal.close()

    async def _start(self) -> Rehearsal:
        return Rehearsal(
            self._settings,
            self._code.automations,
            now=float(int(time.time())),  # whole seconds add up exactly
            rules={source: rules_for(self._settings, source) for source in self._settings.sources},
            transport=self.http,
            observe=self._observe,
            hung=lambda: setattr(self, "_hung", True),
        )

    def _observe(
        self, name: str, events: list[Event], attempt: int, failure: Failure | None
    ) -> None:
        self.runs.append(Run(name, events, attempt, self.now, failure.error if failure else None))

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
