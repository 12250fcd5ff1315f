"""The rows that a worker has in memory, and which of them the store lacks."""

from enum import Enum, auto

from msgspec import Struct, structs

from tarry_processors.scheduling.partitions import Cursor, Partition
from tarry_processors.scheduling.rows import LINE_PEEK, OPEN, Note, Reply, Run, Status


class State(Enum):
    IDLE = auto()
    TIMED = auto()
    READY = auto()
    RUNNING = auto()
    PARKING = auto()  # to be produced once its row is committed
    SENDING = auto()


class Limit(Struct, frozen=True):
    items: int
    size: int


class Budget(Struct, frozen=True):
    """Limits on what one automation keeps in memory, apart from running attempts."""

    # Past this, reading waits if enough entities have work to fill every slot.
    crowded: Limit = Limit(8_000, 16 << 20)
    # Past this, events behind another go to the store, and retries go to Kafka.
    overflowing: Limit = Limit(12_000, 24 << 20)
    full: Limit = Limit(20_000, 32 << 20)
    ready: int = 4_000
    burst: Limit = Limit(1_000, 32 << 20)


class Item(Struct, eq=False):
    row: Run
    partition: Partition
    value: bytes | None
    # The Kafka records that may not be passed until this event is safe elsewhere.
    holds: list[tuple[Cursor, int]]
    line: "Line | None" = None
    state: State = State.IDLE
    # Whether the store has its open row, or will with the next commit.
    saved: bool = False
    # Its timer came back before Kafka's acknowledgement of that timer did.
    woken: bool = False


class Line(Struct, eq=False):
    """The front of one entity's queue. Only its first item can run."""

    key: str
    partition: Partition
    queue: list[Item]
    # Whether the store may hold open rows behind those in the queue.
    more: bool = False
    active_at: float = 0.0


class Memory:
    """Memory is newer than the store, so an item leaves only once its changes are committed."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.items: dict[str, Item] = {}
        self.lines: dict[str, Line] = {}
        self.dirty: dict[str, Item] = {}
        self.to_review: dict[str, Line] = {}
        # Rows that have died, for the worker to log.
        self.buried: list[Run] = []
        self.size = 0
        self.running_items = 0
        self.running_size = 0

    def over(self, limit: Limit) -> bool:
        return (
            len(self.items) - self.running_items >= limit.items
            or self.size - self.running_size >= limit.size
        )

    def line(self, key: str, partition: Partition, reply: Reply) -> Line:
        """The line, loaded from the store's reply if it is not in memory."""
        line = self.lines.get(key)
        if line is None:
            line = self.lines[key] = Line(key, partition, [])
            if rows := reply.lines.get(key):
                line.active_at = reply.activity.get(key, 0.0)
                self.extend(line, rows, LINE_PEEK)
        self.to_review[key] = line
        return line

    def extend(self, line: Line, rows: list[Run], asked: int) -> None:
        """Add what the queue lacks of the line's first `asked` open rows."""
        for row in rows:
            if row.key not in self.items:
                item = self.load(row, line.partition)
                item.line = line
                line.queue.append(item)
        line.more = len(rows) == asked

    def load(self, row: Run, partition: Partition) -> Item:
        if row.running:
            # This process would still have it in memory, so an earlier one died running it.
            row.running = False
            row.suspicion += 1
        item = self.items[row.key] = Item(row, partition, None, [], saved=True)
        return item

    def give_value(self, item: Item, value: bytes) -> None:
        if item.value is None:
            item.value = value
            self.size += len(value)

    def drop_value(self, item: Item) -> None:
        if item.value is not None:
            self.size -= len(item.value)
            item.value = None

    def join(self, line: Line, item: Item) -> None:
        """Put the item at the back of the line: in memory if there is room, else in the store."""
        lease = line.partition.lease
        item.row.line, item.row.place = line.key, lease.next_place
        lease.next_place += 1
        if line.more or (line.queue and self.over(self.budget.overflowing)):
            self.save_queue(line)
            line.more = True
            self.store_body(item)
        else:
            item.line = line
            line.queue.append(item)

    def save(self, item: Item) -> None:
        item.saved = True
        self.dirty[item.row.key] = item

    def save_queue(self, line: Line) -> None:
        """A row with no place in the store would lose its turn, after a crash, to a later one."""
        for item in reversed(line.queue):
            if item.saved:
                break
            self.save(item)

    def store_body(self, item: Item) -> None:
        if item.value is not None and not item.row.stored:
            item.row.stored = len(item.value) or 1
            item.partition.writes.bodies[item.row.key] = item.value
        self.save(item)

    def drop_body(self, item: Item) -> None:
        item.row.stored = 0
        item.partition.writes.bodies[item.row.key] = None
        self.dirty[item.row.key] = item

    def settle(self, item: Item, status: Status) -> None:
        row = item.row
        if "dead" in (status, row.status):
            item.partition.writes.letters.append(row.key)
        if status == "dead":
            self.store_body(item)
        elif row.stored:
            self.drop_body(item)
        row.status, row.line, row.place = status, None, 0
        item.state = State.IDLE
        self.dirty[row.key] = item

    def note(self, item: Item, now: float, what: str, detail: str = "") -> None:
        item.partition.writes.history.append(Note(item.row.key, now, what, detail))

    def shelve(self, line: Line) -> None:
        """Forget a line whose first event waits in Kafka. The store takes those behind it."""
        del self.lines[line.key]
        for item in line.queue:
            item.line = None
            if item.row.status in OPEN and (item.holds or not item.saved):
                self.store_body(item)
            elif item.row.key not in self.dirty:
                self.evict(item)

    def take_dirty(self) -> list[Item]:
        """Move the changed rows to their partitions' writes."""
        items = list(self.dirty.values())
        self.dirty = {}
        for item in items:
            row = item.row
            # A copy: the row may change while another thread writes it.
            item.partition.writes.rows.append(structs.replace(row))
            if row.line is None or row.stored:
                self.release(item)
        return items

    def release(self, item: Item) -> None:
        for cursor, offset in item.holds:
            del cursor.held[offset]
        item.holds.clear()

    def written(self, item: Item) -> None:
        """The item's row is committed, and has not changed since."""
        line = item.line
        if line is not None:
            self.to_review[line.key] = line
            if item.row.line is not None:
                return
            line.queue.remove(item)
            item.line = None
        self.evict(item)

    def evict(self, item: Item) -> None:
        self.drop_value(item)
        del self.items[item.row.key]

    def forget(self, partition: Partition) -> None:
        for item in [item for item in self.items.values() if item.partition is partition]:
            item.state = State.IDLE
            self.dirty.pop(item.row.key, None)
            self.evict(item)
        for line in [line for line in self.lines.values() if line.partition is partition]:
            del self.lines[line.key]
            self.to_review.pop(line.key, None)
