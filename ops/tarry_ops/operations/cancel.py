"""Ends events without running them: open ones by cancelling, dead ones by discarding."""

from collections.abc import Iterable, Sequence

from msgspec import structs
from sqlalchemy import Connection, func, select

from tarry.records import Envelope, dlq_record, event_key
from tarry_ops.operations.bulk import STRAY, Plan, Target, pages
from tarry_ops.operations.dead_letters import selected_strays
from tarry_ops.operations.deployment import Deployment
from tarry_ops.operations.events import without_rows
from tarry_ops.operations.records import Entry
from tarry_ops.operations.selection import Selection
from tarry_processors.scheduling.rows import OPEN, Run
from tarry_processors.store import tables
from tarry_processors.store.registry import Registered

_runs = tables.runs.c


class Cancellation(Plan):
    obeyed_while_paused = True

    def __init__(self, deployment: Deployment, action: str, selection: Selection) -> None:
        super().__init__(deployment, action, "cancel", selection)
        self.unread: dict[tuple[int, str], Envelope] = {}

    def add_rowless(self, automation: Registered, entries: Iterable[Entry]) -> None:
        for partition, offset, envelope, *_ in without_rows(self.deployment, automation, entries):
            if self.unread.setdefault((automation.id, envelope.key), envelope) is envelope:
                self.targets.append(Target(automation.id, envelope.key, partition, offset))

    def add_rows(self, selection: Selection) -> None:
        """Call it after `add_rowless`, so that an event that gets a row in between is found."""
        deployment = self.deployment
        query = select(
            _runs.automation, _runs.key, _runs.partition, func.coalesce(_runs.log_offset, 0)
        ).where(
            *selection.conditions(deployment),
            _runs.automation.in_(deployment.active(selection.automations)),
        )
        rows = deployment.read(query.order_by(_runs.received_at + 0, _runs.log_offset))
        self.targets[:0] = [Target(*row) for row in rows if row[:2] not in self.unread]

    def add_strays(self, selection: Selection) -> None:
        for offset, letter in selected_strays(self.deployment, selection).items():
            self.targets.append(Target(STRAY, event_key(letter.source, letter.id), 0, offset))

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

    def missed(self) -> int:
        count = 0
        for id, page in pages(self.targets):
            keys = self.deployment.among(_runs.key, [target.key for target in page])
            ran = keys, _runs.automation == id, _runs.status == "processed"
            count += self.deployment.read(select(func.count()).where(*ran))[0][0]
        return count


def plan_cancel(deployment: Deployment, selection: Selection, *, limit: int | None = None) -> Plan:
    """Open events, and those in the log that the automation has not read yet."""
    plan = Cancellation(deployment, "cancel", selection)
    open_rows, passes = selection.within(*OPEN), selection.envelope_test()
    if not selection.needs_row:
        leases, log = deployment.leases(), deployment.log_ranges()
        for id, automation in deployment.active(selection.automations).items():
            unread = {p: range(lease.log_offset, log[p].stop) for p, lease in leases[id].items()}
            entries = deployment.records.events(unread)
            plan.add_rowless(automation, (entry for entry in entries if passes(entry.envelope)))
        plan.targets.sort(key=lambda t: plan.unread[t.automation, t.key].received_at)
    plan.add_rows(open_rows)
    plan.limit(limit)
    plan.included["unread"] = sum((t.automation, t.key) in plan.unread for t in plan.targets)
    return plan


def plan_discard(deployment: Deployment, selection: Selection, *, limit: int | None = None) -> Plan:
    plan = Cancellation(deployment, "discard", selection)
    plan.add_rows(selection.within("dead"))
    plan.add_strays(selection)
    plan.limit(limit)
    return plan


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
