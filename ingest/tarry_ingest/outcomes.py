"""What became of each request: the one place that knows its outcome, reason and duration."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from tarry.logs import log, printable
from tarry.metrics import Histogram
from tarry.senders.messages import Reply
from tarry.tally import ACK_BOUNDS, WARNING, Key, Tally

Kind = Literal["accepted", "handshake", "deferred", "unparseable", "rejected", "unavailable"]

LOG_INTERVAL = 10.0
_KEPT_DETAIL = 400

_SEND_AGAIN = Reply("The event could not be stored. Send it again.\n", 503, {"retry-after": "5"})


class Outcome:
    """`reason` is one of a few fixed words. `detail` is for the operator's eyes only."""

    def __init__(self, kind: Kind, reply: Reply, reason: str = "", detail: str = "") -> None:
        self.kind = kind
        self.reply = reply
        self.reason = reason
        self.detail = detail
        # The others can come before the caller is known.
        self.authentic = kind not in ("rejected", "handshake") and reason != "overloaded"


def refused(
    status: int,
    reason: str,
    detail: str,
    told: str | None = None,
    headers: dict[str, str] | None = None,
) -> Outcome:
    """The caller reads `told`, or else the detail."""
    return Outcome("rejected", Reply(f"{told or detail}\n", status, headers), reason, detail)


def unavailable(reason: str, detail: str) -> Outcome:
    return Outcome("unavailable", _SEND_AGAIN, reason, detail)


class Refusal(Exception):
    """Ends a request of which nothing is kept."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Outcomes:
    def __init__(self, sources: Iterable[str] = ()) -> None:
        self.tally = Tally(defaultdict(int), {name: Histogram.over(ACK_BOUNDS) for name in sources})
        # By source and reason: when the next line may be written, and how many were held back.
        self._quiet: dict[tuple[str, str], tuple[float, int]] = {}

    def record(self, source: str, outcome: Outcome, duration: float) -> None:
        """Called once for each request to /hooks. The source is "" if the path names none."""
        key = (source, outcome.kind, outcome.reason)
        if outcome.detail:
            self._explain(f"request {outcome.kind}", key, outcome.detail)
        self.tally.counts[key] += 1
        if outcome.authentic:
            self.tally.acks[source].observe(duration)

    def warn(self, message: str, source: str, reason: str, detail: str) -> None:
        key = (source, WARNING, reason)
        self._explain(message, key, detail)
        self.tally.counts[key] += 1

    def _explain(self, message: str, key: Key, detail: str) -> None:
        """Log at a bounded rate, since anyone can cause a refusal."""
        self.tally.details[key] = (time.time(), printable(detail[:_KEPT_DETAIL]))
        source, _, reason = key
        now = time.monotonic()
        until, held_back = self._quiet.get((source, reason), (now, 0))
        if now < until:
            self._quiet[source, reason] = (until, held_back + 1)
            return
        self._quiet[source, reason] = (now + LOG_INTERVAL, 0)
        repeats = {"unlogged_before": held_back} if held_back else {}
        log.warning(message, source=source, reason=reason, detail=detail, **repeats)
