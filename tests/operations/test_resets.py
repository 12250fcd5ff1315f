"""What happens while the workers are down: resets with Kafka's own tool, losses and retirement."""

import pytest
from confluent_kafka import TopicPartition

from tarry.kafka.cluster import Cluster
from tests.operations.operating import ids, set_up_bare
from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import dead_letters, rows, wait_for_no_lag, wait_for_status

AUTOMATIONS = """
from ledger import record
from tarry import Reject, automation

@automation(source="shop", backoff="1h")
async def work(event):
    record(event)
    if event.type == "rejected":
        raise Reject("no")
    if event.type == "retried":
        raise ValueError("not now")
"""


@pytest.fixture
def running(make_project):
    return set_up_bare(make_project(AUTOMATIONS))


def reset(kafka, project, where):
    group, topic = project.topics.group("work"), project.topics.events
    arguments = "--group", group, "--topic", topic, "--reset-offsets", where, "--execute"
    told = kafka.run_tool("consumer-groups", *arguments)
    assert "NEW-OFFSET" in str(told)
    assert "inactive" not in str(told)


def test_a_reset_with_the_stock_tool_in_either_direction_overrides_saved_progress(
    running, tarry, kafka
):
    running.publish(history := shop_event(entity="order"))
    worker = running.start("worker")
    running.publish(seen := shop_event(entity="order"))
    wait_for_status(running, "work", [seen], "processed")
    worker.stop()

    running.publish(skipped := shop_event(entity="order"))
    reset(kafka, running, "--to-latest")
    worker = running.start("worker")
    running.publish(later := shop_event(entity="order"))
    wait_for_status(running, "work", [later], "processed")
    assert ids(running.ledger()) == [seen.id, later.id]
    assert "work: skipped" in tarry("events", "show", skipped.id)
    worker.stop()

    reset(kafka, running, "--to-earliest")
    running.start("worker")
    wait_for_status(running, "work", [history, skipped], "processed")
    wait_for_no_lag(running, "work")
    assert ids(running.ledger()) == [seen.id, later.id, history.id, skipped.id]
    assert tarry.state("work")["duplicates"] == 0
    resets = [
        change["detail"] for change in tarry.json("audit") if change["action"] == "offset reset"
    ]
    assert [detail.partition(" from ")[2] for detail in resets] == [
        "offset 4 to 0",
        "offset 2 to 3",
    ]


def test_loss_to_retention_is_reported_and_missing_offsets_never_hold_back_the_commit(
    running, tarry
):
    running.configure('retention = "100d"')
    running.setup()
    lost, kept = shop_event(entity="order"), shop_event(entity="order")
    running.publish(lost, kept)
    partition = tarry.json("events", "show", lost.id)["partition"]
    Cluster(running.settings).trim([TopicPartition(running.topics.events, partition, 1)])
    assert "work lost 1 unread record" in tarry("status")

    worker = running.start("worker")
    wait_for_no_lag(running, "work")
    assert ids(running.ledger()) == [kept.id]
    assert "deleted before they were read" in worker.output
    [loss] = tarry.json("audit")
    assert (loss["action"], loss["automations"]) == ("loss", ["work"])
    assert f"offsets 0-0 of partition {partition} deleted unread" in running.run("doctor").stdout


def test_with_no_worker_queue_age_rises_a_pause_lasts_and_it_can_be_retired(running, tarry):
    worker = running.start("worker")
    done, dead, retried = (shop_event(type=kind) for kind in ("fine", "rejected", "retried"))
    running.publish(done, dead, retried)
    wait_for_status(running, "work", [retried], "failed")
    wait_for_no_lag(running, "work")
    wait_until(lambda: dead_letters(running, dead.id))
    assert "Remove the automation from the code" in tarry.refused("retire", "work", "--yes")
    worker.stop()

    running.publish(unread := shop_event())
    first = wait_until(lambda: tarry.state("work")["queue_age"])
    state = tarry.state("work")
    assert state["queue_age"] > first
    assert (state["lag"], state["unattended"], state["dead"], state["retrying"]) == (1, 2, 1, 1)
    assert "no worker is running" in tarry("events", "show", unread.id)
    assert "wait for a worker" in tarry("dlq", "redrive", "--yes")

    tarry.do("pause", "work")
    worker = running.start("worker")
    tarry.do("pause", "work")
    assert len(running.ledger()) == 3
    worker.stop()

    preview, _ = tarry.do("retire", "work")
    assert (preview["open"], preview["dead"], preview["lag"]) == (1, 1, 1)
    assert tarry.json("status")["automations"] == []
    assert not dead_letters(running)
    assert "is retired" in tarry.refused("resume", "work", "--yes")
    statuses = {id: row.status for id, row in rows(running, "work").items()}
    assert statuses == {done.id: "processed", dead.id: "cancelled", retried.id: "cancelled"}

    running.start("worker")
    running.publish(done, fresh := shop_event(entity=done.entity))
    running.wait_for_ledger(id=fresh.id)
    assert ids(running.ledger())[3:] == [fresh.id]
