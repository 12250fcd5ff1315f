"""Takes the place of `Delivery` when tracing is on. Only a request with events gets a span."""

import time

from tarry.senders.messages import Request
from tarry.tracing import Span, Tracing, finish
from tarry_ingest.connection import Connection
from tarry_ingest.gate import Admission, Gate
from tarry_ingest.hooks import Delivery, Hooks
from tarry_ingest.outcomes import Outcome


class TracedDelivery(Delivery):
    def __init__(
        self,
        tracing: Tracing,
        hooks: Hooks,
        gate: Gate,
        connection: Connection,
        request: Request,
        started: float,
    ) -> None:
        super().__init__(hooks, gate, connection, request, started)
        self._tracing = tracing
        self._span: Span | None = None

    def _admit(self) -> Admission:
        outcome, records, events = super()._admit()
        if events:
            since = time.time() - (time.monotonic() - self._started)
            self._span = self._tracing.receive(events, since)
            records = self._gate.records(events)
        return outcome, records, events

    def _finish(self, outcome: Outcome) -> None:
        super()._finish(outcome)
        if span := self._span:
            self._span = None
            error_type = outcome.reason if outcome.kind == "unavailable" else ""
            finish(span, {"http.response.status_code": outcome.reply.status}, error_type)
