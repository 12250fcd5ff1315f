"""What a worker counts about each automation, and the metrics that it makes of that."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, get_args

from prometheus_client import Metric

from tarry.automations import Automation
from tarry.metrics import DELAY_BOUNDS, Histogram, counter, gauge, histogram
from tarry_processors.scheduling.outcomes import Cause, Failure
from tarry_processors.scheduling.quiet import quiet_due

if TYPE_CHECKING:
    from tarry_processors.worker.attempt import Attempt
    from tarry_processors.worker.engine import Engine


class Meter:
    def __init__(self, automation: Automation) -> None:
        self.automation = automation
        # Every series starts at 0, or Prometheus would miss its first rise.
        self.outcomes = dict.fromkeys(("processed", *get_args(Cause)), 0)
        self.duplicates = dict.fromkeys(automation.sources, 0)
        self.outages = 0
        self.durations = Histogram.over(DELAY_BOUNDS)
        self.lateness = Histogram.over(DELAY_BOUNDS)

    def began(self, attempt: "Attempt", now: float) -> None:
        """Called in the attempt's own task, just before its handler."""
        head = attempt.head
        due = head.row.due_at
        if self.automation.quiet and head.line is not None:
            due = quiet_due(self.automation, head.line)
        # A grace period can be over before its event arrives, and that delay is the sender's.
        if due < head.row.received_at:
            due = head.row.received_at
        self.lateness.observe(now - due if now > due else 0.0)

    def ended(self, attempt: "Attempt", failure: Failure | None) -> None:
        self.outcomes["processed" if failure is None else failure.cause] += 1
        # The deadline is infinite if the handler was never called.
        duration = time.monotonic() - attempt.deadline + self.automation.timeout
        if duration >= 0:
            self.durations.observe(duration)

    def duplicate(self, source: str) -> None:
        self.duplicates[source] = self.duplicates.get(source, 0) + 1


def worker_metrics(engines: Sequence["Engine"]) -> Iterator[Metric]:
    meters = {engine.automation.name: engine.meter for engine in engines}
    yield counter(
        "tarry_attempts",
        "Attempts that have ended.",
        ["automation", "outcome"],
        {(name, o): n for name, meter in meters.items() for o, n in meter.outcomes.copy().items()},
    )
    yield counter(
        "tarry_duplicates",
        "Redelivered events that were dropped.",
        ["automation", "source"],
        {(name, s): n for name, m in meters.items() for s, n in m.duplicates.copy().items()},
    )
    yield counter(
        "tarry_downstream_outages",
        "Times that the automation paused itself for an unavailable downstream.",
        ["automation"],
        {(name,): meter.outages for name, meter in meters.items()},
    )
    yield histogram(
        "tarry_handler_seconds",
        "How long a handler's call took.",
        "automation",
        {name: meter.durations for name, meter in meters.items()},
    )
    yield histogram(
        "tarry_lateness_seconds",
        "How long after it was due a handler's call began.",
        "automation",
        {name: meter.lateness for name, meter in meters.items()},
    )
    yield gauge(
        "tarry_running",
        "Attempts in progress.",
        ["automation"],
        {(engine.automation.name,): len(engine.attempts) for engine in engines},
    )
