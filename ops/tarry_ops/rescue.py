"""Finds waiting events that nothing would wake, because Kafka has lost their timers."""

import time
from collections.abc import Mapping

from sqlalchemy import Connection, select

from tarry.buckets import BUCKETS
from tarry.topics import RETRY_PARTITIONS
from tarry_ops.operations import Deployment
from tarry_processors.store import tables
from tarry_processors.store.registry import Registered

_runs = tables.runs.c
_LOST = "Kafka lost this event before it ran. Have the sender send it again under a new ID."


class Rescue:
    """Each gets its body from the log. One that the log lacks too is dead, to free its entity."""

    def __init__(
        self,
        deployment: Deployment,
        automation: Registered,
        unread_timers: Mapping[int, range],
        *,
        log_replaced: bool,
    ) -> None:
        self._deployment = deployment
        self._id = automation.id
        query = select(_runs.key, _runs.partition, _runs.log_offset, _runs.stored)
        rows = deployment.read(query.where(_runs.line.is_not(None), _runs.automation == self._id))
        self.open = len(rows)
        # The partition of each event that is lost, and the log offset of each that is not.
        self.lost = {row.key: row.partition for row in rows if not row.stored}
        self.found: dict[str, int] = {}
        self._sources: dict[int, range] = {}
        if self.lost:
            self._drop_those_with_timers(
                deployment.topics.due(automation.first_name), unread_timers
            )
        log = deployment.log_ranges()
        for row in rows:
            if row.key in self.lost:
                held = log[row.partition]
                start = max(held.start, 0 if log_replaced else row.log_offset or 0)
                known = self._sources.get(row.partition, held[len(held) :])
                self._sources[row.partition] = range(min(known.start, start), held.stop)
        for entry in deployment.records.events(self._sources):
            if self.lost.get(entry.envelope.key) == entry.partition:
                del self.lost[entry.envelope.key]
                self.found[entry.envelope.key] = entry.offset

    def carry_out(self, connection: Connection) -> None:
        # Read again, so that the bodies need not all fit in memory.
        for entry in self._deployment.records.events(self._sources):
            if self.found.get(entry.envelope.key) == entry.offset:
                self._store(connection, entry.envelope.key, entry.value)
        dead = {"status": "dead", "line": None, "cause": "lost", "error": _LOST}
        letter = self._deployment.store.dialect.insert(tables.letters).on_conflict_do_nothing()
        for key, partition in self.lost.items():
            self._store(connection, key, b"", **dead, running=False, ran_at=time.time())
            connection.execute(
                letter.values(key=key, automation=self._id, partition=partition, revision=0)
            )

    def _drop_those_with_timers(self, due_topic: str, unread: Mapping[int, range]) -> None:
        """In the direction that timers travel. One that slips by is merely rescued as well."""
        deployment, bound_for = self._deployment, ("to", due_topic.encode())
        for topic in (*map(deployment.topics.retry, reversed(BUCKETS)), due_topic):
            if topic == due_topic:
                ends = deployment.cluster.end_offsets(topic, unread)
                ranges = {n: range(unread[n].start, end) for n, end in ends.items()}
            else:
                ranges = deployment.ranges(topic, range(RETRY_PARTITIONS))
            for timer in deployment.records.read(topic, ranges):
                if bound_for in (timer.headers() or ()):
                    self.lost.pop((timer.key() or b"").decode(errors="replace"), None)

    def _store(self, connection: Connection, key: str, body: bytes, **changes: object) -> None:
        insert = self._deployment.store.dialect.insert(tables.bodies).on_conflict_do_nothing()
        connection.execute(insert.values(key=key, automation=self._id, record=body))
        row = tables.runs.update().where(_runs.key == key, _runs.automation == self._id)
        connection.execute(row.values(stored=len(body) or 1, **changes))
