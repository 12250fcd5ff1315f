"""Writes a batch of changes, each partition's only under its lease."""

from collections.abc import Iterable

from msgspec import structs
from sqlalchemy import BigInteger, Column, Connection, Executable, Table, bindparam

from tarry.effects.host import Step
from tarry_processors.scheduling.rows import (
    Commit,
    Lease,
    Note,
    Request,
    Run,
)
from tarry_processors.store import tables
from tarry_processors.store.database import Store
from tarry_processors.store.dialects import as_json

LEASE_COLUMNS = [tables.partitions.c[name] for name in Lease.__struct_fields__]
_RUN_DEFAULTS = {f.name: f.default for f in structs.fields(Run) if not f.required}


class Writer:
    def __init__(self, store: Store, automation_id: int) -> None:
        sql, partitions = store.dialect, tables.partitions
        self._id = automation_id
        batch = sql.records("batch", [*LEASE_COLUMNS, Column("known_revision", BigInteger)])
        progress = {c.name: batch.c[c.name] for c in LEASE_COLUMNS if not c.primary_key}
        self._renew = (
            partitions.update()
            .where(
                partitions.c.automation == automation_id,
                partitions.c.partition == batch.c.partition,
                partitions.c.epoch == batch.c.epoch,
                partitions.c.revision >= batch.c.known_revision,
            )
            .values(
                **progress,
                heartbeats=partitions.c.heartbeats + 1,
                seen_at=bindparam("now"),
                halted=bindparam("is_halted"),
            )
            .returning(partitions.c.partition)
        )
        # Two partitions can meet one ID, under different entities. The first keeps the row.
        self._rows = sql.upsert(
            tables.runs, Run.__struct_fields__, defaults=_RUN_DEFAULTS, only_if_same="partition"
        )
        self._steps = sql.upsert(tables.steps, ["key", "name", *Step._fields])
        self._history = sql.upsert(tables.history, Note.__struct_fields__)
        self._activity = sql.upsert(tables.activity, ["line", "at"])
        self._letters = sql.upsert(tables.letters, ["key", "partition", "revision"])
        self._bodies = sql.insert(tables.bodies).on_conflict_do_nothing()
        self._deletes = {
            table: table.delete().where(
                table.c.automation == automation_id, sql.one_of(table.c[0], "keys")
            )
            for table in (tables.bodies, tables.steps, tables.activity, tables.orders)
        }

    def write(self, connection: Connection, request: Request) -> list[int]:
        """Returns the partitions whose lease is lost. Nothing of theirs is written."""
        leases = [
            structs.asdict(commit.lease) | {"known_revision": commit.known_revision}
            for commit in request.commits
        ]
        values = {"batch": as_json(leases), "now": request.now, "is_halted": request.halted}
        held = set(connection.scalars(self._renew, values))
        self._write(connection, [c for c in request.commits if c.lease.partition in held])
        return [c.lease.partition for c in request.commits if c.lease.partition not in held]

    def _write(self, connection: Connection, commits: list[Commit]) -> None:
        def put(statement: Executable, rows: Iterable[object]) -> None:
            if batch := list(rows):
                connection.execute(statement, {"batch": as_json(batch), "automation": self._id})

        def delete(table: Table, keys: Iterable[str]) -> None:
            if batch := list(keys):
                connection.execute(self._deletes[table], {"keys": as_json(batch)})

        writes = [commit.writes for commit in commits]
        bodies = [entry for w in writes for entry in w.bodies.items()]
        activity = [entry for w in writes for entry in w.activity.items()]
        delete(tables.bodies, (key for key, body in bodies if body is None))
        delete(tables.steps, (key for w in writes for key in w.forgotten_steps))
        delete(tables.activity, (line for line, at in activity if at is None))
        obeyed = [entry for w in writes for entry in w.obeyed.items()]
        for action in {action for _, action in obeyed}:
            same = self._deletes[tables.orders].where(tables.orders.c.action == action)
            connection.execute(same, {"keys": as_json([k for k, a in obeyed if a == action])})
        put(self._rows, (row for w in writes for row in w.rows))
        put(self._history, {(n.key, n.at, n.what): n for w in writes for n in w.history}.values())
        put(self._activity, ({"line": line, "at": at} for line, at in activity if at is not None))
        steps = (entry for w in writes for entry in w.steps.items())
        put(self._steps, ({"key": k, "name": n, **step._asdict()} for (k, n), step in steps))
        put(
            self._letters,
            (
                {"key": key, "partition": c.lease.partition, "revision": c.lease.revision}
                for c in commits
                for key in set(c.writes.letters)
            ),
        )
        kept = [{"key": k, "automation": self._id, "record": v} for k, v in bodies if v is not None]
        if kept:
            connection.execute(self._bodies, kept)
        for replay, offset in (entry for w in writes for entry in w.replay_offsets.items()):
            this = tables.replays.c.id == replay
            connection.execute(tables.replays.update().where(this).values(next_offset=offset))
            connection.execute(
                tables.replays.delete().where(this, tables.replays.c.until_offset <= offset)
            )
