"""Which stretches of a log partition a replay reads, and in which order."""

import bisect
from collections.abc import Iterator
from itertools import pairwise

from sqlalchemy import Insert

from tarry_ops.operations.bulk import Target
from tarry_processors.store import tables

# Starting a new stretch costs a worker about as long as passing over this many records.
WORTH_SKIPPING = 5_000
NEW = "new"


class Copy(Target):
    """A target whose position is the offset of a copy that the log still has."""

    entity: str = ""
    # Its row's, if it has one.
    status: str = NEW
    # Where the event first was. Compaction keeps only the last copy.
    origin: int = 0
    received_at: float = 0.0
    # The copies of one stretch are read in one go, with whatever lies between them.
    stretch: int = 0


def in_stretches(copies: list[Copy], barriers: list[int]) -> list[Copy]:
    """Numbered and in the order to run them. No stretch reaches across a barrier.

    Compaction turns A, B, A into B, A. Where that has reordered an entity, each of its moved
    events is fetched by a stretch of its own, at the place where it first was.
    """
    reached: dict[str, int] = {}
    reordered = set()
    for copy in sorted(copies, key=lambda copy: copy.origin):
        if copy.position < reached.get(copy.entity, 0):
            reordered.add(copy.entity)
        reached[copy.entity] = copy.position

    def is_fetched(copy: Copy) -> bool:
        return copy.entity in reordered and copy.origin != copy.position

    copies = sorted(copies, key=lambda copy: copy.origin if is_fetched(copy) else copy.position)
    barriers = sorted(barriers)
    for last, copy in pairwise(copies):
        copy.stretch = last.stretch + (
            is_fetched(last)
            or is_fetched(copy)
            or copy.position - last.position > WORTH_SKIPPING
            or bisect.bisect_left(barriers, last.position) < bisect.bisect(barriers, copy.position)
        )
    return copies


def covering(offsets: list[int]) -> Iterator[range]:
    """Few ranges that hold all these sorted offsets, and no long gap."""
    start = 0
    for index, offset in enumerate(offsets):
        if index + 1 == len(offsets) or offsets[index + 1] - offset > WORTH_SKIPPING:
            yield range(offsets[start], offset + 1)
            start = index + 1


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def new_stretch(automation: int, partition: int, offsets: range, *, admits: bool = False) -> Insert:
    """Unless it `admits`, it concerns only events that have rows."""
    return tables.replays.insert().values(
        automation=automation,
        partition=partition,
        next_offset=offsets.start,
        until_offset=offsets.stop,
        admits=admits,
    )
