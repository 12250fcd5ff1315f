"""Has an automation read parts of the log again, beside its live cursor."""

import bisect
import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from msgspec import structs
from sqlalchemy import Connection, func, select

from tarry.errors import TarryError
from tarry_ops.operations import audit
from tarry_ops.operations.bulk import Plan, Target
from tarry_ops.operations.deployment import Deployment, concerns
from tarry_ops.operations.events import without_rows
from tarry_ops.operations.records import Entry
from tarry_ops.operations.reruns import IS_RERUN
from tarry_ops.operations.selection import SETTLED, Selection
from tarry_ops.operations.stretches import NEW, Copy, covering, in_stretches, new_stretch, overlap
from tarry_processors.scheduling.rows import OPEN
from tarry_processors.store import tables

_runs, _replays, _orders = tables.runs.c, tables.replays.c, tables.orders.c
# The broker's clock stamps the log, and ingest's clock the event.
_CLOCK_SLACK = 600.0


class Replay(Plan):
    def __init__(
        self, deployment: Deployment, name: str, selection: Selection, *, keep_keys: bool
    ) -> None:
        order: Any = "rerun_same_keys" if keep_keys else "rerun"
        super().__init__(deployment, "replay", order, selection)
        self.automation = deployment.automation(name)
        # The offsets of the targets, by the ID of their stretch's row.
        self._sent: dict[int, list[int]] = {}
        # By partition: the offsets where an event without a row was delivered again.
        self._redeliveries: dict[int, list[int]] = defaultdict(list)

    def search(self, partition: int, kept: range, offsets: range | None, force: bool) -> list[Copy]:
        """The partition's targets, in the order to run them."""
        rows = self._rows(partition, offsets, force)
        copies = self._surviving(partition, rows, kept)
        # Offsets of events that are not selected, but that a worker would run if it passed them.
        barriers: list[int] = []
        if not self.selection.needs_row:
            wanted = kept if offsets is None else overlap(kept, offsets)
            copies += self._rowless(partition, wanted, barriers)
        erased = self.deployment.forgotten([copy.key for copy in copies])
        barriers += [copy.position for copy in copies if copy.key in erased]
        self.left_out["forgotten"] += len(erased)
        return in_stretches([copy for copy in copies if copy.key not in erased], barriers)

    def send(self, connection: Connection, targets: Sequence[Any], who: str) -> None:
        erased = self.deployment.forgotten(copy.key for copy in targets)  # since the preview
        reruns = [copy for copy in targets if copy.status in SETTLED and copy.key not in erased]
        super().send(connection, reruns, who)
        by_partition = sorted(targets, key=lambda copy: copy.partition)
        for (partition, _), members in groupby(by_partition, lambda c: (c.partition, c.stretch)):
            copies = list(members)
            offsets = range(copies[0].position, copies[-1].position + 1)
            admits = any(copy.status == NEW for copy in copies)
            insert = new_stretch(self.automation.id, partition, offsets, admits=admits).values(
                sources=self.selection.sources,
                types=self.selection.globs(),
                entities=self.selection.entities,
            )
            id = connection.execute(insert.returning(_replays.id)).scalar_one()
            self._sent[id] = [copy.position for copy in copies]
        if targets[-1] is self.targets[-1]:
            # The new rows must learn of their last copies, or retention would prune them first.
            for partition, later in self._redeliveries.items():
                for stretch in covering(later):
                    connection.execute(new_stretch(self.automation.id, partition, stretch))

    def pending(self) -> Mapping[tuple[int, int], int]:
        counts: Counter[tuple[int, int]] = Counter()
        for stretch in self.deployment.read(_stretches_of(self.automation.id)):
            counts[stretch.automation, stretch.partition] += self._left_in(stretch)
        return +counts

    def withdraw(self, connection: Connection, targets: Sequence[Target]) -> int:
        super().withdraw(connection, targets)
        stretches = connection.execute(_stretches_of(self.automation.id))
        ours = [stretch for stretch in stretches if stretch.id in self._sent]
        _end(connection, ours)
        return sum(map(self._left_in, ours))

    def _left_in(self, stretch: Any) -> int:
        offsets = self._sent.get(stretch.id, [])
        return len(offsets) - bisect.bisect_left(offsets, stretch.next_offset)

    def _rows(self, partition: int, offsets: range | None, force: bool) -> dict[str, Any]:
        """The rows to reopen, and the overdue ones, whose timers may be lost."""
        overdue = _runs.line.is_not(None) & (_runs.stored == 0) & (_runs.due_at < time.time())
        own = select(_runs.key, _runs.status, _runs.log_offset, _runs.last_offset, _runs.burst)
        own = own.where(_runs.automation == self.automation.id, _runs.partition == partition)
        query = own.where(
            *self.selection.conditions(self.deployment),
            _runs.line.is_(None) | overdue if force else overdue,
        )
        if offsets is not None:
            query = query.where(_runs.log_offset.between(offsets.start, offsets.stop - 1))
        found = list(self.deployment.read(query))
        # A dead burst shares its steps, so a part that ran again would finish them for the rest.
        if bursts := {row.burst for row in found if row.burst and row.status == "dead"}:
            members = own.where(tables.IS_DEAD, self.deployment.among(_runs.burst, bursts))
            found += self.deployment.read(members)
        rows = {}
        for row in found:
            if row.status == "cancelled" and not self.selection.statuses:
                self.left_out["cancelled"] += 1
            else:
                rows[row.key] = row
        return rows

    def _surviving(self, partition: int, rows: Mapping[str, Any], kept: range) -> list[Copy]:
        places = {at for row in rows.values() for at in (row.log_offset, row.last_offset)}
        unplaced = any(row.log_offset is None for row in rows.values())
        copies: dict[str, Copy] = {}
        unfound = dict(rows)

        def where_to_look() -> Iterator[range]:
            yield from [kept] if unplaced else covering(sorted(places - {None}))
            # A row that a replay made may not know of its event's later copy.
            if unfound and not unplaced:
                yield range(min(row.log_offset for row in unfound.values()), kept.stop)

        for stretch in where_to_look():
            for entry in self.deployment.records.events({partition: overlap(stretch, kept)}):
                if (row := rows.get(entry.envelope.key)) is None:
                    continue
                is_first = unfound.pop(row.key, None) is not None
                if row.status in SETTLED and not concerns(self.automation, entry.envelope):
                    self.left_out["not of its types"] += is_first
                    continue
                # The last copy wins, since compaction may take the others before the replay.
                copy = copies[row.key] = self._copy(entry)
                copy.status = row.status
                copy.burst = row.burst if row.status == "dead" else None
                copy.origin = entry.offset if row.log_offset is None else row.log_offset
        for row in unfound.values():
            ahead = row.log_offset is not None and row.log_offset >= kept.stop
            self.left_out["not read yet" if ahead else "no longer in the log"] += 1
        return list(copies.values())

    def _rowless(self, partition: int, offsets: range, barriers: list[int]) -> list[Copy]:
        deployment, selection = self.deployment, self.selection
        if selection.received_after is not None:
            since = selection.received_after.timestamp() - _CLOCK_SLACK
            starts = deployment.offsets_since(deployment.topics.events, [partition], since)
            offsets = range(max(starts[partition], offsets.start), offsets.stop)
        barriers += [offsets.start - 1, offsets.stop]
        # A worker applies only these three.
        admitted = Selection(
            sources=selection.sources, types=selection.types, entities=selection.entities
        ).envelope_test()
        entries = (
            e for e in deployment.records.events({partition: offsets}) if admitted(e.envelope)
        )
        selected = selection.envelope_test()
        copies: dict[str, Copy] = {}
        for entry in without_rows(deployment, self.automation, entries):
            if not selected(entry.envelope):
                barriers.append(entry.offset)
            elif entry.envelope.key not in copies:
                copies[entry.envelope.key] = self._copy(entry)
            else:
                self._redeliveries[partition].append(entry.offset)
        return list(copies.values())

    def _copy(self, entry: Entry) -> Copy:
        partition, offset, envelope, *_ = entry
        return Copy(
            self.automation.id,
            envelope.key,
            partition,
            offset,
            entity=f"{envelope.source}/{envelope.entity}",
            origin=offset,
            received_at=envelope.received_at,
        )


def plan_replay(
    deployment: Deployment,
    name: str,
    selection: Selection | None = None,
    *,
    offsets: range | None = None,
    partitions: Collection[int] = (),
    force: bool = False,
    keep_keys: bool = False,
    limit: int | None = None,
) -> Plan:
    """Run the selected events that have no row, and with `force` rerun the settled ones.

    Bound it in time with the selection, or by `offsets`. This reads the log, so it takes a while.
    """
    selection = structs.replace(selection or Selection(), automations=(name,))
    if keep_keys and not force:
        raise TarryError("Only a rerun has keys to keep. Add --force, or leave out --keep-keys.")
    if selection.needs_row and not force:
        raise TarryError(
            "These selectors choose events that have run, and a plain replay runs only those that "
            "have not. Add --force to run them again."
        )
    selection.within(*SETTLED)
    if outside := set(partitions).difference(deployment.partitions):
        last = deployment.partitions[-1]
        raise TarryError(f"There is no partition {min(outside)}. Use 0 to {last}.")
    plan = Replay(deployment, name, selection, keep_keys=keep_keys)
    plan.options = ["force"] * force + ["keep_keys"] * keep_keys
    plan.options += [] if offsets is None else [f"offsets={offsets.start}..{offsets.stop}"]
    plan.options += [f"partition={partition}" for partition in partitions]

    log, leases = deployment.log_ranges(), deployment.leases()[plan.automation.id]
    lanes = []
    for partition in set(partitions or deployment.partitions):
        # What lies ahead of the live cursor is its to run, in its order.
        read = range(max(leases[partition].log_offset, leases[partition].log_reached))
        lanes.append(plan.search(partition, overlap(log[partition], read), offsets, force))
    copies = list(heapq.merge(*lanes, key=lambda copy: copy.received_at))
    plan.targets = [*copies]
    plan.limit(limit)
    statuses = (copy.status for copy in copies[: len(plan.targets)])
    plan.included.update(s if s in (NEW, *SETTLED) else "overdue" for s in statuses)
    return plan


def plan_wake(deployment: Deployment, name: str, selection: Selection) -> Plan:
    """A replay of nothing but overdue events, for when their timers are lost."""
    selection = structs.replace(selection, automations=(name,)).within(*OPEN)
    plan = Replay(deployment, name, selection, keep_keys=False)
    for partition, kept in deployment.log_ranges().items():
        plan.targets += plan.search(partition, kept, None, force=False)
    plan.action = "wake"
    return plan


def stop_replays(deployment: Deployment, name: str, *, who: str) -> bool:
    """Withdraw what is left of the automation's replays. Returns whether there were any."""
    id = deployment.automation(name).id
    with deployment.store.transaction() as connection:
        stretches = connection.execute(_stretches_of(id)).all()
        connection.execute(tables.orders.delete().where(_orders.automation == id, IS_RERUN))
        _end(connection, stretches)
        if stretches:
            audit.record(connection, who, "replay stopped", [name])
    return bool(stretches)


def _stretches_of(automation: int) -> Any:
    return select(tables.replays).where(_replays.automation == automation).order_by(_replays.id)


def _end(connection: Connection, stretches: Sequence[Any]) -> None:
    """A row that a stretch has opened needs it after a crash, so that much stays, only to wake."""
    for stretch in stretches:
        connection.execute(tables.replays.delete().where(_replays.id == stretch.id))
    for stretch in {begun.partition: begun for begun in reversed(stretches)}.values():
        needed = select(func.max(func.coalesce(_runs.last_offset, _runs.log_offset))).where(
            _runs.line.is_not(None),
            _runs.automation == stretch.automation,
            _runs.partition == stretch.partition,
            _runs.stored == 0,
            _runs.log_offset < stretch.until_offset,
        )
        if (last := connection.scalar(needed)) is not None and last >= stretch.next_offset:
            rest = range(stretch.next_offset, min(last + 1, stretch.until_offset))
            connection.execute(new_stretch(stretch.automation, stretch.partition, rest))
