"""One owned partition: its lease, its offsets and its unwritten changes."""

from typing import TYPE_CHECKING

from msgspec import structs

from tarry_processors.scheduling.rows import Commit, Lease, Replay, Writes

if TYPE_CHECKING:
    from tarry_processors.scheduling.memory import Line

_NO_WRITES = Writes()


class Cursor:
    """Progress through one partition of one topic, for one spell of ownership."""

    __slots__ = ("held", "position")

    def __init__(self, position: int) -> None:
        self.position = position
        # Offsets whose events are not yet safe elsewhere. They arrive in rising order.
        self.held: dict[int, None] = {}

    @property
    def safe(self) -> int:
        """Where the next owner must start. Gaps left by compaction never hold it back."""
        return next(iter(self.held), self.position)


class Partition:
    def __init__(self, lease: Lease, *, watched_until: float = 0.0) -> None:
        self.number = lease.partition
        self.lease = lease
        self.committed = structs.replace(lease)
        self.log = Cursor(lease.log_offset)
        self.due = Cursor(lease.due_offset)
        self.replay: tuple[Replay, Cursor] | None = None
        self.writes = Writes()
        # Its last owner died, so until then each attempt is noted before it starts.
        self.watched_until = watched_until
        # Stored bodies have no copy in Kafka to wake them, so a new owner looks for them.
        self.swept_to: str | None = ""
        self.draining = False
        self.lost = False
        self.running = 0
        # A hung attempt still runs, so the lease must last as long as the process.
        self.haunted = False
        # For `quiet`: an end offset with the time it was asked for; then the time of the last
        # one that the log cursor has reached, and when it did.
        self.end: tuple[int, float] | None = None
        self.seen_until = 0.0
        self.caught_up_at = 0.0
        self.awaiting: dict[str, Line] = {}

    @property
    def has_writes(self) -> bool:
        """Offsets alone do not count: they can wait for the lease's next renewal."""
        return self.writes != _NO_WRITES or self.replay_ended

    @property
    def replay_ended(self) -> bool:
        return self.replay is not None and self.replay[1].safe >= self.replay[0].until_offset

    def take_commit(self) -> Commit:
        lease, offsets = self.lease, (self.log.safe, self.due.safe)
        if self.has_writes or offsets != (lease.log_offset, lease.due_offset):
            lease.revision += 1
        lease.log_offset, lease.due_offset = offsets
        lease.log_reached = max(lease.log_reached, self.log.position)
        writes, self.writes = self.writes, Writes()
        if self.replay is not None:
            replay, cursor = self.replay
            writes.replay_offsets[replay.id] = cursor.safe
            if self.replay_ended:
                self.replay = None
        return Commit(structs.replace(lease), self.committed.revision, writes)

    def start_replay(self, replay: Replay) -> Cursor:
        self.replay = replay, Cursor(replay.next_offset)
        return self.replay[1]
