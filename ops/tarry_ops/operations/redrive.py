"""Gives dead events another chance, with their keys and their finished steps."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, and_, exists, func, or_, select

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

_runs, _steps = tables.runs.c, tables.steps.c


class Redrive(Plan):
    redo_steps: Sequence[str] = ()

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
                connection.execute(tables.steps.delete().where(*own, _named(self.redo_steps)))
            in_doubt = tables.steps.update().where(*own, _steps.state == "started")
            connection.execute(in_doubt.values(state="cleared"))
        super().send(connection, owned, who)

        strays = [target for target in targets if target.automation == STRAY]
        log, count = deployment.topics.events, len(deployment.partitions)
        events = (event for stray in strays for event in _read_again(deployment, stray.position))
        deployment.records.write(event_record(event, log, count) for event in events)
        deployment.records.write(dlq_record(deployment.topics, None, s.key, None) for s in strays)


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
    plan = Redrive(deployment, "redrive", "redrive", selection)
    plan.redo_steps = redo_steps
    plan.options = [f"redo_step={name!r}" for name in redo_steps]
    plan.options += ["overtaken"] * overtaken + ["uncertain"] * uncertain
    selection = selection.within("dead")
    doubts: dict[tuple[int, str], list[str]] = {}
    for members in _dead_bursts(deployment, selection):
        found = ["overtaken"] * any(row.overtaken for row in members)
        found += ["uncertain"] * any(row.cause == "uncertain" for row in members)
        barred = [d for d in found if not (overtaken if d == "overtaken" else uncertain)]
        if any(row.ordered for row in members):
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


def _dead_bursts(deployment: Deployment, selection: Selection) -> list[list[Any]]:
    """The selected rows, oldest first: each alone, or with all the dead of its burst."""
    automations = deployment.active(selection.automations)
    chosen = and_(*selection.conditions(deployment), _runs.automation.in_(automations))
    if any(automation.options["quiet"] for automation in automations.values()):
        bursts = select(_runs.automation, _runs.burst).where(chosen, _runs.burst.is_not(None))
        keys: dict[int, list[str]] = {}
        for id, burst in deployment.read(bursts.distinct()):
            keys.setdefault(id, []).append(burst)
        whole = [(_runs.automation == id) & deployment.among(_runs.burst, keys[id]) for id in keys]
        chosen = tables.IS_DEAD & or_(chosen, *whole)

    # Once for each entity: once for each letter would be quadratic in a hot one.
    entity = _runs.automation, _runs.source, _runs.entity
    in_order = [id for id, automation in automations.items() if automation.options["ordered"]]
    entities = select(*entity).where(chosen, _runs.automation.in_(in_order)).distinct().subquery()
    other = tables.runs.alias().c
    last = select(func.max(other.log_offset)).where(
        other.entity == entities.c.entity,
        other.automation == entities.c.automation,
        other.source == entities.c.source,
        other.status.not_in(("dead", "cancelled")),
    )
    latest = select(entities, last.scalar_subquery().label("offset")).cte()
    latest = latest.prefix_with("MATERIALIZED")
    orders = tables.orders.c
    query = select(
        _runs.automation,
        _runs.key,
        _runs.partition,
        func.coalesce(_runs.log_offset, 0).label("position"),
        _runs.burst,
        _runs.cause,
        (latest.c.offset > _runs.log_offset).label("overtaken"),
        exists()
        .where(orders.key == _runs.key, orders.automation == _runs.automation)
        .label("ordered"),
    ).outerjoin_from(tables.runs, latest, and_(*(c == latest.c[c.name] for c in entity)))
    groups: dict[tuple[int, str], list[Any]] = {}
    for row in deployment.read(query.where(chosen).order_by("position")):
        groups.setdefault((row.automation, row.burst or row.key), []).append(row)
    return list(groups.values())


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
