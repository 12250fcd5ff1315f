"""What the first event of a line does next: run, wait in memory, or wait in Kafka."""

import itertools
from typing import NamedTuple

from tarry.automations import Automation
from tarry.buckets import HORIZON
from tarry_processors.scheduling.dispatch import Dispatch
from tarry_processors.scheduling.memory import Item, Line, Memory, State
from tarry_processors.scheduling.partitions import Partition
from tarry_processors.scheduling.quiet import burst_of, has_seen, quiet_due
from tarry_processors.scheduling.rows import Reply, Request

_REFILL_ROWS = 4_000
_LONGEST_REFILL = 200
_BURSTS_PER_REFILL = 20
_READ_AHEAD = 1 << 20
_BODIES_PER_READ = 8 << 20


class Park(NamedTuple):
    """An event to hand to the retry topics, which return it shortly before `until`."""

    item: Item
    value: bytes
    until: float


class Review:
    """Lines change shape only here, between two transactions, so no read is ever stale."""

    def __init__(self, automation: Automation, memory: Memory, dispatch: Dispatch) -> None:
        self._automation = automation
        self._memory = memory
        self._dispatch = dispatch
        self._need_rows: dict[str, Line] = {}
        self._need_bodies: dict[str, Line] = {}
        self._parks: list[Park] = []

    @property
    def wants_to_read(self) -> bool:
        if len(self._dispatch.ready) >= self._memory.budget.ready:
            return False
        if self._need_bodies:
            return not (self._dispatch.ready and self._memory.over(self._memory.budget.full))
        return bool(self._need_rows)

    def ask(self, request: Request) -> None:
        """Add the rows and bodies that lines are waiting for, as far as there is room."""
        if not self.wants_to_read:
            return
        size = 0
        while self._need_bodies and size < _BODIES_PER_READ:
            line = self._need_bodies.pop(next(iter(self._need_bodies)))
            self._memory.to_review[line.key] = line
            for item in self._bodies_to_load(line):
                request.bodies.append(item.row.key)
                size += item.row.stored
        if self._need_rows and not self._need_bodies:
            quiet = self._automation.quiet
            count = _BURSTS_PER_REFILL if quiet else _REFILL_ROWS // 2
            request.refills = list(itertools.islice(self._need_rows, count))
            request.refill_size = min(_REFILL_ROWS // len(request.refills), _LONGEST_REFILL)
            if quiet:
                request.refill_size = self._memory.budget.burst.items + 1

    def receive(self, request: Request, reply: Reply) -> None:
        memory = self._memory
        for key in request.refills:
            if (line := self._need_rows.pop(key, None)) is not None:
                memory.extend(line, reply.refills.get(key, []), request.refill_size)
                memory.to_review[key] = line
        for key in request.bodies:
            if (item := memory.items.get(key)) is not None and item.row.line is not None:
                # A body that someone deleted by hand ends as undecodable, not as a stuck line.
                memory.give_value(item, reply.bodies.get(key, b""))

    def run(self, now: float) -> None:
        lines, self._memory.to_review = self._memory.to_review, {}
        for line in lines.values():
            self._review(line, now)

    def take_parks(self) -> list[Park]:
        """The parks decided by the last review. Their rows are committed by now."""
        parks, self._parks = self._parks, []
        parks = [park for park in parks if park.item.state is State.PARKING]
        for park in parks:
            park.item.state = State.SENDING
        return parks

    def forget(self, partition: Partition) -> None:
        for wanted in (self._need_rows, self._need_bodies):
            for key in [key for key, line in wanted.items() if line.partition is partition]:
                del wanted[key]

    def _review(self, line: Line, now: float) -> None:
        memory = self._memory
        if not line.queue:
            if line.more:
                self._need_rows[line.key] = line
            else:
                self._close(line)
                del memory.lines[line.key]
                if line.active_at:
                    line.partition.writes.activity[line.key] = None
            return
        head = line.queue[0]
        row = head.row
        if head.state is not State.IDLE:
            return
        if head.value is None and not row.stored and row.line is not None:
            self._close(line)
            memory.shelve(line)
        elif row.key in memory.dirty:
            return  # what happened last must be durable before anything else does
        elif head.value is None:
            self._need_bodies[line.key] = line
        else:
            due = quiet_due(self._automation, line) if self._automation.quiet else row.due_at
            if due > now:
                self._wait(head, due, now)
            elif self._automation.quiet:
                self._judge(line, due, now)
            else:
                self._dispatch.make_ready(head)

    def _wait(self, head: Item, due: float, now: float) -> None:
        memory = self._memory
        # Endless short waits must not fill memory and so keep new events out.
        if due > now + HORIZON or (head.saved and memory.over(memory.budget.overflowing)):
            self._park(head, due, now)
        else:
            self._dispatch.set_timer(head, due)

    def _judge(self, line: Line, due: float, now: float) -> None:
        memory, head = self._memory, line.queue[0]
        if not has_seen(line.partition, due, now):
            if line.partition.awaiting and memory.over(memory.budget.crowded):
                self._park(head, due, now)  # makes room to read on to the end of the log
            else:
                line.partition.awaiting[line.key] = line
        elif line.more and len(line.queue) <= memory.budget.burst.items:
            self._need_rows[line.key] = line
        elif self._bodies_to_load(line):
            self._need_bodies[line.key] = line
        else:
            self._dispatch.make_ready(head)

    def _park(self, head: Item, due: float, now: float) -> None:
        assert head.value is not None
        head.state = State.PARKING
        head.row.due_at = due
        if head.row.status == "received":
            head.row.status = "waiting"
        self._memory.save(head)
        self._parks.append(Park(head, head.value, max(due, now + HORIZON)))

    def _bodies_to_load(self, line: Line) -> list[Item]:
        if self._automation.quiet and line.queue and line.queue[0].value is not None:
            items = burst_of(line, self._memory.budget.burst)
        else:
            sizes = itertools.accumulate((item.row.stored for item in line.queue), initial=0)
            ahead = itertools.takewhile(lambda size: size < _READ_AHEAD, sizes)
            items = [item for item, _ in zip(line.queue, ahead, strict=False)]
        return [item for item in items if item.value is None and item.row.stored]

    def _close(self, line: Line) -> None:
        self._need_rows.pop(line.key, None)
        self._need_bodies.pop(line.key, None)
        line.partition.awaiting.pop(line.key, None)
