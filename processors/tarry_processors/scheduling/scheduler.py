"""One automation's decisions. The worker performs them, and reports back."""

from random import Random

from msgspec import Struct

from tarry.automations import Automation
from tarry_processors.scheduling.admission import Admission, Batch, line_of
from tarry_processors.scheduling.dispatch import Dispatch
from tarry_processors.scheduling.memory import Budget, Item, Memory, State
from tarry_processors.scheduling.outcomes import Failure, Outcomes
from tarry_processors.scheduling.partitions import Partition
from tarry_processors.scheduling.quiet import burst_of, has_seen, quiet_due
from tarry_processors.scheduling.review import Park, Review
from tarry_processors.scheduling.rows import PAGE, Action, Controls, Reply, Request
from tarry_processors.scheduling.suspicion import is_culprit, runs_alone

_CRASH = Failure(
    "crash",
    "The worker died twice while this event ran alone. Look for a segmentation fault, an "
    "os._exit or memory use past the limit.",
)


class Start(Struct, eq=False):
    """Leave to run one attempt at an event, or at a burst."""

    items: list[Item]
    size: int
    # Its rows must be committed first: a burst is being frozen, or a crash is being traced.
    noted: bool
    alone: bool
    suspect: bool
    probe: bool


class Scheduler:
    """Call `request`, commit it, then `apply` the reply; only one transaction at a time."""

    def __init__(
        self,
        automation: Automation,
        *,
        patience: float,
        version: str,
        random: Random | None = None,
        budget: Budget | None = None,
    ) -> None:
        self.automation = automation
        self.partitions: dict[int, Partition] = {}
        self.controls = Controls()
        self.memory = Memory(budget or Budget())
        self.dispatch = Dispatch(automation)
        self.admission = Admission(automation, self.memory)
        self._review = Review(automation, self.memory, self.dispatch)
        self._outcomes = Outcomes(automation, self.memory, patience, version, random or Random())
        self._writing: list[Item] = []
        self._orders_left: set[Action] = set()

    def add(self, partition: Partition) -> None:
        self.partitions[partition.number] = partition
        # Nothing may start before the cancellations that piled up without an owner are known.
        self._orders_left.add("cancel")

    def remove(self, partition: Partition) -> None:
        """Forget the partition. Its next owner starts from what is committed."""
        partition.lost = partition.draining = True
        if self.partitions.get(partition.number) is partition:
            del self.partitions[partition.number]
        for part in (self.memory, self.dispatch, self._review):
            part.forget(partition)

    def room(self) -> int:
        """How many more records to take from Kafka now."""
        memory, dispatch = self.memory, self.dispatch
        if self.controls.paused:
            return 0
        if memory.over(memory.budget.crowded):
            awaiting = sum(len(partition.awaiting) for partition in self.partitions.values())
            busy = len(memory.lines) - dispatch.timed - awaiting >= self.automation.concurrency
            # Lines that await the end of the log free their memory only if reading goes on.
            if busy or (memory.over(memory.budget.full) and (dispatch.ready or not awaiting)):
                return 0
        return max(0, memory.budget.ready - len(dispatch.ready))

    @property
    def has_work(self) -> bool:
        """Whether a transaction is needed even if no record arrives."""
        return bool(
            self.memory.dirty
            or self.memory.to_review
            or self._review.wants_to_read
            or self.dispatch.permits_wanted
            or self._actions_to_fetch()
            or self._sweeps()
            or any(partition.has_writes for partition in self.partitions.values())
        )

    @property
    def holds_up_an_event(self) -> bool:
        """Whether an event could run if only the next transaction were over."""
        lines = (item.line for item in self.memory.dirty.values() if item.row.line is None)
        return self._review.wants_to_read or any(
            line is not None and (line.more or len(line.queue) > 1) for line in lines
        )

    def request(self, batch: Batch, now: float, *, renew: bool) -> Request:
        """`renew` checks every lease and reads the controls, changed or not."""
        self._writing = self.memory.take_dirty()
        ordered = self.automation.ordered
        next_replay_wanted = any(p.replay_ended for p in self.partitions.values())
        request = Request(
            commits=[p.take_commit() for p in self.partitions.values() if renew or p.has_writes],
            arrivals={c.envelope.key: line_of(c.envelope, ordered=ordered) for c in batch.copies},
            lines=list(batch.activity),
            sweeps=self._sweeps(),
            actions=self._actions_to_fetch(),
            partitions=list(self.partitions),
            permits=self.dispatch.permits_wanted,
            controls=renew or next_replay_wanted,
            halted=self.dispatch.breaker.open,
            now=now,
        )
        if any(partition.replay for partition in self.partitions.values()):
            request.replayed = [
                copy.envelope.key
                for copy in batch.copies
                if copy.cursor not in (copy.partition.log, copy.partition.due)
            ]
        self._review.ask(request)
        return request

    def apply(self, batch: Batch, request: Request, reply: Reply, now: float) -> list[Park]:
        """Take in a committed transaction. Returns what to produce, reporting to `parked`."""
        memory = self.memory
        for commit in request.commits:
            partition = self.partitions[commit.lease.partition]
            if partition.number in reply.fenced:
                self.remove(partition)
            else:
                partition.committed = commit.lease
        for item in self._writing:
            if item.row.key not in memory.dirty and not item.partition.lost:
                memory.written(item)
        self._writing = []
        parks = self._review.take_parks()
        self._review.receive(request, reply)
        self.dispatch.permits += reply.permits
        self._follow_operators(request, reply, now)
        self._sweep(reply)
        self._admit(batch, reply, now)
        self._review.run(now)
        return parks

    def parked(self, park: Park) -> None:
        """Kafka has acknowledged the park."""
        item, memory = park.item, self.memory
        if item.state is not State.SENDING or item.line is None:
            return
        item.state = State.IDLE
        memory.to_review[item.line.key] = item.line
        if item.woken:
            item.woken = False
            return
        if item.row.stored:
            memory.drop_body(item)
        memory.release(item)
        memory.drop_value(item)

    def starts(self, now: float) -> list[Start]:
        """The attempts to start now. Report each one's end to `finish`."""
        dispatch, quiet = self.dispatch, self.automation.quiet
        for item in dispatch.expired(now):
            if quiet:
                self._review_again(item)
            else:
                dispatch.make_ready(item)
        starts: list[Start] = []
        if self.controls.paused or "cancel" in self._orders_left:
            return starts
        while (head := dispatch.next(now)) is not None:
            items = self._burst(head, now) if quiet else [head]
            if not items or head.row.due_at > now:  # the clock can step back
                self._review_again(head)
            elif head.row.suspicion and is_culprit(head.row.suspicion, self.automation.concurrency):
                self._outcomes.fail(items, _CRASH, now, outage=False)
            else:
                starts.append(self._start(items, now))
        return starts

    def note_running(self, start: Start, now: float) -> None:
        """Have the store show that the attempt runs, and freeze its burst."""
        head = start.items[0]
        if head.partition.lost:
            return
        head.row.running = True
        if now < head.partition.watched_until:
            head.row.suspicion = max(head.row.suspicion, 1)
        self.memory.save(head)
        if self.automation.quiet and head.row.burst is None:
            for item in start.items:
                item.row.burst = head.row.key
                self.memory.save(item)

    def finish(self, start: Start, failure: Failure | None, now: float) -> None:
        head, dispatch, breaker = start.items[0], self.dispatch, self.dispatch.breaker
        head.partition.running -= 1
        dispatch.running -= 1
        dispatch.running_suspects -= start.suspect
        self.memory.running_items -= len(start.items)
        self.memory.running_size -= start.size
        if start.probe:
            breaker.probing = False
        if head.partition.lost:
            return
        if failure is None:
            breaker.reached(now)
            self._outcomes.succeed(start.items, now)
            return
        if failure.unavailable:
            breaker.unavailable(head.row, now, probe=start.probe)
        elif failure.cause != "interrupted":
            breaker.reached(now)
        self._outcomes.fail(start.items, failure, now, outage=breaker.open)

    def needing_end(self) -> list[Partition]:
        """Partitions whose quiet lines wait for the log's end offset to be fetched."""
        return [p for p in self.partitions.values() if p.awaiting and p.end is None]

    def learn_end(self, partition: Partition, offset: int, asked_at: float, now: float) -> None:
        partition.end = offset, asked_at
        self._catch_up(partition, now)

    def _start(self, items: list[Item], now: float) -> Start:
        head, dispatch = items[0], self.dispatch
        suspicion = head.row.suspicion
        size = 0
        for item in items:
            item.state = State.RUNNING
            size += len(item.value or b"")
        freezing = bool(self.automation.quiet) and head.row.burst is None
        start = Start(
            items,
            size,
            noted=freezing or suspicion > 0 or now < head.partition.watched_until,
            alone=suspicion > 1 and runs_alone(suspicion, self.automation.concurrency),
            suspect=suspicion > 1,
            probe=dispatch.breaker.open,
        )
        head.partition.running += 1
        dispatch.running += 1
        dispatch.running_suspects += start.suspect
        dispatch.breaker.probing |= start.probe
        if dispatch.permits:
            dispatch.permits.popleft()
        self.memory.running_items += len(items)
        self.memory.running_size += size
        return start

    def _burst(self, head: Item, now: float) -> list[Item]:
        """The events to run, or none if the entity has stirred while they waited for a slot."""
        assert head.line is not None
        due = quiet_due(self.automation, head.line)
        if due > now or not has_seen(head.partition, due, now):
            return []
        items = burst_of(head.line, self.memory.budget.burst)
        return items if all(item.value is not None for item in items) else []

    def _review_again(self, item: Item) -> None:
        assert item.line is not None
        item.state = State.IDLE
        self.memory.to_review[item.line.key] = item.line

    def _admit(self, batch: Batch, reply: Reply, now: float) -> None:
        memory, admit, ordered = self.memory, self.admission.admit, self.automation.ordered
        for copy in batch.copies:
            if not copy.partition.lost:
                admit(copy, line_of(copy.envelope, ordered=ordered), reply, now)
        for key, (partition, active_at) in batch.activity.items():
            if partition.lost or not (key in memory.lines or key in reply.lines):
                continue
            line = memory.line(key, partition, reply)
            first_at = line.queue[0].row.received_at if line.queue else 0.0
            if active_at > max(line.active_at, first_at):
                line.active_at = partition.writes.activity[key] = active_at
        for cursor, position in batch.positions:
            cursor.position = max(cursor.position, position)
        for partition in self.partitions.values():
            self._catch_up(partition, now)

    def _catch_up(self, partition: Partition, now: float) -> None:
        if partition.end and not partition.lost and partition.log.position >= partition.end[0]:
            partition.seen_until, partition.caught_up_at = partition.end[1], now
            self.memory.to_review |= partition.awaiting
            partition.end, partition.awaiting = None, {}

    def _actions_to_fetch(self) -> list[Action]:
        if not self.partitions:
            return []
        if "cancel" in self._orders_left:
            return ["cancel"]
        return ["redrive"] if "redrive" in self._orders_left and self._has_spare_room else []

    @property
    def _has_spare_room(self) -> bool:
        """For work that can wait, so that it stays out of the way of live events."""
        return (
            not self.controls.paused
            and not self.memory.over(self.memory.budget.crowded)
            and len(self.dispatch.ready) < self.automation.concurrency
        )

    def replay_room(self) -> int:
        spare = min(2 * self.automation.concurrency, self.memory.budget.ready)
        return spare if self._has_spare_room else 0

    def _sweeps(self) -> dict[int, str]:
        unswept = {p.number: p.swept_to for p in self.partitions.values() if p.swept_to is not None}
        return unswept if unswept and self.room() else {}

    def _sweep(self, reply: Reply) -> None:
        for number, keys in reply.swept.items():
            if (partition := self.partitions.get(number)) is not None:
                partition.swept_to = keys[-1] if len(keys) == PAGE else None
                for key in keys:
                    self.memory.line(key, partition, reply)

    def _follow_operators(self, request: Request, reply: Reply, now: float) -> None:
        if reply.controls is not None:
            self.controls = reply.controls
            self._orders_left |= reply.controls.actions & {"cancel", "redrive"}
        if not reply.more_orders and self.partitions.keys() <= set(request.partitions):
            self._orders_left -= set(request.actions)
        for key, number, action in reply.orders:
            if (partition := self.partitions.get(number)) is not None:
                self.admission.obey(key, partition, action, reply, now)
