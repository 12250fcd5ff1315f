"""The part of the log that a shadow run needs, copied to a scratch database and put in order.

Imported events stand in the log behind newer ones, and each partition has its own order.
"""

import itertools
import math
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from tarry.automations import Automation, glob_matcher
from tarry.event import Event
from tarry_ops.migration.baselines import LiveVersion, Recording
from tarry_ops.migration.effects import Baseline
from tarry_ops.migration.lines import batches
from tarry_ops.operations.deployment import Deployment
from tarry_ops.operations.records import Entry
from tarry_ops.operations.selection import Selection
from tarry_schemas import DecodeError

# Events in the order of their receipt, with all those of each of their entities.
Chapter = Iterator[tuple[Event, Baseline | None]]

_CHAPTER = 10_000


class History:
    def __init__(
        self,
        automation: Automation,
        scratch: sqlite3.Connection,
        against: Recording | LiveVersion,
        selection: Selection,
    ) -> None:
        self._automation = automation
        self._run = scratch.execute
        self._against = against
        self._selected = selection.envelope_test()
        self._wanted = glob_matcher(automation.types)
        # The number of events to play.
        self.size = 0
        # Selected events of the automation's types that have nothing to be compared with.
        self.without_baseline = 0
        self._run(
            "CREATE TABLE history "
            "(key TEXT PRIMARY KEY, line INT, at REAL, lacks INT, selected INT, baseline BLOB,"
            " value BLOB)"
        )

    def load(self, deployment: Deployment, limit: int | None) -> None:
        """With a limit, only the newest events are compared."""
        log = deployment.records.events(deployment.log_ranges())
        own = (event for event in log if event.envelope.source in self._automation.sources)
        for batch in batches(own, lambda event: len(event.value)):
            forgotten = deployment.forgotten(event.envelope.key for event in batch)
            self._keep([event for event in batch if event.envelope.key not in forgotten])

        [self.without_baseline] = self._run("SELECT count(*) FROM history WHERE lacks").fetchone()
        if limit is not None:
            older = "SELECT key FROM history WHERE selected ORDER BY at DESC LIMIT -1 OFFSET ?"
            self._run(f"UPDATE history SET selected = 0 WHERE key IN ({older})", [limit])
        # An entity's other events still decide when it is quiet.
        unit = "line" if self._automation.quiet else "key"
        needed = f"SELECT {unit} FROM history WHERE selected"
        self._run(f"DELETE FROM history WHERE {unit} NOT IN ({needed})")
        [self.size] = self._run("SELECT count(*) FROM history").fetchone()

    def chapters(self) -> Iterator[Chapter]:
        query = "SELECT line % ? AS chapter, rowid FROM history ORDER BY chapter, at, rowid"
        rows = self._run(query, [math.ceil(self.size / _CHAPTER)])
        for _, chapter in itertools.groupby(rows, key=lambda row: row[0]):
            yield self._events(rowid for _, rowid in chapter)

    def _events(self, rowids: Iterator[int]) -> Chapter:
        query = "SELECT value, selected, baseline FROM history WHERE rowid = ?"
        for rowid in rowids:
            value, selected, baseline = self._run(query, [rowid]).fetchone()
            if baseline is not None:
                baseline = msgspec.json.decode(baseline, type=Baseline)
                baseline.selected = bool(selected)
            with suppress(DecodeError):  # no version can run it
                yield Event.decode(value), baseline

    def _keep(self, events: list[Entry]) -> None:
        selected = [event for event in events if self._selected(event.envelope)]
        needed = events if self._automation.quiet else selected
        baselines = self._against.baselines(needed) if needed else {}
        chosen = {event.envelope.key for event in selected} & baselines.keys()
        lacking = {e.envelope.key for e in selected if self._wanted(e.envelope.type)} - {*baselines}
        for _, _, envelope, value, _ in events:
            key, baseline = envelope.key, baselines.get(envelope.key)
            line = zlib.crc32(f"{envelope.source}/{envelope.entity}".encode())
            kept = value if baseline or self._automation.quiet else None
            # The first copy is the event, as it is for a worker.
            self._run(
                "INSERT OR IGNORE INTO history VALUES (?, ?, ?, ?, ?, ?, ?)",
                (key, line, envelope.received_at, key in lacking, key in chosen, baseline, kept),
            )
