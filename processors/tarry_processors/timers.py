"""A timer: a copy of an event on its way through the retry topics to a due topic."""

import time
from typing import NamedTuple, Self

from tarry.buckets import BUCKETS, TRANSIT, bucket_for
from tarry.event import micros
from tarry.logs import log
from tarry.records import Headers, Record, read_time
from tarry.topics import Topics
from tarry_schemas import DecodeError

# The header of a timer whose event has begun its effects.
HAS_STEPS = "has-steps"
_SKEW_LASTS = 10.0


class Timer(NamedTuple):
    due: float
    topic: str
    partition: int

    def headers(self) -> Headers:
        return [
            ("due", b"%d" % micros(self.due)),
            ("to", self.topic.encode()),
            ("to-partition", b"%d" % self.partition),
        ]

    @classmethod
    def read(cls, headers: dict[str, bytes]) -> Self:
        try:
            partition = int(headers["to-partition"])
            if not 0 <= partition < 2**31:
                raise ValueError("the partition is out of range")
            return cls(read_time(headers["due"]), headers["to"].decode(), partition)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise DecodeError(
                f"The record lacks the headers of a Tarry timer ({error!r}). Something other "
                "than Tarry writes to this topic."
            ) from error

    def first_hop(
        self, topics: Topics, key: bytes, value: bytes, headers: Headers, now: float
    ) -> Record:
        """Always into a bucket: a worker parks an event to be rid of it for a while."""
        bucket = bucket_for(self.due, now) or BUCKETS[0]
        return Record(topics.retry(bucket), -1, key, value, headers + self.headers())

    def next_hop(
        self, topics: Topics, key: bytes, value: bytes, headers: Headers, now: float
    ) -> Record:
        if (bucket := bucket_for(self.due, now)) is None:
            return Record(self.topic, self.partition, key, value, headers)
        return Record(topics.retry(bucket), -1, key, value, headers)


class Skew:
    """How far a delay processor's clock is ahead of a worker's, judged by the timers it returns.

    Such a processor returns timers early. Unless the worker then sets them by that clock, the two
    pass them back and forth without a pause.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        self._expires_at = 0.0

    @property
    def seconds(self) -> float:
        return self._seconds if time.monotonic() < self._expires_at else 0.0

    def observe(self, stamped_at: float, now: float) -> None:
        if (ahead := stamped_at - now) > max(TRANSIT, self.seconds):
            if not self.seconds:
                log.warning("a delay processor's clock is ahead of ours", seconds=round(ahead, 1))
            self._seconds, self._expires_at = ahead, time.monotonic() + _SKEW_LASTS
