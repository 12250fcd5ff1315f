"""How each automation is doing. It needs no worker, so it stays true when they are all dead."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import case, func, select

from tarry.kafka.cluster import KafkaUnavailable
from tarry_ops.operations.deployment import Deployment, due_at, is_attended, moment
from tarry_ops.operations.events import without_rows
from tarry_processors.store import tables
from tarry_processors.store.registry import Registered

_runs = tables.runs.c
# Offsets reach the store once a second, so younger lag says nothing.
_FRESH = 2.0
# How far to look for the oldest unread event that an automation wants.
_PEEK = 200


class AutomationState(Struct, kw_only=True):
    name: str
    owner: str | None
    # Its sources, types, grace, quiet and so on. Durations are in seconds.
    options: dict[str, Any]
    paused: bool
    # A worker has paused it for an unavailable downstream, and is probing.
    halted: bool
    workers: list[str]
    # Partitions that no live worker owns.
    unattended: int
    processed: int
    duplicates: int
    # Seconds for which its most overdue event could have been running. Waiting does not count.
    queue_age: float = 0.0
    # Records of the log that it has yet to get past, wanted or not. None without Kafka.
    lag: int | None = None
    # Records that were deleted from the log before it read them.
    lost: int = 0
    # Open rows, each counted once: running, due, not due yet, and failed with a retry to come.
    running: int = 0
    queued: int = 0
    waiting: int = 0
    retrying: int = 0
    next_due_at: datetime | None = None
    dead: int = 0
    # Operators' orders that no worker has carried out yet, and offsets left to replay.
    orders: int = 0
    replaying: int = 0


class Overview(Struct):
    at: datetime
    automations: list[AutomationState]
    # Dead letters that reached no automation. None without Kafka.
    strays: int | None = None
    # Why Kafka gave no answer. The figures from the store hold all the same.
    kafka_error: str | None = None


def overview(deployment: Deployment) -> Overview:
    automations, leases, now = deployment.active(), deployment.leases(), time.time()
    states = {id: _state(automation, leases[id]) for id, automation in automations.items()}
    _count_rows(deployment, states, now)
    for row in deployment.read(_overdue_heads(now)):
        # What a dead worker was running waits like the rest.
        under_way = row.running and is_attended(leases[row.automation][row.partition])
        if (state := states.get(row.automation)) and not under_way:
            state.queue_age = max(state.queue_age, now - row.since)
    result = Overview(moment(now), list(states.values()))
    try:
        log = deployment.log_ranges()
        recent = deployment.offsets_since(deployment.topics.events, log, now - _FRESH)
        for id, state in states.items():
            offsets = {p: lease.log_offset for p, lease in leases[id].items()}
            state.lost = sum(max(0, log[p].start - offset) for p, offset in offsets.items())
            unread = {p: range(max(at, log[p].start), log[p].stop) for p, at in offsets.items()}
            state.lag = sum(map(len, unread.values()))
            stale = {p: range(offsets.start, recent[p]) for p, offsets in unread.items()}
            oldest = _oldest_unread(deployment, automations[id], stale)
            state.queue_age = max(state.queue_age, now - oldest)
        result.strays = len(deployment.strays.letters())
    except KafkaUnavailable as error:
        result.kafka_error = str(error)
    return result


def is_head() -> Any:
    """Whether a row of tarry_runs is open and first in its entity's queue."""
    line = tables.runs.alias().c
    first = select(func.min(line.place)).where(
        line.line == _runs.line, line.automation == _runs.automation
    )
    return _runs.line.is_not(None) & (_runs.place == first.scalar_subquery())


def _state(automation: Registered, leases: Mapping[int, Any]) -> AutomationState:
    attended = [lease for lease in leases.values() if is_attended(lease)]
    return AutomationState(
        name=automation.name,
        owner=automation.owner,
        options=automation.options,
        paused=automation.paused,
        halted=any(lease.halted for lease in attended),
        workers=sorted({lease.holder for lease in attended}),
        unattended=len(leases) - len(attended),
        processed=sum(lease.processed for lease in leases.values()),
        duplicates=sum(lease.duplicates for lease in leases.values()),
    )


def _count_rows(deployment: Deployment, states: Mapping[int, AutomationState], now: float) -> None:
    def count(condition: Any, name: str) -> Any:
        return func.count().filter(condition).label(name)

    idle, failed, later = ~_runs.running, _runs.status == "failed", _runs.due_at > now
    open_rows = select(
        _runs.automation,
        count(_runs.running, "running"),
        count(idle & ~failed & ~later, "queued"),
        count(idle & ~failed & later, "waiting"),
        count(idle & failed, "retrying"),
        func.min(_runs.due_at).filter(later).label("next_due_at"),
    ).where(_runs.line.is_not(None))
    orders, replays = tables.orders.c, tables.replays.c
    left = func.sum(replays.until_offset - replays.next_offset)
    for query in (
        open_rows,
        select(_runs.automation, func.count().label("dead")).where(tables.IS_DEAD),
        select(orders.automation, func.count().label("orders")),
        select(replays.automation, left.label("replaying")),
    ):
        for row in deployment.read(query.group_by(query.selected_columns[0])):
            figures = row._asdict()
            if (state := states.get(figures.pop("automation"))) is not None:
                if (next_due_at := figures.pop("next_due_at", None)) is not None:
                    state.next_due_at = moment(next_due_at)
                for name, figure in figures.items():
                    setattr(state, name, max(0, int(figure)))


def _overdue_heads(now: float) -> Any:
    """Events behind another of their entity are not late while that one rightly waits."""
    # A grace period can have ended before the event arrived.
    since = case((_runs.due_at > _runs.received_at, _runs.due_at), else_=_runs.received_at)
    group = _runs.automation, _runs.partition, _runs.running
    query = select(*group, func.min(since).label("since")).where(_runs.due_at < now, is_head())
    return query.group_by(*group)


def _oldest_unread(
    deployment: Deployment, automation: Registered, unread: Mapping[int, range]
) -> float:
    """Since when an event without a row has been due. Past a short look, it assumes the worst."""
    peek = {partition: offsets[: _PEEK + 1] for partition, offsets in unread.items()}
    entries = [entry._replace(value=b"") for entry in deployment.records.events(peek)]
    unseen = [entry for entry in entries if entry.offset - unread[entry.partition].start == _PEEK]
    suspects = [*without_rows(deployment, automation, entries), *unseen]
    # Imported history has waited only since its import.
    since = (max(due_at(automation, entry.envelope), entry.logged_at) for entry in suspects)
    return min(since, default=float("inf"))
