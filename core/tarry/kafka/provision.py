"""The topics that a namespace needs, and how they must be configured."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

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
from tarry.kafka.clients import record_limit
from tarry.kafka.cluster import TIMEOUT, Cluster, KafkaUnavailable
from tarry.topics import DLQ_PARTITIONS, RETRY_PARTITIONS, Topics

_DAY = 86_400_000
# Tarry trims these topics behind their consumers. Age alone must never delete a waiting event.
_KEEP = {"retention.ms": "-1", "retention.bytes": "-1"}
_TRIMMED = {"cleanup.policy": "delete", **_KEEP}
_SMALL_SEGMENTS = {"segment.bytes": str(64 << 20), "segment.ms": str(_DAY)}
# Ingest's summaries, of which the console shows the last hour.
_SHORT_LIVED = {
    "retention.ms": str(_DAY // 12),
    "retention.bytes": str(64 << 20),
    "segment.ms": str(_DAY // 24),
    "segment.bytes": str(64 << 20),
}
# A record gains headers or a traceback on its way from the log.
_ROOM_TO_GROW = 64 * 1024
_AT_LEAST = ("max.message.bytes", "min.insync.replicas")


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
    required = _TRIMMED | _forwarded(settings)
    return TopicSpec(name, settings.kafka.partitions, required, _SMALL_SEGMENTS)


def create_missing(cluster: Cluster, settings: Settings, specs: Sequence[TopicSpec]) -> list[str]:
    """Returns the names of those it created, once every topic can be written to."""
    with cluster.asking("list topics"):
        metadata = cluster.admin.list_topics(timeout=TIMEOUT)
    replicas = settings.kafka.replication_factor or min(3, len(metadata.brokers))
    new = [
        NewTopic(
            s.name, s.partitions, replicas, config={**s.suggested, **s.required_with(replicas)}
        )
        for s in specs
        if s.name not in metadata.topics
    ]
    if not new:
        return []
    for name, answer in cluster.admin.create_topics(new, request_timeout=3 * TIMEOUT).items():
        with cluster.asking(f"create the topic {name}"):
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
    with cluster.asking("describe topics"):
        topics = cluster.admin.list_topics(timeout=TIMEOUT).topics
        resources = [ConfigResource(ResourceType.TOPIC, s.name) for s in specs if s.name in topics]
        answers = cluster.admin.describe_configs(resources, request_timeout=TIMEOUT)
        configs = {resource.name: answer.result() for resource, answer in answers.items()}
    needed = {}
    for spec in specs:
        if spec.name not in configs:
            raise TarryError(f"The topic {spec.name} does not exist. Run `tarry setup`.")
        partitions = topics[spec.name].partitions
        if len(partitions) < spec.partitions:
            raise TarryError(
                f"The topic {spec.name} has {len(partitions)} partitions and needs "
                f"{spec.partitions}. Check kafka.partitions, or create the topic again."
            )
        actual = {key: str(entry.value) for key, entry in configs[spec.name].items()}
        required = spec.required_with(len(partitions[0].replicas))
        # A managed service may hide a setting that it does not let anyone change.
        wrong = {k: v for k, v in required.items() if not _meets(k, actual.get(k, v), v)}
        if wrong:
            needed[spec.name] = wrong
    return needed


def reconfigure(cluster: Cluster, topic: str, values: Mapping[str, str]) -> None:
    entries = [
        ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        for key, value in values.items()
    ]
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
    spelled = ", ".join(f"{key}={value}" for key, value in values.items())
    with cluster.asking(f"set {spelled} for {topic}"):
        cluster.admin.incremental_alter_configs([resource])[resource].result()


def _forwarded(settings: Settings) -> dict[str, str]:
    return {"max.message.bytes": str(record_limit(settings) + _ROOM_TO_GROW)}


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
