"""Takes a partition's lease, and checks that Kafka and the store still agree."""

import asyncio
import os
import socket
import time
from collections.abc import Callable

from tarry.errors import TarryError
from tarry.kafka.cluster import Cluster
from tarry.logs import log
from tarry_processors.continuity import Pins, misplaced, read_pins, replaced
from tarry_processors.markers import Witness
from tarry_processors.scheduling.partitions import Partition
from tarry_processors.scheduling.suspicion import WATCH_PERIOD
from tarry_processors.store.leases import Leases, Taken, Tenancy
from tarry_processors.worker.engine import LEASE, Engine

_LOOK_EVERY = 0.2
_REMEDY = "Stop the workers and run `tarry setup --accept-loss`, which says what it will do."


class Takeover:
    def __init__(self, engine: Engine, cluster: Cluster) -> None:
        registered = engine.registered
        self._shared = engine.shared
        self._cluster = cluster
        self._name = registered.name
        self._log_topic = cluster.topics.events
        self._due_topic = cluster.topics.due(registered.first_name)
        self._witness = Witness(cluster, registered.name, registered.first_name)
        self._log = log.bind(automation=registered.name)
        self._topic_ids: dict[str, str] = {}
        self._pins: Pins | None = None
        self.leases = Leases(engine.shared.store, registered.id)
        self.store_id = ""

    async def acquire(self, number: int, wanted: Callable[[], bool]) -> Partition | None:
        """Wait until the last owner has let go, or has been silent for a whole lease."""
        persist, holder = self._shared.persist, f"{socket.gethostname()}:{os.getpid()}"
        seen: Tenancy | None = None
        seen_at = 0.0
        while wanted():
            tenancy = await persist(self.leases.tenancy, number)
            if tenancy != seen:
                seen, seen_at = tenancy, time.monotonic()
            died = tenancy.holder is not None
            if not died or time.monotonic() - seen_at > LEASE:
                taken = await persist(self.leases.take, number, tenancy, holder)
                if taken is not None and (partition := await self._open(taken, tenancy.holder)):
                    return partition
            await asyncio.sleep(_LOOK_EVERY)
        return None

    def check_topics(self) -> None:
        """Offsets in a topic that was deleted and made again would skip or repeat records."""
        if self._pins is None:
            return
        if gone := replaced(self._cluster, self._topic_ids | self._pins.retry_topic_ids):
            raise TarryError(
                f"Automation {self._name!r} has stopped: the topic {gone[0]} was deleted, with "
                f"any events that waited in it. {_REMEDY}"
            )
        if unread := misplaced(self._cluster, self._pins):
            raise TarryError(
                f"Automation {self._name!r} has stopped: {self._log_topic} has events in partition "
                f"{min(unread)}, which was added after setup and which no worker reads. Set "
                f"kafka.partitions back to {self._pins.partitions} for ingest. {_REMEDY}"
            )

    async def _open(self, taken: Taken, dead_holder: str | None) -> Partition | None:
        lease, persist = taken.lease, self._shared.persist
        self.store_id = taken.store_id
        self._topic_ids = {self._log_topic: taken.log_topic_id, self._due_topic: taken.due_topic_id}
        try:
            await persist(self._verify, taken)
        except TarryError:
            if (await persist(self.leases.tenancy, lease.partition)).epoch > lease.epoch:
                return None  # a successor has moved on while this worker stood still
            await persist(self.leases.release, lease)
            raise
        if dead_holder is None:
            return Partition(lease)
        self._log.warning(
            "taking over from a silent owner", partition=lease.partition, owner=dead_holder
        )
        return Partition(lease, watched_until=self._shared.clock() + WATCH_PERIOD)

    def _verify(self, taken: Taken) -> None:
        lease, number = taken.lease, taken.lease.partition
        self._pins = read_pins(self._shared.store)
        self.check_topics()
        reset = self._witness.check(taken.store_id, number, lease.revision)
        if reset is not None:
            self._log.info("following an offset reset", partition=number, offset=reset)
            moved = f"partition {number} from offset {lease.log_offset} to {reset}"
            self.leases.move(lease, reset, "offset reset", moved)
        first = self._first_kept(self._log_topic, number, lease.log_offset)
        if first > lease.log_offset:
            lost = f"offsets {lease.log_offset}-{first - 1} of partition {number} deleted unread"
            self.leases.move(lease, first, "loss", lost)
        self.leases.skip_trimmed_replays(number, first)
        lease.due_offset = max(
            lease.due_offset, self._first_kept(self._due_topic, number, lease.due_offset)
        )

    def _first_kept(self, topic: str, number: int, offset: int) -> int:
        first = self._cluster.first_offsets(topic, [number])[number]
        end = self._cluster.end_offsets(topic, [number])[number]
        if offset > end:
            raise TarryError(
                f"Automation {self._name!r} has stopped: it had read {topic} partition {number} "
                f"to offset {offset}, but that now ends at {end}. Kafka has lost records. {_REMEDY}"
            )
        if offset < first:
            self._log.error(
                "records were deleted before they were read; check the topic's retention",
                topic=topic,
                partition=number,
                lost_offsets=f"{offset}-{first - 1}",
            )
        return first
