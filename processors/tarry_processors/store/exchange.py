"""A worker's one transaction: a batch of writes under its leases, then a batch of reads."""

import math
from collections import defaultdict
from typing import Any

from sqlalchemy import Connection, Executable, Table, bindparam, exists, select

from tarry.automations import Automation
from tarry.effects.host import Step
from tarry_processors.scheduling.admission import line_of
from tarry_processors.scheduling.dispatch import PERMIT_WINDOW
from tarry_processors.scheduling.rows import (
    LINE_PEEK,
    PAGE,
    Action,
    Controls,
    Replay,
    Reply,
    Request,
    Run,
)
from tarry_processors.store import tables
from tarry_processors.store.database import Store
from tarry_processors.store.dialects import as_json
from tarry_processors.store.writer import Writer

RUN_COLUMNS = [tables.runs.c[name] for name in Run.__struct_fields__]
_PENDING_ACTIONS: tuple[Action, ...] = ("cancel", "redrive")
_BURSTS_PER_PAGE = 20


class Exchange:
    """Running a request twice, after a commit of unknown outcome, does no harm."""

    def __init__(self, store: Store, automation_id: int, automation: Automation) -> None:
        self._store = store
        self._id = automation_id
        self._automation = automation
        self._writer = Writer(store, automation_id)

        sql, runs = store.dialect, tables.runs
        own = select(*RUN_COLUMNS).where(runs.c.automation == automation_id)
        self._rows = own.where(sql.one_of(runs.c.key, "keys"))
        front = own.order_by(runs.c.place).limit(bindparam("size"))
        self._lines = sql.first_of_each(front, runs.c.line, "keys")
        self._bodies = self._by_key(tables.bodies, "key", "record")
        self._activity = self._by_key(tables.activity, "line", "at")
        self._reruns = self._by_key(tables.orders, "key", "action", "position")
        orders = tables.orders
        pending = [
            exists().where(orders.c.automation == automation_id, orders.c.action == action)
            for action in _PENDING_ACTIONS
        ]
        replaying = exists().where(tables.replays.c.automation == automation_id)
        self._controls = select(tables.automations.c.paused, replaying, *pending).where(
            tables.automations.c.id == automation_id
        )

    def run(self, request: Request) -> Reply:
        reply = Reply()
        if not _touches_store(request):
            return reply
        writes = bool(request.commits or request.permits)
        with self._store.transaction(worker=True, writes=writes) as connection:
            if request.commits:
                reply.fenced = self._writer.write(connection, request)
            if request.permits:
                reply.permits = self._reserve(connection, request.permits, request.now)
            self._read(connection, request, reply)
        return reply

    def steps(self, key: str) -> dict[str, Step]:
        steps = tables.steps
        query = select(steps.c.name, *(steps.c[name] for name in Step._fields)).where(
            steps.c.key == key, steps.c.automation == self._id
        )
        with self._store.transaction(worker=True, writes=False) as connection:
            return {name: Step(*fields) for name, *fields in connection.execute(query)}

    def _read(self, connection: Connection, request: Request, reply: Reply) -> None:
        if request.controls:
            reply.controls = self._read_controls(connection)
        if request.actions:
            self._read_orders(connection, request, reply)
        if request.replayed:
            found = _fetch(connection, self._reruns, request.replayed)
            reply.reruns = {key: (do, at) for key, do, at in found if do.startswith("rerun")}
        for partition, after in request.sweeps.items():
            reply.swept[partition] = self._sweep(connection, partition, after)

        reopening = {*reply.reruns, *(key for key, _, _ in reply.orders)}
        found = _fetch(connection, self._rows, [*request.arrivals, *reopening])
        reply.rows = rows = {row[0]: Run(*row) for row in found}
        lines = {line for key, line in request.arrivals.items() if key not in rows}
        lines.update(request.lines, *reply.swept.values())
        for row in rows.values():
            if row.line is not None:
                lines.add(row.line)
            elif row.key in reopening:
                lines.add(line_of(row, ordered=self._automation.ordered))
        reply.lines = self._fronts(connection, list(lines), LINE_PEEK)
        reply.refills = self._fronts(connection, request.refills, request.refill_size)
        reply.bodies = dict(_fetch(connection, self._bodies, request.bodies))
        if self._automation.quiet:
            reply.activity = dict(_fetch(connection, self._activity, list(reply.lines)))

    def _fronts(self, connection: Connection, lines: list[str], size: int) -> dict[str, list[Run]]:
        fronts = defaultdict(list)
        for fields in _fetch(connection, self._lines, lines, size=size):
            fronts[fields.line].append(Run(*fields))
        for rows in fronts.values():
            rows.sort(key=lambda row: row.place)
        return dict(fronts)

    def _read_controls(self, connection: Connection) -> Controls:
        # With no row the store was replaced, and the fenced leases lead to that report.
        paused, replaying, *pending = connection.execute(self._controls).first() or (True, False)
        actions = frozenset(a for a, found in zip(_PENDING_ACTIONS, pending, strict=False) if found)
        controls = Controls(paused, actions)
        if replaying:
            replays = tables.replays
            query = select(*(replays.c[name] for name in Replay._fields))
            query = query.where(replays.c.automation == self._id).order_by(replays.c.id)
            controls.replays = [Replay(*fields) for fields in connection.execute(query)]
        return controls

    def _read_orders(self, connection: Connection, request: Request, reply: Reply) -> None:
        orders = tables.orders
        in_bursts = bool(self._automation.quiet) and request.actions == ["redrive"]
        page = _BURSTS_PER_PAGE if in_bursts else PAGE
        query = select(orders.c.key, orders.c.partition, orders.c.action).where(
            orders.c.automation == self._id,
            orders.c.action.in_(request.actions),
            orders.c.partition.in_(request.partitions),
        )
        found: list[Any] = list(connection.execute(query.order_by(orders.c.position).limit(page)))
        reply.more_orders = len(found) == page
        reply.orders = self._whole_bursts(connection, found) if in_bursts else found

    def _whole_bursts(self, connection: Connection, orders: list[Any]) -> list[Any]:
        """A burst shares its steps, so a part that ran alone would finish them for the rest."""
        runs = tables.runs
        ordered = [Run(*row) for row in _fetch(connection, self._rows, [o[0] for o in orders])]
        frozen = [row for row in ordered if row.burst is not None and row.status == "dead"]
        query = select(runs.c.key, runs.c.partition, runs.c.burst).where(
            runs.c.automation == self._id,
            runs.c.entity.in_({row.entity for row in frozen}),
            runs.c.burst.in_({row.burst for row in frozen}),
            tables.IS_DEAD,
        )
        members = defaultdict(list)
        for key, partition, burst in connection.execute(query.order_by(runs.c.log_offset)):
            members[burst].append((key, partition, "redrive"))
        burst_of = {row.key: row.burst for row in frozen}
        whole: list[Any] = []
        for order in orders:
            whole += members.pop(burst_of[order[0]], []) if order[0] in burst_of else [order]
        return whole

    def _sweep(self, connection: Connection, partition: int, after: str) -> list[str]:
        runs = tables.runs
        query = select(runs.c.line).where(
            runs.c.automation == self._id,
            runs.c.partition == partition,
            runs.c.line > after,
            tables.HAS_BODY,
        )
        return list(connection.scalars(query.distinct().order_by(runs.c.line).limit(PAGE)))

    def _reserve(self, connection: Connection, wanted: int, now: float) -> list[float]:
        """Start times that no other worker gets, evenly spaced at the automation's rate."""
        interval, automations = self._automation.interval, tables.automations
        own = automations.c.id == self._id
        free_at = connection.scalar(select(automations.c.next_permit).where(own).with_for_update())
        first = max(free_at or 0.0, now)
        count = max(1, min(wanted, math.ceil(PERMIT_WINDOW / interval)))
        connection.execute(
            automations.update().where(own).values(next_permit=first + count * interval)
        )
        return [first + n * interval for n in range(count)]

    def _by_key(self, table: Table, key: str, *values: str) -> Executable:
        wanted = self._store.dialect.one_of(table.c[key], "keys")
        return select(*table.c[key, *values]).where(table.c.automation == self._id, wanted)


def _fetch(connection: Connection, query: Executable, keys: list[str], **more: int) -> list[Any]:
    return list(connection.execute(query, {"keys": as_json(keys), **more}).all()) if keys else []


def _touches_store(request: Request) -> bool:
    return bool(
        request.commits
        or request.arrivals
        or request.lines
        or request.refills
        or request.bodies
        or request.sweeps
        or request.actions
        or request.permits
        or request.controls
    )
