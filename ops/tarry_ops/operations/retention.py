"""The `retention` setting: trims the log, then prunes the rows whose events are gone from it."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from confluent_kafka import TopicPartition
from sqlalchemy import exists, func, or_, select

from tarry.buckets import BUCKETS
from tarry.errors import TarryError
from tarry.kafka.provision import drift, shared_topics
from tarry.logs import log
from tarry.topics import RETRY_PARTITIONS
from tarry_ops.operations.deployment import Deployment
from tarry_processors.store import tables

_runs = tables.runs.c
_BATCH = 1_000
# Long enough for a worker that keeps up to read to the end of the log and say so.
_CATCH_UP = 2.5


def apply_retention(deployment: Deployment, retention: float) -> None:
    """Any number of processes may do this at once."""
    cutoff = time.time() - retention
    trimmed = _trim(deployment, cutoff)
    pruned = _prune(deployment, cutoff)
    if trimmed or pruned:
        log.info("retention applied", offsets_trimmed=trimmed, rows_pruned=pruned)


def late_timers(deployment: Deployment, due_before: float) -> Iterator[str]:
    """The retry topics that still hold a timer which should have left them by this time."""
    cluster, topics, partitions = deployment.cluster, deployment.topics, range(RETRY_PARTITIONS)
    for bucket in BUCKETS:
        topic = topics.retry(bucket)
        first = cluster.first_offsets(topic, partitions)
        young = deployment.offsets_since(topic, partitions, due_before - bucket.hold)
        if old := [p for p in partitions if first[p] < young[p]]:
            passed = cluster.committed(topics.delay_group, topic, old)
            if any(p not in passed or passed[p].offset < young[p] for p in old):
                yield topic


def _trim(deployment: Deployment, cutoff: float) -> int:
    topic, kept = deployment.topics.events, deployment.log_ranges()
    before = deployment.offsets_since(topic, kept, cutoff)
    if all(before[p] <= offsets.start for p, offsets in kept.items()):
        return 0
    for partition, offset in _still_needed(deployment):
        before[partition] = min(before[partition], offset)
    if old := {p: offset for p, offset in before.items() if offset > kept[p].start}:
        [log_spec] = [spec for spec in shared_topics(deployment.settings) if spec.name == topic]
        if "cleanup.policy" in drift(deployment.cluster, [log_spec]).get(topic, ()):
            raise TarryError(f"retention is set, but {topic} cannot be trimmed. Run `tarry setup`.")
        deployment.cluster.trim([TopicPartition(topic, p, offset) for p, offset in old.items()])
    return sum(offset - kept[p].start for p, offset in old.items())


def _still_needed(deployment: Deployment) -> Iterator[tuple[int, int]]:
    """Each holder is read before the one that it hands over to, so none slips between reads."""
    cluster, topics, automations = deployment.cluster, deployment.topics, deployment.active()
    for automation in automations.values():
        # An operator's reset is only here until a worker starts.
        group = topics.group(automation.name)
        committed = cluster.committed(group, topics.events, deployment.partitions)
        yield from ((partition, found.offset) for partition, found in committed.items())
    leases, replays = tables.partitions.c, tables.replays.c
    for query in (
        select(leases.partition, func.min(leases.log_offset)).where(
            leases.automation.in_(automations)
        ),
        select(replays.partition, func.min(replays.next_offset)),
        # If its timer is lost, an open row is woken from the log.
        select(_runs.partition, func.min(_runs.log_offset)).where(
            _runs.line.is_not(None), _runs.log_offset.is_not(None)
        ),
    ):
        yield from deployment.read(query.group_by(query.selected_columns[0]))


def _prune(deployment: Deployment, cutoff: float) -> int:
    kept = deployment.log_ranges()
    last_copy = func.coalesce(_runs.last_offset, _runs.log_offset)
    other = tables.runs.alias().c
    rest_of_burst = exists().where(
        other.entity == _runs.entity,
        other.automation == _runs.automation,
        other.burst == _runs.key,
        other.status.not_in(("processed", "cancelled")),
    )
    old = select(_runs.key, _runs.automation, _runs.received_at).where(
        # A burst's steps are kept under its first event.
        _runs.burst.is_distinct_from(_runs.key) | ~_runs.has_steps | ~rest_of_burst,
        # Only its blank row keeps a forgotten event's redelivery from running.
        ~tables.is_forgotten(_runs.key),
        _runs.received_at < cutoff,
        _runs.due_at < cutoff,
        _runs.status.in_(("processed", "cancelled")),
        or_(*((_runs.partition == p) & (last_copy < offsets.start) for p, offsets in kept.items())),
    )
    # A timer without its row would run its event, though that was cancelled.
    if not deployment.read(old.limit(1)) or any(late_timers(deployment, cutoff)):
        return 0
    time.sleep(_CATCH_UP)
    ready = _caught_up(deployment, kept, cutoff)
    old = old.where(
        or_(False, *((_runs.automation == id) & _runs.partition.in_(ps) for id, ps in ready))
    )
    old = old.order_by(_runs.received_at).limit(_BATCH).with_for_update(skip_locked=True)

    pruned, since = 0, 0.0
    while True:
        with deployment.store.transaction() as connection:
            rows = connection.execute(old.where(_runs.received_at >= since)).all()
            for id in {row.automation for row in rows}:
                keys = [row.key for row in rows if row.automation == id]
                for table in (tables.runs, tables.steps, tables.history):
                    own = deployment.among(table.c.key, keys), table.c.automation == id
                    connection.execute(table.delete().where(*own))
        pruned += len(rows)
        if len(rows) < _BATCH:
            return pruned
        since = rows[-1].received_at


def _caught_up(
    deployment: Deployment, kept: Mapping[int, range], cutoff: float
) -> Iterator[tuple[int, list[int]]]:
    """Where an automation has no unread duplicate or old timer, which would need its row."""
    leases: Mapping[int, Mapping[int, Any]] = deployment.leases()
    for id, automation in deployment.automations().items():
        if automation.retired:
            yield id, list(leases[id])
            continue
        young = deployment.offsets_since(deployment.topics.due(automation.first_name), kept, cutoff)
        yield (
            id,
            [
                p
                for p, lease in leases[id].items()
                if max(lease.log_offset, lease.log_reached) >= kept[p].stop
                and lease.due_offset >= young[p]
            ],
        )
