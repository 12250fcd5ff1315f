"""`events forget` and `retention`."""

import time
from datetime import datetime

import pytest
from sqlalchemy import select

from tarry.kafka.cluster import Cluster
from tarry.kafka.provision import reconfigure
from tarry_ops.operations.erasure import keep_compaction_going
from tarry_ops.operations.housekeeping import keep_house
from tarry_ops.operations.retention import apply_retention
from tarry_processors.store import tables
from tests.operations.operating import Operator, ids, set_up_bare
from tests.support.project import SECRET, shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import (
    dead_letters,
    query,
    records,
    rows,
    wait_for_no_lag,
    wait_for_status,
)

AUTOMATIONS = """
from ledger import record
from tarry import Reject, automation

@automation(source="shop", backoff="1h")
async def work(event, ctx):
    record(event, by="work")
    await ctx.step("look up", lambda: event.entity)
    if event.type == "rejected":
        raise Reject(f"no such customer as {event.entity}")
    if event.type == "retried":
        raise ValueError(f"{event.entity} is busy")

@automation(source="shop")
async def other(event):
    record(event, by="other")
"""
BURSTS = """
from tarry import automation

@automation(source="shop", quiet="1s")
async def settle(event, ctx):
    await ctx.step("look up", lambda: event.data)
"""
PERSON = "ada@example.com"


@pytest.fixture
def running(make_project):
    return set_up_bare(make_project(AUTOMATIONS, 'retention = "100d"'))


def keys_in(project, topic):
    return [r.key().decode().rpartition("/")[2] for r in records(project, topic) if r.value()]


def store_holds(project, text):
    return [
        table.name
        for table in tables.metadata.sorted_tables
        if text in repr([tuple(row) for row in query(project, select(table))])
    ]


def test_forgetting_an_entity_erases_it_everywhere_and_nothing_runs_it(running, tarry, monkeypatch):
    worker = running.start("worker")
    events = [
        shop_event(type=kind, entity=PERSON) for kind in ("fine", "rejected", "retried", "fine")
    ]
    running.publish(*events, bystander := shop_event(type="rejected"))
    wait_for_status(running, "work", [events[1], bystander], "dead")
    wait_for_status(running, "work", events[2:3], "failed")
    wait_for_no_lag(running, "other")
    tarry.do("dlq", "redrive", "--entity", PERSON, "--include-overtaken")
    worker.stop()
    running.publish(unread := shop_event(entity=PERSON))
    ran = running.ledger()
    assert len(store_holds(running, PERSON)) >= 5

    assert "5 events" in tarry.refused("events", "forget", "--entity", PERSON)
    preview, outcome = tarry.do("events", "forget", "--entity", PERSON)
    days = (datetime.fromisoformat(preview["gone_by"]).timestamp() - time.time()) / 86_400
    assert 14 < days < 15
    assert outcome["awaiting_worker"] == 4
    shown = tarry.json("events", "show", events[0].id)
    assert (shown["forgotten"], shown["body"]) == (True, None)
    assert ids(tarry.json("events", "list", "--log")) == [bystander.id]

    running.start("worker")
    with tarry.deployment() as deployment:
        wait_until(lambda: keep_house(deployment) or not store_holds(running, PERSON))
        wait_for_no_lag(running, "work")
        preview, _ = tarry.do("replay", "other", "--entity", PERSON, "--force")
        assert preview["count"] == 0
        assert running.ledger() == ran
        wait_until(lambda: len(dead_letters(running)) == 1)

        running.publish(events[0])  # a redelivery, behind the tombstone
        wait_for_no_lag(running, "work")
        keep_house(deployment)

        # An idle topic is compacted all the same. Here the days are cut to moments.
        eager = {"min.compaction.lag.ms": "0", "max.compaction.lag.ms": "200"}
        topics = running.topics.events, running.topics.dlq
        for topic in topics:
            reconfigure(Cluster(running.settings), topic, eager)
        monkeypatch.setattr("tarry_ops.operations.erasure._IDLE", 0.5)

        def erased():
            keep_compaction_going(deployment)
            return all(keys_in(running, topic) == [bystander.id] for topic in topics)

        wait_until(erased, 90)
    assert unread.id not in ids(running.ledger())
    assert bystander.id in tarry("dlq", "list", "--each")


def test_forgetting_the_last_event_of_a_burst_erases_the_steps_under_its_first(make_project):
    project = make_project(BURSTS, '[sources.other]\nprovider = "standard"\nsecret_env = "X"')
    project.env["X"] = SECRET
    set_up_bare(project).start("worker")
    first, last = shop_event(entity="sheet"), shop_event(entity="sheet", who=PERSON)
    project.publish(first, last, shop_event(last.id, source="other"))
    wait_for_status(project, "settle", [first, last], "processed")
    assert store_holds(project, PERSON) == ["tarry_steps"]

    tarry = Operator(project)
    assert "other, shop" in tarry.refused("events", "forget", last.id, "--yes")
    tarry.do("events", "forget", last.id, "--source", "shop")

    assert store_holds(project, PERSON) == []


def test_a_forgotten_event_is_not_rerun_by_a_pending_replay_nor_redelivered_after_retention(
    running, tarry
):
    worker = running.start("worker")
    running.publish(event := shop_event(entity=PERSON))
    for name in ("work", "other"):
        wait_for_status(running, name, [event], "processed")
    worker.stop()
    tarry.do("replay", "work", "--id", event.id, "--force", "--no-wait")
    tarry.do("events", "forget", event.id)
    running.start("worker")

    with tarry.deployment() as deployment:
        wait_until(lambda: keep_house(deployment) or not store_holds(running, PERSON))
        wait_until(lambda: not query(running, select(tables.replays)))
        for name in ("work", "other"):
            wait_for_no_lag(running, name)
        apply_retention(deployment, 0.001)
    assert keys_in(running, running.topics.events) == []
    running.publish(event)
    wait_for_no_lag(running, "work")
    assert ids(running.ledger(by="work")) == [event.id]


def test_a_letter_from_before_a_rename_still_gets_its_tombstone(running, tarry):
    worker = running.start("worker")
    running.publish(event := shop_event(type="rejected"))
    wait_until(lambda: dead_letters(running))
    worker.stop()
    renamed = 'backoff="1h", name="toil", renamed_from="work"'
    running.write_automations(AUTOMATIONS.replace('backoff="1h"', renamed))
    running.start("worker")

    tarry.do("dlq", "discard", event.id)
    wait_until(lambda: not dead_letters(running))


def test_retention_trims_behind_every_automation_and_prunes_after_the_last_copy(running, tarry):
    worker = running.start("worker")
    gone, repeated = (shop_event(entity="order") for _ in range(2))
    running.publish(gone, repeated, dead := shop_event(type="rejected", entity="order"))
    wait_for_status(running, "work", [dead], "dead")
    wait_for_no_lag(running, "other")
    tarry.do("pause", "other")
    running.publish(unread := shop_event(entity="order"), repeated)
    wait_for_no_lag(running, "work")

    with tarry.deployment() as deployment:
        apply_retention(deployment, 3600)
        assert len(keys_in(running, running.topics.events)) == 5
        apply_retention(deployment, 0.001)
    assert keys_in(running, running.topics.events) == [unread.id, repeated.id]
    assert rows(running, "work").keys() <= {gone.id, repeated.id, dead.id, unread.id}
    assert rows(running, "work").keys() >= {repeated.id, dead.id, unread.id}
    assert repeated.id in rows(running, "other")

    # From here on a worker does it by itself.
    worker.stop()
    running.start("worker", env={"TARRY_RETENTION": "2s"})
    tarry.do("resume", "other")
    wait_until(lambda: not rows(running, "other") and list(rows(running, "work")) == [dead.id], 60)
    assert keys_in(running, running.topics.events) == []
    assert ids(running.ledger(by="other")) == [gone.id, repeated.id, dead.id, unread.id]
    assert [step.key for step in query(running, select(tables.steps))] == [f"shop/{dead.id}"]
    assert tarry.json("dlq", "show", dead.id)["body"].encode() == dead.body
    assert tarry.json("audit")[0]["action"] == "resume"
