"""One event: its payload, and what each automation has done or is waiting for."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import func, select

from tarry.errors import TarryError
from tarry.event import Event
from tarry.records import event_id_of, event_key
from tarry.senders import displayed_headers
from tarry.units import spoken
from tarry_ops.operations.dead_letters import selected_strays, stray_run
from tarry_ops.operations.deployment import Deployment, concerns, is_attended, moment
from tarry_ops.operations.events import Run, rowless_run, run_of, windows_backwards
from tarry_ops.operations.records import Entry
from tarry_ops.operations.selection import Selection
from tarry_processors.store import tables
from tarry_processors.store.registry import Registered
from tarry_schemas import DecodeError

_runs = tables.runs.c


class Moment(Struct):
    at: datetime
    what: str
    detail: str = ""


class StepState(Struct):
    name: str
    # "done", "failed", or "started" where the outcome is unknown.
    state: str
    at: datetime


class Journey(Struct, kw_only=True):
    """The event in one automation."""

    run: Run
    # While it is open: why it is not running, in a sentence, and the earliest time that it can.
    waiting_for: str | None = None
    waiting_until: datetime | None = None
    history: list[Moment] = []
    steps: list[StepState] = []
    traceback: str | None = None


class Timeline(Struct, kw_only=True):
    source: str
    id: str
    type: str = ""
    entity: str = ""
    created_at: datetime | None = None
    received_at: datetime | None = None
    partition: int | None = None
    offset: int | None = None
    # Without the signature.
    headers: dict[str, str] = {}
    # None if no copy is left, or the event was forgotten.
    body: bytes | None = None
    forgotten: bool = False
    journeys: list[Journey] = []


def timeline(
    deployment: Deployment, source: str | None, id: str, *, depth: int | None = 2_000
) -> Timeline:
    """`source` may be None while the ID is unique.

    An event without a row is looked for in the last `depth` records of each partition of the log,
    or with None in all of it.
    """
    selection = Selection(sources=(source,) if source else (), ids=(id,))
    keys = selection.keys(deployment)
    rows = deployment.read(select(tables.runs).where(deployment.among(_runs.key, keys)))
    strays, erased = selected_strays(deployment, selection), deployment.forgotten(keys)
    known = {row.key for row in rows} | {event_key(s.source, s.id) for s in strays.values()}
    known |= erased
    if len(known) > 1:
        sources = ", ".join(sorted(key.partition("/")[0] for key in known))
        raise TarryError(f"Several sources have sent the ID {id!r}. Name one: {sources}.")
    entry = _copy_of(deployment, rows) if known else _search(deployment, set(keys), depth)
    if entry is None and not known:
        extent = "the log" if depth is None else "the newest part of the log"
        raise TarryError(
            f"There is no event {id!r} in the store, the DLQ or {extent}. Check the ID, and the "
            "sender's own record of its deliveries."
        )
    key = known.pop() if entry is None else entry.envelope.key
    result = Timeline(source=key.partition("/")[0], id=id, forgotten=key in erased)
    result.journeys = _journeys(deployment, rows, None if result.forgotten else entry)
    result.journeys += [Journey(run=stray_run(letter)) for letter in strays.values()]
    if result.forgotten:
        return result

    labels: Any = entry.envelope if entry else rows[0] if rows else None
    if labels is not None:
        result.type, result.entity = labels.type, labels.entity
        result.received_at = moment(rows[0].received_at if rows else labels.received_at)
    if entry is not None:
        result.partition, result.offset = entry.partition, entry.offset
        _add_payload(deployment, result, entry.value)
    elif kept := deployment.read(select(tables.bodies.c.record).where(tables.bodies.c.key == key)):
        _add_payload(deployment, result, kept[0].record)
    elif strays:
        _add_payload(deployment, result, deployment.strays.record(max(strays)))
    return result


def _add_payload(deployment: Deployment, result: Timeline, record: bytes) -> None:
    try:
        event = Event.decode(record)
    except DecodeError:
        return  # its bytes could hold a signature
    result.headers, result.body = displayed_headers(deployment.settings, event), event.body
    result.created_at, result.received_at = (
        event.created_at,
        result.received_at or event.received_at,
    )


def _copy_of(deployment: Deployment, rows: Sequence[Any]) -> Entry | None:
    """The first copy, or after compaction the last."""
    places = {(row.partition, at) for row in rows for at in (row.log_offset, row.last_offset)}
    for partition, offset in sorted(place for place in places if place[1] is not None):
        found = list(deployment.records.events({partition: range(offset, offset + 1)}))
        if found and found[0].envelope.key == rows[0].key:
            return found[0]
    return None


def _search(deployment: Deployment, keys: set[str], depth: int | None) -> Entry | None:
    ranges = {p: offsets[-(depth or 0) :] for p, offsets in deployment.log_ranges().items()}
    for window in windows_backwards(ranges):
        if found := [e for e in deployment.records.events(window) if e.envelope.key in keys]:
            return found[0]
    return None


def _journeys(deployment: Deployment, rows: Sequence[Any], entry: Entry | None) -> list[Journey]:
    journeys, leases = [], deployment.leases()
    row_in = {row.automation: row for row in rows}
    for id, automation in deployment.automations().items():
        if (row := row_in.get(id)) is not None:
            journeys.append(_journey(deployment, automation, row, leases[id][row.partition]))
        elif entry is not None and not automation.retired and concerns(automation, entry.envelope):
            lease, run = leases[id][entry.partition], rowless_run(entry, automation)
            journey = Journey(run=run)
            if entry.offset >= lease.log_offset:
                reason = "a worker has yet to read it, or has only just done so"
                journey.waiting_for = _obstacle(automation, lease) or reason
                journey.waiting_until = run.due_at if _is_ahead(run.due_at) else None
            else:
                run.status, run.due_at = "skipped", None
            journeys.append(journey)
    return journeys


def _journey(deployment: Deployment, automation: Registered, row: Any, lease: Any) -> Journey:
    def of_event(table: Any, key: str) -> Sequence[Any]:
        query = select(table).where(table.c.key == key, table.c.automation == automation.id)
        return deployment.read(query.order_by(table.c.at))

    history = [Moment(moment(n.at), n.what, n.detail) for n in of_event(tables.history, row.key)]
    history.append(Moment(moment(row.received_at), "received"))
    if row.status == "processed" and row.ran_at is not None:
        detail = f"attempt {row.attempts}, version {row.version}"
        history.append(Moment(moment(row.ran_at), "processed", detail))
    steps = of_event(tables.steps, row.burst or row.key)
    journey = Journey(
        run=run_of(row, automation),
        history=sorted(history, key=lambda entry: entry.at),
        steps=[StepState(step.name, step.state, moment(step.at)) for step in steps],
        traceback=row.traceback,
    )
    if row.line is not None and not (row.running and is_attended(lease)):
        journey.waiting_for, journey.waiting_until = _wait(deployment, automation, row)
        if obstacle := _obstacle(automation, lease):
            journey.waiting_for = f"{obstacle}; {journey.waiting_for}"
    return journey


def _wait(deployment: Deployment, automation: Registered, row: Any) -> tuple[str, datetime | None]:
    ahead = _runs.line == row.line, _runs.automation == row.automation, _runs.place < row.place
    first = deployment.read(select(tables.runs).where(*ahead).order_by(_runs.place).limit(1))
    head, options = first[0] if first else row, automation.options
    due = max(row.due_at, head.due_at)
    gathering = options["quiet"] and head.burst is None
    if gathering:
        activity = tables.activity.c
        own = activity.line == row.line, activity.automation == row.automation
        [(active_at,)] = deployment.read(select(func.max(activity.at)).where(*own))
        due = max(active_at or 0.0, row.received_at) + options["quiet"]
        if options["max_wait"] is not None:
            due = min(due, head.received_at + options["max_wait"])
        due = max(due, head.due_at)
    until = moment(due) if _is_ahead(moment(due)) else None
    if gathering and until:
        return f"its entity must be quiet for {spoken(options['quiet'])}", until
    if first:
        [(count,)] = deployment.read(select(func.count()).where(*ahead))
        return f"{count} of its entity's events are ahead, first {event_id_of(head.key)}", until
    if until is None:
        return "it is due, and waits for its turn", None
    if row.cause == "retry_later":
        return "its handler asked to wait", until
    if row.cause is not None:
        return f"it will be retried after {row.error}", until
    return f"its grace period of {spoken(options['grace'] or 0.0)} has not ended", until


def _obstacle(automation: Registered, lease: Any) -> str | None:
    if automation.paused:
        return "the automation is paused"
    if not is_attended(lease):
        return "no worker is running the automation"
    return "the automation's downstream is unavailable" if lease.halted else None


def _is_ahead(at: datetime | None) -> bool:
    return at is not None and at > datetime.now(at.tzinfo)
