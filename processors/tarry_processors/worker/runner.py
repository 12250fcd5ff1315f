"""Connects one automation's engine to Kafka, and owns its partitions."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from confluent_kafka import TopicPartition

from tarry.automations import Automation
from tarry.kafka.cluster import Cluster, KafkaUnavailable
from tarry.kafka.producer import LoopProducer
from tarry.logs import log
from tarry.source_rules import rules_for
from tarry_processors.markers import marker
from tarry_processors.scheduling.partitions import Partition
from tarry_processors.store.registry import Registered
from tarry_processors.worker.consumers import Membership, Reader
from tarry_processors.worker.engine import RENEW_EVERY, Engine
from tarry_processors.worker.feeds import Feeds
from tarry_processors.worker.intake import Intake
from tarry_processors.worker.outgoing import Outgoing
from tarry_processors.worker.shared import Shared
from tarry_processors.worker.takeover import Takeover

# Writes that nothing waits for share a transaction with those that follow within this time.
_GATHER_WRITES = 0.015
_MIRROR_EVERY = 0.5
_UPKEEP_EVERY = 15.0
_LAST_WRITES = 2.0
_PREPARE_AGAIN = 5.0


class Runner:
    def __init__(
        self,
        automation: Automation,
        registered: Registered,
        shared: Shared,
        cluster: Cluster,
        producer: LoopProducer,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.engine = Engine(automation, registered, shared, lambda p: self._outgoing.park(p))
        self.progress_at = time.monotonic()
        self._shared = shared
        self._cluster = cluster
        self._tasks = tasks
        self._log = log.bind(automation=automation.name)
        self._rules = {source: rules_for(shared.settings, source) for source in automation.sources}
        self._outgoing: Outgoing = Outgoing(self.engine, producer)
        self._takeover = Takeover(self.engine, cluster)
        self._loops: list[asyncio.Task[None]] = []
        self._consumers: list[Membership | Reader] = []
        self._feeds = Feeds(
            self.engine, Intake(automation, self._rules), self._start, self._give_up
        )
        group, topic = cluster.topics.group(automation.name), cluster.topics.events
        self._membership = Membership(shared.settings, group, topic, self._reassign)
        self._assigned: set[int] | None = None
        self._owners: dict[int, asyncio.Task[None]] = {}
        self._letting_go: dict[int, asyncio.Event] = {}
        self._mirrored: dict[int, tuple[int, int]] = {}
        self._trimmed: dict[int, int] = {}
        self._ends_wanted = asyncio.Event()
        self._turned = asyncio.Event()
        self._stopping = False
        self._loops.append(tasks.create_task(self._begin()))

    @property
    def ready(self) -> bool:
        """Whether it has joined its group and owns all that the group gave it."""
        owned = self.engine.scheduler.partitions
        return self._assigned is not None and all(n in owned for n in self._assigned)

    @property
    def polled_at(self) -> float:
        """When the least recently active of its consumers last polled."""
        running = [c.polled_at for c in self._consumers if not c.ended.done()]
        return min(running, default=time.monotonic())

    async def stop(self) -> None:
        """Let attempts finish, hand the partitions back and leave the group."""
        self._stopping = True
        self._reassign(set())
        if self._owners:
            await asyncio.wait(self._owners.values())
        await asyncio.gather(*(asyncio.wrap_future(c.close()) for c in self._consumers))

    def cancel(self) -> None:
        for task in (*self._loops, *self._owners.values()):
            task.cancel()

    async def _begin(self) -> None:
        loops = (self._turn, self._mirror, self._upkeep, self._fetch_ends)
        self._loops += [self._tasks.create_task(loop()) for loop in loops]
        self._loops.append(self._tasks.create_task(self._outgoing.publish_letters()))
        for source, rules in self._rules.items():
            while rules.reports_own_writes and not self.engine.automation.own_writes:
                try:
                    await rules.prepare(self._shared.transport)
                    break
                except Exception as error:
                    self._log.warning(
                        "waiting for the sender's API", source=source, error=str(error)
                    )
                    await asyncio.sleep(_PREPARE_AGAIN)
        if not self._stopping:
            self._start(self._membership)

    def _start(self, consumer: Membership | Reader) -> None:
        async def watch() -> None:
            await asyncio.wrap_future(consumer.ended)

        consumer.start()
        # Each replay has a reader of its own. The monitor's thread reads the list meanwhile.
        self._consumers = [c for c in self._consumers if not c.ended.done()] + [consumer]
        self._loops[:] = [loop for loop in self._loops if not loop.done()]
        self._loops.append(self._tasks.create_task(watch()))

    async def _turn(self) -> None:
        engine, scheduler = self.engine, self.engine.scheduler
        gather_until = 0.0
        while True:
            self.progress_at = now = time.monotonic()
            engine.wake.clear()
            batch = self._feeds.take()
            if not (batch.positions or engine.has_work):
                await self._rest(
                    engine.must_renew_at - now if scheduler.partitions else RENEW_EVERY
                )
                continue
            if not batch.positions and now < gather_until and not engine.is_awaited:
                await self._rest(gather_until - now)
                continue
            gather_until = now + _GATHER_WRITES
            controls = scheduler.controls
            for partition in await engine.turn(batch):
                self._log.warning("lease lost to another worker", partition=partition.number)
                engine.interrupt(partition)
                self._give_up(partition)
            self._turned.set()
            if scheduler.controls is not controls:
                self._feeds.follow_replays(scheduler.controls.replays)
                if scheduler.controls.paused != controls.paused:
                    self._log.info("paused" if scheduler.controls.paused else "resumed")
            if scheduler.needing_end():
                self._ends_wanted.set()

    async def _rest(self, seconds: float) -> None:
        timer = asyncio.get_running_loop().call_later(seconds + 0.001, self.engine.wake.set)
        await self.engine.wake.wait()
        timer.cancel()

    async def _fetch_ends(self) -> None:
        scheduler, clock = self.engine.scheduler, self._shared.clock
        while True:
            await self._ends_wanted.wait()
            self._ends_wanted.clear()
            if partitions := scheduler.needing_end():
                asked_at, numbers = clock(), [partition.number for partition in partitions]
                topic = self._cluster.topics.events
                ends = await self._shared.persist(self._cluster.end_offsets, topic, numbers)
                for partition in partitions:
                    scheduler.learn_end(partition, ends[partition.number], asked_at, clock())
                self.engine.wake.set()

    def _reassign(self, assigned: set[int]) -> None:
        # Nothing is written to partitions that were added after setup pinned the count.
        pinned = range(self._shared.settings.kafka.partitions)
        self._assigned = set() if self._stopping else assigned.intersection(pinned)
        for number in self._assigned - self._owners.keys():
            self._owners[number] = self._tasks.create_task(self._own(number))
        for number in self._letting_go.keys() - self._assigned:
            self._letting_go[number].set()

    def _give_up(self, partition: Partition) -> None:
        """Let it go. If it is still assigned, it is taken and checked afresh."""
        if partition.lost or not partition.draining:
            self._letting_go[partition.number].set()

    async def _own(self, number: int) -> None:
        def wanted() -> bool:
            return number in (self._assigned or ())

        while (partition := await self._takeover.acquire(number, wanted)) is not None:
            letting_go = self._letting_go[number] = asyncio.Event()
            self.engine.add(partition)
            if wanted():
                self._feeds.follow(partition)
                self._commit([partition], wait=False)
                self._log.debug("partition taken", partition=number, offset=partition.log.position)
                await letting_go.wait()
            await self._hand_over(partition)
        del self._owners[number]

    async def _hand_over(self, partition: Partition) -> None:
        engine, outgoing = self.engine, self._outgoing
        partition.draining = True
        self._feeds.leave(partition)
        await _until(lambda: not partition.running, self._shared.settings.worker.drain)
        engine.interrupt(partition)
        # A thread cannot be interrupted, and its event must not start again beside it.
        await _until(lambda: not partition.running, _LAST_WRITES if self._stopping else None)
        await engine.flushed()
        await _until(lambda: not (outgoing.unacknowledged or outgoing.publishing), _LAST_WRITES)
        engine.renew_at = 0.0  # a renewal writes the last offsets
        await engine.flushed()
        if partition.lost:
            return
        if self._stopping:
            await asyncio.wait(self._commit([partition], wait=True), timeout=_LAST_WRITES)
        if not (partition.running or partition.haunted):
            await engine.remove(partition)
            await self._shared.persist(self._takeover.leases.release, partition.lease)
            self._log.debug("partition handed back", partition=partition.number)

    async def _mirror(self) -> None:
        while True:
            await self._turned.wait()
            await asyncio.sleep(_MIRROR_EVERY)
            self._turned.clear()
            partitions = self.engine.scheduler.partitions.values()
            self._commit(
                [p for p in partitions if self._mirrored.get(p.number) != _state(p)], wait=False
            )

    def _commit(self, partitions: list[Partition], *, wait: bool) -> "list[asyncio.Future[None]]":
        log_offsets, due_offsets = {}, {}
        for partition in partitions:
            lease = partition.committed
            text = marker(self._takeover.store_id, lease.revision)
            log_offsets[partition.number] = lease.log_offset, text
            due_offsets[partition.number] = lease.due_offset, text
            self._mirrored[partition.number] = _state(partition)
        commits = ((self._membership, log_offsets), (self._feeds.due, due_offsets))
        return [asyncio.wrap_future(c.commit(at, wait=wait)) for c, at in commits if at]

    async def _upkeep(self) -> None:
        loop, threads = asyncio.get_running_loop(), self._shared.threads
        while True:
            await asyncio.sleep(_UPKEEP_EVERY)
            self.engine.letters_due.set()  # an earlier owner can add to the outbox
            self._mirrored.clear()  # commits can fail in a rebalance, and idle offsets expire
            offsets = {
                n: p.committed.due_offset for n, p in self.engine.scheduler.partitions.items()
            }
            topic = self._feeds.due.topic
            read = [
                TopicPartition(topic, n, at) for n, at in offsets.items() - self._trimmed.items()
            ]
            with suppress(KafkaUnavailable):
                await loop.run_in_executor(threads, self._takeover.check_topics)
                if read:
                    await loop.run_in_executor(threads, self._cluster.trim, read)
                self._trimmed = offsets


def _state(partition: Partition) -> tuple[int, int]:
    return partition.committed.epoch, partition.committed.revision


async def _until(condition: Callable[[], bool], limit: float | None) -> None:
    deadline = float("inf") if limit is None else time.monotonic() + limit
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
