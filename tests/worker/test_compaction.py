"""The broker really compacts the log, and a group still reads it to the end."""

from tarry.kafka.cluster import Cluster
from tarry.kafka.provision import reconfigure
from tarry.records import event_record
from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import records, wait_for_no_lag

AUTOMATIONS = """
from ledger import record
from tarry import automation

@automation(source="shop", types="order.paid")
async def ship(event):
    record(event)
"""
EAGER = {
    "min.compaction.lag.ms": "0",
    "max.compaction.lag.ms": "100",
    "segment.ms": "100",
    "min.cleanable.dirty.ratio": "0",
}


def test_a_group_reads_a_compacted_log_to_its_end_and_runs_each_event_once(make_project):
    project = make_project(AUTOMATIONS)
    project.setup()
    log = project.topics.events
    reconfigure(Cluster(project.settings), log, EAGER)
    events, erased = [shop_event() for _ in range(20)], shop_event()
    project.publish(erased, *events * 5)
    project.produce(event_record(erased, log, 2)._replace(value=None))

    def compacted():
        project.publish(*(shop_event(type="filler") for _ in range(8)))  # rolls the segments
        kept = [r for r in records(project, log) if b"order.paid" in (r.value() or b"")]
        return len(kept) == len(events)

    wait_until(compacted, 120)
    project.start("worker")

    wait_for_no_lag(project, "ship")
    assert sorted(run["id"] for run in project.ledger()) == sorted(event.id for event in events)
