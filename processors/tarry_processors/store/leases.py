"""Who owns a partition. Kafka proposes an owner; only the lease lets it act."""

from time import time
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from tarry.errors import TarryError
from tarry_processors.scheduling.rows import Lease
from tarry_processors.store import tables
from tarry_processors.store.database import Store
from tarry_processors.store.writer import LEASE_COLUMNS

_partitions = tables.partitions


class Tenancy(NamedTuple):
    """While the holder lives, this keeps changing."""

    holder: str | None
    epoch: int
    heartbeats: int


class Taken(NamedTuple):
    lease: Lease
    store_id: str
    log_topic_id: str
    due_topic_id: str


class Leases:
    def __init__(self, store: Store, automation_id: int) -> None:
        self._store = store
        self._id = automation_id

    def tenancy(self, partition: int) -> Tenancy:
        query = select(*(_partitions.c[name] for name in Tenancy._fields))
        with self._store.transaction(worker=True, writes=False) as connection:
            found = connection.execute(query.where(*self._row(partition))).first()
        if found is None:
            raise TarryError(
                f"The store at {self._store} no longer knows this automation, so it was replaced "
                "or rolled back. Restore it, or see `tarry setup --help` for --accept-loss."
            )
        return Tenancy(*found)

    def take(self, partition: int, seen: Tenancy, holder: str) -> Taken | None:
        """Take the lease, unless its tenancy has changed since it was seen."""
        c = _partitions.c
        update = (
            _partitions.update()
            .where(*self._row(partition), c.epoch == seen.epoch, c.heartbeats == seen.heartbeats)
            .values(holder=holder, epoch=c.epoch + 1)
            .returning(*LEASE_COLUMNS, c.log_topic_id, c.due_topic_id)
        )
        with self._store.transaction(worker=True) as connection:
            found = connection.execute(update).first()
            store_id = connection.execute(select(tables.identity.c.id)).scalar_one()
        return None if found is None else Taken(Lease(*found[:-2]), store_id, *found[-2:])

    def release(self, lease: Lease) -> None:
        update = _partitions.update().where(*self._held(lease)).values(holder=None, halted=False)
        with self._store.transaction(worker=True) as connection:
            connection.execute(update)

    def move(self, lease: Lease, offset: int, action: str, detail: str) -> None:
        """Go on from another log offset. Rows that a jump forward leaves behind still run."""
        moved = _partitions.update().where(*self._held(lease)).values(log_offset=offset)
        stranded_until = min(offset, lease.log_reached)
        with self._store.transaction(worker=True) as connection:
            held = connection.execute(moved).rowcount
            if held and offset != lease.log_offset:
                name = select(tables.automations.c.name).where(tables.automations.c.id == self._id)
                change = {"action": action, "automations": name.scalar_subquery(), "detail": detail}
                connection.execute(tables.audit.insert().values(at=time(), who="Kafka", **change))
            if held and lease.log_offset < stranded_until:
                wake = tables.replays.insert().values(
                    automation=self._id,
                    partition=lease.partition,
                    next_offset=lease.log_offset,
                    until_offset=stranded_until,
                    admits=False,
                )
                connection.execute(wake)
        lease.log_offset = offset

    def skip_trimmed_replays(self, partition: int, first_offset: int) -> None:
        replays = tables.replays
        behind = replays.update().where(
            replays.c.automation == self._id,
            replays.c.partition == partition,
            replays.c.next_offset < first_offset,
        )
        with self._store.transaction(worker=True) as connection:
            connection.execute(behind.values(next_offset=first_offset))

    def _row(self, partition: int) -> tuple[ColumnElement[bool], ...]:
        return _partitions.c.automation == self._id, _partitions.c.partition == partition

    def _held(self, lease: Lease) -> tuple[ColumnElement[bool], ...]:
        return *self._row(lease.partition), _partitions.c.epoch == lease.epoch
