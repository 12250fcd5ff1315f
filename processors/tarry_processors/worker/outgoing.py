"""What an automation writes to Kafka: timers, and the DLQ's records."""

import asyncio
import time
from functools import partial

from confluent_kafka import KafkaError

from tarry.event import micros
from tarry.kafka.clients import record_limit
from tarry.kafka.producer import LoopProducer
from tarry.records import Record, dlq_record, envelope_headers
from tarry_processors.scheduling.review import Park
from tarry_processors.store.letters import Outbox, Pending
from tarry_processors.timers import HAS_STEPS, Timer
from tarry_processors.worker.engine import Engine

_RETRY_WAIT = 0.5


def timer_record(engine: Engine, park: Park) -> Record:
    row, topics = park.item.row, engine.topics
    ahead = engine.shared.skew.seconds
    timer = Timer(park.until + ahead, topics.due(engine.registered.first_name), row.partition)
    headers = envelope_headers(row.type, row.entity, micros(row.received_at))
    if row.has_steps:
        headers.append((HAS_STEPS, b"1"))
    return timer.first_hop(topics, row.key.encode(), park.value, headers, engine.shared.clock())


class Outgoing:
    def __init__(self, engine: Engine, producer: LoopProducer) -> None:
        self._engine = engine
        self._producer = producer
        self._topics = engine.topics
        self.unacknowledged = 0
        self.publishing = False

    def park(self, park: Park) -> None:
        self.unacknowledged += 1
        self._producer.send(timer_record(self._engine, park), partial(self._parked, park))

    async def publish_letters(self) -> None:
        engine = self._engine
        shared, outbox = engine.shared, Outbox(engine.shared.store, engine.registered)
        while True:
            self.publishing = False
            await engine.letters_due.wait()
            engine.letters_due.clear()
            self.publishing = True
            while pending := await shared.persist(
                outbox.pending, list(owned := dict(engine.scheduler.partitions))
            ):
                error = await self._producer.write([self._letter(entry) for entry in pending])
                if time.monotonic() > engine.leases_valid_until:
                    await engine.flushed()
                stale = [e for e in pending if owned[e.partition].lost]
                if stale:
                    await shared.persist(outbox.publish_again, stale)
                elif error is None:
                    await shared.persist(outbox.published, pending)
                else:
                    shared.complain(f"Could not write to {self._topics.dlq}: {error.str()}")
                    await asyncio.sleep(_RETRY_WAIT)

    def _parked(self, park: Park, error: KafkaError | None, _message: object) -> None:
        self.unacknowledged -= 1
        if error is None:
            self._engine.parked(park)
        elif not park.item.partition.lost:
            self._engine.shared.complain(f"Could not write to a retry topic: {error.str()}")
            asyncio.get_running_loop().call_later(_RETRY_WAIT, self.park, park)

    def _letter(self, entry: Pending) -> Record:
        first_name = self._engine.registered.first_name
        if entry.letter is None:
            return dlq_record(self._topics, first_name, entry.key, None)
        if len(entry.letter.record) > record_limit(self._engine.shared.settings):
            entry.letter.record = b""  # max_body was lowered since; the store still has it
        return entry.letter.to_record(self._topics, first_name)
