"""Samples the overview, for the store-wide gauges and for the console's charts."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import Metric

from tarry.config import Settings
from tarry.errors import TarryError
from tarry.logs import log
from tarry.metrics import Labels, gauge
from tarry_ops.operations import AutomationState, Deployment, Overview, overview
from tarry_ops.traffic import POINTS, STEP

_SHORTEST_REST, _LONGEST_REST = 3.0, 25.0
# Rest for this many times as long as a sample took, to spare a store that is slow.
_REST_FACTOR = 10
# Older figures are withheld, because they would hide a queue that is growing.
_STALE = 60.0

_GAUGES: dict[str, tuple[str, Callable[[AutomationState], float | None]]] = {
    "tarry_queue_age_seconds": ("How overdue the most overdue event is.", lambda a: a.queue_age),
    "tarry_waiting": ("Events in a grace, quiet or retry wait.", lambda a: a.waiting + a.retrying),
    "tarry_queued": ("Events that are due and have not started.", lambda a: a.queued),
    "tarry_unread": ("Records of the log that it has yet to get past.", lambda a: a.lag),
    "tarry_paused": ("1 while an operator has paused it.", lambda a: a.paused),
    "tarry_downstream_unavailable": ("1 while it has paused itself to probe.", lambda a: a.halted),
}


@dataclass(frozen=True)
class Backlog:
    """The `STEP` seconds that follow `at`."""

    at: float
    # The highest in that time.
    queue_age: float = 0.0
    # At its end.
    dead: int = 0
    waiting: int = 0
    # How many there were in that time.
    processed: int = 0
    duplicates: int = 0


class BacklogWatch:
    def __init__(self, settings: Settings) -> None:
        # Why the last sample failed, wholly or in part.
        self.problem: str | None = None
        self._deployment = Deployment(settings)
        self._latest: Overview | None = None
        # By step and automation. It is replaced, never changed, so readers need no lock.
        self._steps: dict[int, dict[str, Backlog]] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="backlog", daemon=True)
        self._thread.start()

    @property
    def latest(self) -> Overview | None:
        """A few seconds old. None while the store is away."""
        found = self._latest
        return found if found and time.time() - found.at.timestamp() < _STALE else None

    def history(self, automation: str | None = None) -> list[Backlog | None]:
        """One automation's, or that of all. None stands for a time without a sample."""
        steps, last = self._steps, int(time.time() // STEP)
        return [
            _joined(step, [b for name, b in steps[step].items() if automation in (None, name)])
            if step in steps
            else None
            for step in range(last - POINTS + 1, last + 1)
        ]

    def metrics(self) -> Iterator[Metric]:
        found = self.latest
        whole = found is not None and found.kafka_error is None
        yield gauge("tarry_overview_up", "1 while the store and Kafka answer.", [], {(): whole})
        if found is None:
            return
        labels = ["automation", "owner"]
        states: dict[Labels, AutomationState] = {
            (state.name, state.owner or ""): state for state in found.automations
        }
        for name, (meaning, read) in _GAUGES.items():
            values = {key: value for key, a in states.items() if (value := read(a)) is not None}
            yield gauge(name, meaning, labels, values)
        dead = {key: state.dead for key, state in states.items()}
        if found.strays is not None:
            dead["", ""] = found.strays
        yield gauge("tarry_dlq_depth", "Unresolved dead letters.", labels, dead)

    def alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(2)  # it may be waiting for a server that is away

    def _follow(self) -> None:
        rest = 0.0
        while not self._closed.wait(rest):
            began = time.monotonic()
            problem: str | None
            try:
                found = overview(self._deployment)
            except TarryError as error:
                self._latest, problem = None, str(error)
            else:
                self._remember(found)
                self._latest, problem = found, found.kafka_error
            if problem and not self.problem:
                log.warning("cannot see the queues", error=problem)
            self.problem = problem
            took = time.monotonic() - began
            rest = min(max(_SHORTEST_REST, _REST_FACTOR * took), _LONGEST_REST)
        self._deployment.close()

    def _remember(self, found: Overview) -> None:
        step = int(found.at.timestamp() // STEP)
        before = {state.name: state for state in (self._latest or found).automations}
        points = {}
        for state in found.automations:
            so_far = self._steps.get(step, {}).get(state.name, Backlog(0.0))
            earlier = before.get(state.name, state)
            points[state.name] = Backlog(
                step * STEP,
                max(so_far.queue_age, state.queue_age),
                state.dead,
                state.waiting + state.retrying,
                so_far.processed + max(0, state.processed - earlier.processed),
                so_far.duplicates + max(0, state.duplicates - earlier.duplicates),
            )
        points[""] = Backlog(step * STEP, dead=found.strays or 0)
        self._steps = {n: p for n, p in self._steps.items() if n > step - POINTS} | {step: points}


def _joined(step: int, points: list[Backlog]) -> Backlog:
    return Backlog(
        step * STEP,
        max((point.queue_age for point in points), default=0.0),
        sum(point.dead for point in points),
        sum(point.waiting for point in points),
        sum(point.processed for point in points),
        sum(point.duplicates for point in points),
    )
