"""The `ctx` that a handler receives."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future
from contextvars import copy_context
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any, TypeVar

from structlog.typing import FilteringBoundLogger

from tarry.effects.host import Host
from tarry.effects.http import Http, Pending
from tarry.effects.journal import Function, Journal, home_thread
from tarry.effects.transport import Response
from tarry.event import Event
from tarry.logs import log, log_fields

Result = TypeVar("Result")
Awaited = Coroutine[Any, Any, Any]


class _Facts:
    def __init__(self, host: Host) -> None:
        self._host = host

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1."""
        return self._host.number

    @property
    def burst(self) -> list[Event]:
        """With `quiet`, every matching event of this run, oldest first. Otherwise the event."""
        return list(self._host.events)

    @property
    def idempotency_key(self) -> str:
        """A UUID that is the same on every attempt at this event by this automation."""
        return self._host.idempotency_key

    @property
    def shadow(self) -> bool:
        """Whether effects are being recorded instead of performed."""
        return self._host.shadow is not None

    @cached_property
    def log(self) -> FilteringBoundLogger:
        """A logger that names the automation, source, event and entity."""
        return log.bind(**log_fields.get()())


class Context(_Facts):
    """The context of an `async def` handler."""

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self._host)

    @cached_property
    def http(self) -> Http[Pending]:
        """HTTP calls. A finished write is remembered, and a POST is never repeated blindly."""
        return Http(self._journal, self._journal.expect)

    def step(self, name: str, fn: Function, *args: Any) -> Awaited:
        """Call `fn(*args)` on each attempt until it finishes, then remember its JSON result."""
        return self._journal.expect(self._journal.step(name, fn, args))

    def once(self, name: str, fn: Function, *args: Any, recover: Function | None = None) -> Awaited:
        """Call `fn(*args)`, and never again unless it is known not to have taken effect.

        After an unknown outcome, `recover(*args)` returns the result, or None if there was none.
        """
        return self._journal.expect(self._journal.once(name, fn, args, recover))

    def transaction(self, name: str, fn: Function, db: Any = None) -> Awaited:
        """Commit `fn(connection)` exactly once, in the store or in the SQLAlchemy engine `db`."""
        return self._journal.expect(self._journal.transaction(name, fn, db))


def refuse_unawaited(context: Context) -> None:
    """For the worker, once the handler has returned."""
    if journal := vars(context).get("_journal"):
        journal.refuse_unawaited()


class BlockingContext(_Facts):
    """The context of a plain `def` handler: `Context`'s calls, without `await`."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._loop = asyncio.get_running_loop()
        self._journal = Journal(host)

    @cached_property
    def http(self) -> Http[Response]:
        return Http(self._journal, self._wait)

    def step(self, name: str, fn: Function, *args: Any) -> Any:
        return self._wait(self._journal.step(name, fn, args))

    def once(self, name: str, fn: Function, *args: Any, recover: Function | None = None) -> Any:
        return self._wait(self._journal.once(name, fn, args, recover))

    def transaction(self, name: str, fn: Function, db: Any = None) -> Any:
        return self._wait(self._journal.transaction(name, fn, db))

    def _wait(self, effect: Coroutine[Any, Any, Result]) -> Result:
        """Run the effect on the worker's loop, and the functions it calls in this thread."""
        calls: SimpleQueue[tuple[Future[Any], Function] | None] = SimpleQueue()

        async def call_here(function: Function, *args: Any) -> Any:
            answer: Future[Any] = Future()
            calls.put((answer, partial(copy_context().run, function, *args)))
            return await asyncio.wrap_future(answer)

        async def perform() -> Result:
            home_thread.set(call_here)
            return await effect

        done = asyncio.run_coroutine_threadsafe(perform(), self._loop)
        done.add_done_callback(lambda _: calls.put(None))
        while (call := calls.get()) is not None:
            answer, function = call
            try:
                answer.set_result(without_exit(function))
            except BaseException as error:  # a nested effect ends a stopped attempt with one
                answer.set_exception(error)
        return done.result()


def without_exit(function: Function, *args: Any) -> Any:
    """Call it, replacing the exceptions that would stop an event loop or hang its future."""
    try:
        return function(*args)
    except (SystemExit, KeyboardInterrupt, StopIteration) as error:
        raise RuntimeError(f"The handler raised {error!r}") from error
