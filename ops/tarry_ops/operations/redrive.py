"""Gives dead events another chance, with their keys and their finished steps."""

import heapq
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, or_, select

from tarry.errors import TarryError
from tarry.event import Event
from tarry.records import dlq_record, event_key, event_record
from tarry.senders import read_events
from tarry_ops.operations.bulk import STRAY, Plan, Target, pages
from tarry_ops.operations.dead_letters import selected_strays
from tarry_ops.operations.deployment import Deployment
from tarry_ops.operations.selection import Selection
from tarry_processors.store import tables
from tarry_schemas import DecodeError

_runs, _steps, _orders = tables.runs.c, tables.steps.c, tables.orders.c


class Redrive(Plan):
    def __init__(self, deployment: Deployment, selection: Selection, redo: Sequence[str]) -> None:
        super().__init__(deployment, "redrive", "redrive", selection)
        self.redo_steps = redo
        self._forgotten_steps: list[Any] = []

    def send(self, connection: Connection, targets: Sequence[Target], who: str) -> None:
        deployment, owned = self.deployment, [t for t in targets if t.automation != STRAY]
        for id, page in pages(owned):
            # No worker writes the steps of a row while it is dead.
            still_dead = select(func.coalesce(_runs.burst, _runs.key)).where(
                deployment.among(_runs.key, [target.key for target in page]),
                _runs.automation == id,
                _runs.status == "dead",
            )
            journals = list(connection.scalars(still_dead))
            own = deployment.among(_steps.key, journals), _steps.automation == id
            if self.redo_steps:
                forget = tables.steps.delete().where(*own, _named(self.redo_steps))
                self._forgotten_steps += connection.execute(forget.returning(tables.steps))
            in_doubt = tables.steps.update().where(*own, _steps.state == "started")
            connection.execute(in_doubt.values(state="cleared"))
        super().send(connection, owned, who)

        strays = [target for target in targets if target.automation == STRAY]
        log, count = deployment.topics.events, len(deployment.partitions)
        events = (event for stray in strays for event in _read_again(deployment, stray.position))
        deployment.records.write(event_record(event, log, count) for event in events)
        deployment.records.write(dlq_record(deployment.topics, None, s.key, None) for s in strays)

    def withdraw(self, connection: Connection, targets: Sequence[Target]) -> int:
        """An event that stays dead gets its steps back, or a later redrive would redo them."""
        pending = select(_orders.automation, _orders.key).where(_orders.action == self.order)
        untouched = set(map(tuple, connection.execute(pending)))
        journals = {
            (t.automation, t.burst or t.key) for t in targets if (t.automation, t.key) in untouched
        }
        steps = [s._asdict() for s in self._forgotten_steps if (s.automation, s.key) in journals]
        if steps:
            insert = self.deployment.store.dialect.insert(tables.steps)
            connection.execute(insert.on_conflict_do_nothing(), steps)
        return super().withdraw(connection, targets)


def plan_redrive(
    deployment: Deployment,
    selection: Selection,
    *,
    overtaken: bool = False,
    uncertain: bool = False,
    redo_steps: Sequence[str] = (),
    limit: int | None = None,
) -> Plan:
    """Events that are `overtaken` or `uncertain` are left out, and counted, unless asked for."""
    plan = Redrive(deployment, selection, redo_steps)
    plan.options = [f"redo_step={name!r}" for name in redo_steps]
    plan.options += ["overtaken"] * overtaken + ["uncertain"] * uncertain
    selection = selection.within("dead")
    doubts: dict[tuple[int, str], list[str]] = {}
    active = _runs.automation.in_(deployment.active(selection.automations))
    chosen = [*selection.conditions(deployment), active]
    reached = _reached(deployment, chosen)
    ordered = set(map(tuple, deployment.read(select(_orders.automation, _orders.key))))
    for members in _dead_bursts(deployment, chosen):
        last = members[-1]
        later = reached.get((last.automation, last.source, last.entity), -1) > last.position
        found = ["overtaken"] * later + ["uncertain"] * (last.cause == "uncertain")
        barred = [d for d in found if not (overtaken if d == "overtaken" else uncertain)]
        if last[:2] in ordered:
            barred = ["already ordered"]
        for reason in barred:
            plan.left_out[reason] += len(members)
        if not barred:
            plan.targets += [Target(*row[:5]) for row in members]
            doubts |= {(row.automation, row.key): found for row in members if found}
    for offset, letter in selected_strays(deployment, selection).items():
        if letter.cause == "unparseable" and _read_again(deployment, offset):
            plan.targets.append(Target(STRAY, event_key(letter.source, letter.id), 0, offset))
        else:
            plan.left_out["unreadable"] += 1
    plan.limit(limit)
    plan.included.update(d for t in plan.targets for d in doubts.get((t.automation, t.key), ()))
    for name in redo_steps:
        plan.included[f"with the step {name!r} to redo"] = _count_steps(plan, name)
    return plan


class _Letter(NamedTuple):
    automation: int
    key: str
    partition: int
    position: int
    burst: str | None
    source: str
    entity: str
    cause: str | None
    received_at: float


def _dead_bursts(deployment: Deployment, chosen: Sequence[Any]) -> list[list[_Letter]]:
    """The selected rows, oldest first: each alone, or with all the dead of its burst."""
    position = func.coalesce(_runs.log_offset, 0).label("position")
    query = select(*(_runs.get(name, position) for name in _Letter._fields))
    letters = [_Letter(*row) for row in deployment.read(query.where(*chosen))]
    if bursts := {(letter.automation, letter.burst) for letter in letters if letter.burst}:
        members = deployment.read(query.where(tables.IS_DEAD, _runs.burst.is_not(None)))
        letters = [letter for letter in letters if not letter.burst]
        letters += [_Letter(*row) for row in members if (row.automation, row.burst) in bursts]
    letters.sort(key=attrgetter("partition", "position"))
    lanes = [list(lane) for _, lane in groupby(letters, attrgetter("partition"))]
    groups: dict[tuple[int, str], list[_Letter]] = {}
    for letter in heapq.merge(*lanes, key=attrgetter("received_at")):
        groups.setdefault((letter.automation, letter.burst or letter.key), []).append(letter)
    return list(groups.values())


def _reached(deployment: Deployment, chosen: Sequence[Any]) -> dict[tuple[Any, ...], int]:
    """For each selected entity, the offset of its last event that has run or is going to.

    Asking once for each letter would be quadratic in a busy entity, and so would a join on the
    statistics from before a sudden flood of letters.
    """
    in_order = [id for id, known in deployment.active().items() if known.options["ordered"]]
    selected = select(_runs.automation, _runs.source, _runs.entity)
    entities = selected.where(*chosen, _runs.automation.in_(in_order)).distinct().subquery()
    last = select(func.coalesce(func.max(_runs.log_offset), -1)).where(
        *(_runs[column.name] == column for column in entities.c),
        _runs.status.not_in(("dead", "cancelled")),
    )
    return {row[:3]: row[3] for row in deployment.read(select(entities, last.scalar_subquery()))}


def _named(steps: Sequence[str]) -> Any:
    """With the effects inside them, which a step that is redone must do again."""
    inner = (func.substr(_steps.name, 1, len(name) + 1) == f"{name}/" for name in steps)
    return or_(_steps.name.in_(steps), *inner)


def _count_steps(plan: Plan, name: str) -> int:
    counts: dict[str, int] = {}
    for id, page in pages(plan.targets):
        keys = plan.deployment.among(_steps.key, [target.burst or target.key for target in page])
        query = select(_steps.name, func.count()).where(keys, _steps.automation == id)
        for step, count in plan.deployment.read(query.group_by(_steps.name)):
            counts[step] = counts.get(step, 0) + count
    if plan.targets and name not in counts:
        known = ", ".join(map(repr, sorted(counts)[:20])) or "none"
        raise TarryError(f"None of these events has a step {name!r}. Their steps: {known}.")
    return counts.get(name, 0)


def _read_again(deployment: Deployment, offset: int) -> list[Event]:
    """The events in a body that ingest could not parse, if today's settings can."""
    with suppress(TarryError, DecodeError):
        kept = Event.decode(deployment.strays.record(offset))
        received_at = kept.received_at.timestamp()
        settings = deployment.settings
        return read_events(settings, kept.source, kept.headers, kept.body, received_at=received_at)
    return []
