"""Gives each automation its due topic and its starting place."""

import time
from contextlib import closing, suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from sqlalchemy import select

from tarry.automations import Automation, glob_matcher
from tarry.config import Settings
from tarry.errors import ConfigError
from tarry.kafka.clients import new_consumer
from tarry.kafka.cluster import TIMEOUT, Cluster
from tarry.kafka.provision import create_missing, due_topic
from tarry.records import Envelope
from tarry_processors.continuity import pin_retry_topics
from tarry_processors.markers import Witness
from tarry_processors.store import registry, tables
from tarry_processors.store.database import Store
from tarry_processors.store.registry import Origin, Registered
from tarry_schemas import DecodeError


def register(
    settings: Settings, cluster: Cluster, store: Store, automation: Automation
) -> Registered:
    """Idempotent. A new automation starts at the end of the log, unless it asks for history."""
    known = registry.find(store, automation)
    due = due_topic(settings, known.first_name if known else automation.name)
    partitions = range(settings.kafka.partitions)
    if known is None:
        for name in (automation.name, *automation.renamed_from):
            Witness(cluster, name, name).require_unused(store.verify(settings), partitions)
    create_missing(cluster, settings, [due])
    pin_retry_topics(cluster, store)
    if known is not None and not known.retired:
        if count := stranded_by_removed_sources(settings, cluster, store, known):
            raise ConfigError(
                f"Automation {known.name!r} has yet to read {count} events of a source that "
                f"{settings.path} no longer has. Put the source back until it has, or give those "
                "events up with `tarry setup --accept-loss`."
            )
        return registry.update(store, known, automation)
    if known is not None:
        registry.update(store, known, automation)
    events = cluster.topics.events
    start = cluster.first_offsets if automation.start == "earliest" else cluster.end_offsets
    origin = Origin(
        log_topic_id=cluster.require(events).id,
        due_topic_id=cluster.require(due.name).id,
        log_offsets=start(events, partitions),
        due_offsets=cluster.end_offsets(due.name, partitions),
    )
    return registry.add(store, automation, origin, time.time())


def stranded_by_removed_sources(
    settings: Settings, cluster: Cluster, store: Store, known: Registered
) -> int:
    """How many events that it was meant to run lie unread, and come from a source that is gone."""
    removed = set(known.options["sources"]) - settings.sources.keys()
    if not removed:
        return 0
    c, wanted = tables.partitions.c, glob_matcher(tuple(known.options["types"]))
    with store.transaction(writes=False) as connection:
        leases = connection.execute(
            select(c.partition, c.log_offset).where(c.automation == known.id)
        )
        unread = [TopicPartition(cluster.topics.events, *lease) for lease in leases]
    count, group = 0, cluster.topics.due_group(known.first_name)
    reader = new_consumer(settings, group, {"enable.partition.eof": True}, from_start=True)
    with closing(reader), cluster.asking(f"read {cluster.topics.events}"):
        reader.incremental_assign(unread)
        while reader.assignment():
            message: Any = reader.poll(TIMEOUT)
            error = KafkaError(KafkaError._TIMED_OUT) if message is None else message.error()
            if error is None:
                with suppress(DecodeError):
                    event = Envelope.read(message.key(), dict(message.headers() or ()))
                    count += event.source in removed and wanted(event.type)
            elif error.code() == KafkaError._PARTITION_EOF:
                reader.incremental_unassign([TopicPartition(message.topic(), message.partition())])
            else:
                raise KafkaException(error)
    return count
