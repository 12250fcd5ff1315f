"""/hooks/{source}: read the request, keep its events, answer in time.

Callbacks drive it, so that a request costs no task, future or timer.
"""

import asyncio
import time

from confluent_kafka import KafkaError, Message

from tarry.config import Settings
from tarry.kafka.producer import LoopProducer
from tarry.senders.messages import Request
from tarry_ingest.connection import Connection
from tarry_ingest.gate import Admission, Gate
from tarry_ingest.health import Health
from tarry_ingest.outcomes import Outcome, Outcomes, refused, unavailable
from tarry_ingest.verdicts import Verdicts

PREFIX = "/hooks/"

# What a request or a record holds in memory beside its body, roughly.
_OVERHEAD = 2048
# An arriving body is free up to this size, as a request's head is.
_SMALL = 32 * 1024
# Bodies that are still arriving may be anyone's, so they cannot take the whole budget.
_ARRIVING_SHARE = 0.75
_CONNECTIONS = 4
_OVERLOADED = unavailable("overloaded", "Requests in progress fill ingest.in_flight.")


class Hooks:
    """What all the requests of one process share."""

    def __init__(
        self,
        settings: Settings,
        gates: dict[str, Gate],
        verdicts: Verdicts,
        health: Health,
        outcomes: Outcomes,
    ) -> None:
        self.gates = {PREFIX + name + end: g for name, g in gates.items() for end in ("", "/")}
        self.verdicts = verdicts
        self.health = health
        self.outcomes = outcomes
        self.budget = int(settings.ingest.in_flight)
        self.in_flight = 0
        # The requests whose bodies count against the budget and are not whole yet.
        self.arriving: set[Delivery] = set()
        self.longest_wait = max((gate.patience for gate in gates.values()), default=1.0)
        self.producer = LoopProducer(
            settings,
            {
                "message.timeout.ms": round(self.longest_wait * 1000),
                # The budget is the limit that counts.
                "queue.buffering.max.kbytes": 2**31 - 1,
                "queue.buffering.max.messages": 0,
            },
            connections=min(settings.kafka.partitions, _CONNECTIONS),
        )


class Delivery:
    """One request for a source."""

    __slots__ = (
        "_body",
        "_connection",
        "_gate",
        "_held",
        "_hooks",
        "_outcome",
        "_request",
        "_started",
        "_unacknowledged",
        "_verdict",
        "deadline",
    )

    def __init__(
        self, hooks: Hooks, gate: Gate, connection: Connection, request: Request, started: float
    ) -> None:
        self._hooks = hooks
        self._gate = gate
        # None once the request has its outcome.
        self._connection: Connection | None = connection
        self._request = request
        self._started = started
        self.deadline = started + gate.patience
        self._body: bytes | bytearray = b""
        self._held = 0
        self._unacknowledged = 0
        # What to answer once Kafka has every record, and any verdict is in.
        self._outcome: Outcome | None = None
        self._verdict: asyncio.Task[Outcome] | None = None

    def begin(self) -> None:
        if int(self._request.headers.get("content-length", 0)) > self._gate.max_body:
            self._finish(self._gate.too_large())

    def add(self, chunk: bytes) -> None:
        size = len(self._body) + len(chunk)
        if size > self._gate.max_body:
            self._finish(self._gate.too_large())
        elif size <= _SMALL and not self._body:
            self._body = chunk
        # Bytes count as they arrive, since a mere Content-Length costs the caller nothing.
        elif size <= _SMALL or self._hold_arriving(size):
            if type(self._body) is bytes:
                self._body = bytearray(self._body)
            self._body += chunk

    def complete(self) -> None:
        hooks, request = self._hooks, self._request
        hooks.arriving.discard(self)
        request.body, self._body = bytes(self._body), b""
        outcome, records, events = self._admit()
        request.body = b""
        if not records:
            self._finish(outcome)
            return
        if not hooks.health.worth_trying:
            self._finish(unavailable("kafka_away", str(hooks.health.problem)))
            return
        size = 0
        for record in records:
            size += len(record.value or b"") + _OVERHEAD
        if not self._hold(size, hooks.budget):
            return
        self._outcome, self._unacknowledged = outcome, len(records)
        for record in records:
            hooks.producer.send(record, self._acknowledged)
        if events and self._gate.source in hooks.verdicts.sources:
            deciding = hooks.verdicts.decide(events[0], outcome, self.deadline)
            self._verdict = asyncio.create_task(deciding)
            self._verdict.add_done_callback(self._decided)
        hooks.producer.hurry(self._started)

    def expire(self) -> None:
        span = f"{self._gate.patience:g} s"
        if self._outcome is None:
            self._finish(refused(408, "slow_body", f"The body had not arrived after {span}."))
        elif self._unacknowledged:
            self._finish(unavailable("kafka_slow", f"Kafka gave no answer in {span}."))

    def abandon(self) -> None:
        self._finish(refused(400, "incomplete", "The request broke off."))

    def _admit(self) -> Admission:
        return self._gate.admit(self._request, time.time())

    def _acknowledged(self, error: KafkaError | None, _message: Message | None) -> None:
        self._unacknowledged -= 1
        if error is not None:
            self._finish(unavailable("kafka_error", f"Kafka refused the event: {error.str()}."))
        elif not self._unacknowledged and self._verdict is None and self._outcome:
            self._finish(self._outcome)

    def _decided(self, verdict: "asyncio.Task[Outcome]") -> None:
        if verdict.cancelled():
            return
        self._verdict, self._outcome = None, verdict.result()
        if not self._unacknowledged:
            self._finish(self._outcome)

    def _hold_arriving(self, size: int) -> bool:
        """A far larger body gives way, so that a few stalled uploads cannot shut out the rest."""
        hooks = self._hooks
        limit = hooks.budget * _ARRIVING_SHARE
        hooks.arriving.add(self)
        if hooks.in_flight - self._held + size > limit:
            whole = int(self._request.headers.get("content-length", self._gate.max_body))
            largest = max(hooks.arriving, key=lambda delivery: delivery._held)
            # Bodies of one size must not displace each other, or none might ever finish.
            if largest._held > 2 * whole:
                largest._finish(_OVERLOADED)
        return self._hold(size, limit)

    def _hold(self, size: int, limit: float) -> bool:
        """Count `size` bytes in all against the budget, or else refuse the request."""
        others = self._hooks.in_flight - self._held
        # A request that is alone always fits, or a small budget would refuse it for ever.
        if others and others + size > limit:
            self._finish(_OVERLOADED)
            return False
        self._hooks.in_flight, self._held = others + size, size
        return True

    def _finish(self, outcome: Outcome) -> None:
        # The producer holds a record until it reports, which can be after the 503.
        if not self._unacknowledged:
            self._hooks.in_flight -= self._held
            self._hooks.arriving.discard(self)
            self._held, self._body = 0, b""
        if connection := self._connection:
            self._connection = None
            connection.reply(self, outcome.reply)
            duration = time.monotonic() - self._started
            self._hooks.outcomes.record(self._gate.source, outcome, duration)
