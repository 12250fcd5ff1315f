"""The store and the Kafka namespace that operations work on."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Executable, Text, event, literal, select

from tarry.automations import glob_matcher
from tarry.config import Settings
from tarry.errors import TarryError
from tarry.kafka.cluster import Cluster
from tarry.records import Envelope
from tarry_ops.operations.records import Records
from tarry_ops.operations.strays import Strays
from tarry_processors.store import registry, tables
from tarry_processors.store.database import open_store
from tarry_processors.store.dialects import as_json
from tarry_processors.store.registry import Registered

# A worker renews its leases every second. This leaves room for load and for clocks that differ.
SILENT_AFTER = 10.0


class Deployment:
    """Connects on first use, and keeps its connections until it is closed."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = open_store(settings)
        if self.store.dialect.is_postgres:
            event.listen(self.store.engine, "connect", _without_jit)
        self.cluster = Cluster(settings)
        self.topics = self.cluster.topics
        self.partitions = range(settings.kafka.partitions)
        self.records = Records(settings, self.cluster)
        self.strays = Strays(self.cluster, self.records)
        self._verified = False

    def close(self) -> None:
        self.records.close()
        self.store.close()

    def read(self, query: Executable) -> Sequence[Any]:
        with self.store.transaction(writes=False) as connection:
            return connection.execute(query).all()

    def among(self, column: ColumnElement[Any], values: Iterable[str]) -> ColumnElement[bool]:
        """Like IN, for any number of values."""
        return self.store.dialect.one_of(column, literal(as_json(list(values)), Text))

    def automations(self, names: Iterable[str] = ()) -> dict[int, Registered]:
        """By ID: these, or else all, retired ones too."""
        if not self._verified:
            self.store.verify(self.settings)
            self._verified = True
        known = {automation.name: automation for automation in registry.all_registered(self.store)}
        if unknown := set(names).difference(known):
            raise TarryError(
                f"There is no automation {min(unknown)!r}. There are: "
                f"{', '.join(known) or 'none; run `tarry setup`'}."
            )
        return {known[name].id: known[name] for name in names or known}

    def active(self, names: Iterable[str] = ()) -> dict[int, Registered]:
        """The same, for changes, which only an automation's worker can make."""
        found = self.automations(names)
        if names and (retired := [a.name for a in found.values() if a.retired]):
            raise TarryError(f"{retired[0]!r} is retired. Declare it again and run `tarry setup`.")
        return {id: automation for id, automation in found.items() if not automation.retired}

    def automation(self, name: str) -> Registered:
        return self.active([name]).popitem()[1]

    def leases(self) -> dict[int, dict[int, Any]]:
        """The rows of tarry_partitions, by automation and partition."""
        found: dict[int, dict[int, Any]] = defaultdict(dict)
        for lease in self.read(select(tables.partitions)):
            found[lease.automation][lease.partition] = lease
        return found

    def log_ranges(self) -> dict[int, range]:
        """The offsets that the log holds now."""
        return self.ranges(self.topics.events, self.partitions)

    def ranges(self, topic: str, partitions: range) -> dict[int, range]:
        first = self.cluster.first_offsets(topic, partitions)
        ends = self.cluster.end_offsets(topic, partitions)
        return {partition: range(first[partition], end) for partition, end in ends.items()}

    def offsets_since(self, topic: str, partitions: Iterable[int], at: float) -> dict[int, int]:
        """In each partition, everything before this offset was written before the time."""
        ends = self.cluster.end_offsets(topic, partitions)
        found = self.cluster.offsets_at(topic, ends, max(at, 0.0))
        return {p: ends[p] if offset < 0 else offset for p, offset in found.items()}

    def forgotten(self, keys: Iterable[str]) -> set[str]:
        key = tables.forgotten.c.key
        return {found for (found,) in self.read(select(key).where(self.among(key, keys)))}


def _without_jit(connection: Any, _record: object) -> None:
    """Compiling takes longer than any of these queries."""
    connection.execute("SET jit = off")
    connection.commit()


def is_attended(lease: Any) -> bool:
    """Whether a live worker owns the partition."""
    return lease.holder is not None and (lease.seen_at or 0.0) > time.time() - SILENT_AFTER


def concerns(automation: Registered, envelope: Envelope) -> bool:
    """By source and type. Only a worker can ask `when`."""
    options = automation.options
    return envelope.source in options["sources"] and glob_matcher(tuple(options["types"]))(
        envelope.type
    )


def due_at(automation: Registered, envelope: Envelope) -> float:
    """The earliest that an event without a row could run."""
    options, received_at = automation.options, envelope.received_at
    if grace := options["grace"]:
        return max(received_at, min(envelope.created_at or received_at, received_at) + float(grace))
    return received_at + float(options["quiet"] or 0.0)


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)
