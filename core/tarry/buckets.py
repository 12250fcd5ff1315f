"""Which retry topic holds a record that is not due yet."""

from typing import NamedTuple

from tarry.units import seconds

# A worker keeps an event in memory for this last stretch, which hides Kafka's latency.
HORIZON = 2.0
# A record leaves the retry topics at least this long before it is due.
TRANSIT = 0.25
# A bucket holds for this much less than its name. A ten-minute grace period has always run for
# a moment by the time it is parked, and should still fit the ten-minute bucket.
_LEAD = 1.5


class Bucket(NamedTuple):
    name: str
    hold: float


_NAMES = ("3s", "5s", "10s", "15s", "30s", "1m", "2m", "5m", "10m", "15m", "30m", "1h", "6h", "1d")
BUCKETS = tuple(Bucket(name, seconds(name) - _LEAD) for name in _NAMES)


def bucket_for(due: float, now: float) -> Bucket | None:
    """The longest bucket that does not overshoot, or None if the worker should have it now."""
    remaining = due - now
    if remaining <= HORIZON:
        return None
    return next(bucket for bucket in reversed(BUCKETS) if bucket.hold <= remaining - TRANSIT)
