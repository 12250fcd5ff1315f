"""Which due event starts next, within concurrency, rate, outages and suspicion."""

import heapq
import itertools
from collections import deque

from tarry.automations import Automation
from tarry_processors.scheduling.breaker import Breaker
from tarry_processors.scheduling.memory import Item, State
from tarry_processors.scheduling.partitions import Partition
from tarry_processors.scheduling.suspicion import group_size

# The store grants start times this far ahead, and one that goes unused for as long is void.
PERMIT_WINDOW = 0.25
# A burst that has waited for its start time must first be judged quiet again.
_TIME_TO_JUDGE = 5.0


class Dispatch:
    def __init__(self, automation: Automation) -> None:
        self._concurrency = automation.concurrency
        self._limited = automation.interval > 0
        self._permit_life = PERMIT_WINDOW + (_TIME_TO_JUDGE if automation.quiet else 0.0)
        self._timers: list[tuple[float, int, Item]] = []
        self._tiebreak = itertools.count()
        self._suspects: deque[Item] = deque()
        self.ready: deque[Item] = deque()
        self.permits: deque[float] = deque()
        self.breaker = Breaker()
        self.running = 0
        self.running_suspects = 0

    @property
    def timed(self) -> int:
        return len(self._timers)

    @property
    def permits_wanted(self) -> int:
        if not self._limited or self.permits or self.running >= self._concurrency:
            return 0
        return len(self.ready) + len(self._suspects)

    def set_timer(self, item: Item, due: float) -> None:
        item.state = State.TIMED
        heapq.heappush(self._timers, (due, next(self._tiebreak), item))

    def expired(self, now: float) -> list[Item]:
        timers, items = self._timers, []
        while timers and timers[0][0] <= now:
            item = heapq.heappop(timers)[2]
            if item.state is State.TIMED:
                items.append(item)
        return items

    def make_ready(self, item: Item) -> None:
        item.state = State.READY
        (self._suspects if item.row.suspicion > 1 else self.ready).append(item)

    def next(self, now: float) -> Item | None:
        """Take the next item that may start. The caller counts it, if it does start."""
        if self.running >= self._concurrency or (self._limited and not self._permitted(now)):
            return None
        probe_at = self.breaker.probe_at
        if probe_at is not None and (self.breaker.probing or now < probe_at):
            return None
        while True:
            if self._suspects and self._room_for(self._suspects[0]):
                item = self._suspects.popleft()
            elif not self.ready:
                return None
            else:
                item = self.ready.popleft() if probe_at is None else self._take_probe()
            if item.state is State.READY and not item.partition.draining:
                return item

    def wake_at(self, now: float) -> float | None:
        """When time alone will next let something happen."""
        times = [self._timers[0][0]] if self._timers else []
        if self.ready or self._suspects:
            gates = (self.permits[0] if self.permits else None, self.breaker.probe_at)
            times += [time for time in gates if time is not None and time > now]
        return min(times, default=None)

    def forget(self, partition: Partition) -> None:
        self.ready = deque(item for item in self.ready if item.partition is not partition)
        self._suspects = deque(item for item in self._suspects if item.partition is not partition)

    def _permitted(self, now: float) -> bool:
        permits = self.permits
        while permits and permits[0] < now - self._permit_life:
            permits.popleft()
        return bool(permits) and permits[0] <= now

    def _room_for(self, suspect: Item) -> bool:
        return self.running_suspects < group_size(suspect.row.suspicion, self._concurrency)

    def _take_probe(self) -> Item:
        """The newest event that has not failed yet: the others may be failing on their own."""
        for item in reversed(self.ready):
            if item.row.cause is None:
                self.ready.remove(item)
                return item
        return self.ready.popleft()
