"""Takes the place of `Meter` when tracing is on."""

from tarry.automations import Automation
from tarry.tracing import Span, Tracing, finish
from tarry_processors.scheduling.outcomes import Failure
from tarry_processors.worker.attempt import Attempt
from tarry_processors.worker.meter import Meter


class TracedMeter(Meter):
    def __init__(self, tracing: Tracing, automation: Automation) -> None:
        super().__init__(automation)
        self._tracing = tracing
        self._spans: dict[Attempt, Span] = {}

    def began(self, attempt: Attempt, now: float) -> None:
        super().began(attempt, now)
        idle_since = attempt.head.row.ran_at or attempt.events[-1].received_micros / 1e6
        self._spans[attempt] = self._tracing.attempt(
            self.automation.name, attempt.number, attempt.events, idle_since
        )

    def ended(self, attempt: Attempt, failure: Failure | None) -> None:
        super().ended(attempt, failure)
        if (span := self._spans.pop(attempt, None)) is not None:
            outcome = "processed" if failure is None else failure.cause
            error_type = "" if outcome in ("processed", "retry_later") else outcome
            finish(span, {"tarry.outcome": outcome}, error_type)
