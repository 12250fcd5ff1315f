"""The ACLs that Tarry needs, and which of them it lacks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from confluent_kafka import KafkaError, KafkaException, TopicCollection

from tarry.kafka.cluster import TIMEOUT, Cluster
from tarry.topics import Topics

# Read, Write and Delete each imply Describe. Deleting from a topic is how it is trimmed.
_ON_TOPICS = ("Read", "Write", "Delete", "DescribeConfigs")
_ON_GROUPS = ("Read", "Delete")
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


@dataclass(frozen=True)
class Acl:
    # `services` covers every service and command. `setup` is on top of that, for creating topics.
    # `ingest` is all that ingest needs, if it has a principal of its own.
    role: Literal["services", "setup", "ingest"]
    resource: Literal["topic", "group"]
    pattern: Literal["prefixed", "literal"]
    name: str
    operations: tuple[str, ...]


def needed_acls(topics: Topics) -> list[Acl]:
    prefix = f"{topics.namespace}."
    return [
        Acl("services", "topic", "prefixed", prefix, _ON_TOPICS),
        Acl("services", "group", "prefixed", prefix, _ON_GROUPS),
        Acl("setup", "topic", "prefixed", prefix, ("Create", "AlterConfigs")),
        Acl("ingest", "topic", "literal", topics.events, ("Write", "DescribeConfigs")),
        Acl("ingest", "topic", "literal", topics.dlq, ("Write",)),
        Acl("ingest", "topic", "literal", topics.vitals, ("Write",)),
    ]


def lacking_on_topics(cluster: Cluster, names: Iterable[str]) -> dict[str, list[str]]:
    """The services' operations that this principal may not do. A missing topic is left out."""
    with cluster.asking("read the rights on topics"):
        answers = cluster.admin.describe_topics(
            TopicCollection(list(names)),
            include_authorized_operations=True,
            request_timeout=TIMEOUT,
        )
        return dict(_lacking(answers, _ON_TOPICS))


def lacking_on_groups(cluster: Cluster, names: list[str]) -> dict[str, list[str]]:
    def ask() -> dict[str, list[str]]:
        answers = cluster.admin.describe_consumer_groups(
            names, include_authorized_operations=True, request_timeout=3 * TIMEOUT
        )
        return dict(_lacking(answers, _ON_GROUPS))

    return cluster.ask_coordinator("read the rights on consumer groups", ask)


def _lacking(answers: dict[str, Any], needed: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    for name, answer in answers.items():
        try:
            allowed = answer.result().authorized_operations
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                continue
            if error.args[0].code() not in _DENIED:
                raise
            allowed = []
        if allowed is None:  # This broker does not say.
            continue
        held = {operation.name.replace("_", "") for operation in allowed}
        if lacking := [operation for operation in needed if operation.upper() not in held]:
            yield name, lacking
