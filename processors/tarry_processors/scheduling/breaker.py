"""Pause-and-probe: notices that a downstream is unavailable, and that it is back."""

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

    @property
    def open(self) -> bool:
        return self.probe_at is not None

    def reached(self) -> None:
        """An attempt ended in any other way than "unavailable"."""
        if self._failing:
            self._failing.clear()
            self.probe_at, self._wait = None, _FIRST_PROBE

    def unavailable(self, source: str, entity: str, now: float, *, probe: bool) -> None:
        if self.open:
            if probe:
                self._wait = min(self._wait * 2, _SLOWEST_PROBE)
                self.probe_at = now + self._wait
            return
        self._failing.add((source, entity))
        if len(self._failing) >= ENTITIES_TO_TRIP:
            self.probe_at = now + self._wait
