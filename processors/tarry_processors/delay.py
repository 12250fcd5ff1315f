"""The delay processor: holds each retry topic's records for its time, then passes them on."""

import signal
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tarry.buckets import BUCKETS, TRANSIT
from tarry.config import Settings
from tarry.errors import TarryError
from tarry.kafka.clients import FORWARDING, new_consumer, new_producer, record_limit
from tarry.kafka.cluster import Cluster, KafkaUnavailable
from tarry.logs import log
from tarry.monitor import start_monitor
from tarry.records import DeadLetter, Headers, Record
from tarry.runtime import tune_garbage_collector
from tarry_processors.continuity import replaced, retry_topic_ids
from tarry_processors.delay_meter import DelayMeter
from tarry_processors.scheduling.partitions import Cursor
from tarry_processors.timers import Timer
from tarry_schemas import DecodeError

_LANE_RECORDS = 5_000
_LANE_SIZE = 4 << 20
_UNACKNOWLEDGED_RECORDS = 10_000
_UNACKNOWLEDGED_SIZE = 32 << 20
_COMMIT_EVERY = 0.5
_UPKEEP_EVERY = 15.0
_CONSUMER = {
    "fetch.wait.max.ms": 100,
    # Workers write to a partition that is added, and its timers wait until it is noticed.
    "topic.metadata.refresh.interval.ms": 15_000,
}
_UNDELIVERABLE = (
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
)


class Held(NamedTuple):
    leaves_at: float
    offset: int
    timer: Timer
    key: bytes
    value: bytes
    headers: Headers


class Lane:
    """The front of one retry partition, for one assignment. Its records leave in order."""

    def __init__(self, topic: str, partition: int, hold: float) -> None:
        self.topic = topic
        self.partition = partition
        self.hold = hold
        self.queue: deque[Held] = deque()
        self.size = 0
        self.cursor = Cursor(-1)
        self.committed = -1
        self.paused = False

    def at(self, offset: int) -> TopicPartition:
        return TopicPartition(self.topic, self.partition, offset)

    @property
    def fullness(self) -> float:
        return max(len(self.queue) / _LANE_RECORDS, self.size / _LANE_SIZE)


class DelayProcessor:
    def __init__(self, settings: Settings) -> None:
        self._cluster = Cluster(settings)
        self._topics = self._cluster.topics
        self._holds = {self._topics.retry(bucket): bucket.hold for bucket in BUCKETS}
        # The topics are trimmed behind this group, so their start is always a safe place.
        self._consumer = new_consumer(
            settings, self._topics.delay_group, _CONSUMER, from_start=True
        )
        self._largest_letter = record_limit(settings)
        self._topic_ids: dict[str, str] = {}
        self._janitor = ThreadPoolExecutor(1, "upkeep")
        self._upkeep: Future[None] | None = None
        self._producer = new_producer(settings, FORWARDING | {"linger.ms": 5})
        self._lanes: dict[tuple[str | None, int | None], Lane] = {}
        self._unsent: deque[tuple[Lane, int, Record]] = deque()
        self._unacknowledged_size = 0
        self._commit_at = self._upkeep_at = 0.0
        self.progress_at = time.monotonic()
        self.meter = DelayMeter(self._topics)
        self.joined = False
        self.stopping = False

    def run(self) -> None:
        self._await_topics()
        self._consumer.subscribe(
            list(self._holds), on_assign=self._assign, on_revoke=self._revoke, on_lost=self._drop
        )
        log.info("delay processor started")
        while not self.stopping:
            self.progress_at = time.monotonic()
            self._read()
            self._resend()
            for lane in self._lanes.values():
                self._release(lane, time.time())
                self._regulate(lane)
            self._producer.poll(0)
            self._commit_and_trim()
        self._consumer.close()

    def _await_topics(self) -> None:
        while not self.stopping:
            self.progress_at = time.monotonic()
            try:
                self._topic_ids = retry_topic_ids(self._cluster)
                if missing := self._holds.keys() - self._topic_ids.keys():
                    raise TarryError(f"The topic {min(missing)} does not exist. Run `tarry setup`.")
                return
            except KafkaUnavailable as error:
                log.warning("waiting for Kafka", error=str(error))
                time.sleep(1)

    def _read(self) -> None:
        soonest = min(
            (q[0].leaves_at for lane in self._lanes.values() if (q := lane.queue)), default=1e18
        )
        wait = 0.01 if len(self._producer) or self._unsent else 0.25
        first = self._consumer.poll(max(0.002, min(wait, soonest - time.time())))
        if first is None:
            return
        # Taken one at a time: a rebalance inside consume() would make `first` stale.
        self._take(first, time.time())
        messages = self._consumer.consume(1000, 0)
        now = time.time()
        for message in messages:
            self._take(message, now)

    def _take(self, message: Message, now: float) -> None:
        if (error := message.error()) is not None:
            if error.fatal():
                raise KafkaException(error)
            log.warning("Kafka consumer error", error=error.str())
            return
        lane = self._lanes.get((message.topic(), message.partition()))
        offset, value = message.offset(), message.value() or b""
        if lane is None or offset is None:
            return
        lane.cursor.held[offset] = None
        lane.cursor.position = offset + 1
        headers: Any = message.headers() or []
        try:
            timer = Timer.read(dict(headers))
            if not timer.topic.startswith(self._topics.due("")):
                raise DecodeError(f"The record is bound for {timer.topic}, which is no due topic.")
        except DecodeError as problem:
            self._send(lane, offset, self._letter(lane, offset, "undecodable", str(problem), value))
            return
        entered = min(message.timestamp()[1] / 1000, now)
        leaves_at = min(entered + lane.hold, timer.due - TRANSIT)
        lane.queue.append(Held(leaves_at, offset, timer, message.key() or b"", value, headers))
        lane.size += len(value)

    def _release(self, lane: Lane, now: float) -> None:
        queue, room = lane.queue, _UNACKNOWLEDGED_RECORDS - len(self._producer) - len(self._unsent)
        while queue and queue[0].leaves_at <= now and room > 0:
            if self._unacknowledged_size > _UNACKNOWLEDGED_SIZE:
                return
            leaves_at, offset, timer, key, value, headers = queue.popleft()
            self.meter.lateness[lane.topic].observe(now - leaves_at)
            lane.size -= len(value)
            room -= 1
            self._send(lane, offset, timer.next_hop(self._topics, key, value, headers, now))

    def _regulate(self, lane: Lane) -> None:
        if not lane.paused and lane.fullness >= 1:
            lane.paused = True
            self._consumer.pause([lane.at(lane.cursor.position)])
        elif lane.paused and lane.fullness < 0.5:
            lane.paused = False
            self._consumer.resume([lane.at(lane.cursor.position)])
            with suppress(KafkaException):  # the seek only wakes the fetcher, a second sooner
                self._consumer.seek(lane.at(lane.cursor.position))

    def _send(self, lane: Lane, offset: int, record: Record) -> None:
        self._unacknowledged_size += len(record.value or b"")
        report = partial(self._delivered, lane, offset, record)
        if (refusal := record.produce(self._producer, report)) is not None:
            report(refusal, None)

    def _delivered(
        self, lane: Lane, offset: int, record: Record, error: KafkaError | None, _: object
    ) -> None:
        self._unacknowledged_size -= len(record.value or b"")
        if error is None:
            lane.cursor.held.pop(offset, None)
            return
        if error.code() in _UNDELIVERABLE and record.topic.startswith(self._topics.due("")):
            problem = (
                f"A timer could not reach partition {record.partition} of {record.topic}: "
                f"{error.str()}. If its automation is in use, run `tarry setup --accept-loss`."
            )
            record = self._letter(lane, offset, "undeliverable", problem, record.value or b"")
        elif not self._unsent:
            log.warning("could not pass timers on; trying again", error=error.str())
        self._unsent.append((lane, offset, record))

    def _resend(self) -> None:
        if time.monotonic() >= self._commit_at:
            for _ in range(len(self._unsent)):
                lane, offset, record = self._unsent.popleft()
                if record.topic in self._holds:  # by now its bucket may hold it for too long
                    _, _, key, value, headers = record
                    timer = Timer.read(dict(headers))
                    record = timer.next_hop(self._topics, key, value or b"", headers, time.time())
                self._send(lane, offset, record)

    def _letter(self, lane: Lane, offset: int, cause: str, error: str, value: bytes) -> Record:
        place = f"{lane.topic}-{lane.partition}-{offset}"
        log.error("record sent to the DLQ", record=place, cause=cause, error=error)
        value = value[: self._largest_letter]
        letter = DeadLetter(
            source="unknown", id=place, cause=cause, error=error, died_at=time.time(), record=value
        )
        return letter.to_record(self._topics)

    def _commit_and_trim(self) -> None:
        now = time.monotonic()
        if now < self._commit_at:
            return
        self._commit_at = now + _COMMIT_EVERY
        if self._upkeep is not None and self._upkeep.done():
            self._upkeep.result()
            self._upkeep = None
        lanes = list(self._lanes.values())
        if self._upkeep is None and now >= self._upkeep_at:
            self._upkeep_at = now + _UPKEEP_EVERY
            self._commit(lanes, wait=False)  # all of them, since an earlier one may have failed
            passed = [lane.at(lane.committed) for lane in lanes if lane.committed >= 0]
            self._upkeep = self._janitor.submit(self._check_and_trim, passed)
        else:
            self._commit([lane for lane in lanes if lane.cursor.safe > lane.committed], wait=False)

    def _check_and_trim(self, passed: list[TopicPartition]) -> None:
        with suppress(KafkaUnavailable):
            # In a topic that was made again, the old offsets would skip and trim new timers.
            if gone := replaced(self._cluster, self._topic_ids):
                raise TarryError(
                    f"The topic {gone[0]} was deleted, with the events that waited in it. Stop "
                    "the workers, run `tarry setup --accept-loss`, and start this again."
                )
            if passed:
                self._cluster.trim(passed)

    def _commit(self, lanes: list[Lane], *, wait: bool) -> None:
        for lane in lanes:
            lane.committed = lane.cursor.safe
        if offsets := [lane.at(lane.committed) for lane in lanes if lane.committed >= 0]:
            # A lost commit only repeats timers, which is harmless.
            with suppress(KafkaException):
                self._consumer.commit(offsets=offsets, asynchronous=not wait)  # type: ignore[call-overload]

    def _assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        consumer.incremental_assign(places)
        # A pause outlives a revocation, and nothing would ever lift it.
        consumer.resume(places)
        for place in places:
            lane = Lane(place.topic, place.partition, self._holds[place.topic])
            self._lanes[place.topic, place.partition] = lane
        self.joined = True

    def _revoke(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self._producer.flush(2)
        lanes = [self._lanes.get((place.topic, place.partition)) for place in places]
        self._commit([lane for lane in lanes if lane is not None], wait=True)
        self._drop(consumer, places)

    def _drop(self, _consumer: Consumer, places: list[TopicPartition]) -> None:
        for place in places:
            self._lanes.pop((place.topic, place.partition), None)


def serve(settings: Settings) -> None:
    processor = DelayProcessor(settings)

    def stop(_signal: int, _frame: object) -> None:
        processor.stopping = True

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    start_monitor(
        settings,
        live=lambda: time.monotonic() - processor.progress_at < settings.monitor.stuck_after,
        ready=lambda: processor.joined and not processor.stopping,
        metrics=processor.meter.metrics,
    )
    tune_garbage_collector()
    processor.run()
