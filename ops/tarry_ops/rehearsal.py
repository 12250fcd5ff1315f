"""The real worker logic on a clock of its own, with lists in place of Kafka's topics."""

import asyncio
import heapq
import itertools
from collections.abc import Callable, Mapping

from sqlalchemy import URL

from tarry.automations import Automation
from tarry.config import Settings
from tarry.effects.host import Shadow
from tarry.effects.transport import Transport
from tarry.event import Event, micros
from tarry.records import Record, event_record
from tarry.source_rules import SourceRules
from tarry_processors.scheduling.admission import Batch
from tarry_processors.scheduling.partitions import Cursor, Partition
from tarry_processors.scheduling.review import Park
from tarry_processors.store import registry
from tarry_processors.store.database import Store
from tarry_processors.store.leases import Leases
from tarry_processors.worker.engine import Engine
from tarry_processors.worker.intake import Intake
from tarry_processors.worker.outgoing import timer_record
from tarry_processors.worker.shared import Observer, Shared

# Records hold whole microseconds, and a sum of floats can land just past one.
_ROUNDING = 0.5e-6


class _Lane:
    """One automation, with a single partition."""

    def __init__(
        self, automation: Automation, shared: Shared, rules: Mapping[str, SourceRules]
    ) -> None:
        origin = registry.Origin("log", "due", {0: 0}, {0: 0})
        registered = registry.add(shared.store, automation, origin, shared.clock())
        leases = Leases(shared.store, registered.id)
        taken = leases.take(0, leases.tenancy(0), "rehearsal")
        assert taken is not None
        self.partition = Partition(taken.lease)
        self.engine = Engine(automation, registered, shared, self._park)
        self.engine.add(self.partition)
        self.timers: list[tuple[float, int, Record]] = []
        self._intake = Intake(automation, rules)
        self._tiebreak = itertools.count()

    @property
    def wake_at(self) -> float | None:
        in_memory = self.engine.scheduler.dispatch.wake_at(self.engine.shared.clock())
        parked = self.timers[0][0] if self.timers else None
        return min(filter(None, (in_memory, parked)), default=None)

    async def turn(self, log: Mapping[int, Record], end: int) -> bool:
        """Returns whether there was anything to do."""
        engine, partition, batch = self.engine, self.partition, Batch()
        now, room = engine.shared.clock(), engine.scheduler.room()
        engine.dispatch()
        if engine.scheduler.needing_end():
            engine.scheduler.learn_end(partition, end, now, now)
        due: list[Record] = []
        while self.timers and self.timers[0][0] <= now and len(due) < room:
            due.append(heapq.heappop(self.timers)[2])
        unread = range(partition.log.position, min(partition.log.position + room, end))
        self._read(batch, partition.due, due)
        self._read(batch, partition.log, [log[offset] for offset in unread])
        if not (batch.positions or engine.has_work):
            return False
        await engine.turn(batch)
        return True

    def _read(self, batch: Batch, cursor: Cursor, records: list[Record]) -> None:
        for offset, (_, _, key, value, headers) in enumerate(records, cursor.position):
            self._intake.add(
                batch, self.partition, cursor, offset, key, value or b"", dict(headers)
            )
        if records:
            batch.positions.append((cursor, cursor.position + len(records)))

    def _park(self, park: Park) -> None:
        record = timer_record(self.engine, park)
        heapq.heappush(self.timers, (park.until, next(self._tiebreak), record))
        self.engine.parked(park)


class Rehearsal:
    """Its store is in memory, so it touches no live state. Make it inside a running loop."""

    def __init__(
        self,
        settings: Settings,
        automations: list[Automation],
        *,
        now: float,
        rules: Mapping[str, SourceRules],
        transport: Transport,
        observe: Observer,
        hung: Callable[[], None],
        shadow: Shadow | None = None,
    ) -> None:
        self.now = micros(now) / 1e6
        self.store = Store(URL.create("sqlite"))
        self.store.create(settings)
        self._shared = Shared(
            settings, self.store, transport, hung, lambda: self.now, shadow, observe
        )
        self._lanes = [_Lane(automation, self._shared, rules) for automation in automations]
        self._stirred = asyncio.Event()
        for lane in self._lanes:
            lane.engine.wake = self._stirred
        self._log: dict[int, Record] = {}
        self._end = 0
        self._rules = rules
        self._unprepared: set[str] = set()

    def append(self, event: Event) -> None:
        self._log[self._end] = event_record(event, "log", 1)
        self._end += 1
        self._unprepared.add(event.source)

    async def settle(self) -> None:
        """Do all that can be done without the clock moving."""
        for source in self._unprepared & self._rules.keys():
            await self._rules[source].prepare(self._shared.transport)
        self._unprepared.clear()
        while True:
            if any([await lane.turn(self._log, self._end) for lane in self._lanes]):
                continue
            if not any(lane.engine.attempts for lane in self._lanes):
                break
            self._stirred.clear()
            if not any(lane.engine.has_work for lane in self._lanes):
                await self._stirred.wait()
        if all(lane.partition.log.position == self._end for lane in self._lanes):
            self._log.clear()

    @property
    def next_due(self) -> float | None:
        """When the next waiting event is due, if any waits."""
        return min(filter(None, (lane.wake_at for lane in self._lanes)), default=None)

    async def advance_to(self, time: float) -> None:
        """Move the clock, stopping at each moment when something is due."""
        time = micros(time) / 1e6
        await self.settle()
        while (due := self.next_due) is not None and due <= time + _ROUNDING:
            self.now = max(self.now, due)
            await self.settle()
        self.now = max(self.now, time)

    def close(self) -> None:
        for pool in (self._shared.threads, *(lane.engine.threads for lane in self._lanes)):
            pool.shutdown(wait=False)
        self.store.close()
