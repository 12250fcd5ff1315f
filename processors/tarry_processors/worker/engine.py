"""Runs one automation against the store: transactions, attempts and timers, but no Kafka."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from tarry.automations import Automation
from tarry.logs import log
from tarry.records import event_id_of
from tarry.topics import Topics
from tarry.units import spoken
from tarry_processors.scheduling.admission import Batch
from tarry_processors.scheduling.outcomes import Failure
from tarry_processors.scheduling.partitions import Partition
from tarry_processors.scheduling.review import Park
from tarry_processors.scheduling.scheduler import Scheduler
from tarry_processors.store.exchange import Exchange
from tarry_processors.store.registry import Registered
from tarry_processors.worker.attempt import INTERRUPTED, Attempt
from tarry_processors.worker.code_version import code_version
from tarry_processors.worker.shared import Shared

# An owner acts only this long after it began its last renewal. A successor waits as long.
LEASE = 3.0
RENEW_EVERY = 1.0
# An attempt that takes longer is written to the store, so that operators can see it.
_LINGERING = 1.0


class Engine:
    def __init__(
        self,
        automation: Automation,
        registered: Registered,
        shared: Shared,
        park: Callable[[Park], None],
    ) -> None:
        self.automation = automation
        self.registered = registered
        self.shared = shared
        self.topics = Topics(shared.settings.kafka.namespace)
        self.scheduler = Scheduler(
            automation,
            patience=shared.settings.worker.patience,
            version=shared.settings.worker.code_version or code_version(automation),
        )
        self.exchange = Exchange(shared.store, registered.id, automation)
        self.threads = ThreadPoolExecutor(automation.concurrency, automation.name)
        # Set when another turn may be needed.
        self.wake = asyncio.Event()
        # Set when the DLQ's outbox has new entries.
        self.letters_due = asyncio.Event()
        self.attempts: dict[Attempt, asyncio.Task[None]] = {}
        self.meter = shared.new_meter(automation)
        self.leases_valid_until = 0.0
        self.renew_at = 0.0
        self._reconnected_at = float("-inf")
        self._park = park
        self._loop = asyncio.get_running_loop()
        # A finishing attempt starts the next, which must not inherit its context variables.
        self._clean_context = copy_context()
        self._turning = asyncio.Lock()
        self._flush_waiters: list[asyncio.Future[None]] = []
        # In the order of their deadlines, since all have the same timeout.
        self._on_the_clock: dict[Attempt, None] = {}
        self._deadline_timer: asyncio.TimerHandle | None = None
        self._due_timer: asyncio.TimerHandle | None = None
        self._dispatch_queued = False
        self._log = log.bind(automation=automation.name)
        self._debugging = shared.settings.log.level == "debug"

    @property
    def must_renew_at(self) -> float:
        """With nothing in hand it skips every other renewal, which is most of an idle worker."""
        return self.renew_at + (0.0 if self.scheduler.memory.items else RENEW_EVERY)

    @property
    def has_work(self) -> bool:
        renewal = bool(self.scheduler.partitions) and time.monotonic() >= self.must_renew_at
        return renewal or bool(self._flush_waiters) or self.scheduler.has_work

    @property
    def is_awaited(self) -> bool:
        return bool(self._flush_waiters) or self.scheduler.holds_up_an_event

    def was_cut_off(self, within: float) -> bool:
        """Whether the store is out of reach, or has been in the last so many seconds."""
        now = time.monotonic()
        away = self._turning.locked() and now > self.leases_valid_until > 0
        return away or now < self._reconnected_at + within

    def add(self, partition: Partition) -> None:
        self.scheduler.add(partition)
        self.renew_at = self.leases_valid_until = 0.0
        self.letters_due.set()
        self.wake.set()

    async def remove(self, partition: Partition) -> None:
        async with self._turning:
            self.scheduler.remove(partition)

    async def turn(self, batch: Batch) -> list[Partition]:
        """One transaction, and what follows from it. Returns the partitions that were fenced."""
        async with self._turning:
            scheduler, clock, began = self.scheduler, self.shared.clock, time.monotonic()
            owned = dict(scheduler.partitions)
            renew = began >= self.renew_at
            if renew:
                self.renew_at = began + RENEW_EVERY
                self._note_lingering(began)
            waiters, self._flush_waiters = self._flush_waiters, []
            request = scheduler.request(batch, clock(), renew=renew)
            reply = await self.shared.persist(self.exchange.run, request)
            if time.monotonic() > began + LEASE:
                self._reconnected_at = time.monotonic()
            parks = scheduler.apply(batch, request, reply, clock())
            if renew and scheduler.partitions.keys() <= owned.keys():
                self.leases_valid_until = began + LEASE
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        for park in parks:
            self._park(park)
        if any(commit.writes.letters for commit in request.commits):
            self.letters_due.set()
        self._log_admissions()
        self.dispatch()
        return [owned[number] for number in reply.fenced]

    def flushed(self) -> "asyncio.Future[None]":
        """Resolves once what has changed so far is committed, or its lease is found lost."""
        waiter: asyncio.Future[None] = self._loop.create_future()
        self._flush_waiters.append(waiter)
        self.wake.set()
        return waiter

    def parked(self, park: Park) -> None:
        self.scheduler.parked(park)
        self.wake.set()

    def dispatch(self) -> None:
        """Start what may start, and set a timer for what time alone will release."""
        self._dispatch_queued = False
        now = self.shared.clock()
        for start in self.scheduler.starts(now):
            attempt = Attempt(self, start)
            self.attempts[attempt] = self._loop.create_task(
                attempt.run(), context=self._clean_context.copy()
            )
        if self._due_timer is not None:
            self._due_timer.cancel()
            self._due_timer = None
        if (wake_at := self.scheduler.dispatch.wake_at(now)) is not None:
            # The loop rounds to milliseconds, and `starts` checks the clock again.
            self._due_timer = self._loop.call_later(wake_at - now + 0.001, self.dispatch)
        self.wake.set()

    def interrupt(self, partition: Partition) -> None:
        for attempt in list(self.attempts):
            if attempt.head.partition is partition:
                attempt.stop(INTERRUPTED)

    def start_clock(self, attempt: Attempt) -> None:
        attempt.deadline = time.monotonic() + self.automation.timeout
        self._on_the_clock[attempt] = None
        self.meter.began(attempt, self.shared.clock())
        if self._deadline_timer is None:
            self._deadline_timer = self._loop.call_later(self.automation.timeout, self._time_out)

    def finished(self, attempt: Attempt, failure: Failure | None) -> None:
        del self.attempts[attempt]
        self._on_the_clock.pop(attempt, None)
        breaker = self.scheduler.dispatch.breaker
        was_halted = breaker.probe_at is not None
        self.scheduler.finish(attempt.start, failure, self.shared.clock())
        self.meter.ended(attempt, failure)
        if failure is not None:
            self._log_failure(attempt, failure)
        elif self._debugging:
            log.debug("event processed", **attempt.log_fields())
        if was_halted != (breaker.probe_at is not None):
            if was_halted:
                self._log.info("downstream answers again; resuming")
            else:
                self.meter.outages += 1
                self._log.warning("downstream is unavailable; pausing and probing")
        if self.shared.observe is not None:
            self.shared.observe(self.automation.name, attempt.events, attempt.number, failure)
        if not self._dispatch_queued:
            self._dispatch_queued = True
            self._loop.call_soon(self.dispatch)

    def _time_out(self) -> None:
        """One timer serves every attempt."""
        now, self._deadline_timer = time.monotonic(), None
        while self._on_the_clock:
            attempt = next(iter(self._on_the_clock))
            if attempt.deadline > now:
                wait = attempt.deadline - now + 0.001
                self._deadline_timer = self._loop.call_later(wait, self._time_out)
                return
            del self._on_the_clock[attempt]
            attempt.time_out()

    def _note_lingering(self, now: float) -> None:
        latest_deadline = now - _LINGERING + self.automation.timeout
        for attempt in self._on_the_clock:
            if attempt.deadline > latest_deadline:
                return
            if not attempt.head.row.running:
                self.scheduler.note_running(attempt.start, self.shared.clock())

    def _log_admissions(self) -> None:
        admission, memory = self.scheduler.admission, self.scheduler.memory
        duplicates, admission.duplicates = admission.duplicates, []
        for copy in duplicates:
            self.meter.duplicate(copy.source)
            fields = {"source": copy.source, "event_id": event_id_of(copy.key)}
            self._log.info("duplicate dropped", **fields, entity=copy.entity)
        buried, memory.buried = memory.buried, []
        for row in buried:
            fields = {"source": row.source, "event_id": event_id_of(row.key), "entity": row.entity}
            self._log.error(
                "event sent to the DLQ",
                **fields,
                cause=row.cause,
                error=row.error,
                attempts=row.attempts,
                owner=self.automation.owner,
                **({"exception": row.traceback} if row.traceback else {}),
            )

    def _log_failure(self, attempt: Attempt, failure: Failure) -> None:
        row, fields = attempt.head.row, attempt.log_fields()
        if failure.cause == "interrupted" or attempt.head.partition.lost:
            log.warning("attempt interrupted; it will run again", **fields)
        elif row.line is not None:
            wait = spoken(max(0.0, row.due_at - self.shared.clock()))
            if failure.cause == "retry_later":
                log.info("handler asked to wait", **fields, retry_in=wait)
            else:
                log.warning("attempt failed", **fields, error=failure.error, retry_in=wait)
