"""Sees a forced replay through when compaction takes a copy that it was going to read."""

import time

from sqlalchemy import Connection, exists, func, select, tuple_

from tarry_ops.operations import audit
from tarry_ops.operations.deployment import Deployment
from tarry_ops.operations.stretches import new_stretch
from tarry_processors.store import tables

_runs, _replays, _orders = tables.runs.c, tables.replays.c, tables.orders.c
IS_RERUN = _orders.action.in_(("rerun", "rerun_same_keys"))
_IS_LEFT_OVER = IS_RERUN & ~exists().where(
    _replays.automation == _orders.automation, _replays.partition == _orders.partition
)
_LAST_COPY = (
    select(_runs.last_offset)
    .where(_runs.key == _orders.key, _runs.automation == _orders.automation)
    .scalar_subquery()
)
_HAS_MOVED = (_orders.position < func.coalesce(_LAST_COPY, -1)) & ~tables.is_forgotten(_orders.key)
# Far less than any compaction lag, so a newer record has displaced no copy yet.
_RECENT = 10.0


def follow_moved_reruns(deployment: Deployment) -> None:
    """An order that its replay has left over goes to the event's later copy, if there is one."""
    if not deployment.read(select(_orders.key).where(_IS_LEFT_OVER).limit(1)):
        return
    since = time.time() - _RECENT
    recent = deployment.offsets_since(deployment.topics.events, deployment.partitions, since)
    # Before the rows are read: an automation that is behind may yet meet a later copy.
    caught_up = [
        (id, partition)
        for id, leases in deployment.leases().items()
        for partition, lease in leases.items()
        if lease.log_reached >= recent[partition]
    ]
    with deployment.store.transaction() as connection:
        _fetch_later_copies(connection)
        _drop_the_rest(connection, caught_up)


def _fetch_later_copies(connection: Connection) -> None:
    move = tables.orders.update().where(_IS_LEFT_OVER, _HAS_MOVED)
    moved = move.values(position=_LAST_COPY).returning(tables.orders)
    for order in sorted(connection.execute(moved), key=lambda order: order.position):
        copy = range(order.position, order.position + 1)
        connection.execute(new_stretch(order.automation, order.partition, copy))


def _drop_the_rest(connection: Connection, caught_up: list[tuple[int, int]]) -> None:
    among = tuple_(_orders.automation, _orders.partition).in_(caught_up)
    gone = tables.orders.delete().where(_IS_LEFT_OVER, ~_HAS_MOVED, among)
    if keys := sorted(connection.scalars(gone.returning(_orders.key))):
        detail = f"{len(keys)} events had left the log: {', '.join(keys[:20])}"
        audit.record(connection, "Kafka", "replay missed events", [], detail)
