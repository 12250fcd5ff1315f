"""Kafka's committed offsets mirror the store's, and carry a marker that says so.

An offset without a marker is an operator's reset. A marker from another store, or from a later
revision than the store has, shows that the store was lost or rolled back. The due topic's group
is a second witness, which a reset of the automation's own group leaves alone.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tarry.errors import TarryError
from tarry.kafka.cluster import Cluster, Committed

_MARKER = re.compile(r"tarry:([0-9a-f]+):(\d+)")


class StoreMismatch(TarryError):
    """Kafka has seen work that this store has not."""

    def __init__(self, automation: str, finding: str) -> None:
        super().__init__(
            f"Automation {automation!r} has stopped: {finding} Going on could repeat side "
            "effects. Point store.url at the right store or restore a newer backup. If neither "
            "exists, stop the workers and run `tarry setup --accept-loss`."
        )


def marker(store_id: str, revision: int) -> str:
    return f"tarry:{store_id}:{revision}"


class Seen(NamedTuple):
    log: Committed | None
    due: Committed | None

    @property
    def is_reset(self) -> bool:
        return self.log is not None and not _MARKER.fullmatch(self.log.metadata)


def mismatch(seen: Seen, store_id: str, revision: int) -> str | None:
    """How Kafka has seen work that the store has not, if it has."""
    for committed in seen:
        found = committed and _MARKER.fullmatch(committed.metadata)
        if found and found[1] != store_id:
            return "its offsets were made with another store."
        if found and int(found[2]) > revision:
            return "the store was rolled back to an earlier state."
    return None


class Witness:
    def __init__(self, cluster: Cluster, name: str, first_name: str) -> None:
        self._cluster = cluster
        self._name = name
        self._first_name = first_name

    def seen(self, partitions: Iterable[int]) -> dict[int, Seen]:
        cluster, topics, numbers = self._cluster, self._cluster.topics, list(partitions)
        log = cluster.committed(topics.group(self._name), topics.events, numbers)
        due_group, due_topic = topics.due_group(self._first_name), topics.due(self._first_name)
        due = cluster.committed(due_group, due_topic, numbers)
        return {number: Seen(log.get(number), due.get(number)) for number in numbers}

    def check(self, store_id: str, partition: int, revision: int) -> int | None:
        """Refuse a store that is behind Kafka. Returns an operator's reset, if there is one."""
        seen = self.seen([partition])[partition]
        self.compare(seen, store_id, revision)
        return seen.log.offset if seen.log is not None and seen.is_reset else None

    def require_unused(self, store_id: str, partitions: Iterable[int]) -> None:
        """For an automation that the store does not know: Kafka must not know it either."""
        for seen in self.seen(partitions).values():
            self.compare(seen, store_id, 0)

    def compare(self, seen: Seen, store_id: str, revision: int) -> None:
        if finding := mismatch(seen, store_id, revision):
            raise StoreMismatch(self._name, finding)
