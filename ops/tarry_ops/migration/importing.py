"""`tarry import`: puts history in the log, as processed or to be run."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka import KafkaError, Message
from msgspec import Struct, structs
from sqlalchemy import select

from tarry.errors import TarryError
from tarry.event import Event
from tarry.kafka.clients import new_producer
from tarry.kafka.cluster import KafkaUnavailable
from tarry.records import IMPORT_HEADER, event_key, event_record, partition_of
from tarry_ops.migration.history_file import HistoryFile
from tarry_ops.migration.lines import batches
from tarry_ops.operations import audit
from tarry_ops.operations.deployment import Deployment
from tarry_processors.scheduling.rows import Run
from tarry_processors.store import registry, tables
from tarry_processors.store.dialects import as_json

# The code version of the rows that an import makes.
IMPORTED = "import"

_runs = tables.runs


class Plan(Struct):
    events: dict[str, int]
    # The automations that read those sources.
    automations: list[str]
    notes: dict[str, int]

    @property
    def total(self) -> int:
        return sum(self.events.values())


class Imported(Struct):
    written: int = 0
    # Repeats within the file, and events that Tarry has already or was told to forget.
    known: int = 0


class Import:
    """Safe to repeat, to interrupt, and to run beside workers.

    Rows are committed before their events reach the log. A worker asks the store about every
    event that it reads, so it finds each of these settled.
    """

    def __init__(self, deployment: Deployment, file: HistoryFile, *, run: bool) -> None:
        self._deployment = deployment
        self._store = deployment.store
        self._topic = deployment.topics.events
        self._partitions = len(deployment.partitions)
        self._producer = new_producer(deployment.settings, {"linger.ms": 20, "log_level": 0})
        self._file = file
        self._run = run

    def plan(self) -> Plan:
        """Reads the whole file, so that a bad line stops the import before anything is written."""
        if self._file.path.exists() and not self._file.path.is_file():
            raise TarryError(f"{self._file.path} is not a file. An import reads it twice: save it.")
        readers = self._readers()
        self._deployment.cluster.require(self._topic)
        counts = Counter(event.source for event in self._file.events())
        if unread := counts.keys() - readers.keys():
            raise TarryError(
                f"No registered automation reads the source {min(unread)!r}, and one that is added "
                "later would neither run these events nor know them as processed. Write it and "
                "run `tarry setup` first."
            )
        names = {reader.name for source in counts for reader in readers[source]}
        return Plan(dict(counts), sorted(names), dict(self._file.notes))

    def perform(self, plan: Plan, who: str, advance: Callable[[int], None]) -> Imported:
        result = Imported()
        detail = f"{plan.total} events of {self._file.path.name}"
        with self._store.transaction() as connection:
            fate = "to be run" if self._run else "as processed"
            audit.record(connection, who, "import", plan.automations, f"{detail}, {fate}")
        # A recording may have grown since the plan was shown.
        planned = itertools.islice(self._file.events(), plan.total)
        for batch in batches(planned, lambda event: len(event.body)):
            events: dict[str, Event] = {}
            for event in batch:
                events.setdefault(event_key(event.source, event.id), event)
            for key in self._deployment.forgotten(events):
                del events[key]
            known = self._known(events)
            if not self._run:
                self._mark(events, known)
            offsets = self._produce([event for key, event in events.items() if key not in known])
            if not self._run:
                self._locate(offsets)
            result.written += len(offsets)
            result.known += len(batch) - len(offsets)
            advance(len(batch))
        return result

    def _readers(self) -> dict[str, list[registry.Registered]]:
        readers: dict[str, list[registry.Registered]] = {}
        for automation in self._deployment.active().values():
            for source in automation.options["sources"]:
                readers.setdefault(source, []).append(automation)
        return readers

    def _known(self, keys: Iterable[str]) -> dict[str, dict[str, Any]]:
        """Where the log has each event already. A second copy would replace it in compaction."""
        place = (_runs.c.partition, _runs.c.entity, _runs.c.log_offset, _runs.c.last_offset)
        query = select(_runs.c.key, _runs.c.version, *place)
        found = self._deployment.read(query.where(self._deployment.among(_runs.c.key, keys)))
        # An import that was cut off has left rows whose events are not in the log.
        rows = [row for row in found if row.log_offset is not None or row.version != IMPORTED]
        if self._run and {row.key for row in found} - {row.key for row in rows}:
            raise TarryError(
                "An earlier import marked some of these events as processed, and was cut off. "
                "Repeat it without --run, then use `tarry replay --force --code-version import`."
            )
        return {row.key: {c.name: getattr(row, c.name) for c in place} for row in rows}

    def _mark(self, events: dict[str, Event], known: dict[str, dict[str, Any]]) -> None:
        # Whatever their `types`: a worker may be running code with wider ones than are registered.
        readers, rows = self._readers(), []
        for key, event in events.items():
            partition = partition_of(event.source, event.entity, self._partitions)
            at = event.received_micros / 1e6
            run = Run(key, partition, event.source, event.type, event.entity, "processed", at, at)
            row = structs.asdict(run) | {"version": IMPORTED} | known.get(key, {})
            rows += [row | {"automation": reader.id} for reader in readers.get(event.source, ())]
        if rows:
            with self._store.transaction() as connection:
                connection.execute(self._store.dialect.insert(_runs).on_conflict_do_nothing(), rows)

    def _produce(self, events: list[Event]) -> dict[str, int | None]:
        """Returns their offsets, once Kafka has them all."""
        offsets: dict[str, int | None] = {}
        errors: list[KafkaError] = []

        def report(error: KafkaError | None, message: Message | None) -> None:
            if error is not None:
                errors.append(error)
            elif message is not None:
                offsets[(message.key() or b"").decode()] = message.offset()

        for event in events:
            record = event_record(event, self._topic, self._partitions)
            record.headers.append((IMPORT_HEADER, b"1"))
            report(record.produce(self._producer, report), None)
        while self._producer.flush(0.5):  # in short waits, which Ctrl-C can end
            pass
        if errors:
            raise KafkaUnavailable(
                f"Kafka did not take the events: {errors[0].str()}. Once it is back, run the same "
                "import again: no event will run twice."
            )
        return offsets

    def _locate(self, offsets: dict[str, int | None]) -> None:
        """Tell the rows where their events are, for replays and for counting duplicates."""
        batch = self._store.dialect.records("batch", [_runs.c.key, _runs.c.log_offset])
        update = _runs.update().where(
            _runs.c.key == batch.c.key, _runs.c.version == IMPORTED, _runs.c.log_offset.is_(None)
        )
        places = [{"key": key, "log_offset": offset} for key, offset in offsets.items()]
        with self._store.transaction(worker=True) as connection:
            connection.execute(
                update.values(log_offset=batch.c.log_offset), {"batch": as_json(places)}
            )
