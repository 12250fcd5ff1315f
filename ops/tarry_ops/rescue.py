"""Moves waiting events into the store, since after a loss no timer can be trusted to wake them."""

import time
from collections.abc import Iterator

from sqlalchemy import Connection, select

from tarry.buckets import BUCKETS
from tarry.topics import RETRY_PARTITIONS
from tarry_ops.operations import Deployment
from tarry_processors.store import tables
from tarry_processors.store.registry import Registered

_runs = tables.runs.c
_LOST = "Kafka lost this event before it ran. Have the sender send it again under a new ID."


class Rescue:
    """An event of which Kafka has no copy left is dead, so that the next of its entity can run."""

    def __init__(
        self, deployment: Deployment, automation: Registered, *, log_replaced: bool
    ) -> None:
        self._deployment = deployment
        self._automation = automation
        query = select(_runs.key, _runs.partition, _runs.log_offset, _runs.stored)
        own = _runs.line.is_not(None), _runs.automation == automation.id
        rows = deployment.read(query.where(*own))
        self._partitions = {row.key: row.partition for row in rows if not row.stored}
        self._log_offsets: dict[int, int] = {}
        for row in rows:
            if not row.stored:
                at = 0 if log_replaced else row.log_offset or 0
                self._log_offsets[row.partition] = min(at, self._log_offsets.get(row.partition, at))
        self.open = len(rows)
        self.found = sum(1 for _ in self._copies())
        self.lost = len(self._partitions) - self.found

    def carry_out(self, connection: Connection) -> None:
        lost = dict(self._partitions)
        for key, body in self._copies():  # read again, so that they need not fit in memory
            self._store(connection, key, body)
            del lost[key]
        dead = {"status": "dead", "line": None, "cause": "lost", "error": _LOST, "running": False}
        letter = self._deployment.store.dialect.insert(tables.letters).on_conflict_do_nothing()
        for key, partition in lost.items():
            self._store(connection, key, b"", **dead, ran_at=time.time())
            values = {"automation": self._automation.id, "partition": partition, "revision": 0}
            connection.execute(letter.values(key=key, **values))

    def _copies(self) -> Iterator[tuple[str, bytes]]:
        """The topics are searched in the direction that events travel, so none slips by."""
        deployment, wanted = self._deployment, {key.encode() for key in self._partitions}
        topics, log = deployment.topics, deployment.topics.events
        route = {
            log: deployment.partitions,
            **dict.fromkeys(map(topics.retry, reversed(BUCKETS)), range(RETRY_PARTITIONS)),
            topics.due(self._automation.first_name): deployment.partitions,
        }
        for topic, partitions in route.items():
            ranges = deployment.ranges(topic, partitions) if wanted else {}
            if topic == log and wanted:
                starts = self._log_offsets.items()
                ranges = {n: range(max(at, ranges[n].start), ranges[n].stop) for n, at in starts}
            for record in deployment.records.read(topic, ranges):
                if record.key() in wanted and record.value():
                    wanted.remove(record.key())
                    yield record.key().decode(), record.value()

    def _store(self, connection: Connection, key: str, body: bytes, **changes: object) -> None:
        id = self._automation.id
        insert = self._deployment.store.dialect.insert(tables.bodies).on_conflict_do_nothing()
        connection.execute(insert.values(key=key, automation=id, record=body))
        row = tables.runs.update().where(_runs.key == key, _runs.automation == id)
        connection.execute(row.values(stored=len(body) or 1, **changes))
