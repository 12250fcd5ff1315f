"""Lists events: by their rows in the store, or straight from the log."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from msgspec import Struct
from sqlalchemy import Select, func, select

from tarry.records import event_id_of
from tarry_ops.operations.deployment import Deployment, concerns, due_at, moment
from tarry_ops.operations.records import Entry
from tarry_ops.operations.selection import Selection
from tarry_processors.scheduling.rows import OPEN
from tarry_processors.store import tables
from tarry_processors.store.registry import Registered

_runs = tables.runs.c
_CHUNK = 2_000
_FIRST_WINDOW = 500
_LONGEST_WINDOW = 50_000


class Run(Struct, kw_only=True):
    """One event in one automation. A letter or event that reached none has no automation."""

    automation: str | None
    source: str
    id: str
    type: str
    entity: str
    # A row's status; "unread" before there is a row; "kept" for an event listed from the log.
    status: str
    received_at: datetime
    # Only while it is open.
    due_at: datetime | None = None
    running: bool = False
    ran_at: datetime | None = None
    attempts: int = 0
    duplicates: int = 0
    version: str | None = None
    cause: str | None = None
    error: str | None = None


def run_of(row: Any, automation: Registered) -> Run:
    return Run(
        automation=automation.name,
        source=row.source,
        id=event_id_of(row.key),
        type=row.type,
        entity=row.entity,
        status=row.status,
        received_at=moment(row.received_at),
        due_at=moment(row.due_at) if row.status in OPEN else None,
        running=row.running and row.status in OPEN,
        ran_at=None if row.ran_at is None else moment(row.ran_at),
        attempts=row.attempts,
        duplicates=row.duplicates,
        version=row.version,
        cause=row.cause,
        error=row.error,
    )


def rowless_run(entry: Entry, automation: Registered | None) -> Run:
    envelope = entry.envelope
    return Run(
        automation=None if automation is None else automation.name,
        source=envelope.source,
        id=event_id_of(envelope.key),
        type=envelope.type,
        entity=envelope.entity,
        status="kept" if automation is None else "unread",
        received_at=moment(envelope.received_at),
        due_at=None if automation is None else moment(due_at(automation, envelope)),
    )


def list_runs(
    deployment: Deployment, selection: Selection, *, limit: int = 50, offset: int = 0
) -> list[Run]:
    """Newest first. It leaves out events that no automation has read."""
    # "+ 0" keeps the planner from walking the whole index on time in search of a few old rows.
    newest = _runs.received_at + 0 if selection.is_narrow else _runs.received_at
    query = select(tables.runs).where(*selection.conditions(deployment))
    query = query.order_by(newest.desc(), _runs.key.desc(), _runs.automation)
    return _runs_of(deployment, query.limit(limit).offset(offset))


def search(deployment: Deployment, text: str, *, limit: int = 50) -> list[Run]:
    """The runs of the event with this ID, and then those of the entity with this name."""
    found = list_runs(deployment, Selection(ids=(text,)), limit=limit)
    of_entity = list_runs(deployment, Selection(entities=(text,)), limit=limit)
    return (found + [run for run in of_entity if run not in found])[:limit]


def entity_queue(
    deployment: Deployment, source: str, entity: str, *, limit: int = 100
) -> list[Run]:
    """The entity's open events: for each automation the first few, in the order they will run."""
    selection = Selection(sources=(source,), entities=(entity,)).within(*OPEN)
    turn = func.row_number().over(partition_by=_runs.automation, order_by=_runs.place)
    queue = select(tables.runs, turn.label("turn")).where(*selection.conditions(deployment))
    front = queue.subquery()
    query = select(front).where(front.c.turn <= limit).order_by(front.c.automation, front.c.turn)
    return _runs_of(deployment, query)


def list_logged(deployment: Deployment, selection: Selection, *, limit: int = 50) -> list[Run]:
    """Newest first, from the log itself: also events that no automation wants or has read."""
    passes, found = selection.envelope_test(), {}
    for window in windows_backwards(log := deployment.log_ranges()):
        entries = [entry._replace(value=b"") for entry in deployment.records.events(window)]
        selected = [entry for entry in entries if passes(entry.envelope)]
        erased = deployment.forgotten([entry.envelope.key for entry in selected])
        for entry in reversed(selected):
            if entry.envelope.key not in erased:
                found[entry.partition, entry.envelope.key] = entry
        by_age = sorted(found.items(), key=lambda f: (f[1].envelope.received_at, f[1].offset))
        found = dict(by_age[-limit:])
        # Nothing was received later than it was logged, so this bounds all that is still unread.
        reached = {entry.partition: entry.logged_at for entry in reversed(entries)}
        if len(found) == limit and reached.keys() == window.keys():
            oldest = by_age[-limit][1].envelope.received_at
            if all(at <= oldest or window[p].start == log[p].start for p, at in reached.items()):
                break
    return [rowless_run(entry, None) for entry in reversed(found.values())]


def windows_backwards(ranges: Mapping[int, range]) -> Iterator[dict[int, range]]:
    """The ranges in growing slices, from their ends."""
    size = _FIRST_WINDOW
    while ranges := {partition: offsets for partition, offsets in ranges.items() if offsets}:
        yield {partition: offsets[-size:] for partition, offsets in ranges.items()}
        ranges = {partition: offsets[:-size] for partition, offsets in ranges.items()}
        size = min(4 * size, _LONGEST_WINDOW)


def without_rows(
    deployment: Deployment, automation: Registered, entries: Iterable[Entry]
) -> Iterator[Entry]:
    """Those that concern the automation and have no row in it. They come without their bodies."""
    wanted = (e._replace(value=b"") for e in entries if concerns(automation, e.envelope))
    while chunk := list(islice(wanted, _CHUNK)):
        keys = deployment.among(_runs.key, [entry.envelope.key for entry in chunk])
        query = select(_runs.key).where(keys, _runs.automation == automation.id)
        known = {key for (key,) in deployment.read(query)}
        yield from (entry for entry in chunk if entry.envelope.key not in known)


def _runs_of(deployment: Deployment, query: Select[Any]) -> list[Run]:
    rows = deployment.read(query)
    automations = deployment.automations()
    return [run_of(row, automations[row.automation]) for row in rows]
