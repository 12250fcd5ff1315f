"""Notices a topic that was deleted and made again, and events in partitions that nobody reads.

The store keeps each topic's ID: those of the log and the due topic beside their offsets, and
those of the retry topics here.
"""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import select

from tarry.buckets import BUCKETS
from tarry.kafka.cluster import Cluster
from tarry_processors.store.database import Store
from tarry_processors.store.tables import identity


class Pins(NamedTuple):
    partitions: int
    retry_topic_ids: dict[str, str]
    # How far each partition that was added to the log has been copied to the pinned ones.
    copied_to: dict[str, int]


def read_pins(store: Store) -> Pins:
    with store.transaction(writes=False) as connection:
        count, ids, copied = connection.execute(select(*identity.c[Pins._fields])).one()
    return Pins(count, ids or {}, copied or {})


def retry_topic_ids(cluster: Cluster) -> dict[str, str]:
    found = cluster.describe_all([cluster.topics.retry(bucket) for bucket in BUCKETS])
    return {topic: info.id for topic, info in found.items()}


def pin_retry_topics(cluster: Cluster, store: Store) -> None:
    """Note the IDs that the store does not have yet."""
    pinned = read_pins(store).retry_topic_ids
    if len(pinned) < len(BUCKETS):
        ids = retry_topic_ids(cluster) | pinned
        with store.transaction() as connection:
            connection.execute(identity.update().values(retry_topic_ids=ids))


def replaced(cluster: Cluster, ids: Mapping[str, str]) -> list[str]:
    """The topics that no longer have these IDs."""
    found = cluster.describe_all(list(ids))
    return [topic for topic, id in ids.items() if topic not in found or found[topic].id != id]


def misplaced(cluster: Cluster, pins: Pins) -> dict[int, range]:
    """Records of the log that no worker will read: an ingest with a raised count wrote them."""
    log = cluster.topics.events
    info = cluster.describe(log)
    if info is None or not (added := range(pins.partitions, info.partitions)):
        return {}
    first, ends = cluster.first_offsets(log, added), cluster.end_offsets(log, added)
    unread = {n: range(max(first[n], pins.copied_to.get(str(n), 0)), ends[n]) for n in added}
    return {number: offsets for number, offsets in unread.items() if offsets}
