"""Reads stretches of topics, and writes a few records, without joining a group."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tarry.config import Settings
from tarry.kafka.clients import FORWARDING, new_consumer, new_producer
from tarry.kafka.cluster import TIMEOUT, Cluster
from tarry.records import Envelope, Record
from tarry_schemas import DecodeError

# Most reads are short, and each one waits behind the fetch that the last one left open.
_TUNING = {
    "enable.partition.eof": True,
    "fetch.wait.max.ms": 1,
    "max.partition.fetch.bytes": 256 * 1024,
    "queued.min.messages": 2_000,
    "fetch.queue.backoff.ms": 1,
    "log_level": 0,
}
_CHUNK = 1_000


class Entry(NamedTuple):
    """One copy of an event in the log."""

    partition: int
    offset: int
    envelope: Envelope
    value: bytes
    # By the broker's clock. It is well after the time of receipt only for an import.
    logged_at: float


class Records:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings = settings
        self._cluster = cluster
        self._idle: deque[Consumer] = deque()

    def events(self, ranges: Mapping[int, range]) -> Iterator[Entry]:
        """The log's events, without tombstones or records that Tarry did not write."""
        for message in self.read(self._cluster.topics.events, ranges):
            if (value := message.value()) is not None:
                with suppress(DecodeError):
                    envelope = Envelope.read(message.key(), dict(message.headers() or ()))
                    at = message.timestamp()[1] / 1000
                    yield Entry(message.partition(), message.offset(), envelope, value, at)

    def read(self, topic: str, ranges: Mapping[int, range]) -> Iterator[Any]:
        """The messages at these offsets of each partition, in order within a partition."""
        left = {partition: offsets for partition, offsets in ranges.items() if offsets}
        if not left:
            return
        consumer = self._borrow()
        try:
            with self._cluster.asking(f"read {topic}"):
                consumer.incremental_assign(
                    [TopicPartition(topic, p, offsets.start) for p, offsets in left.items()]
                )
                while left:
                    for message in _poll(consumer):
                        partition, offset = message.partition(), message.offset()
                        if (offsets := left.get(partition)) is None:
                            continue
                        ended = message.error() is not None
                        if not ended and offset in offsets:
                            yield message
                        if ended or offset + 1 >= offsets.stop:
                            consumer.incremental_unassign([TopicPartition(topic, partition)])
                            del left[partition]
        finally:
            consumer.incremental_unassign(consumer.assignment())
            self._idle.append(consumer)

    def write(self, records: Iterable[Record]) -> None:
        """Returns once the broker has them all."""
        records = iter(records)
        errors: list[KafkaError | None] = []
        producer = None
        while chunk := list(islice(records, 10 * _CHUNK)):
            if producer is None:
                producer = new_producer(self._settings, FORWARDING)
            for record in chunk:
                errors.append(record.produce(producer, lambda error, _: errors.append(error)))
            producer.flush()
            with self._cluster.asking(f"write to {chunk[0].topic}"):
                if failures := [error for error in errors if error is not None]:
                    raise KafkaException(failures[0])
            errors.clear()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _borrow(self) -> Consumer:
        try:
            return self._idle.pop()
        except IndexError:
            group = f"{self._cluster.topics.namespace}.operations.reader"
            return new_consumer(self._settings, group, _TUNING, from_start=True)


def _poll(consumer: Consumer) -> list[Any]:
    """Messages and ends of partitions. Any other error is raised."""
    first = consumer.poll(TIMEOUT)
    if first is None:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
    messages = [first, *consumer.consume(_CHUNK, 0)]
    for message in messages:
        if (error := message.error()) is not None and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
    return messages
