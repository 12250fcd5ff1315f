"""The topics that a namespace needs, and how they must be configured."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    ResourceType,
)

from tarry.buckets import BUCKETS
from tarry.config import Settings
from tarry.errors import TarryError
from tarry.kafka.clients import RECORD_OVERHEAD, record_limit
from tarry.kafka.cluster import TIMEOUT, Cluster, KafkaUnavailable
from tarry.topics import DLQ_PARTITIONS, RETRY_PARTITIONS, Topics

_DAY = 86_400_000
# Tarry trims these topics behind their consumers. Age alone must never delete a waiting event.
_KEEP = {"retention.ms": "-1", "retention.bytes": "-1"}
_TRIMMED = {"cleanup.policy": "delete", **_KEEP}
_SEGMENT = 64 << 20
_SMALL_SEGMENTS = {"segment.bytes": str(_SEGMENT), "segment.ms": str(_DAY)}
# Ingest's summaries, of which the console shows the last hour.
_SHORT_LIVED = {
    "retention.ms": str(_DAY // 12),
    "retention.bytes": str(64 << 20),
    "segment.ms": str(_DAY // 24),
    "segment.bytes": str(64 << 20),
}
# A record gains headers or a traceback on its way from the log.
_ROOM_TO_GROW = 64 * 1024
_OVERHEAD = RECORD_OVERHEAD + _ROOM_TO_GROW
_SIZES = ("max.message.bytes", "segment.bytes")
_AT_LEAST = (*_SIZES, "min.insync.replicas")
_REFUSALS = (
    KafkaError.INVALID_CONFIG,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
)


class Refused(TarryError):
    """The cluster's rules do not let Tarry create or change a topic."""


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partitions: int
    # The promises rest on these.
    required: Mapping[str, str]
    # Set at creation, and then the operator's to tune.
    suggested: Mapping[str, str] = field(default_factory=dict)

    def required_with(self, replicas: int) -> dict[str, str]:
        """Acknowledged means on two brokers, or on disk where there is one."""
        durable = {"min.insync.replicas": "2"} if replicas > 1 else {"flush.messages": "1"}
        return {**self.required, **durable, "unclean.leader.election.enable": "false"}

    def config_with(self, replicas: int) -> dict[str, str]:
        return {**self.suggested, **self.required_with(replicas)}


class _Found(NamedTuple):
    partitions: int
    replicas: int
    config: dict[str, str]


def shared_topics(settings: Settings) -> list[TopicSpec]:
    topics = Topics(settings.kafka.namespace)
    log = {
        # Kafka refuses to trim a topic that is only compacted.
        "cleanup.policy": "compact" if settings.retention is None else "compact,delete",
        "message.timestamp.type": "LogAppendTime",
        "max.message.bytes": str(record_limit(settings)),
        **_KEEP,
    }
    lag = {"min.compaction.lag.ms": str(7 * _DAY), "max.compaction.lag.ms": str(14 * _DAY)}
    letters = {"cleanup.policy": "compact", **_forwarded(settings)}
    timers = _TRIMMED | _forwarded(settings) | {"message.timestamp.type": "CreateTime"}
    return [
        TopicSpec(topics.events, settings.kafka.partitions, log, lag),
        TopicSpec(topics.dlq, DLQ_PARTITIONS, letters, {"max.compaction.lag.ms": str(7 * _DAY)}),
        TopicSpec(topics.vitals, 1, {"cleanup.policy": "delete"}, _SHORT_LIVED),
        *(TopicSpec(topics.retry(b), RETRY_PARTITIONS, timers, _SMALL_SEGMENTS) for b in BUCKETS),
    ]


def due_topic(settings: Settings, automation: str) -> TopicSpec:
    name = Topics(settings.kafka.namespace).due(automation)
    required = _TRIMMED | _forwarded(settings) | {"message.timestamp.type": "CreateTime"}
    return TopicSpec(name, settings.kafka.partitions, required, _SMALL_SEGMENTS)


def create_missing(cluster: Cluster, settings: Settings, specs: Sequence[TopicSpec]) -> list[str]:
    """Returns the names of those it created, once every topic can be written to."""
    with cluster.asking("list topics"):
        metadata = cluster.admin.list_topics(timeout=TIMEOUT)
    log = metadata.topics.get(Topics(settings.kafka.namespace).events)
    # Follow the log, and not the number of brokers that happen to be up just now.
    usual = len(log.partitions[0].replicas) if log and log.partitions else len(metadata.brokers)
    replicas = settings.kafka.replication_factor or min(3, usual)
    new = [
        NewTopic(s.name, s.partitions, replicas, config=s.config_with(replicas))
        for s in specs
        if s.name not in metadata.topics
    ]
    if not new:
        return []
    for name, answer in cluster.admin.create_topics(new, request_timeout=3 * TIMEOUT).items():
        with _changing(cluster, f"create the topic {name}"):
            try:
                answer.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
    created = [topic.topic for topic in new]
    _await_leaders(cluster, [spec for spec in specs if spec.name in created])
    return created


def drift(cluster: Cluster, specs: Sequence[TopicSpec]) -> dict[str, dict[str, str]]:
    """For each topic that is configured unsafely, the settings that it needs."""
    found = _describe(cluster, specs)
    for spec in specs:
        if problem := _unusable(spec, found.get(spec.name)):
            raise TarryError(problem)
    return {spec.name: wrong for spec in specs if (wrong := _unmet(spec, found[spec.name]))}


def topic_problems(
    cluster: Cluster, settings: Settings, specs: Sequence[TopicSpec]
) -> Iterator[str]:
    """Every way in which the topics fall short, each with its remedy."""
    found = _describe(cluster, specs)
    with cluster.asking("list the brokers"):
        brokers = len(cluster.admin.list_topics(timeout=TIMEOUT).brokers)
    wanted = settings.kafka.replication_factor or min(2, brokers)
    if thin := sorted(name for name, topic in found.items() if topic.replicas < wanted):
        yield (
            f"{len(thin)} topics, such as {thin[0]}, have fewer than {wanted} replicas. Add some "
            "with kafka-reassign-partitions and run `tarry setup`, or set kafka.replication_factor "
            "to the number that you mean."
        )
    for spec in specs:
        if problem := _unusable(spec, found.get(spec.name)):
            yield problem
            continue
        for key, needed in _unmet(spec, found[spec.name]).items():
            actual = found[spec.name].config[key]
            remedy = _size_remedy(int(actual)) if key in _SIZES else "Change it."
            yield f"The topic {spec.name} has {key}={actual} and needs {needed}. {remedy}"


def broker_problems(cluster: Cluster, settings: Settings) -> Iterator[str]:
    """A broker hangs up on a request that is too large, whatever its topics allow."""
    key, needed = "socket.request.max.bytes", record_limit(settings) + _ROOM_TO_GROW
    with cluster.asking("describe the brokers"):
        for number in cluster.admin.list_topics(timeout=TIMEOUT).brokers:
            broker = ConfigResource(ResourceType.BROKER, str(number))
            answer = cluster.admin.describe_configs([broker], request_timeout=TIMEOUT)[broker]
            # Tarry's ACLs do not include this question, and a managed service may not answer it.
            entry = None if answer.exception() else answer.result().get(key)
            if entry and entry.value and (limit := int(entry.value)) < needed:
                yield f"Broker {number} has {key}={limit} and needs {needed}. {_size_remedy(limit)}"


def reconfigure(cluster: Cluster, topic: str, values: Mapping[str, str]) -> None:
    entries = [
        ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        for key, value in values.items()
    ]
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
    spelled = ", ".join(f"{key}={value}" for key, value in values.items())
    with _changing(cluster, f"set {spelled} for {topic}"):
        cluster.admin.incremental_alter_configs([resource])[resource].result()


@contextmanager
def _changing(cluster: Cluster, what: str) -> Iterator[None]:
    with cluster.asking(what):
        try:
            yield
        except KafkaException as error:
            if error.args[0].code() not in _REFUSALS:
                raise
            reason = error.args[0].str().rstrip(".")
            remedy = "Give what `tarry setup --plan` prints to whoever manages the cluster."
            if "max.message.bytes" in reason:
                remedy = f"Set max_body {_OVERHEAD // 1024}KiB or more below the broker's limit."
            raise Refused(f"Kafka refused to {what}: {reason}. {remedy}") from None


def _forwarded(settings: Settings) -> dict[str, str]:
    limit = record_limit(settings) + _ROOM_TO_GROW
    # A broker also refuses a record that is larger than a segment.
    return dict.fromkeys(_SIZES if limit > _SEGMENT else _SIZES[:1], str(limit))


def _size_remedy(limit: int) -> str:
    fitting = (limit - _OVERHEAD) // 1024
    return f'Raise it, or set max_body = "{fitting}KiB".' if fitting > 0 else "Raise it."


def _describe(cluster: Cluster, specs: Sequence[TopicSpec]) -> dict[str, _Found]:
    with cluster.asking("describe topics"):
        topics = cluster.admin.list_topics(timeout=TIMEOUT).topics
        resources = [ConfigResource(ResourceType.TOPIC, s.name) for s in specs if s.name in topics]
        if not resources:
            return {}
        answers = cluster.admin.describe_configs(resources, request_timeout=TIMEOUT)
        return {
            resource.name: _Found(
                len(topics[resource.name].partitions),
                len(topics[resource.name].partitions[0].replicas),
                {key: e.value for key, e in answer.result().items() if e.value is not None},
            )
            for resource, answer in answers.items()
        }


def _unusable(spec: TopicSpec, found: _Found | None) -> str | None:
    if found is None:
        return f"The topic {spec.name} does not exist. Run `tarry setup`, or have it created."
    if found.partitions < spec.partitions:
        return (
            f"The topic {spec.name} has {found.partitions} partitions and needs "
            f"{spec.partitions}. Check kafka.partitions, or create the topic again."
        )
    return None


def _unmet(spec: TopicSpec, found: _Found) -> dict[str, str]:
    required = spec.required_with(found.replicas)
    # A managed service may hide a setting that it does not let anyone change.
    return {k: v for k, v in required.items() if not _meets(k, found.config.get(k, v), v)}


def _meets(key: str, actual: str, required: str) -> bool:
    if key in _AT_LEAST:
        return int(actual) >= int(required)
    return set(actual.split(",")) == set(required.split(","))


def _await_leaders(cluster: Cluster, specs: Iterable[TopicSpec]) -> None:
    deadline = time.monotonic() + 3 * TIMEOUT
    for spec in specs:
        while True:
            try:
                cluster.end_offsets(spec.name, range(spec.partitions))
                break
            except KafkaUnavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
