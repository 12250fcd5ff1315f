"""One attempt at one event: the handler's call, its time limit and its effects' records."""

import asyncio
import inspect
import time
import uuid
from collections.abc import Callable, Mapping
from contextvars import ContextVar, copy_context
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from msgspec import structs

from tarry.config import Settings
from tarry.context import BlockingContext, Context, refuse_unawaited, without_exit
from tarry.effects.host import Shadow, Step
from tarry.effects.journal import home_thread
from tarry.effects.transport import Transport
from tarry.errors import Reject
from tarry.event import Event
from tarry.logs import log, log_fields
from tarry.records import event_id_of
from tarry.units import spoken
from tarry_processors.scheduling.outcomes import Failure
from tarry_processors.scheduling.scheduler import Start
from tarry_processors.store import transactions
from tarry_processors.store.transactions import LeaseLost
from tarry_processors.worker.failures import decisive, failure_from, format_traceback, summary
from tarry_schemas import DecodeError

if TYPE_CHECKING:
    from tarry_processors.worker.engine import Engine

current_attempt: ContextVar["Attempt | None"] = ContextVar("attempt", default=None)

INTERRUPTED = Failure("interrupted", "The worker gave up the partition.")
_KEY_NAMESPACE = uuid.UUID("6f1c1f0e-5b0a-4c53-9d55-7a1d0c3be2a4")
_BLOCKING_ATTEMPTS = 2


class BlockedTheLoop(BaseException):
    """Raised inside an async handler that has kept the event loop past its timeout."""


class Stopped(BaseException):
    """Raised by an effect once its attempt has timed out or ended."""


class Attempt:
    """Implements `tarry.effects.host.Host`."""

    # Defaults live on the class: most attempts never change them, and this is the hot path.
    deadline = float("inf")
    _task: "asyncio.Task[None] | None" = None
    _stopped: Failure | None = None
    _ended = False
    _store_waits = 0
    _steps: dict[str, Step] | None = None
    _in_handler_thread = False
    # Threads and tasks that act for this attempt. It lasts until they have ended.
    _helpers: "set[asyncio.Future[Any]] | None" = None

    def __init__(self, engine: "Engine", start: Start) -> None:
        self._engine = engine
        self.start = start
        self.head = start.items[0]
        self.number = self.head.row.attempts + 1
        self.events: list[Event] = []

    async def run(self) -> None:
        engine, start = self._engine, self.start
        automation, gate = engine.automation, engine.shared.gate
        self._task = engine.attempts[self]
        current_attempt.set(self)
        log_fields.set(self.log_fields)
        failure, entered = None, False
        try:
            if gate.closed or start.alone:
                await gate.enter(alone=start.alone)
            else:
                gate.inside += 1
            entered = True
            if start.noted:
                engine.scheduler.note_running(start, self.now())
                await self._flushed()
            if self._stopped or time.monotonic() > engine.leases_valid_until:
                await self.confirm()
            if (failure := self._decode()) is None and self._passes_filter():
                engine.start_clock(self)
                event = self.events[-1]
                if not automation.is_async:
                    await self._call_in_thread(event)
                elif automation.takes_context:
                    await automation.handler(event, context := Context(self))
                    refuse_unawaited(context)
                else:
                    await automation.handler(event)
        except BaseException as error:
            failure = self._explain(error)
        if self._helpers:
            await self._outlast_helpers()
        self.end(failure)
        self._task = None  # its context holds this attempt, and a cycle would wait for the GC
        if entered:
            if start.alone:
                await engine.flushed()  # or another event's crash would be laid at its door
            gate.leave(alone=start.alone)

    def end(self, failure: Failure | None) -> None:
        if self._ended:
            return
        self._ended = True
        if failure and self._steps and any(s.state == "started" for s in self._steps.values()):
            failure = structs.replace(failure, in_doubt=True)
        self._engine.finished(self, failure)

    def time_out(self) -> None:
        timeout = self.timeout
        failure = Failure("timeout", f"Timed out after {spoken(timeout)}", unavailable=True)
        # A wait for Tarry's own store is not the event's fault.
        self.stop(INTERRUPTED if self._waits_for_store else failure)
        asyncio.get_running_loop().call_later(timeout, self._give_up, failure)

    def stop(self, why: Failure) -> None:
        """Cancel what can be cancelled. A thread cannot, but its next effect raises."""
        if self._stopped is None and not self._ended:
            self._stopped = why
            if self._task is not None and not self._in_handler_thread:
                tasks = [h for h in self._helpers or () if isinstance(h, asyncio.Task)]
                for task in (self._task, *tasks):
                    task.cancel()

    def log_fields(self) -> dict[str, Any]:
        row = self.start.items[-1].row
        return {
            "automation": self._engine.automation.name,
            "source": row.source,
            "event_id": event_id_of(row.key),
            "entity": row.entity,
            "attempt": self.number,
        }

    @cached_property
    def idempotency_key(self) -> str:
        engine, row = self._engine, self.head.row
        owner = f"{engine.shared.settings.kafka.namespace}/{engine.registered.first_name}"
        return str(uuid.uuid5(_KEY_NAMESPACE, f"{owner}/{row.generation}/{self._journal_key}"))

    @property
    def timeout(self) -> float:
        return self._engine.automation.timeout

    @property
    def settings(self) -> Settings:
        return self._engine.shared.settings

    @property
    def transport(self) -> Transport:
        return self._engine.shared.transport

    @property
    def shadow(self) -> Shadow | None:
        return self._engine.shared.shadow

    def now(self) -> float:
        return self._engine.shared.clock()

    async def confirm(self) -> None:
        self._adopt_task()
        while time.monotonic() > self._engine.leases_valid_until:
            await self._flushed()
        if self.head.partition.lost:
            raise LeaseLost
        if self._stopped or self._ended:
            raise Stopped

    async def steps(self) -> Mapping[str, Step]:
        self._adopt_task()
        if self._steps is None:
            row, engine, found = self.head.row, self._engine, {}
            if row.has_steps or self._journal_key != row.key:
                found = await self._from_store(
                    engine.shared.persist(engine.exchange.steps, self._journal_key)
                )
            if self._steps is None:  # unless a parallel effect has loaded them meanwhile
                self._steps = found
        return self._steps

    async def record(self, name: str, step: Step) -> None:
        self._write(name, step)
        try:
            await self._flushed()
            if step.state == "started":
                await self.confirm()
        except (asyncio.CancelledError, Stopped):
            if step.state == "started":
                self._write(name, step._replace(state="failed"))  # it was never begun
            raise

    async def transact(self, name: str, work: Callable[[Any], str]) -> str:
        engine = self._engine
        commit = partial(
            transactions.in_store,
            engine.shared.store,
            engine.registered.id,
            self.head.partition.lease,
            key=self._journal_key,
            name=name,
            work=work,
            now=self.now(),
            timeout=self.timeout,
        )
        return str(await (home_thread.get() or self.in_thread)(commit))

    async def transact_in(self, db: Any, name: str, work: Callable[[Any], Any]) -> str:
        marker = str(uuid.uuid5(uuid.UUID(self.idempotency_key), name))
        arguments = db, marker, work, self.now(), self.timeout
        if inspect.iscoroutinefunction(work):
            return await transactions.in_async_user_database(*arguments)
        call = home_thread.get() or self.in_thread
        return str(await call(transactions.in_user_database, *arguments))

    async def in_thread(self, function: Callable[..., Any], *args: Any) -> Any:
        job = self._engine.threads.submit(copy_context().run, without_exit, function, *args)
        result = asyncio.wrap_future(job)
        # A thread can fail after its attempt has stopped, and asyncio logs an error nobody read.
        result.add_done_callback(lambda _: result.cancelled() or result.exception())
        self._adopt(result)
        try:
            return await asyncio.shield(result)
        finally:
            job.cancel()  # has an effect only if it is still queued

    @property
    def _journal_key(self) -> str:
        return self.head.row.burst or self.head.row.key

    @property
    def _waits_for_store(self) -> bool:
        """Whether the store is away, and not merely in use, while this attempt needs it."""
        return self._store_waits > 0 and time.monotonic() > self._engine.leases_valid_until

    def _decode(self) -> Failure | None:
        try:
            self.events = [Event.decode(item.value or b"") for item in self.start.items]
        except DecodeError as error:
            return Failure("undecodable", summary(error))
        return None

    def _passes_filter(self) -> bool:
        """Ask `when` again about the events that it raised on, and drop those it refuses."""
        if (when := self._engine.automation.when) is not None:
            pairs = zip(self.start.items, self.events, strict=True)
            self.events = [event for item, event in pairs if not item.row.unfiltered or when(event)]
        return bool(self.events)

    async def _call_in_thread(self, event: Event) -> None:
        automation = self._engine.automation
        arguments = (event, BlockingContext(self)) if automation.takes_context else (event,)
        self._in_handler_thread = True
        job = self._engine.threads.submit(
            copy_context().run, without_exit, automation.handler, *arguments
        )
        result = await asyncio.wrap_future(job)
        if inspect.iscoroutine(result):
            result.close()
            raise Reject(
                "The handler returned a coroutine that nothing awaits. Make the outermost "
                "function, such as a decorator's wrapper, `async def`."
            )
        if self._stopped not in (None, INTERRUPTED):
            log.warning("handler finished after its timeout, so it is not run again")

    def _explain(self, error: BaseException) -> Failure:
        error = decisive(error, LeaseLost, Stopped, BlockedTheLoop)
        if isinstance(error, LeaseLost):
            return INTERRUPTED
        if isinstance(error, BlockedTheLoop):
            problem = (
                f"Blocked the event loop past its timeout of {spoken(self.timeout)}. Await the "
                "slow call, or make the handler a plain `def`."
            )
            return Failure("timeout", problem, format_traceback(error), attempts=_BLOCKING_ATTEMPTS)
        if self._stopped is not None and isinstance(error, asyncio.CancelledError | Stopped):
            return structs.replace(self._stopped, traceback=format_traceback(error))
        return failure_from(error, self.now())

    async def _outlast_helpers(self) -> None:
        while pending := [helper for helper in self._helpers or () if not helper.done()]:
            try:
                await asyncio.wait(pending)
            except asyncio.CancelledError:
                if self._stopped is None:
                    raise

    def _give_up(self, failure: Failure) -> None:
        if self._ended:
            return
        # What cuts off the store may hold this thread too, and a restart would mend neither.
        if self._waits_for_store or self._engine.was_cut_off(within=self.timeout):
            asyncio.get_running_loop().call_later(self.timeout, self._give_up, failure)
            return
        log.error("handler outlived twice its timeout; restarting", **self.log_fields())
        self.head.partition.draining = self.head.partition.haunted = True
        self.end(failure)
        self._engine.shared.restart()

    def _adopt_task(self) -> None:
        task = asyncio.current_task()
        if task is not None and task is not self._task:
            self._adopt(task)

    def _adopt(self, helper: "asyncio.Future[Any]") -> None:
        if self._helpers is None:
            self._helpers = set()
        if helper not in self._helpers:
            self._helpers.add(helper)
            helper.add_done_callback(self._helpers.discard)

    def _write(self, name: str, step: Step) -> None:
        head = self.head
        if head.partition.lost:
            raise LeaseLost
        if self._ended:
            raise Stopped
        assert self._steps is not None
        self._steps[name] = head.partition.writes.steps[self._journal_key, name] = step
        if not head.row.has_steps:
            head.row.has_steps = True
            self._engine.scheduler.memory.save(head)

    async def _flushed(self) -> None:
        await self._from_store(self._engine.flushed())
        if self.head.partition.lost:
            raise LeaseLost

    async def _from_store(self, pending: Any) -> Any:
        self._store_waits += 1
        try:
            return await pending
        finally:
            self._store_waits -= 1
