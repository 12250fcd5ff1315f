"""Dead letters that reached no automation. They have no row, and live only in the DLQ topic."""

import threading

from msgspec import structs

from tarry.kafka.cluster import Cluster
from tarry.records import DeadLetter
from tarry.topics import STRAY_PARTITION
from tarry_ops.operations.records import Records
from tarry_schemas import DecodeError


class Strays:
    """Remembers what it has read, without the bodies, so that a second look reads only the new."""

    def __init__(self, cluster: Cluster, records: Records) -> None:
        self._cluster = cluster
        self._records = records
        self._topic = cluster.topics.dlq
        self._letters: dict[bytes, tuple[int, DeadLetter]] = {}
        self._next = 0
        self._lock = threading.Lock()

    def letters(self) -> dict[int, DeadLetter]:
        """The unresolved ones, by offset. Their `record` is empty."""
        with self._lock:
            end = self._cluster.end_offsets(self._topic, [STRAY_PARTITION])[STRAY_PARTITION]
            if end < self._next:  # the topic was made again
                self._letters, self._next = {}, 0
            ranges = {STRAY_PARTITION: range(self._next, end)}
            for message in self._records.read(self._topic, ranges):
                self._letters.pop(message.key(), None)
                if (letter := _decode(message.value())) is not None:
                    summary = structs.replace(letter, record=b"")
                    self._letters[message.key()] = message.offset(), summary
            self._next = end
            return dict(self._letters.values())

    def record(self, offset: int) -> bytes:
        ranges = {STRAY_PARTITION: range(offset, offset + 1)}
        found = [_decode(m.value()) for m in self._records.read(self._topic, ranges)]
        return found[0].record if found and found[0] else b""


def _decode(value: bytes | None) -> DeadLetter | None:
    try:
        return None if value is None else DeadLetter.decode(value)
    except DecodeError:
        return None
