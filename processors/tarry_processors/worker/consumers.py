"""Kafka consumers, each owned by one thread that takes commands from the event loop."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_END, Consumer, KafkaException, Message, TopicPartition

from tarry.config import Settings
from tarry.kafka.clients import new_consumer
from tarry.logs import log
from tarry_processors.scheduling.partitions import Cursor, Partition

# Commands wait for the poll to end. Only a reader that has been idle lets them wait longer.
_POLL = 0.2
_IDLE_POLL = 1.0
_IDLE_AFTER = 3.0
_MEMBER_POLL = 0.5
# The least time between two small chunks. Each costs a transaction, whatever its size.
_GATHER = 0.015
_BUFFERED_CHUNKS = 4
_BUFFERED_SIZE = 4 << 20


class _ConsumerThread:
    def __init__(self, consumer: Consumer, topic: str) -> None:
        self.topic = topic
        # It polls whether or not Kafka answers, so only a stuck thread lets this grow old.
        self.polled_at = time.monotonic()
        self._consumer = consumer
        self._loop = asyncio.get_running_loop()
        self._commands: SimpleQueue[tuple[Callable[[], object], Future[None]]] = SimpleQueue()
        self._closed = False
        self._stirred = threading.Event()
        # Fails if the thread does.
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()

    def start(self) -> None:
        threading.Thread(target=self._run, name=self.topic, daemon=True).start()

    def commit(self, offsets: Mapping[int, tuple[int, str]], *, wait: bool) -> "Future[None]":
        """Mirror the store's offsets. If this fails, a later commit makes up for it."""
        places = [TopicPartition(self.topic, p, at, text) for p, (at, text) in offsets.items()]

        def commit() -> None:
            with suppress(KafkaException):
                self._consumer.commit(offsets=places, asynchronous=not wait)  # type: ignore[call-overload]

        return self._command(commit)

    def close(self) -> "Future[None]":
        self._command(lambda: setattr(self, "_closed", True))
        return self.ended

    def _command(self, action: Callable[[], object]) -> "Future[None]":
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        self._commands.put((action, done))
        self._stirred.set()
        return done

    def _run(self) -> None:
        try:
            while not self._closed:
                self.polled_at = time.monotonic()
                self._poll()
                self._stirred.clear()
                while not self._commands.empty():
                    action, done = self._commands.get()
                    action()
                    done.set_result(None)
            self._consumer.close()
        except BaseException as error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)

    def _poll(self) -> None:
        message = self._consumer.poll(0)
        if message is None:
            self._stirred.wait(_MEMBER_POLL)
        elif (error := message.error()) is not None:
            if error.fatal():
                raise KafkaException(error)
            log.warning("Kafka consumer error", topic=self.topic, error=error.str())


class Membership(_ConsumerThread):
    """Belongs to the automation's group, and only learns which partitions are this worker's.

    It fetches nothing. So a full worker never misses a poll, and a rebalance never waits for a
    handler: the leases order the handover.
    """

    def __init__(
        self, settings: Settings, group: str, topic: str, changed: Callable[[set[int]], None]
    ) -> None:
        super().__init__(new_consumer(settings, group), topic)
        self._assigned: set[int] = set()
        self._changed = changed
        self._consumer.subscribe([topic], on_assign=self._assign, on_revoke=self._revoke)

    def _assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        for place in places:
            place.offset = OFFSET_END
        consumer.incremental_assign(places)
        consumer.pause(places)
        self._report(self._assigned | {place.partition for place in places})

    def _revoke(self, _consumer: Consumer, places: list[TopicPartition]) -> None:
        self._report(self._assigned - {place.partition for place in places})

    def _report(self, assigned: set[int]) -> None:
        self._assigned = assigned
        self._loop.call_soon_threadsafe(self._changed, assigned)


class Chunk(NamedTuple):
    # The spells of ownership under which the messages were fetched.
    cursors: Mapping[int | None, tuple[Partition, Cursor]]
    messages: list[Message]
    size: int


class Reader(_ConsumerThread):
    """Fetches the partitions that it is given. While its buffer is full it simply waits."""

    def __init__(
        self, settings: Settings, group: str, topic: str, arrived: Callable[[], None], chunk: int
    ) -> None:
        # The end-of-partition event moves a cursor over a gap that compaction left at the end.
        super().__init__(new_consumer(settings, group, {"enable.partition.eof": True}), topic)
        self._arrived = arrived
        self._chunk = chunk
        self._cursors: dict[int | None, tuple[Partition, Cursor]] = {}
        self._chunks: deque[Chunk] = deque()
        self._gather_until = 0.0
        self._busy_at = 0.0

    def follow(self, partition: Partition, cursor: Cursor) -> None:
        place = TopicPartition(self.topic, partition.number, cursor.position)

        def assign() -> None:
            self._unassign(partition.number)
            self._consumer.incremental_assign([place])
            self._busy_at = time.monotonic()
            self._cursors = {**self._cursors, partition.number: (partition, cursor)}

        self._command(assign)

    def leave(self, number: int) -> None:
        self._command(lambda: self._unassign(number))

    def take(self, count: int) -> Iterator[Chunk]:
        """Whole chunks, until they hold this many messages or a few megabytes."""
        size = 0
        while self._chunks and count > 0 and size < _BUFFERED_SIZE:
            chunk = self._chunks.popleft()
            self._stirred.set()
            count -= len(chunk.messages)
            size += chunk.size
            yield chunk

    def _unassign(self, number: int) -> None:
        if number in self._cursors:
            self._consumer.incremental_unassign([TopicPartition(self.topic, number)])
            self._cursors = {n: spell for n, spell in self._cursors.items() if n != number}

    def _poll(self) -> None:
        buffered = self._chunks.copy()
        full = len(buffered) >= _BUFFERED_CHUNKS or sum(c.size for c in buffered) >= _BUFFERED_SIZE
        if full or not self._cursors:
            self._stirred.wait(1.0)
            return
        idle = self.polled_at > self._busy_at + _IDLE_AFTER
        # Unlike poll(), this does not wake five times a second to look for signals.
        if first := self._consumer.consume(1, _IDLE_POLL if idle else _POLL):
            self._busy_at = time.monotonic()
            if (wait := self._gather_until - time.monotonic()) > 0:
                time.sleep(wait)
            messages: list[Any] = [*first, *self._consumer.consume(self._chunk - 1, 0)]
            size = sum(map(len, messages))
            if len(messages) < self._chunk and size < _BUFFERED_SIZE // _BUFFERED_CHUNKS:
                self._gather_until = time.monotonic() + _GATHER
            self._chunks.append(Chunk(self._cursors, messages, size))
            self._loop.call_soon_threadsafe(self._arrived)
