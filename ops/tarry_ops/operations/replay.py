"""Has an automation read parts of the log again, beside its live cursor."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from msgspec import structs
from sqlalchemy import ColumnElement, Connection, exists, func, select

from tarry.errors import TarryError
from tarry_ops.operations import audit
from tarry_ops.operations.bulk import Plan, Target
from tarry_ops.operations.deployment import Deployment
from tarry_ops.operations.events import without_rows
from tarry_ops.operations.selection import Selection
from tarry_processors.scheduling.rows import OPEN
from tarry_processors.store import tables
from tarry_processors.store.registry import Registered

_runs, _replays, _orders = tables.runs.c, tables.replays.c, tables.orders.c
# Starting a new stretch costs a worker about as long as passing over this many records.
_WORTH_SKIPPING = 5_000
# The broker's clock stamps the log, and ingest's clock the event.
_CLOCK_SLACK = 600.0


class Copy(Target):
    """A target whose position is the offset of a copy that the log still has."""

    entity: str = ""
    # The row's, or "new" if there is none.
    status: str = "new"
    # Where the event first was. Compaction keeps only the last copy.
    origin: int = 0
    received_at: float = 0.0
    # Copies of one stretch are read in one go, with whatever lies between them.
    stretch: int = 0


class Replay(Plan):
    def __init__(
        self, deployment: Deployment, automation: Registered, selection: Selection, keep_keys: bool
    ) -> None:
        super().__init__(
            deployment, "replay", "rerun_same_keys" if keep_keys else "rerun", selection
        )
        self._automation = automation
        # The offsets of the targets, by the ID of their stretch's row.
        self._sent: dict[int, list[int]] = {}

    def send(self, connection: Connection, targets: Sequence[Any], who: str) -> None:
        drop_stale_reruns(connection)
        super().send(connection, [t for t in targets if t.status not in ("new", *OPEN)], who)
        selection = self.selection
        by_partition = sorted(targets, key=lambda copy: copy.partition)
        for (partition, _), members in groupby(by_partition, lambda c: (c.partition, c.stretch)):
            copies = list(members)
            stretch = tables.replays.insert().values(
                automation=self._automation.id,
                partition=partition,
                next_offset=copies[0].position,
                until_offset=copies[-1].position + 1,
                admits=any(copy.status == "new" for copy in copies),
                sources=selection.sources,
                types=selection.globs(),
                entities=selection.entities,
            )
            id = connection.execute(stretch.returning(_replays.id)).scalar_one()
            self._sent[id] = [copy.position for copy in copies]

    def pending(self) -> Mapping[tuple[int, int], int]:
        query = select(tables.replays).where(_replays.automation == self._automation.id)
        counts: Counter[tuple[int, int]] = Counter()
        for stretch in self.deployment.read(query):
            counts[stretch.automation, stretch.partition] += self._left_in(stretch)
        return +counts

    def withdraw(self, connection: Connection, targets: Sequence[Target]) -> int:
        super().withdraw(connection, targets)
        own = _replays.automation == self._automation.id, _replays.id >= min(self._sent, default=0)
        stretches = connection.execute(select(tables.replays).where(*own)).all()
        ours = [stretch for stretch in stretches if stretch.id in self._sent]
        _end(connection, ours)
        return sum(map(self._left_in, ours))

    def _left_in(self, stretch: Any) -> int:
        offsets = self._sent.get(stretch.id, [])
        return len(offsets) - bisect.bisect_left(offsets, stretch.next_offset)


def plan_replay(
    deployment: Deployment,
    name: str,
    selection: Selection | None = None,
    *,
    offsets: range | None = None,
    partitions: Iterable[int] = (),
    force: bool = False,
    keep_keys: bool = False,
    limit: int | None = None,
) -> Plan:
    """Run the selected events that have no row, and with `force` rerun the settled ones.

    Bound it in time with the selection, or by `offsets`. This reads the log, so it takes a while.
    """
    automation = deployment.automation(name)
    selection = structs.replace(selection or Selection(), automations=(name,))
    if keep_keys and not force:
        raise TarryError("Only a rerun has keys to keep. Add --force, or leave out --keep-keys.")
    if selection.needs_row and not force:
        raise TarryError(
            "These selectors choose events that have run, and a plain replay runs only those that "
            "have not. Add --force to run them again."
        )
    if force:
        selection.within("processed", "dead", "cancelled")
    if outside := set(partitions).difference(deployment.partitions):
        raise TarryError(
            f"There is no partition {min(outside)}. Use 0 to {deployment.partitions[-1]}."
        )
    plan = Replay(deployment, automation, selection, keep_keys)
    plan.options = ["force"] * force + ["keep_keys"] * keep_keys
    plan.options += [f"offsets={offsets}"] * (offsets is not None)
    plan.options += [f"partition={partition}" for partition in partitions]

    log, leases = deployment.log_ranges(), deployment.leases()[automation.id]
    lanes = []
    for partition in sorted(set(partitions or deployment.partitions)):
        # What lies ahead of the live cursor is its to run, in its order.
        read_to = max(leases[partition].log_offset, leases[partition].log_reached)
        kept = range(log[partition].start, min(log[partition].stop, read_to))
        rows = _rows(plan, automation, partition, offsets, force=force)
        copies = _surviving(plan, partition, rows, kept)
        plan.left_out["no longer in the log"] += len(rows) - len(copies)
        barriers: list[int] = []
        if not selection.needs_row:
            wanted = kept if offsets is None else _overlap(kept, offsets)
            copies += _rowless(plan, automation, partition, wanted, barriers)
        lanes.append(_in_stretches(_not_forgotten(plan, copies, barriers), sorted(barriers)))
    plan.targets = _interleaved(lanes)
    plan.limit(limit)
    plan.included.update(
        "overdue" if copy.status in OPEN else copy.status
        for copy in plan.targets
        if isinstance(copy, Copy)
    )
    return plan


def stop_replays(deployment: Deployment, name: str, *, who: str) -> bool:
    """Withdraw what is left of the automation's replays. Returns whether there were any."""
    id = deployment.automation(name).id
    with deployment.store.transaction() as connection:
        stretches = connection.execute(
            select(tables.replays).where(_replays.automation == id)
        ).all()
        connection.execute(tables.orders.delete().where(_orders.automation == id, _is_rerun()))
        _end(connection, stretches)
        if stretches:
            audit.record(connection, who, "replay stopped", [name])
    return bool(stretches)


def drop_stale_reruns(connection: Connection) -> None:
    """An order whose event was compacted away under its replay must not await the next one."""
    replaying = exists().where(
        _replays.automation == _orders.automation, _replays.partition == _orders.partition
    )
    connection.execute(tables.orders.delete().where(_is_rerun(), ~replaying))


def _is_rerun() -> ColumnElement[bool]:
    return _orders.action.in_(("rerun", "rerun_same_keys"))


def _end(connection: Connection, stretches: Sequence[Any]) -> None:
    """A row that a replay has opened may need it for its body, so that much is kept, to wake it."""
    for stretch in stretches:
        connection.execute(tables.replays.delete().where(_replays.id == stretch.id))
    first = {s.partition: s for s in sorted(stretches, key=lambda s: -s.id)}
    for stretch in first.values():
        last_copy = func.coalesce(_runs.last_offset, _runs.log_offset)
        needed = select(func.max(last_copy)).where(
            _runs.line.is_not(None),
            _runs.automation == stretch.automation,
            _runs.partition == stretch.partition,
            _runs.stored == 0,
            _runs.log_offset < stretch.until_offset,
        )
        if (last := connection.scalar(needed)) is not None and last >= stretch.next_offset:
            wake = tables.replays.insert().values(
                automation=stretch.automation,
                partition=stretch.partition,
                next_offset=stretch.next_offset,
                until_offset=min(last + 1, stretch.until_offset),
                admits=False,
            )
            connection.execute(wake)


def _rows(
    plan: Plan, automation: Registered, partition: int, offsets: range | None, *, force: bool
) -> dict[str, Any]:
    """The rows to reopen, and the overdue ones whose timer may be lost."""
    selection, preview = plan.selection, plan.preview
    overdue = (
        _runs.line.is_not(None) & (_runs.stored == 0) & (_runs.due_at < preview.at.timestamp())
    )
    settled = _runs.status.in_(selection.statuses or ("processed", "dead", "cancelled"))
    query = select(_runs.key, _runs.status, _runs.log_offset, _runs.last_offset).where(
        *selection.conditions(plan.deployment),
        _runs.partition == partition,
        settled | overdue if force else overdue,
    )
    if offsets is not None:
        query = query.where(_runs.log_offset >= offsets.start, _runs.log_offset < offsets.stop)
    rows = {}
    for row in plan.deployment.read(query):
        if row.status == "cancelled" and not selection.statuses:
            plan.left_out["cancelled"] += 1
        else:
            rows[row.key] = row
    return rows


def _surviving(plan: Plan, partition: int, rows: Mapping[str, Any], kept: range) -> list[Copy]:
    places = {at for row in rows.values() for at in (row.log_offset, row.last_offset)}
    unplaced = any(row.log_offset is None for row in rows.values())
    copies: dict[str, Copy] = {}
    for stretch in [kept] if unplaced else _covering(sorted(places - {None})):
        for entry in plan.deployment.records.events({partition: _overlap(stretch, kept)}):
            envelope, offset = entry.envelope, entry.offset
            if (row := rows.get(envelope.key)) is not None and envelope.key not in copies:
                copy = copies[envelope.key] = _copy(plan, entry)
                copy.status = row.status
                copy.origin = offset if row.log_offset is None else row.log_offset
    return list(copies.values())


def _rowless(
    plan: Plan, automation: Registered, partition: int, offsets: range, barriers: list[int]
) -> list[Copy]:
    """Adds to `barriers` the offsets of events that are not selected, but a worker would run."""
    deployment, selection = plan.deployment, plan.selection
    if selection.received_after is not None:
        since = selection.received_after.timestamp() - _CLOCK_SLACK
        start = deployment.offsets_since(deployment.topics.events, [partition], since)[partition]
        # Rows can lie before it, and a stretch from one of them must not run what lies between.
        barriers.append(start - 1)
        offsets = range(max(start, offsets.start), offsets.stop)
    barriers += [offsets.start - 1, offsets.stop]
    known = Selection(sources=selection.sources, types=selection.types, entities=selection.entities)
    admitted, selected = known.envelope_test(), selection.envelope_test()
    entries = (e for e in deployment.records.events({partition: offsets}) if admitted(e.envelope))
    copies: dict[str, Copy] = {}
    for entry in without_rows(deployment, automation, entries):
        if not selected(entry.envelope):
            barriers.append(entry.offset)
        elif entry.envelope.key not in copies:
            copies[entry.envelope.key] = _copy(plan, entry)
    return list(copies.values())


def _copy(plan: Any, entry: Any) -> Copy:
    envelope = entry.envelope
    return Copy(
        plan._automation.id,
        envelope.key,
        entry.partition,
        entry.offset,
        entity=f"{envelope.source}/{envelope.entity}",
        origin=entry.offset,
        received_at=envelope.received_at,
    )


def _not_forgotten(plan: Plan, copies: list[Copy], barriers: list[int]) -> list[Copy]:
    erased = plan.deployment.forgotten([copy.key for copy in copies])
    barriers += [copy.position for copy in copies if copy.key in erased]
    plan.left_out["forgotten"] += len(erased)
    return [copy for copy in copies if copy.key not in erased]


def _in_stretches(copies: list[Copy], barriers: list[int]) -> list[Copy]:
    """In the order to run them. Compaction turns A, B, A into B, A; the rows know better."""
    copies.sort(key=lambda copy: copy.origin)
    reached: dict[str, int] = defaultdict(int)
    reordered = set()
    for copy in copies:
        if copy.position < reached[copy.entity]:
            reordered.add(copy.entity)
        reached[copy.entity] = max(reached[copy.entity], copy.position)

    def is_fetched(copy: Copy) -> bool:
        return copy.entity in reordered and copy.origin != copy.position

    copies.sort(key=lambda copy: copy.origin if is_fetched(copy) else copy.position)
    for last, copy in zip(copies, copies[1:], strict=False):  # noqa: RUF007
        apart = (
            is_fetched(last)
            or is_fetched(copy)
            or copy.position - last.position > _WORTH_SKIPPING
            or bisect.bisect(barriers, last.position) != bisect.bisect(barriers, copy.position)
            or bisect.bisect_left(barriers, last.position)
            != bisect.bisect_left(barriers, copy.position)
        )
        copy.stretch = last.stretch + apart
    return copies


def _interleaved(lanes: list[list[Copy]]) -> list[Target]:
    """Oldest first across the partitions, and each partition in its own order."""
    import heapq

    return list(heapq.merge(*lanes, key=lambda copy: copy.received_at))


def _covering(offsets: list[int]) -> Iterator[range]:
    start = 0
    for index, offset in enumerate(offsets):
        if index + 1 == len(offsets) or offsets[index + 1] - offset > _WORTH_SKIPPING:
            yield range(offsets[start], offset + 1)
            start = index + 1


def _overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))
