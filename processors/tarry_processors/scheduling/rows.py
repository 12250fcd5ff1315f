"""What the scheduler and the store say to each other."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from tarry.effects.host import Step

Status = Literal["received", "waiting", "failed", "processed", "dead", "cancelled"]
OPEN: frozenset[Status] = frozenset({"received", "waiting", "failed"})

# "cancel" ends an open or dead row. "redrive" reopens a dead one from its stored body. The reruns
# reopen any settled row when a replay brings its event.
Action = Literal["cancel", "redrive", "rerun", "rerun_same_keys"]


class Run(Struct, omit_defaults=True, gc=False):
    """The row of one automation and one event. Times are seconds since the epoch."""

    key: str
    partition: int
    source: str
    type: str
    entity: str
    status: Status
    received_at: float
    due_at: float
    log_offset: int | None = None
    # The queue that it waits in, and its place there. A settled row is in none.
    line: str | None = None
    place: int = 0
    attempts: int = 0
    ran_at: float | None = None
    version: str | None = None
    duplicates: int = 0
    # Where the latest duplicate is, so that reading it again does not count it again.
    last_offset: int | None = None
    # The size of its body in the store. At 0, Kafka holds the copy that will wake it.
    stored: int = 0
    generation: int = 0
    # With `quiet`: the key of the first event of its burst, once that is frozen.
    burst: str | None = None
    has_steps: bool = False
    running: bool = False
    # Rises with each process death that it was running through.
    suspicion: int = 0
    # Since when it has been retried without spending attempts.
    excused_since: float | None = None
    # `when` raised, so it must be asked again before the handler runs.
    unfiltered: bool = False
    cause: str | None = None
    error: str | None = None
    traceback: str | None = None


class Lease(Struct):
    """How far one partition of one automation has got, and the epoch of its owner."""

    partition: int
    epoch: int
    # Rises with each write. Kafka keeps a copy, which exposes a store that was rolled back.
    revision: int
    log_offset: int
    due_offset: int
    # No row was made from a log record at or past this offset.
    log_reached: int
    next_place: int
    processed: int
    duplicates: int


class Replay(NamedTuple):
    """A range of one log partition to read again, beside the live one."""

    id: int
    partition: int
    next_offset: int
    until_offset: int
    # Whether events without a row run, and which. Otherwise it only wakes and reopens rows.
    admits: bool
    sources: list[str] | None
    types: list[str] | None
    entities: list[str] | None


class Note(Struct):
    """One line of an event's history."""

    key: str
    at: float
    what: str
    detail: str


@dataclass(slots=True)
class Writes:
    """One partition's changes. They commit together, and only under its lease."""

    rows: list[Run] = field(default_factory=list)
    # A body to keep, or None to drop it.
    bodies: dict[str, bytes | None] = field(default_factory=dict)
    steps: dict[tuple[str, str], Step] = field(default_factory=dict)
    forgotten_steps: list[str] = field(default_factory=list)
    # When each line last saw activity, or None once the line is gone.
    activity: dict[str, float | None] = field(default_factory=dict)
    history: list[Note] = field(default_factory=list)
    # Rows that became dead or stopped being so. The DLQ topic must follow.
    letters: list[str] = field(default_factory=list)
    # With the action, so that a cancellation that has just replaced the order is not lost.
    obeyed: dict[str, Action] = field(default_factory=dict)
    replay_offsets: dict[int, int] = field(default_factory=dict)


class Commit(NamedTuple):
    lease: Lease
    # The store must hold at least this revision, or it has lost a write.
    known_revision: int
    writes: Writes


@dataclass(slots=True)
class Request:
    """One transaction: first the writes, then the reads, which see them."""

    commits: list[Commit] = field(default_factory=list)
    # Each arriving event's key, with the line that it joins if it has no row yet.
    arrivals: dict[str, str] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    refills: list[str] = field(default_factory=list)
    refill_size: int = 0
    bodies: list[str] = field(default_factory=list)
    # Partitions to search for lines with stored bodies, and the last line found so far.
    sweeps: dict[int, str] = field(default_factory=dict)
    # The orders to fetch, and for which partitions.
    actions: list[Action] = field(default_factory=list)
    partitions: list[int] = field(default_factory=list)
    replayed: list[str] = field(default_factory=list)
    permits: int = 0
    controls: bool = False
    halted: bool = False
    now: float = 0.0


@dataclass(slots=True)
class Controls:
    """What operators have asked for."""

    paused: bool = False
    actions: frozenset[Action] = frozenset()
    replays: list[Replay] = field(default_factory=list)


@dataclass(slots=True)
class Reply:
    fenced: list[int] = field(default_factory=list)
    rows: dict[str, Run] = field(default_factory=dict)
    # The first open rows of each line that has any.
    lines: dict[str, list[Run]] = field(default_factory=dict)
    refills: dict[str, list[Run]] = field(default_factory=dict)
    activity: dict[str, float] = field(default_factory=dict)
    bodies: dict[str, bytes] = field(default_factory=dict)
    swept: dict[int, list[str]] = field(default_factory=dict)
    orders: list[tuple[str, int, Action]] = field(default_factory=list)
    more_orders: bool = False
    # Each with the offset of the copy that it was given for.
    reruns: dict[str, tuple[Action, int]] = field(default_factory=dict)
    permits: list[float] = field(default_factory=list)
    controls: Controls | None = None


# How many rows of a line a first look loads, and the page size of sweeps and orders.
LINE_PEEK = 4
PAGE = 1000
