"""`tarry setup --accept-loss`: makes the store and Kafka agree again after one has lost data."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from confluent_kafka import ConsumerGroupState, KafkaException, TopicPartition
from msgspec import Struct
from sqlalchemy import Connection, func, select

from tarry.automations import Automation
from tarry.errors import TarryError
from tarry.event import Event
from tarry.kafka.clients import new_consumer
from tarry.kafka.cluster import TIMEOUT
from tarry.kafka.provision import create_missing, due_topic, shared_topics
from tarry.modules import load_user_code
from tarry.records import Record, event_record
from tarry_ops.operations import Deployment, audit
from tarry_ops.rescue import Rescue
from tarry_processors import continuity
from tarry_processors.markers import Seen, Witness, marker, mismatch
from tarry_processors.registration import stranded_by_removed_sources
from tarry_processors.store import registry, tables
from tarry_processors.store.registry import Origin
from tarry_schemas import DecodeError

_runs = tables.runs.c
# A worker that has just stopped stays in its group until its session times out.
_LEAVING = 15.0
# The broker's clock stamps the log, and ingest's clock the event.
_CLOCK_SLACK = 600.0


class Report(Struct):
    """What was found, and what going on will cost. No automation means all of them."""

    automation: str | None
    found: list[str]
    consequences: list[str]

    def lines(self) -> list[str]:
        heading = f"{self.automation or 'All automations'}: {' '.join(self.found)}"
        return [heading, *(f"  {consequence}" for consequence in self.consequences)]


class Recovery:
    """Making one creates missing tables and topics, as setup does, and changes nothing else."""

    def __init__(self, deployment: Deployment, *, repeat: bool) -> None:
        """With `repeat`, events that the store has forgotten run again rather than be skipped."""
        settings, cluster, store = deployment.settings, deployment.cluster, deployment.store
        automations = load_user_code(settings).automations
        store.migrate(settings)
        create_missing(cluster, settings, shared_topics(settings))
        _await_stopped(deployment, automations)
        self._deployment = deployment
        self._pins = continuity.read_pins(store)
        self._retry_ids = continuity.retry_topic_ids(cluster)
        lost = [t for t, id in self._pins.retry_topic_ids.items() if self._retry_ids[t] != id]
        repairs = [_Repair(deployment, a, lost, repeat=repeat) for a in automations]
        self._repairs = [repair for repair in repairs if repair.report.found]
        if any(repair.log_replaced for repair in self._repairs):
            self._pins = self._pins._replace(copied_to={})
        self._misplaced = continuity.misplaced(cluster, self._pins)

        self.reports = [repair.report for repair in self._repairs]
        if lost and not self._repairs:
            self.reports.append(Report(None, [_deleted(topic) for topic in lost], []))
        if self._misplaced:
            count = sum(map(len, self._misplaced.values()))
            found = f"Partitions that were added to {cluster.topics.events} hold {count} records."
            moved = "Their events join the end of the log, behind later events of their entities."
            self.reports.append(Report(None, [found], [moved]))

    def carry_out(self, who: str) -> None:
        """If it is cut short, running it again finishes the job."""
        deployment = self._deployment
        for repair in self._repairs:
            repair.carry_out(who)
        deployment.records.write(self._rehomed())
        copied = self._pins.copied_to | {str(n): at.stop for n, at in self._misplaced.items()}
        pins = tables.identity.update().values(retry_topic_ids=self._retry_ids, copied_to=copied)
        with deployment.store.transaction() as connection:
            connection.execute(pins)

    def _rehomed(self) -> Iterator[Record]:
        deployment = self._deployment
        for entry in deployment.records.events(self._misplaced):
            with suppress(DecodeError):
                event = Event.decode(entry.value)
                yield event_record(event, deployment.topics.events, self._pins.partitions)


class _Repair:
    """Where one automation goes on from."""

    def __init__(
        self, deployment: Deployment, automation: Automation, lost: list[str], *, repeat: bool
    ) -> None:
        settings, cluster, store = deployment.settings, deployment.cluster, deployment.store
        self._deployment, self._automation, self._repeat = deployment, automation, repeat
        self._store_id = store.verify(settings)
        self._known = known = registry.find(store, automation)
        self._leases = {} if known is None else deployment.leases()[known.id]
        self._first_name = known.first_name if known else _first_name(deployment, automation)
        self.report = Report(automation.name, [], [])
        self.log_replaced = self._forgetful = False
        if known is not None and known.retired:
            return

        due = due_topic(settings, self._first_name)
        create_missing(cluster, settings, [due])
        self._log_id = cluster.require(cluster.topics.events).id
        self._due_topic, self._due_id = due.name, cluster.require(due.name).id
        self._log, self._due = (
            deployment.log_ranges(),
            deployment.ranges(due.name, deployment.partitions),
        )
        seen = Witness(cluster, automation.name, self._first_name).seen(deployment.partitions)
        places = {number: self._place(number, found) for number, found in seen.items()}
        self._log_offsets = {number: log for number, (log, _) in places.items()}
        self._due_offsets = {number: due for number, (_, due) in places.items()}
        if known is not None:
            self.report.found += map(_deleted, lost)
            if count := stranded_by_removed_sources(settings, cluster, store, known):
                self._find("A source was removed.", f"Skipped: its {count} unread events.")
        self._rescue = None
        if known is not None and self.report.found:
            self._rescue = Rescue(deployment, known, log_replaced=self.log_replaced)
        if self.report.found:
            self.report.consequences += self._costs()

    def carry_out(self, who: str) -> None:
        deployment, automation, store = self._deployment, self._automation, self._deployment.store
        origin = Origin(self._log_id, self._due_id, self._log_offsets, self._due_offsets)
        first = replace(automation, name=self._first_name)
        known = self._known or registry.add(store, first, origin, time.time())
        with store.transaction() as connection:
            registry.place(store, connection, known.id, origin)
            self._forget_positions(connection, known.id)
            if self._rescue is not None:
                self._rescue.carry_out(connection)
            detail = " ".join([*self.report.found, *self.report.consequences])
            audit.record(connection, who, "accepted a loss", [automation.name], detail)
        registry.update(store, known, automation)
        leases, topics = deployment.leases()[known.id], deployment.topics
        marks = {n: marker(self._store_id, lease.revision) for n, lease in leases.items()}
        self._mark(topics.group(automation.name), topics.events, self._log_offsets, marks)
        self._mark(topics.due_group(self._first_name), self._due_topic, self._due_offsets, marks)

    def _place(self, number: int, seen: Seen) -> tuple[int, int]:
        """The offsets in the log and in the due topic."""
        lease, log, due = self._leases.get(number), self._log[number], self._due[number]
        log_offset, due_offset = log.start, due.start
        if lease is not None and lease.log_topic_id == self._log_id:
            log_offset = lease.log_offset
        elif lease is not None:
            self.log_replaced = True
            self._find(_deleted(self._deployment.topics.events), "Lost: events not yet read.")
        if lease is not None and lease.due_topic_id == self._due_id:
            due_offset = lease.due_offset
        elif lease is not None:
            self._find(_deleted(self._due_topic))

        finding = mismatch(seen, self._store_id, lease.revision if lease else 0)
        if finding is not None:
            self._forgetful = True
            self._find(finding.capitalize())
            due_offset = max(due_offset, seen.due.offset if seen.due else 0)
        if seen.log is not None and (seen.is_reset or (finding and not self._repeat)):
            log_offset = seen.log.offset

        if log_offset > log.stop:
            log_offset = self._before_the_loss(number)
            self._find("Kafka has lost records of the log.", "Lost: events not yet read.")
        if due_offset > due.stop:
            due_offset = due.start
            self._find(f"Kafka has lost records of {self._due_topic}.")
        return max(log_offset, log.start), max(due_offset, due.start)

    def _before_the_loss(self, number: int) -> int:
        """New events reuse the lost offsets, so go back by time. The rows prevent repeats."""
        deployment, since = self._deployment, 0.0
        if self._known is not None:
            own = _runs.automation == self._known.id, _runs.partition == number
            [(latest,)] = deployment.read(select(func.max(_runs.received_at)).where(*own))
            c = tables.automations.c
            [(since,)] = deployment.read(select(c.registered_at).where(c.id == self._known.id))
            since = max(since, (latest or 0.0) - _CLOCK_SLACK)
        return deployment.offsets_since(deployment.topics.events, [number], since)[number]

    def _costs(self) -> Iterator[str]:
        if self._forgetful:
            stored = {n: lease.log_offset for n, lease in self._leases.items()}
            start = {n: max(stored.get(n, 0), held.start) for n, held in self._log.items()}
            passed = sum(max(0, at - start[n]) for n, at in self._log_offsets.items())
            unread = sum(self._log[n].stop - at for n, at in self._log_offsets.items())
            if self._repeat:
                yield f"Repeated: whatever has already run of the log's last {unread} records."
            else:
                yield (
                    f"Skipped: {passed} records of the log that were read, of which the store "
                    "knows nothing. Most have run, but events that were dead or queued behind "
                    "another never will. With --repeat all of them run again."
                )
                yield (
                    "Kept: any of those that wait on a timer, even if cancelled since. One that "
                    "had begun its effects goes to the DLQ as uncertain, and the others run."
                )
                yield "Repeated: any of those that a sender redelivers or a replay selects."
        if self._rescue is not None:
            rescue = self._rescue
            if self._forgetful and rescue.open:
                yield f"Repeated, if they have run since: {rescue.open} unfinished events."
            if rescue.found:
                yield f"Rescued: {rescue.found} waiting events."
            if rescue.lost:
                yield f"Lost, and listed in the DLQ: {rescue.lost} waiting events."

    def _forget_positions(self, connection: Connection, id: int) -> None:
        """Old replays and redrives may have been carried out, or point into a log that is gone."""
        if self._forgetful or self.log_replaced:
            orders, replays = tables.orders, tables.replays
            connection.execute(replays.delete().where(replays.c.automation == id))
            connection.execute(
                orders.delete().where(orders.c.automation == id, orders.c.action != "cancel")
            )
        if self.log_replaced:
            partitions = tables.partitions
            own = partitions.update().where(partitions.c.automation == id)
            connection.execute(own.values(log_reached=0))
            rows = tables.runs.update().where(_runs.automation == id)
            connection.execute(rows.values(log_offset=None, last_offset=None))

    def _find(self, finding: str, *consequences: str) -> None:
        if finding not in self.report.found:
            self.report.found.append(finding)
            self.report.consequences += consequences

    def _mark(self, group: str, topic: str, offsets: dict[int, int], marks: dict[int, str]) -> None:
        deployment = self._deployment
        places = [TopicPartition(topic, n, at, marks[n]) for n, at in offsets.items()]
        consumer = new_consumer(deployment.settings, group)
        with closing(consumer), deployment.cluster.asking(f"set the offsets of {group}"):
            for place in consumer.commit(offsets=places, asynchronous=False):
                if place.error is not None:
                    raise KafkaException(place.error)


def _deleted(topic: str) -> str:
    return f"The topic {topic} was deleted."


def _first_name(deployment: Deployment, automation: Automation) -> str:
    """Without the store, only its due topic tells which name it had first."""
    names = {deployment.topics.due(n): n for n in (automation.name, *automation.renamed_from)}
    existing = deployment.cluster.describe_all(list(names))
    return next((name for topic, name in names.items() if topic in existing), automation.name)


def _await_stopped(deployment: Deployment, automations: list[Automation]) -> None:
    cluster, deadline = deployment.cluster, time.monotonic() + _LEAVING
    ours = {cluster.topics.group(automation.name) for automation in automations}
    idle = (ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD)
    while True:
        with cluster.asking("list consumer groups"):
            listing: Any = cluster.admin.list_consumer_groups(request_timeout=TIMEOUT).result()
        active = ours.intersection(g.group_id for g in listing.valid if g.state not in idle)
        if not active:
            return
        if time.monotonic() > deadline:
            raise TarryError(f"A worker is still in the group {min(active)}. Stop every worker.")
        time.sleep(0.5)
