"""A replay beside the live cursor, just after a takeover."""

from tarry import automation
from tarry.records import event_record
from tarry.source_rules import SourceRules
from tarry_processors.scheduling.admission import Batch
from tarry_processors.scheduling.partitions import Partition
from tarry_processors.scheduling.rows import Lease, Replay
from tarry_processors.worker.intake import Intake
from tests.support.project import shop_event


@automation(source="shop")
async def work(event): ...


def test_a_replay_admits_nothing_that_the_live_cursor_has_yet_to_read():
    partition = Partition(Lease(0, 1, 1, 5, 0, 9, 0, 0, 0))
    cursor = partition.start_replay(Replay(1, 0, 4, 9, True, None, None, None))
    intake, batch = Intake(work, {"shop": SourceRules()}), Batch()
    for offset in (4, 5, 8):
        _, _, key, value, headers = event_record(shop_event(entity="a"), "log", 1)
        intake.add(batch, partition, cursor, offset, key, value, dict(headers))

    assert [copy.offset for copy in batch.copies if copy.due_at is not None] == [4]
