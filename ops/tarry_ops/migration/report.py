"""What a recording says about the old handler."""

import math
from collections import defaultdict
from pathlib import Path

from msgspec import Struct

from tarry.config import Settings
from tarry.effects.transport import READ_METHODS
from tarry.errors import TarryError
from tarry.recorder.deliveries import Delivery, is_accepted
from tarry.senders import reply_window
from tarry_ops.migration.lines import read_recording


class RouteReport(Struct):
    route: str
    changes_state: bool
    calls: int
    p99: float | None
    # No reply, or a status of 400 or more.
    failed: int
    # Writes for an event that another of its deliveries had already written here for.
    repeated: int


class SourceReport(Struct):
    """Times are in seconds."""

    source: str
    window: float
    deliveries: int
    events: int
    redeliveries: int
    refused: int
    over_window: int
    p50: float
    p99: float
    slowest: float
    routes: list[RouteReport]


class _Route:
    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.calls = self.failed = self.repeated = 0
        self.written_for: set[str] = set()


class _Source:
    def __init__(self) -> None:
        self._seconds: list[float] = []
        self._ids: set[str] = set()
        self._routes: dict[str, _Route] = defaultdict(_Route)
        self._redeliveries = self._refused = 0

    def add(self, delivery: Delivery) -> None:
        ids = delivery.ids
        self._seconds.append(delivery.seconds)
        self._refused += not is_accepted(delivery.status)
        self._redeliveries += not self._ids.isdisjoint(ids)
        self._ids.update(ids)
        written = set()
        for call in delivery.calls:
            route = self._routes[call.route]
            route.calls += 1
            if call.seconds is not None:
                route.seconds.append(call.seconds)
            if call.status is None or call.status >= 400:
                route.failed += 1
            elif call.method not in READ_METHODS:
                route.repeated += not route.written_for.isdisjoint(ids)
                written.add(route)
        for route in written:
            route.written_for.update(ids)

    def report(self, source: str, window: float) -> SourceReport:
        seconds = self._seconds
        routes = [
            RouteReport(
                name,
                name.partition(" ")[0] not in READ_METHODS,
                route.calls,
                _percentile(route.seconds, 99) if route.seconds else None,
                route.failed,
                route.repeated,
            )
            for name, route in self._routes.items()
        ]
        return SourceReport(
            source,
            window,
            deliveries=len(seconds),
            events=len(self._ids),
            redeliveries=self._redeliveries,
            refused=self._refused,
            over_window=sum(duration > window for duration in seconds),
            p50=_percentile(seconds, 50),
            p99=_percentile(seconds, 99),
            slowest=max(seconds),
            routes=sorted(routes, key=lambda route: -route.calls),
        )


def report_on(settings: Settings, path: Path) -> list[SourceReport]:
    sources: dict[str, _Source] = defaultdict(_Source)
    for delivery in read_recording(settings, path):
        sources[delivery.source].add(delivery)
    if not sources:
        raise TarryError(
            f"{path} is empty. If webhooks have arrived, check the Recorder's path= against the "
            "address that the sender calls."
        )
    return [found.report(name, reply_window(settings, name)) for name, found in sources.items()]


def _percentile(values: list[float], rank: int) -> float:
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]
