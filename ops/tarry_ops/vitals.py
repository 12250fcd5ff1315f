"""The last hour at a glance, for the console. It needs no Prometheus, and covers every replica.

    vitals = start_vitals(settings)  # once; it also serves the monitor port, with the gauges

    shop = vitals.ingest.recent("shop")  # the last five minutes, as one `Traffic`
    shop.ack_p99, shop.accepted, shop.rejected
    [t.ack_p99 for t in vitals.ingest.history("shop")]  # 120 points, oldest first
    vitals.ingest.problems()  # rejections and the like, newest first
    vitals.ingest.heard_at  # of the latest summary; an idle ingest sends one every 10 s

    vitals.backlog.latest  # `operations.overview` of a few seconds ago; if None, see `.problem`
    [b and b.queue_age for b in vitals.backlog.history("ship")]  # None before the console started

    vitals.close()

These calls only read memory, which threads keep up to date, so they never wait for a server.
Leave out the source or the automation to get the figures of all together.
"""

from dataclasses import dataclass

from tarry.config import Settings
from tarry.monitor import Check, start_monitor
from tarry_ops.backlog import BacklogWatch
from tarry_ops.traffic import IngestWatch


@dataclass(frozen=True)
class Vitals:
    ingest: IngestWatch
    backlog: BacklogWatch

    def alive(self) -> bool:
        return self.ingest.alive() and self.backlog.alive()

    def close(self) -> None:
        self.backlog.close()
        self.ingest.close()


def start_vitals(settings: Settings, *, ready: Check = lambda: True) -> Vitals:
    """`ready` answers /readyz."""
    vitals = Vitals(IngestWatch(settings), BacklogWatch(settings))
    start_monitor(settings, live=vitals.alive, ready=ready, metrics=vitals.backlog.metrics)
    return vitals
