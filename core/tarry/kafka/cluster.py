"""Questions about the cluster. Every call blocks, for a few seconds at most."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, TypeVar

from confluent_kafka import (
    OFFSET_INVALID,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from tarry.config import Settings
from tarry.errors import TarryError
from tarry.kafka.clients import new_admin, new_consumer
from tarry.kafka.security import NoToken
from tarry.topics import Topics

Answer = TypeVar("Answer")

TIMEOUT = 10.0
_NO_ANSWER = (KafkaError._TRANSPORT, KafkaError._TIMED_OUT)
# A new client waits half of this backoff between its first two connections.
_BRIEF = {"log_level": 0, "reconnect.backoff.ms": 20}
# As on a new cluster, or after a broker has left.
_MOVING = (
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
)


class KafkaUnavailable(TarryError):
    """Kafka did not answer, or refused. A service keeps trying; a command stops."""


class TopicInfo(NamedTuple):
    id: str
    partitions: int


class Committed(NamedTuple):
    offset: int
    metadata: str


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self._failures: deque[KafkaError] = deque(maxlen=8)
        self.admin = new_admin(settings, self._failures.append)
        self.topics = Topics(settings.kafka.namespace)
        self._settings = settings

    @contextmanager
    def asking(self, what: str) -> Iterator[None]:
        """Turn the client's errors into one that says what failed and what to check."""
        try:
            yield
        except NoToken as error:
            raise KafkaUnavailable(f"Could not {what}. {error}") from None
        except KafkaException as error:
            raise KafkaUnavailable(
                f"Could not {what} on Kafka at {self._settings.kafka.bootstrap}: "
                f"{self._cause(error.args[0])}. Check that it is running (`tarry dev` starts a "
                "local one), and check the address, credentials and ACLs."
            ) from error

    def ask_coordinator(self, what: str, question: Callable[[], Answer]) -> Answer:
        """A question about consumer groups, asked again while their coordinator is on its way."""
        deadline = time.monotonic() + 3 * TIMEOUT
        with self.asking(what):
            while True:
                try:
                    return question()
                except KafkaException as error:
                    if error.args[0].code() not in _MOVING or time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)

    def describe(self, topic: str) -> TopicInfo | None:
        return self.describe_all([topic]).get(topic)

    def describe_all(self, topics: list[str]) -> dict[str, TopicInfo]:
        """Those that exist."""
        found = {}
        answers = self.admin.describe_topics(TopicCollection(topics), request_timeout=TIMEOUT)
        for topic, answer in answers.items():
            with self.asking(f"describe {topic}"):
                try:
                    description = answer.result()
                except KafkaException as error:
                    if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                        continue
                    raise
            found[topic] = TopicInfo(str(description.topic_id), len(description.partitions))
        return found

    def require(self, topic: str) -> TopicInfo:
        """A topic that is partitioned by entity, checked against the pinned partition count."""
        info = self.describe(topic)
        if info is None:
            raise TarryError(f"The topic {topic} does not exist. Run `tarry setup`.")
        pinned = self._settings.kafka.partitions
        if info.partitions < pinned:
            raise TarryError(
                f"The topic {topic} has {info.partitions} partitions, but kafka.partitions is "
                f"{pinned}. Changing the count would move entities and break their order: set "
                f"kafka.partitions = {info.partitions}."
            )
        return info

    def first_offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, OffsetSpec.earliest())

    def end_offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, OffsetSpec.latest())

    def offsets_at(self, topic: str, partitions: Iterable[int], time: float) -> dict[int, int]:
        """The first offset at or after the time, or -1 where there is none."""
        return self._offsets(topic, partitions, OffsetSpec.for_timestamp(int(time * 1000)))

    def committed(self, group: str, topic: str, partitions: Iterable[int]) -> dict[int, Committed]:
        """The group's offsets, for the partitions that have one."""
        wanted = [TopicPartition(topic, partition) for partition in partitions]
        found = self.ask_coordinator(
            f"read the offsets of {group}", lambda: self._fetch_committed(group, wanted)
        )
        return {
            entry.partition: Committed(entry.offset, (entry.metadata or "").rstrip("\0"))
            for entry in found
            if entry.offset >= 0
        }

    def trim(self, before: list[TopicPartition]) -> None:
        """Delete the records in front of these offsets."""
        with self.asking("delete consumed records"):
            for answer in self.admin.delete_records(before, request_timeout=TIMEOUT).values():
                answer.result()

    def _fetch_committed(self, group: str, wanted: list[TopicPartition]) -> list[TopicPartition]:
        # The admin client's call crashes the process when the coordinator has just moved
        # (confluentinc/librdkafka#5040). This consumer does not join the group.
        with closing(new_consumer(self._settings, group, _BRIEF)) as consumer:
            found = consumer.committed(wanted, timeout=TIMEOUT)
        for entry in found:
            if entry.error is not None:
                raise KafkaException(entry.error)
        return found

    def _cause(self, error: KafkaError) -> str:
        """A refused password or certificate shows only as a timeout. The connection knows more."""
        if error.code() in _NO_ANSWER:
            self._failures.clear()
            self.admin.poll(0)
            told = [f for f in self._failures.copy() if f.code() != KafkaError._ALL_BROKERS_DOWN]
            error = told[-1] if told else error
        return str(error.str())

    def _offsets(self, topic: str, partitions: Iterable[int], spec: OffsetSpec) -> dict[int, int]:
        wanted = {TopicPartition(topic, partition): spec for partition in partitions}
        with self.asking(f"read the offsets of {topic}"):
            answers = self.admin.list_offsets(wanted, request_timeout=TIMEOUT)
            try:
                found = {place.partition: done.result().offset for place, done in answers.items()}
                # After a request that timed out, the client reports this with no error.
                if OFFSET_INVALID in found.values():
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                return found
            except KafkaException:
                # The client would go on trusting a stale leader, or "no such topic", for minutes.
                self.admin.list_topics(topic, timeout=TIMEOUT)
                raise
