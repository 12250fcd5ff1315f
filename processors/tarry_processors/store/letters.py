"""The outbox that keeps the DLQ topic in step with the dead rows."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import bindparam, select

from tarry.records import DeadLetter, event_id_of
from tarry_processors.scheduling.rows import Run
from tarry_processors.store import tables
from tarry_processors.store.database import Store
from tarry_processors.store.dialects import as_json
from tarry_processors.store.exchange import RUN_COLUMNS
from tarry_processors.store.registry import Registered

_PAGE = 500
_PAGE_SIZE = 8 << 20


class Pending(NamedTuple):
    key: str
    partition: int
    revision: int
    # None if the row is dead no longer, and its record needs a tombstone.
    letter: DeadLetter | None


def letter_for(registered: Registered, row: Run, record: bytes) -> DeadLetter:
    return DeadLetter(
        automation=registered.name,
        owner=registered.owner,
        source=row.source,
        id=event_id_of(row.key),
        cause=row.cause or "error",
        error=row.error or "",
        traceback=row.traceback or "",
        attempts=row.attempts,
        died_at=row.ran_at or row.received_at,
        record=record,
    )


class Outbox:
    def __init__(self, store: Store, registered: Registered) -> None:
        self._store = store
        self._registered = registered

    def pending(self, partitions: Collection[int]) -> list[Pending]:
        letters, runs, bodies = tables.letters, tables.runs, tables.bodies
        own, sql = self._registered.id, self._store.dialect
        page = select(letters.c.key, letters.c.partition, letters.c.revision).where(
            letters.c.automation == own, letters.c.partition.in_(partitions)
        )
        rows = select(*RUN_COLUMNS).where(runs.c.automation == own, sql.one_of(runs.c.key, "keys"))
        records = select(bodies.c.key, bodies.c.record).where(
            bodies.c.automation == own, sql.one_of(bodies.c.key, "keys")
        )
        with self._store.transaction(worker=True, writes=False) as connection:
            entries = {entry.key: entry for entry in connection.execute(page.limit(_PAGE))}
            if not entries:
                return []
            dead, size = {}, 0
            for fields in connection.execute(rows, {"keys": as_json(list(entries))}):
                row = Run(*fields)
                if row.status == "dead" and size >= _PAGE_SIZE:
                    del entries[row.key]
                elif row.status == "dead":
                    dead[row.key] = row
                    size += row.stored
            kept = dict(connection.execute(records, {"keys": as_json(list(dead))}).all())
        found = {k: letter_for(self._registered, row, kept.get(k, b"")) for k, row in dead.items()}
        return [Pending(key, e.partition, e.revision, found.get(key)) for key, e in entries.items()]

    def published(self, done: list[Pending]) -> None:
        """An entry whose row has changed again meanwhile stays, and is published again."""
        letters = tables.letters
        delete = letters.delete().where(
            letters.c.automation == self._registered.id,
            letters.c.revision == bindparam("seen"),
            self._store.dialect.one_of(letters.c.key, "keys"),
        )
        keys: dict[int, list[str]] = {}
        for entry in done:
            keys.setdefault(entry.revision, []).append(entry.key)
        with self._store.transaction(worker=True) as connection:
            connection.execute(delete, [{"seen": r, "keys": as_json(k)} for r, k in keys.items()])

    def publish_again(self, entries: list[Pending]) -> None:
        """For a worker that has lost their partition: its write may have overtaken a newer one."""
        letters = tables.letters
        insert = self._store.dialect.insert(letters)
        again = insert.on_conflict_do_update(
            index_elements=list(letters.primary_key), set_={"revision": letters.c.revision - 1}
        )
        own = {"automation": self._registered.id, "revision": -1}
        with self._store.transaction(worker=True) as connection:
            connection.execute(
                again, [own | {"key": e.key, "partition": e.partition} for e in entries]
            )
