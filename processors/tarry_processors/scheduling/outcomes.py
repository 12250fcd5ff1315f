"""What the end of an attempt does to its rows."""

from random import Random
from typing import Literal

from msgspec import Struct

from tarry.automations import Automation
from tarry_processors.scheduling.memory import Item, Memory, State

LONGEST_BACKOFF = 3600.0
_JITTER = 0.2

# Why an event is dead, or why it waits to run again.
Cause = Literal[
    "error",
    "timeout",
    "unavailable",
    "retry_later",
    "interrupted",
    "rejected",
    "uncertain",
    "undecodable",
    "filter",
    "crash",
]
_FINAL: frozenset[Cause] = frozenset({"rejected", "uncertain", "undecodable", "filter", "crash"})


class Failure(Struct, frozen=True):
    cause: Cause
    error: str
    traceback: str | None = None
    # The shortest wait before the next attempt.
    wait: float = 0.0
    # The downstream is down, whatever this failure means for the event.
    unavailable: bool = False
    # An effect was begun and its outcome is unknown.
    in_doubt: bool = False
    # Fewer attempts than configured, because each one holds up the whole process.
    attempts: int | None = None


def backoff(automation: Automation, attempts: int, random: Random) -> float:
    """The wait after this many failures. Jitter only lengthens it."""
    wait = automation.backoff * 2.0 ** min(max(attempts - 1, 0), 40)
    return min(wait * (1 + _JITTER * random.random()), max(LONGEST_BACKOFF, automation.backoff))


def bury(memory: Memory, item: Item, failure: Failure, now: float) -> None:
    row = item.row
    row.cause = "uncertain" if failure.in_doubt else failure.cause
    row.error, row.traceback, row.ran_at = failure.error, failure.traceback, now
    memory.note(item, now, "dead", failure.error)
    memory.settle(item, "dead")
    memory.buried.append(row)


class Outcomes:
    def __init__(
        self, automation: Automation, memory: Memory, patience: float, version: str, random: Random
    ) -> None:
        self._automation = automation
        self._memory = memory
        self._patience = patience
        self._version = version
        self._random = random

    def succeed(self, items: list[Item], now: float) -> None:
        attempts = items[0].row.attempts + 1
        for item in items:
            row = item.row
            row.attempts, row.ran_at, row.version = attempts, now, self._version
            if item.saved:
                row.running = row.unfiltered = False
                row.suspicion = 0
                row.cause = row.error = row.traceback = row.excused_since = None
            item.partition.lease.processed += 1
            self._memory.settle(item, "processed")

    def fail(self, items: list[Item], failure: Failure, now: float, *, outage: bool) -> None:
        """During an outage a failure is not the event's fault, and costs it no attempt."""
        memory, head = self._memory, items[0]
        row = head.row
        for item in items:
            item.state = State.IDLE
        row.running = False
        memory.save(head)
        if failure.cause == "interrupted":
            return

        row.suspicion = 0
        excused = outage or failure.cause == "retry_later"
        if excused and row.excused_since is None:
            row.excused_since = now
        if row.excused_since is not None and now - row.excused_since >= self._patience:
            excused = False
        final = failure.cause in _FINAL
        row.attempts += final or not excused
        limit = min(self._automation.attempts, failure.attempts or self._automation.attempts)
        if final or (not excused and row.attempts >= limit):
            for item in items:
                item.row.attempts, item.row.version = row.attempts, self._version
                bury(memory, item, failure, now)
            return

        wait = min(failure.wait, self._patience)
        if not (excused and failure.cause == "retry_later"):
            wait = max(wait, backoff(self._automation, row.attempts, self._random))
        row.status = "waiting" if excused else "failed"
        row.due_at, row.ran_at, row.version = now + wait, now, self._version
        row.cause, row.error, row.traceback = failure.cause, failure.error, failure.traceback
        if not excused:
            memory.note(head, now, f"attempt {row.attempts} failed", failure.error)
