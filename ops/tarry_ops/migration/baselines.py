"""What a shadow run is compared with: a recording, or what the live version left in the store."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Table, select

from tarry.automations import Automation, glob_matcher
from tarry.config import Settings
from tarry.effects.host import Step
from tarry.recorder.deliveries import is_accepted
from tarry.records import Envelope, event_key
from tarry_ops.migration.effects import Baseline, of_recorded, of_steps
from tarry_ops.migration.importing import IMPORTED
from tarry_ops.migration.lines import read_recording
from tarry_ops.operations.deployment import Deployment
from tarry_ops.operations.records import Entry
from tarry_processors.store import registry, tables
from tarry_processors.store.dialects import as_json


class Recording:
    """For each event, the calls of the first delivery that the old handler accepted."""

    def __init__(
        self,
        settings: Settings,
        automation: Automation,
        declared: Sequence[Automation],
        path: Path,
        scratch: sqlite3.Connection,
    ) -> None:
        self._wanted = glob_matcher(automation.types)
        self._declared = declared
        self._scratch = scratch
        scratch.execute("CREATE TABLE recorded (key TEXT PRIMARY KEY, at REAL, baseline BLOB)")
        for delivery in read_recording(settings, path):
            # In a batch, no call can be told to belong to one event.
            if is_accepted(delivery.status) and len(delivery.ids) == 1:
                key = event_key(delivery.source, delivery.ids[0])
                baseline = msgspec.json.encode(Baseline(key, of_recorded(delivery.calls)))
                scratch.execute(
                    "INSERT INTO recorded VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE "
                    "SET at = excluded.at, baseline = excluded.baseline WHERE excluded.at < at",
                    (key, delivery.received_at.timestamp(), baseline),
                )

    def baselines(self, events: Sequence[Entry]) -> dict[str, bytes]:
        envelopes = [event.envelope for event in events]
        # Another type is another automation's business, unless the new code has forgotten it.
        unclaimed = self._recorded([e.key for e in envelopes if not self._is_claimed(e)])
        return self._recorded([e.key for e in envelopes if self._wanted(e.type)]) | {
            key: baseline
            for key, baseline in unclaimed.items()
            if msgspec.json.decode(baseline, type=Baseline).effects
        }

    def _is_claimed(self, event: Envelope) -> bool:
        return any(
            event.source in automation.sources and glob_matcher(automation.types)(event.type)
            for automation in self._declared
        )

    def _recorded(self, keys: list[str]) -> dict[str, bytes]:
        query = "SELECT key, baseline FROM recorded WHERE key IN (SELECT value FROM json_each(?))"
        return dict(self._scratch.execute(query, [as_json(keys)]))


class LiveVersion:
    """Only reads. Events that are waiting, dead, cancelled or imported have no baseline."""

    def __init__(self, deployment: Deployment, automation: Automation) -> None:
        self._deployment = deployment
        self._wanted = glob_matcher(automation.types)
        registered = registry.find(deployment.store, automation)
        self._id = registered.id if registered else None
        # What it has read of the log. Taken before any row is, so that none of these lacks its row.
        self._read: dict[int, range] = {}
        if self._id is not None:
            automations = tables.automations.c
            since = select(automations.registered_at).where(automations.id == self._id)
            [(registered_at,)] = deployment.read(since)
            log, leases = deployment.topics.events, deployment.leases()[self._id]
            starts = deployment.offsets_since(log, deployment.partitions, registered_at)
            self._read = {p: range(start, leases[p].log_offset) for p, start in starts.items()}

    def baselines(self, events: Sequence[Entry]) -> dict[str, bytes]:
        rows = {row.key: row for row in self._own(tables.runs, [e.envelope.key for e in events])}
        steps: dict[str, dict[str, Step]] = defaultdict(dict)
        for step in self._own(tables.steps, [row.burst or key for key, row in rows.items()]):
            steps[step.key][step.name] = Step(*(getattr(step, name) for name in Step._fields))
        found = {}
        for event in events:
            key = event.envelope.key
            if (row := rows.get(key)) is None:
                if self._wanted(event.envelope.type) and self._passed_over(event):
                    found[key] = Baseline("")
            elif row.status == "processed" and row.version != IMPORTED:
                found[key] = Baseline(row.burst or key, of_steps(steps[row.burst or key]))
        return {key: msgspec.json.encode(baseline) for key, baseline in found.items()}

    def _passed_over(self, event: Entry) -> bool:
        """Whether the live version could have run it. Where there is none, all is new."""
        return self._id is None or event.offset in self._read[event.partition]

    def _own(self, table: Table, keys: list[str]) -> Sequence[Any]:
        wanted = self._deployment.among(table.c.key, keys)
        return self._deployment.read(select(table).where(table.c.automation == self._id, wanted))
