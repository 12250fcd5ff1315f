"""When an entity has gone quiet, and which of its events make up the burst."""

from tarry.automations import Automation
from tarry_processors.scheduling.memory import Item, Limit, Line
from tarry_processors.scheduling.partitions import Partition

# A verdict of "quiet" is good for this long. A burst that then still waits is judged again.
_FRESH = 1.0


def quiet_due(automation: Automation, line: Line) -> float:
    first = line.queue[0].row
    due = max(line.active_at, first.received_at) + automation.quiet
    if automation.max_wait is not None:
        due = min(due, first.received_at + automation.max_wait)
    return max(due, first.due_at)


def has_seen(partition: Partition, due: float, now: float) -> bool:
    """Whether no event received before the due time can still be unread in the log."""
    return partition.seen_until >= due and now - partition.caught_up_at <= _FRESH


def burst_of(line: Line, cap: Limit) -> list[Item]:
    """The frozen burst at the front of the line, or else as many unfrozen events as fit."""
    frozen = line.queue[0].row.burst
    members: list[Item] = []
    size = 0
    for item in line.queue:
        row = item.row
        if row.line is None:
            continue  # cancelled
        if row.burst != frozen or (item.value is None and not row.stored):
            break
        size += row.stored or len(item.value or b"")
        if frozen is None and members and (len(members) >= cap.items or size > cap.size):
            break
        members.append(item)
    return members
