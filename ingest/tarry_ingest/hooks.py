"""/hooks/{source}, in raw ASGI: read the request, keep its events, answer in time."""

import asyncio
import time
from typing import Any

from starlette.types import Receive, Scope, Send

from tarry.config import Settings
from tarry.kafka.producer import LoopProducer
from tarry.senders.messages import Request
from tarry_ingest.gate import Gate
from tarry_ingest.health import Health
from tarry_ingest.outcomes import Outcome, Outcomes, Refusal, unavailable
from tarry_ingest.verdicts import Verdicts

PREFIX = "/hooks/"

_SWEEP = 0.025
# What a request or a record holds in memory beside its body, roughly.
_OVERHEAD = 2048
# Bodies that are still arriving may be anyone's, so they cannot take the whole budget.
_ARRIVING_SHARE = 0.75


class Hooks:
    def __init__(
        self,
        settings: Settings,
        gates: dict[str, Gate],
        verdicts: Verdicts,
        health: Health,
        outcomes: Outcomes,
    ) -> None:
        self._gates = {PREFIX + name + end: g for name, g in gates.items() for end in ("", "/")}
        self._verdicts = verdicts
        self._health = health
        self._outcomes = outcomes
        self._budget = settings.ingest.in_flight
        self._in_flight = 0
        self.longest_wait = max((gate.patience for gate in gates.values()), default=1.0)
        self._producer = LoopProducer(
            settings,
            {
                "message.timeout.ms": round(self.longest_wait * 1000),
                # Records stay queued for a while after their request got its 503.
                "queue.buffering.max.kbytes": (self._budget + 2 * settings.max_body) // 1024 + 1024,
            },
        )
        self._loop = asyncio.get_running_loop()
        self._deadlines: dict[asyncio.Task[Any], float] = {}
        self.swept_at = time.monotonic()
        self._sweeper = self._loop.call_later(_SWEEP, self._sweep)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()
        gate = self._gates.get(scope["path"])
        if gate is None:
            detail = f"No source is at {scope['path'][:100]!r}."
            outcome = Refusal(404, "unknown_source", detail, told="No such source.").outcome
        else:
            outcome = await self._handle(gate, scope, receive, started + gate.patience)
        reply = outcome.reply
        headers = reply.raw_headers
        if gate is None or outcome.unread:
            headers = [*headers, (b"connection", b"close")]
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply.body})
        self._outcomes.record(gate.source if gate else "", outcome, time.monotonic() - started)

    def close(self) -> None:
        self._sweeper.cancel()
        self._producer.close()

    async def _handle(self, gate: Gate, scope: Scope, receive: Receive, deadline: float) -> Outcome:
        task: asyncio.Task[Any] = asyncio.current_task(self._loop)  # type: ignore[assignment]
        self._deadlines[task] = deadline
        held, body = 0, None
        try:
            headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
            if int(headers.get("content-length", 0)) > gate.max_body:
                raise gate.too_large()
            message = await receive()
            if message.get("more_body", True):
                body = await self._read_rest(gate, message, receive)
            elif len(body := message["body"]) > gate.max_body:
                raise gate.too_large()
            query = scope["query_string"].decode("latin-1")
            request = Request(headers, body, query, gate.url, scope["method"])
            outcome, records, events = gate.admit(request, time.time())
            if not records:
                return outcome
            if not self._health.worth_trying:
                raise unavailable("kafka_away", str(self._health.problem))
            size = len(request.body) + _OVERHEAD * len(records)
            held = self._hold(size, 0, self._budget)
            written = self._producer.write(records)
            del records
            if gate.source in self._verdicts.sources and events:
                outcome = await self._verdicts.decide(events[0], outcome, deadline)
            if error := await written:
                raise unavailable("kafka_error", f"Kafka refused the event: {error.str()}.")
            return outcome
        except Refusal as refusal:
            refusal.outcome.unread = body is None
            return refusal.outcome
        except asyncio.CancelledError:
            if task in self._deadlines:
                raise
            task.uncancel()
            return _timed_out(gate, unread=body is None)
        finally:
            self._deadlines.pop(task, None)
            self._in_flight -= held

    async def _read_rest(self, gate: Gate, message: Any, receive: Receive) -> bytes:
        # Bytes count as they arrive: a mere Content-Length costs the caller nothing.
        body = bytearray()
        try:
            while message["type"] == "http.request":
                chunk = message["body"]
                if len(body) + len(chunk) > gate.max_body:
                    raise gate.too_large()
                self._hold(len(chunk), len(body), self._budget * _ARRIVING_SHARE)
                body += chunk
                if not message["more_body"]:
                    return bytes(body)
                message = await receive()
            raise Refusal(400, "disconnected", "The caller left before its body had arrived.")
        finally:
            self._in_flight -= len(body)

    def _hold(self, size: int, already: int, limit: float) -> int:
        # A request that is alone always fits, or a small budget would refuse it for ever.
        if self._in_flight + size > limit and self._in_flight > already:
            raise unavailable("overloaded", "Requests in progress fill ingest.in_flight.")
        self._in_flight += size
        return size

    def _sweep(self) -> None:
        """One timer serves every request's deadline."""
        self.swept_at = now = time.monotonic()
        for task in [task for task, deadline in self._deadlines.items() if deadline <= now]:
            del self._deadlines[task]
            task.cancel()
        self._sweeper = self._loop.call_later(_SWEEP, self._sweep)


def _timed_out(gate: Gate, *, unread: bool) -> Outcome:
    if unread:
        detail = f"The body had not arrived after {gate.patience:g} s."
        outcome = Refusal(408, "slow_body", detail).outcome
    else:
        outcome = unavailable("kafka_slow", f"Kafka gave no answer in {gate.patience:g} s.").outcome
    outcome.unread = unread
    return outcome
