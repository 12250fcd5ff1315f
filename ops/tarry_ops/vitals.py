"""The last hour at a glance, for the console. It needs no Prometheus, and covers every replica.

    vitals = start_vitals(settings)    # once; it also serves the console's monitor port

    shop = vitals.ingest.recent("shop")              # the last five minutes, as one `Traffic`
    shop.ack_p99, shop.accepted, shop.rejected
    [t.ack_p99 for t in vitals.ingest.history("shop")]    # 120 points, oldest first
    for problem in vitals.ingest.problems(): ...     # rejections and the like, newest first
    vitals.ingest.heard_at                           # of the latest summary; one comes every 10 s

    vitals.close()

These calls only read memory, which threads keep up to date, so they never wait for a server.
"""

from dataclasses import dataclass

from tarry.config import Settings
from tarry.monitor import start_monitor
from tarry_ops.traffic import IngestWatch


@dataclass(frozen=True)
class Vitals:
    ingest: IngestWatch

    def close(self) -> None:
        self.ingest.close()


def start_vitals(settings: Settings) -> Vitals:
    vitals = Vitals(IngestWatch(settings))
    start_monitor(settings, live=vitals.ingest.alive, ready=vitals.ingest.alive)
    return vitals
