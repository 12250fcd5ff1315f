"""A timer: a copy of an event on its way through the retry topics to a due topic."""

from typing import NamedTuple, Self

from tarry.buckets import BUCKETS, bucket_for
from tarry.event import micros
from tarry.records import Headers, Record, read_time
from tarry.topics import Topics
from tarry_schemas import DecodeError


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
