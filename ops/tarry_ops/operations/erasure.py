"""Erases events from the store, and has Kafka erase its copies."""

import time
from datetime import datetime

from confluent_kafka.admin import ConfigResource, ResourceType  # type: ignore[attr-defined]
from msgspec import Struct
from sqlalchemy import func, or_, select, union

from tarry.errors import TarryError
from tarry.kafka.cluster import TIMEOUT
from tarry.records import Record, dlq_record, event_key
from tarry.topics import DLQ_PARTITIONS
from tarry_ops.operations import audit
from tarry_ops.operations.bulk import await_workers
from tarry_ops.operations.cancel import Cancellation
from tarry_ops.operations.deployment import Deployment, moment
from tarry_ops.operations.selection import Selection
from tarry_processors.scheduling.rows import OPEN
from tarry_processors.store import tables

_runs, _forgotten = tables.runs.c, tables.forgotten.c
_HOUR = 3600.0
_DAY = 24 * _HOUR
# A partition that has had no write for this long gets one.
_IDLE = _HOUR
_NEVER = 100 * 365 * _DAY


class Erasure(Struct):
    """What `forget` will do."""

    events: int
    # Rows that are open or dead, and events that an automation has not run. All are cancelled.
    cancelled: int
    # When Kafka will have dropped its last copy. None if its settings give no such time.
    gone_by: datetime | None


class ForgetPlan:
    def __init__(self, deployment: Deployment, selection: Selection) -> None:
        if not (selection.ids or selection.entities):
            raise TarryError("Say what to forget: an event's ID, or --entity.")
        self.selection = selection
        self.cancellation = Cancellation(deployment, "forget", selection)
        passes = selection.envelope_test()
        log = deployment.records.events(deployment.log_ranges())
        entries = [entry._replace(value=b"") for entry in log if passes(entry.envelope)]
        rows = deployment.read(select(tables.runs).where(*selection.conditions(deployment)))
        # A row, even a blank one, is what keeps the copies in Kafka from running.
        for automation in deployment.active().values():
            self.cancellation.add_rowless(automation, entries)
        self.cancellation.add_rows(selection.within(*OPEN, "dead"))
        self.cancellation.add_strays(selection)
        self.places = {(entry.partition, entry.envelope.key) for entry in entries}
        self.keys = {key for _, key in self.places} | {row.key for row in rows}
        self.keys |= {target.key for target in self.cancellation.targets}
        sources = sorted({key.partition("/")[0] for key in self.keys})
        if len(sources) > 1 and not selection.sources:
            raise TarryError(
                f"That matches events of several sources ({', '.join(sources)}), which may mean "
                "different things by it. Name each source that you mean with --source."
            )

        # A timer stays in the retry topics until it is due, and its segment for two days more.
        timers = [row.due_at + 2 * _DAY for row in rows if row.due_at > row.received_at]
        last = max([time.time() + compaction_time(deployment), *timers])
        gone_by = moment(last) if last < time.time() + _NEVER else None
        self.preview = Erasure(len(self.keys), len(self.cancellation.targets), gone_by)


def forget(deployment: Deployment, plan: ForgetPlan, *, who: str) -> int:
    """Returns how many events still have a row to erase, which their worker will do."""
    cancellation, now = plan.cancellation, time.time()
    insert = deployment.store.dialect.insert(tables.forgotten)
    again = insert.on_conflict_do_update(index_elements=["key"], set_={"at": now, "erased": False})
    with deployment.store.transaction() as connection:
        connection.execute(again, [{"key": key, "at": now, "erased": False} for key in plan.keys])
        cancellation.send(connection, cancellation.targets, who)
        # A forced replay may be on its way to a settled row.
        pending = tables.orders.update().where(deployment.among(tables.orders.c.key, plan.keys))
        connection.execute(pending.values(action="cancel"))
        for entity in plan.selection.entities:
            unnamed = func.replace(tables.audit.c.detail, repr(entity), "(forgotten)")
            connection.execute(tables.audit.update().values(detail=unnamed))
        named = "of an entity" if plan.selection.entities else str(plan.selection)
        audit.record(connection, who, "forget", [], f"{len(plan.keys)} events: {named}")
    log = deployment.topics.events
    deployment.records.write(Record(log, p, key.encode(), None, []) for p, key in plan.places)
    # Also where no row is dead: a letter can outlive its row, if the store was lost.
    names = [automation.first_name for automation in deployment.automations().values()]
    letters = (dlq_record(deployment.topics, n, key, None) for n in names for key in plan.keys)
    deployment.records.write(letters)
    await_workers(cancellation)
    return len(plan.keys & erase_rows(deployment))


def erase_rows(deployment: Deployment) -> set[str]:
    """Blank the settled rows of forgotten events. Returns the keys that must wait."""
    keys = {key for (key,) in deployment.read(select(_forgotten.key).where(~_forgotten.erased))}
    if not keys:
        return keys
    unsettled = _runs.line.is_not(None), tables.IS_DEAD
    unfinished = union(
        select(_runs.key).where(deployment.among(_runs.key, keys), or_(*unsettled)),
        select(tables.orders.c.key),
    )
    # The rest of a burst still needs the steps that are kept under its first event.
    bursts = union(*(select(_runs.burst).where(s, _runs.burst.is_not(None)) for s in unsettled))
    in_bursts = select(_runs.key, _runs.automation, _runs.burst).where(
        deployment.among(_runs.key, keys), _runs.burst.is_not(None)
    )
    with deployment.store.transaction() as connection:
        settled = keys.difference(connection.scalars(unfinished))
        blank = tables.runs.update().where(deployment.among(_runs.key, settled))
        connection.execute(
            blank.values(entity="", type="", cause="forgotten", error=None, traceback=None)
        )
        notes = tables.history
        connection.execute(notes.delete().where(deployment.among(notes.c.key, settled)))

        in_use, members = set(connection.scalars(bursts)), connection.execute(in_bursts).all()
        ready = settled - in_use - {row.key for row in members if row.burst in in_use}
        steps = tables.steps
        for id, burst in {(row.automation, row.burst) for row in members if row.key in ready}:
            connection.execute(steps.delete().where(steps.c.automation == id, steps.c.key == burst))
        connection.execute(steps.delete().where(deployment.among(steps.c.key, ready)))
        done = tables.forgotten.update().where(deployment.among(_forgotten.key, ready))
        connection.execute(done.values(erased=True))
    return keys - ready


def bury_redeliveries(deployment: Deployment) -> None:
    """A copy that arrives behind its tombstone would stay in the log for good."""
    later = select(_runs.key, _runs.partition, func.max(_runs.last_offset)).where(
        _runs.key == _forgotten.key, _runs.last_offset > func.coalesce(_forgotten.buried_to, -1)
    )
    if found := deployment.read(later.group_by(_runs.key, _runs.partition)):
        log = deployment.topics.events
        deployment.records.write(Record(log, p, key.encode(), None, []) for key, p, _ in found)
        with deployment.store.transaction() as connection:
            for key, _, offset in found:
                this = tables.forgotten.update().where(_forgotten.key == key)
                connection.execute(this.values(buried_to=offset, at=time.time()))


def keep_compaction_going(deployment: Deployment) -> None:
    """Kafka closes a segment only on a write, and never compacts one that is open."""
    [(last,)] = deployment.read(select(func.max(_forgotten.at)))
    if last is None or last + compaction_time(deployment) < time.time():
        return
    topics, key = deployment.topics, event_key("", "").encode()
    for topic, count in ((topics.events, len(deployment.partitions)), (topics.dlq, DLQ_PARTITIONS)):
        ends = deployment.cluster.end_offsets(topic, range(count))
        recent = deployment.offsets_since(topic, ends, time.time() - _IDLE)
        idle = [partition for partition, end in ends.items() if recent[partition] == end]
        deployment.records.write(Record(topic, partition, key, None, []) for partition in idle)


def compaction_time(deployment: Deployment) -> float:
    """The longest that the log or the DLQ keeps a record after its tombstone is written."""
    cluster, topics = deployment.cluster, deployment.topics
    asked = [ConfigResource(ResourceType.TOPIC, topic) for topic in (topics.events, topics.dlq)]
    times = []
    with cluster.asking("describe topics"):
        for answer in cluster.admin.describe_configs(asked, request_timeout=TIMEOUT).values():
            config = answer.result()
            segment, least, most = (
                int(config[f"{name}.ms"].value) / 1000 if f"{name}.ms" in config else _NEVER
                for name in ("segment", "min.compaction.lag", "max.compaction.lag")
            )
            times.append(max(most, min(segment, most) + least))
    # The write that closes an idle segment comes within the hour.
    return max(times) + 2 * _HOUR
