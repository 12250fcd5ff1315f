"""What ingest has answered lately, read from the summaries in the vitals topic."""

import threading
import time
from collections import Counter
from dataclasses import dataclass

from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from msgspec import DecodeError, msgpack

from tarry.config import Settings
from tarry.kafka.clients import new_consumer
from tarry.metrics import Histogram
from tarry.tally import ACK_BOUNDS, Summary, Tally
from tarry.topics import Topics

# A history has this many points, this many seconds apart.
POINTS, STEP = 120, 30


@dataclass(frozen=True)
class Traffic:
    """The requests of the `seconds` that follow `at`."""

    at: float
    seconds: float
    accepted: int
    # Refused as not authentic, too large or the like, or put in the DLQ as unparseable.
    rejected: int
    # Answered with 503, because the event could not be kept.
    unavailable: int
    # Seconds, or None if no authentic request came.
    ack_p50: float | None
    ack_p99: float | None


@dataclass(frozen=True)
class Problem:
    """Requests that had the same trouble. `detail` explains the last, and can quote a stranger."""

    # "" if the path names no source.
    source: str
    # rejected, unparseable, unavailable, warning, or accepted (with a verdict's fallback).
    outcome: str
    reason: str
    count: int
    last_at: float
    detail: str


class IngestWatch:
    def __init__(self, settings: Settings) -> None:
        self.heard_at: float | None = None
        self._steps: dict[int, Tally] = {}
        # By replica. A summary is sent again when its acknowledgement is lost.
        self._latest: dict[str, float] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        topic = Topics(settings.kafka.namespace).vitals
        tuning = {"log_level": 0, "topic.metadata.refresh.interval.ms": 5000}
        self._consumer = new_consumer(settings, f"{topic}.console", tuning, from_start=True)
        self._consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        self._thread = threading.Thread(target=self._follow, name="traffic", daemon=True)
        self._thread.start()

    def recent(self, source: str | None = None, seconds: float = 300) -> Traffic:
        """One source's traffic, or that of all."""
        now = time.time()
        first = int((now - seconds) // STEP)
        return _traffic(self._sum_from(first), source, first * STEP, now - first * STEP)

    def history(self, source: str | None = None) -> list[Traffic]:
        """The last point is still filling."""
        now = time.time()
        last = int(now // STEP)
        with self._lock:
            return [
                _traffic(self._steps.get(n, Tally()), source, n * STEP, min(STEP, now - n * STEP))
                for n in range(last - POINTS + 1, last + 1)
            ]

    def problems(self, seconds: float = POINTS * STEP) -> list[Problem]:
        tally = self._sum_from(int((time.time() - seconds) // STEP))
        found = [
            Problem(*key, tally.counts.get(key, 0), at, detail)
            for key, (at, detail) in tally.details.items()
        ]
        return sorted(found, key=lambda problem: -problem.last_at)

    def alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _sum_from(self, first: int) -> Tally:
        total = Tally()
        with self._lock:
            for step, tally in self._steps.items():
                if step >= first:
                    total.add(tally)
        return total

    def _follow(self) -> None:
        while not self._closed.is_set():
            message = self._consumer.poll(0.5)
            # After an error the client tries again by itself, and `heard_at` shows the silence.
            if message is not None and message.error() is None:
                self._take(message.value() or b"")
        self._consumer.close()

    def _take(self, value: bytes) -> None:
        try:
            summary, checked = msgpack.decode(value, type=Summary), Tally()
            checked.add(summary.tally)
        except (DecodeError, ValueError):  # not Tarry's
            return
        now = time.time()
        oldest = now - POINTS * STEP
        if not summary.at > self._latest.get(summary.replica, oldest):
            return
        self._latest = {replica: at for replica, at in self._latest.items() if at > oldest}
        self._latest[summary.replica] = summary.at
        at = min(summary.at, now)
        self.heard_at = max(at, self.heard_at or at)
        with self._lock:
            if (step := int(at // STEP)) not in self._steps:
                self._steps = {n: kept for n, kept in self._steps.items() if n >= oldest // STEP}
            self._steps.setdefault(step, Tally()).add(checked)


def _traffic(tally: Tally, source: str | None, at: float, seconds: float) -> Traffic:
    counts = Counter[str]()
    for (name, outcome, _reason), count in tally.counts.items():
        if source in (None, name):
            counts[outcome] += count
    acks = Histogram.over(ACK_BOUNDS)
    for name, timed in tally.acks.items():
        if source in (None, name):
            acks.add(timed)
    return Traffic(
        at,
        seconds,
        accepted=counts["accepted"],
        rejected=counts["rejected"] + counts["unparseable"],
        unavailable=counts["unavailable"],
        ack_p50=acks.quantile(0.5),
        ack_p99=acks.quantile(0.99),
    )
