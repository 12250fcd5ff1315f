"""Checks a deployment, and says what to do about each thing that is wrong."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Literal

from msgspec import Struct
from sqlalchemy import extract, func, select

from tarry.config import Settings
from tarry.errors import TarryError
from tarry.kafka.provision import broker_problems, due_topic, shared_topics, topic_problems
from tarry.modules import load_user_code
from tarry.records import IMPORT_HEADER, read_time
from tarry.units import spoken
from tarry_ops.operations.deployment import Deployment, is_attended
from tarry_ops.operations.overview import is_head, overview
from tarry_ops.operations.retention import late_timers
from tarry_processors.continuity import misplaced, read_pins, replaced
from tarry_processors.markers import Witness
from tarry_processors.store import tables

_runs = tables.runs.c
_SKEW = 2.0
# A timer or an event that is this late is not merely slow.
LATE = 60.0
_SAMPLE = 20
_ACCEPT_LOSS = "Stop the workers and run `tarry setup --accept-loss`."
_SET_CLOCKS = "Grace periods and quiet periods are off by as much. Run NTP on every host."


class Finding(Struct):
    check: str
    level: Literal["ok", "warning", "problem"]
    # With its remedy.
    message: str = ""


def examine(settings: Settings) -> list[Finding]:
    """Each check's findings, or one that says it passed. It changes nothing."""
    with closing(Deployment(settings)) as deployment:
        findings = [*_run("kafka", _kafka, deployment), *_run("store", _store, deployment)]
        if all(finding.level == "ok" for finding in findings):
            for name, check in _CHECKS.items():
                findings += _run(name, check, deployment)
    return findings


Check = Callable[[Deployment], Iterator[str]]


def _run(name: str, check: Check, deployment: Deployment) -> list[Finding]:
    level: Literal["warning", "problem"] = "warning" if name in _WARNINGS else "problem"
    try:
        return [Finding(name, level, text) for text in check(deployment)] or [Finding(name, "ok")]
    except TarryError as error:
        return [Finding(name, "problem", str(error))]


def _kafka(deployment: Deployment) -> Iterator[str]:
    deployment.cluster.require(deployment.topics.events)
    yield from broker_problems(deployment.cluster, deployment.settings)


def _store(deployment: Deployment) -> Iterator[str]:
    deployment.automations()
    yield from ()


def _topics(deployment: Deployment) -> Iterator[str]:
    settings = deployment.settings
    due = [due_topic(settings, known.first_name) for known in deployment.active().values()]
    for problem in topic_problems(deployment.cluster, settings, [*shared_topics(settings), *due]):
        yield problem.replace("Change it.", "Run `tarry setup`, or have it changed.")


def _offsets(deployment: Deployment) -> Iterator[str]:
    """That Kafka and the store tell one story, and that no record was lost unread."""
    cluster, store_id = deployment.cluster, deployment.store.verify(deployment.settings)
    topics, pins = deployment.topics, read_pins(deployment.store)
    gone = set(replaced(cluster, pins.retry_topic_ids))
    for id, automation in deployment.active().items():
        witness = Witness(cluster, automation.name, automation.first_name)
        # Kafka first: the store is then at least as new, unless it was rolled back.
        seen = witness.seen(deployment.partitions)
        leases = deployment.leases()[id]
        for partition, lease in leases.items():
            witness.compare(seen[partition], store_id, lease.revision)
        due = topics.due(automation.first_name)
        ids = {topics.events: leases[0].log_topic_id, due: leases[0].due_topic_id}
        gone.update(replaced(cluster, ids))
    for topic in sorted(gone):
        yield f"The topic {topic} was deleted, with any events in it. {_ACCEPT_LOSS}"
    for partition in misplaced(cluster, pins):
        yield f"The log has events in partition {partition}, which no worker reads. {_ACCEPT_LOSS}"
    for state in overview(deployment).automations:
        if state.lost:
            yield (
                f"{state.lost} records were deleted from the log before {state.name!r} read them. "
                "Ask the sender to deliver them again, and find what trims the log."
            )


def _losses(deployment: Deployment) -> Iterator[str]:
    audit = tables.audit.c
    recent = audit.action == "loss", audit.at > time.time() - 7 * 86_400
    for loss in deployment.read(select(tables.audit).where(*recent)):
        yield (
            f"{spoken(time.time() - loss.at)} ago, {loss.automations!r} found {loss.detail}. Ask "
            "the sender to deliver those events again, and find what trims the log."
        )


def _code(deployment: Deployment) -> Iterator[str]:
    declared = load_user_code(deployment.settings).automations
    registered = {automation.name for automation in deployment.active().values()}
    for name in sorted({automation.name for automation in declared} - registered):
        yield f"{name!r} is declared but not registered, so it misses events. Run `tarry setup`."
    claimed = {name for a in declared for name in (a.name, *a.renamed_from)}
    for name in sorted(registered - claimed):
        yield (
            f"{name!r} is registered, but no module declares it. Add renamed_from={name!r} to its "
            f"successor, or run `tarry retire {name}`."
        )


def _services(deployment: Deployment) -> Iterator[str]:
    leases = deployment.leases()
    for id, automation in deployment.active().items():
        if idle := [p for p, lease in leases[id].items() if not is_attended(lease)]:
            yield (
                f"No worker is running {automation.name!r} on {len(idle)} of {len(leases[id])} "
                "partitions. Start `tarry worker`, or read its log."
            )
    if late := list(late_timers(deployment, time.time() - LATE)):
        yield f"Timers are overdue in {', '.join(late)}. Start `tarry delay`, or read its log."


def _clocks(deployment: Deployment) -> Iterator[str]:
    if deployment.store.dialect.is_postgres:
        asked = time.time()
        [(theirs,)] = deployment.read(select(extract("epoch", func.clock_timestamp())))
        if (skew := max(float(theirs) - time.time(), asked - float(theirs))) > _SKEW:
            yield f"The store's clock and this machine's differ by {spoken(skew)}. {_SET_CLOCKS}"
    yield from _worker_clocks(deployment)

    # The broker stamps a record moments after ingest has.
    newest = {p: offsets[-_SAMPLE:] for p, offsets in deployment.log_ranges().items()}
    gaps = [
        abs(message.timestamp()[1] / 1000 - read_time(received))
        for message in deployment.records.read(deployment.topics.events, newest)
        if IMPORT_HEADER not in (headers := dict(message.headers() or ()))
        and (received := headers.get("received", b"")).isdigit()
    ]
    # A redriven body that ingest could not parse is older by far.
    if _SKEW < (skew := min(gaps, default=0.0)) < 3600:
        yield f"Kafka's clock and ingest's differ by {spoken(skew)}. {_SET_CLOCKS}"


def _worker_clocks(deployment: Deployment) -> Iterator[str]:
    """A worker stamps each renewal, so a renewal between two looks shows its clock."""
    query = select(tables.partitions.c.holder, func.max(tables.partitions.c.seen_at).label("at"))
    query = query.where(tables.partitions.c.holder.is_not(None)).group_by("holder")
    asked = time.time()
    if before := {row.holder: row.at for row in deployment.read(query)}:
        time.sleep(1.5)
    for holder, at in deployment.read(query):
        if at is not None and at != before.get(holder, at):
            skew = max(at - time.time(), asked - at)
            if skew > 2 * _SKEW:
                yield f"{holder}'s clock and this one differ by {spoken(skew)}. {_SET_CLOCKS}"


def _stranded(deployment: Deployment) -> Iterator[str]:
    """Rows that are long overdue, though nothing that could wake them is on its way."""
    cutoff, leases = time.time() - LATE, deployment.leases()
    group = _runs.automation, _runs.partition
    query = select(*group, func.count().label("rows"), func.min(_runs.log_offset).label("first"))
    query = query.where(_runs.due_at < cutoff, _runs.stored == 0, is_head()).group_by(*group)
    overdue = deployment.read(query)
    if not overdue or any(late_timers(deployment, cutoff)):
        return
    replaying = {id for (id,) in deployment.read(select(tables.replays.c.automation))}
    for id, automation in deployment.active().items():
        if id in replaying or not (own := [row for row in overdue if row.automation == id]):
            continue
        due = deployment.topics.due(automation.first_name)
        young = deployment.offsets_since(due, deployment.partitions, time.time() - LATE / 2)
        count = sum(
            row.rows
            for row in own
            if leases[id][row.partition].due_offset >= young[row.partition]
            and leases[id][row.partition].log_offset > (row.first or 0)
        )
        if count:
            yield (
                f"{count} overdue events of {automation.name!r} have lost their timers. Wake them "
                f"with `tarry replay {automation.name} --wake`."
            )


def _owners(deployment: Deployment) -> Iterator[str]:
    for automation in deployment.active().values():
        if not automation.owner:
            yield (
                f"{automation.name!r} has no owner, so its dead letters are nobody's. Add "
                'owner="team" to its @automation.'
            )


def _pauses(deployment: Deployment) -> Iterator[str]:
    for automation in deployment.active().values():
        if automation.paused:
            yield f"{automation.name!r} is paused. Run `tarry resume {automation.name}`."


_CHECKS: dict[str, Check] = {
    "topics": _topics,
    "offsets": _offsets,
    "losses": _losses,
    "code": _code,
    "services": _services,
    "clocks": _clocks,
    "stranded": _stranded,
    "owners": _owners,
    "pauses": _pauses,
}
_WARNINGS = ("losses", "owners", "pauses")
