"""What ingest counts, and the summaries of it that the console reads from the vitals topic.

Every key is a configured source or one of a few fixed words, so no traffic makes a tally grow.
"""

from typing import Self

from msgspec import Struct

from tarry.metrics import Histogram

# Half of each preset's window is a bound, so "p99 over half the window" needs no interpolation.
ACK_BOUNDS = tuple(
    step * 10**power / 10_000 for power in range(5) for step in (10, 15, 25, 35, 50, 75)
)
# Not a request's outcome: something that the operator should know, such as an event without an ID.
WARNING = "warning"

# Source ("" if the path names none), outcome and reason.
Key = tuple[str, str, str]


class Tally(Struct):
    counts: dict[Key, int] = {}
    # By source. Only authentic requests are timed, or a stranger could make a source look slow.
    acks: dict[str, Histogram] = {}
    # The latest time and explanation, for the outcomes that have one.
    details: dict[Key, tuple[float, str]] = {}

    def add(self, other: Self, times: int = 1) -> None:
        """Another thread may be counting in `other`, hence the copies."""
        for key, count in other.counts.copy().items():
            self.counts[key] = self.counts.get(key, 0) + times * count
        for source, acks in other.acks.copy().items():
            self.acks.setdefault(source, Histogram.over(ACK_BOUNDS)).add(acks, times)
        for key, detail in other.details.copy().items():
            self.details[key] = max(detail, self.details.get(key, detail))

    def since(self, earlier: Self) -> "Tally":
        change = Tally()
        change.add(self)
        change.add(earlier, -1)
        counts = {key: count for key, count in change.counts.items() if count}
        return Tally(
            counts,
            {source: acks for source, acks in change.acks.items() if any(acks.counts)},
            {key: detail for key, detail in change.details.items() if key in counts},
        )


class Summary(Struct):
    """What one ingest service counted since its previous summary. It travels as MessagePack."""

    replica: str
    at: float
    tally: Tally
