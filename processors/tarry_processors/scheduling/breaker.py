"""Pause-and-probe: notices that a downstream is unavailable, and that it is back."""

from tarry_processors.scheduling.rows import Run

ENTITIES_TO_TRIP = 10
_FIRST_PROBE = 1.0
_SLOWEST_PROBE = 15.0


class Breaker:
    def __init__(self) -> None:
        self._failing: set[tuple[str, str]] = set()
        self._wait = _FIRST_PROBE
        # When the next probe may start. None while the downstream is thought to be up.
        self.probe_at: float | None = None
        self.probing = False
        self._reached_at = 0.0

    @property
    def open(self) -> bool:
        return self.probe_at is not None

    def reached(self, now: float) -> None:
        """An attempt ended in any other way than "unavailable"."""
        self._reached_at = now
        if self._failing:
            self._failing.clear()
            self.probe_at, self._wait = None, _FIRST_PROBE

    def unavailable(self, row: Run, now: float, *, probe: bool) -> None:
        if self.open:
            if probe:
                self._wait = min(self._wait * 2, _SLOWEST_PROBE)
                self.probe_at = now + self._wait
            return
        if row.cause is not None and row.received_at <= self._reached_at:
            return  # it has failed while others succeeded, so its own content may be the cause
        self._failing.add((row.source, row.entity))
        if len(self._failing) >= ENTITIES_TO_TRIP:
            self.probe_at = now + self._wait
