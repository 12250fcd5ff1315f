"""What an arriving copy of an event, or an operator's order, does to its row."""

from dataclasses import dataclass, field

from msgspec import Struct

from tarry.automations import Automation
from tarry.records import Envelope
from tarry_processors.scheduling.memory import Item, Memory, State
from tarry_processors.scheduling.outcomes import Failure, bury
from tarry_processors.scheduling.partitions import Cursor, Partition
from tarry_processors.scheduling.rows import OPEN, Action, Reply, Run


class Copy(Struct):
    """One Kafka record of an event: from the log, a replay of it, or the due topic."""

    envelope: Envelope
    value: bytes
    partition: Partition
    cursor: Cursor
    offset: int
    # When it is due, if it has no row yet. None if it may only wake a row that exists.
    due_at: float | None
    # Why it cannot run if it has no row: it is undecodable, `when` raised, or its steps are lost.
    failure: Failure | None = None
    # Whether the automation's own filters take it. No replay reruns one that they refuse.
    wanted: bool = True


@dataclass(slots=True)
class Batch:
    copies: list[Copy] = field(default_factory=list)
    # For `quiet`: when each line last saw an event, matching or not.
    activity: dict[str, tuple[Partition, float]] = field(default_factory=dict)
    positions: list[tuple[Cursor, int]] = field(default_factory=list)


def line_of(event: Envelope | Run, *, ordered: bool) -> str:
    """An unordered event has a line to itself."""
    return f"{event.source}/{event.entity}" if ordered else f"/{event.key}"


class Admission:
    def __init__(self, automation: Automation, memory: Memory) -> None:
        self._automation = automation
        self._memory = memory
        self.duplicates: list[Envelope] = []

    def admit(self, copy: Copy, line: str, reply: Reply, now: float) -> None:
        memory, partition, key = self._memory, copy.partition, copy.envelope.key
        item = memory.items.get(key)
        row = reply.rows.get(key) if item is None else item.row
        if row is None:
            if copy.due_at is not None:
                self._add(copy, copy.due_at, line, reply, now)
            return

        foreign = row.partition != partition.number
        seen_to = row.last_offset or row.log_offset
        later = copy.cursor is not partition.due and seen_to is not None and copy.offset > seen_to
        repeated = copy.cursor is partition.log and (foreign or later)
        if repeated:
            partition.lease.duplicates += 1
            self.duplicates.append(copy.envelope)
        if foreign:
            return  # the same ID under another entity: the row belongs to that one's partition
        rerun = _take_rerun(copy, reply)
        if row.line is None and not later and rerun is None:
            return

        item = self._find(row, partition, reply)
        if later:
            item.row.duplicates += repeated
            item.row.last_offset = copy.offset
        if item.row.line is None and (rerun is None or item.line is not None):
            memory.dirty[key] = item
            return
        self._hold(item, copy)
        if item.row.line is None:
            self._start_afresh(item, same_keys=rerun == "rerun_same_keys")
            item.row.unfiltered = copy.failure is not None
            self._reopen(item, "replayed", reply, now)
        elif item.line is None:
            memory.store_body(item)
        elif item.state is State.SENDING and copy.cursor is partition.due:
            item.woken = True

    def obey(
        self, key: str, partition: Partition, action: Action, reply: Reply, now: float
    ) -> None:
        """Cancel or redrive. An order that must wait stays in the store, and comes again."""
        memory = self._memory
        row = memory.items[key].row if key in memory.items else reply.rows.get(key)
        applies = (*OPEN, "dead") if action == "cancel" else ("dead",)
        if row is not None and row.partition == partition.number and row.status in applies:
            item = self._find(row, partition, reply)
            if item.state is State.RUNNING or (item.line is not None and row.status == "dead"):
                return
            if action == "cancel":
                memory.note(item, now, "discarded" if row.status == "dead" else "cancelled")
                memory.settle(item, "cancelled")
            else:
                self._reopen(item, "redriven", reply, now)
        partition.writes.obeyed[key] = action

    def _add(self, copy: Copy, due_at: float, line: str, reply: Reply, now: float) -> None:
        memory, partition, envelope = self._memory, copy.partition, copy.envelope
        row = Run(
            envelope.key,
            partition.number,
            envelope.source,
            envelope.type,
            envelope.entity,
            "waiting" if due_at > now else "received",
            envelope.received_at,
            due_at,
            None if copy.cursor is partition.due else copy.offset,
        )
        item = Item(row, partition, copy.value, [(copy.cursor, copy.offset)])
        copy.cursor.held[copy.offset] = None
        memory.items[row.key] = item
        memory.size += len(copy.value)
        if copy.failure is None:
            memory.join(memory.line(line, partition, reply), item)
        else:
            row.unfiltered = True
            bury(memory, item, copy.failure, now)

    def _find(self, row: Run, partition: Partition, reply: Reply) -> Item:
        memory = self._memory
        if row.line is not None:
            memory.line(row.line, partition, reply)
        return memory.items.get(row.key) or memory.load(row, partition)

    def _hold(self, item: Item, copy: Copy) -> None:
        copy.cursor.held[copy.offset] = None
        item.holds.append((copy.cursor, copy.offset))
        # The first copy is the event. A redelivery with another body does not replace it.
        if not item.row.stored or item.row.log_offset == copy.offset:
            self._memory.give_value(item, copy.value)

    def _start_afresh(self, item: Item, *, same_keys: bool) -> None:
        row = item.row
        row.generation += not same_keys
        row.has_steps = False
        row.burst = None  # a replay brings its members one by one, so it must form anew
        item.partition.writes.forgotten_steps.append(row.key)

    def _reopen(self, item: Item, why: str, reply: Reply, now: float) -> None:
        memory, row = self._memory, item.row
        if row.status == "dead":
            item.partition.writes.letters.append(row.key)
        row.status, row.due_at = "received", max(row.due_at, now)
        row.attempts = row.suspicion = 0
        row.cause = row.error = row.traceback = row.excused_since = None
        memory.note(item, now, why)
        key = line_of(row, ordered=self._automation.ordered)
        line = memory.line(key, item.partition, reply)
        item.saved = False
        memory.join(line, item)
        memory.save_queue(line)


def _take_rerun(copy: Copy, reply: Reply) -> Action | None:
    """An order waits for the copy that it names. An earlier one would run out of its turn."""
    key, partition = copy.envelope.key, copy.partition
    if key not in reply.reruns or copy.cursor is partition.due:
        return None
    action, offset = reply.reruns[key]
    if copy.offset < offset:
        return None
    del reply.reruns[key]
    partition.writes.obeyed[key] = action
    return action if copy.wanted else None
