"""A producer for an event loop."""

import asyncio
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

Place = tuple[str, int]


class LoopProducer:
    """Polls for acknowledgements on the loop itself: a thread would fight it for the GIL.

    Each partition has one batch on its way, and the next waits here. librdkafka's idempotent
    producer would hold it back too, but its thread spins on a core while it does.
    """

    def __init__(self, settings: Settings, tuning: Mapping[str, Any] | None = None) -> None:
        self._new_client = partial(new_producer, settings, tuning)
        self._client = self._new_client()
        self._loop = asyncio.get_running_loop()
        self._busy = False
        # The next batch of each partition that has one on its way, or is about to.
        self._next: dict[Place, list[tuple[Record, Report]]] = {}
        self._timer = self._loop.call_later(_IDLE_POLL, self._poll)

    def send(self, record: Record, report: Report) -> None:
        """Call `report` once, on the loop. After an error the record may still have landed."""
        place = record[:2]
        if (batch := self._next.get(place)) is not None:
            batch.append((record, report))
        else:
            self._next[place] = [(record, report)]
            self._loop.call_soon(self._hand_over, place)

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
        self._client.purge()

    def _hand_over(self, place: Place) -> None:
        if not (batch := self._next.pop(place, None)):
            return
        self._next[place] = []
        last, report = batch.pop()
        batch.append((last, partial(self._landed, place, report)))
        for record, report in batch:
            if (refusal := record.produce(self._client, report)) is not None:
                self._loop.call_soon(report, refusal, None)
        if not self._busy:
            self._timer.cancel()
            self._poll_again(busy=True)

    def _landed(
        self, place: Place, report: Report, error: KafkaError | None, message: Message | None
    ) -> None:
        self._loop.call_soon(self._hand_over, place)
        report(error, message)

    def _poll(self) -> None:
        try:
            self._client.poll(0)
        except KafkaException as error:
            # After a fatal error the client refuses every record, for good.
            log.error("Kafka producer failed; replacing it", error=str(error))
            failed, self._client = self._client, self._new_client()
            failed.purge()
            failed.poll(0)
        finally:
            self._poll_again(busy=len(self._client) > 0)

    def _poll_again(self, *, busy: bool) -> None:
        self._busy = busy
        self._timer = self._loop.call_later(_BUSY_POLL if busy else _IDLE_POLL, self._poll)
