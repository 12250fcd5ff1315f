"""A producer for an event loop."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from tarry.config import Settings
from tarry.kafka.clients import new_producer
from tarry.logs import log
from tarry.records import Record, Report

_BUSY_POLL = 0.001
_IDLE_POLL = 1.0
# Long enough to hand over a whole batch. With none, its first record would leave alone.
_LINGER = 0.0003

Place = tuple[str, int]


class LoopProducer:
    """Polls for acknowledgements on the loop itself: a thread would fight it for the GIL.

    Each partition has one batch on its way, and the next waits here. librdkafka's idempotent
    producer would hold it back too, but its thread spins on a core while it does.
    """

    def __init__(
        self, settings: Settings, tuning: Mapping[str, Any] | None = None, *, connections: int = 1
    ) -> None:
        """A broker serves each connection in turn, so several let it flush partitions at once."""
        tuning = {"linger.ms": _LINGER * 1000, **(tuning or {})}
        self._new_client = partial(new_producer, settings, tuning)
        self._clients = [self._new_client() for _ in range(connections)]
        self._loop = asyncio.get_running_loop()
        self._busy = False
        # The next batch of each partition that has one on its way, or is about to.
        self._next: dict[Place, list[tuple[Record, Report]]] = {}
        self._free: list[Place] = []
        # When each client that has been given records will have lingered long enough.
        self._send_at: dict[int, float] = {}
        self._hurry_at = 0.0
        self._timer = self._loop.call_later(_IDLE_POLL, self._poll)

    def send(self, record: Record, report: Report) -> None:
        """Call `report` once, on the loop. After an error the record may still have landed."""
        place = record[:2]
        if (batch := self._next.get(place)) is not None:
            batch.append((record, report))
        else:
            self._next[place] = [(record, report)]
            self._set_free(place)

    def hurry(self, now: float) -> None:
        """Keep batches moving during a long turn of the loop. This may call reports."""
        if now >= self._hurry_at:
            self._hurry_at = now + _LINGER
            self._take_reports()
            self._hand_over_free()

    def write(self, records: Sequence[Record]) -> "asyncio.Future[KafkaError | None]":
        """Resolves to None once the broker has all the records, or else to the first error."""
        done: asyncio.Future[KafkaError | None] = self._loop.create_future()
        waiting = len(records)

        def report(error: KafkaError | None, _message: Message | None) -> None:
            nonlocal waiting
            waiting -= 1
            if (error is not None or not waiting) and not done.done():
                done.set_result(error)

        for record in records:
            self.send(record, report)
        if not records:
            done.set_result(None)
        return done

    def close(self) -> None:
        """Drop what is unacknowledged. Nothing counts on it yet."""
        self._timer.cancel()
        self._next.clear()
        for client in self._clients:
            client.purge()

    def _set_free(self, place: Place) -> None:
        if not self._free:
            self._loop.call_soon(self._hand_over_free)
        self._free.append(place)

    def _hand_over_free(self) -> None:
        free, self._free = self._free, []
        for place in free:
            if batch := self._next.pop(place, None):
                self._hand_over(place, batch)

    def _hand_over(self, place: Place, batch: list[tuple[Record, Report]]) -> None:
        self._next[place] = []
        number = place[1] % len(self._clients)
        self._send_at[number] = time.monotonic() + _LINGER
        client = self._clients[number]
        last, report = batch.pop()
        batch.append((last, partial(self._landed, place, report)))
        for record, report in batch:
            if (refusal := record.produce(client, report)) is not None:
                self._loop.call_soon(report, refusal, None)
        if not self._busy:
            self._timer.cancel()
            self._poll_again(busy=True)

    def _landed(
        self, place: Place, report: Report, error: KafkaError | None, message: Message | None
    ) -> None:
        self._set_free(place)
        report(error, message)

    def _take_reports(self) -> None:
        now = time.monotonic()
        for number, client in enumerate(self._clients):
            try:
                if now > self._send_at.get(number, now):
                    del self._send_at[number]
                    client.flush(0)  # wakes its thread, which rounds a sleep up to a millisecond
                else:
                    client.poll(0)
            except KafkaException as error:
                # After a fatal error the client refuses every record, for good.
                log.error("Kafka producer failed; replacing it", error=str(error))
                self._clients[number] = self._new_client()
                client.purge()
                client.poll(0)

    def _poll(self) -> None:
        try:
            self._take_reports()
        finally:
            self._poll_again(busy=any(map(len, self._clients)))

    def _poll_again(self, *, busy: bool) -> None:
        self._busy = busy
        self._timer = self._loop.call_later(_BUSY_POLL if busy else _IDLE_POLL, self._poll)
