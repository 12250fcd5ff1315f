import struct
import sys

from tarry.kafka.cluster import Cluster
from tests.faults.accidents import AUTOMATIONS, process
from tests.faults.rig import python_path


def test_a_delay_processor_whose_clock_is_ahead_costs_one_more_trip_and_no_early_run(make_project):
    shop = make_project(AUTOMATIONS)
    shop.tarry = [sys.executable, "-P", "-m", "tests.faults.launch"]
    shop.env["PYTHONPATH"] = python_path()
    (clock := shop.directory / "clock").write_bytes(struct.pack("d", 60))
    [worker] = shop.up("worker")
    shop.start("delay", env={"FAULTS_CLOCK": str(clock)})

    event = process(shop, wait="10s")

    assert shop.ledger(id=event.id)[0]["at"] >= event.received_at.timestamp() + 10
    trips = Cluster(shop.settings).end_offsets(shop.topics.due("ship"), range(2))
    # A slow return makes the skew look smaller than it is, which can cost another trip.
    assert sum(trips.values()) <= 4
    assert worker.logged("clock is ahead")
