"""Ends events without running them: open ones by cancelling, dead ones by discarding."""

from collections.abc import Iterator, Sequence

from msgspec import structs
from sqlalchemy import Connection, func, select

from tarry.records import Envelope, dlq_record, event_key
from tarry_ops.operations.bulk import Plan, Target, pages
from tarry_ops.operations.dead_letters import selected_strays
from tarry_ops.operations.deployment import Deployment
from tarry_ops.operations.events import without_rows
from tarry_ops.operations.redrive import STRAY
from tarry_ops.operations.selection import Selection
from tarry_processors.scheduling.rows import OPEN, Run
from tarry_processors.store import tables

_runs = tables.runs.c


class Cancellation(Plan):
    obeyed_while_paused = True

    def __init__(self, deployment: Deployment, action: str, selection: Selection) -> None:
        super().__init__(deployment, action, "cancel", selection)
        self.unread: dict[tuple[int, str], Envelope] = {}

    def send(self, connection: Connection, targets: Sequence[Target], who: str) -> None:
        owned = [target for target in targets if target.automation != STRAY]
        # The row stops an unread event. The order stops one that a worker holds without a row.
        insert = self.deployment.store.dialect.insert(tables.runs).on_conflict_do_nothing()
        for id, page in pages(owned):
            if rows := [_cancelled(t, e) for t in page if (e := self.unread.get((id, t.key)))]:
                connection.execute(insert, [structs.asdict(r) | {"automation": id} for r in rows])
        super().send(connection, owned, who)
        topics, strays = self.deployment.topics, (t for t in targets if t.automation == STRAY)
        self.deployment.records.write(dlq_record(topics, None, s.key, None) for s in strays)

    def withdraw(self, connection: Connection, targets: Sequence[Target]) -> int:
        """A row that was made for an unread event stays cancelled, so its order stays too."""
        read = [target for target in targets if (target.automation, target.key) not in self.unread]
        return super().withdraw(connection, read)

    def add_rows(self, selection: Selection) -> None:
        deployment = self.deployment
        query = select(
            _runs.automation, _runs.key, _runs.partition, func.coalesce(_runs.log_offset, 0)
        ).where(
            *selection.conditions(deployment),
            _runs.automation.in_(deployment.active(selection.automations)),
        )
        rows = deployment.read(query.order_by(_runs.received_at + 0, _runs.log_offset))
        self.targets += [Target(*row) for row in rows]


def plan_cancel(deployment: Deployment, selection: Selection, *, limit: int | None = None) -> Plan:
    """Open events, and those in the log that the automation has not read yet."""
    plan = Cancellation(deployment, "cancel", selection)
    open_rows = selection.within(*OPEN)
    # The log first: an event that gets its row in between is then found twice, not never.
    unread = [] if selection.needs_row else list(_unread(plan))
    plan.add_rows(open_rows)
    have_rows = {(target.automation, target.key) for target in plan.targets}
    plan.targets += [t for t in unread if (t.automation, t.key) not in have_rows]
    plan.limit(limit)
    plan.included["unread"] = sum((t.automation, t.key) not in have_rows for t in plan.targets)
    return plan


def plan_discard(deployment: Deployment, selection: Selection, *, limit: int | None = None) -> Plan:
    plan = Cancellation(deployment, "discard", selection)
    plan.add_rows(selection.within("dead"))
    for offset, letter in selected_strays(deployment, selection).items():
        plan.targets.append(Target(STRAY, event_key(letter.source, letter.id), 0, offset))
    plan.limit(limit)
    return plan


def _unread(plan: Cancellation) -> Iterator[Target]:
    deployment, passes = plan.deployment, plan.selection.envelope_test()
    leases, log = deployment.leases(), deployment.log_ranges()
    for id, automation in deployment.active(plan.selection.automations).items():
        ranges = {p: range(lease.log_offset, log[p].stop) for p, lease in leases[id].items()}
        selected = (entry for entry in deployment.records.events(ranges) if passes(entry.envelope))
        for partition, offset, envelope, _ in without_rows(deployment, automation, selected):
            if plan.unread.setdefault((id, envelope.key), envelope) is envelope:
                yield Target(id, envelope.key, partition, offset)


def _cancelled(target: Target, envelope: Envelope) -> Run:
    return Run(
        key=target.key,
        partition=target.partition,
        source=envelope.source,
        type=envelope.type,
        entity=envelope.entity,
        status="cancelled",
        received_at=envelope.received_at,
        due_at=envelope.received_at,
        log_offset=target.position,
    )
