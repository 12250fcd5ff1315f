"""Gives each automation its due topic and its starting place."""

import time

from tarry.automations import Automation
from tarry.config import Settings
from tarry.kafka.cluster import Cluster
from tarry.kafka.provision import create_missing, due_topic
from tarry_processors.markers import Witness
from tarry_processors.store import registry
from tarry_processors.store.database import Store
from tarry_processors.store.registry import Origin, Registered


def register(
    settings: Settings, cluster: Cluster, store: Store, automation: Automation
) -> Registered:
    """Idempotent. A new automation starts at the end of the log, unless it asks for history."""
    known = registry.find(store, automation)
    due = due_topic(settings, known.first_name if known else automation.name)
    partitions = range(settings.kafka.partitions)
    if known is None:
        witness = Witness(cluster, automation.name, automation.name)
        witness.require_unused(store.verify(settings), partitions)
    create_missing(cluster, settings, [due])
    if known is not None and not known.retired:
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
