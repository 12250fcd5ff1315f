"""Joins the counts of ingest's processes, for Prometheus and for the console."""

import asyncio
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection as Pipe

from msgspec import Struct, msgpack
from prometheus_client import Metric

from tarry.config import Settings
from tarry.kafka.producer import LoopProducer
from tarry.metrics import counter, gauge, histogram
from tarry.records import Record
from tarry.tally import WARNING, Summary, Tally
from tarry.topics import Topics
from tarry_ingest.health import Health
from tarry_ingest.outcomes import Outcomes

_INTERVAL = 2.0
_IDLE_INTERVAL = 10.0
# Summaries held while Kafka is away, so that the outage shows on the charts afterwards.
_HELD = 300


class Standing(Struct):
    """One process's counts, and when its event loop last turned."""

    tally: Tally
    turned_at: float

    def send(self, pipe: Pipe) -> None:
        with suppress(BrokenPipeError):  # the first process has ended, and this one will follow
            pipe.send_bytes(msgpack.encode(self))


class Reporter:
    """Lives in the first process. The others send it their standing twice a second."""

    def __init__(self, settings: Settings, own: Standing) -> None:
        self._settings = settings
        self._standings = [own]

    def follow(self, pipe: Pipe) -> None:
        place = len(self._standings)
        self._standings.append(Standing(Tally(), time.monotonic()))

        def receive() -> None:
            with suppress(EOFError, OSError):
                while True:
                    self._standings[place] = msgpack.decode(pipe.recv_bytes(), type=Standing)

        threading.Thread(target=receive, name="standings", daemon=True).start()

    def live(self) -> bool:
        last = min(standing.turned_at for standing in self._standings)
        return time.monotonic() - last < self._settings.monitor.stuck_after

    def metrics(self) -> Iterator[Metric]:
        total, sources = self._total(), self._settings.sources
        yield histogram(
            "tarry_ack_seconds",
            "Time from the first byte of an authentic request to its reply.",
            "source",
            total.acks,
        )
        yield gauge(
            "tarry_sender_window_seconds",
            "How long the sender waits for a reply.",
            ["source"],
            {(name,): source.sender.window for name, source in sources.items()},
        )
        yield counter(
            "tarry_requests",
            "Requests to /hooks.",
            ["source", "outcome", "reason"],
            {(name, "accepted", ""): 0 for name in sources}
            | {key: count for key, count in total.counts.items() if key[1] != WARNING},
        )
        yield counter(
            "tarry_ingest_warnings",
            "Problems that did not stop a request.",
            ["source", "reason"],
            {(key[0], key[2]): count for key, count in total.counts.items() if key[1] == WARNING},
        )

    async def publish(self, health: Health, outcomes: Outcomes) -> None:
        """Write summaries until cancelled, at a pace that no amount of traffic changes."""
        topic = Topics(self._settings.kafka.namespace).vitals
        # Its own producer, so that trouble with this topic cannot touch an event.
        producer = LoopProducer(self._settings, {"message.timeout.ms": 5000, "log_level": 0})
        replica, unsent = uuid.uuid4().hex, deque[Record](maxlen=_HELD)
        told, told_at = Tally(), -_IDLE_INTERVAL
        try:
            while True:
                total = self._total()
                change = total.since(told)
                if change.counts or time.monotonic() - told_at >= _IDLE_INTERVAL:
                    told, told_at = total, time.monotonic()
                    summary = msgpack.encode(Summary(replica, time.time(), change))
                    unsent.append(Record(topic, 0, b"", summary, []))
                if unsent and health.problem is None:
                    if (error := await producer.write(unsent)) is None:
                        unsent.clear()
                    else:
                        detail = f"Cannot write to {topic}: {error.str()}. Run `tarry setup`."
                        outcomes.warn("the console will lack ingest's counts", "", "vitals", detail)
                await asyncio.sleep(_INTERVAL)
        finally:
            producer.close()

    def _total(self) -> Tally:
        total = Tally()
        for standing in self._standings:
            total.add(standing.tally)
        return total
