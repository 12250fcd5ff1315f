"""P5 and P6: one entity's events keep their order, and hold up no other entity."""

import time

import psutil
import pytest
from sqlalchemy import func, select

from tarry_processors.store import tables
from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import query, wait_for_no_lag, wait_for_status

AUTOMATIONS = """
import asyncio, pathlib
from ledger import record
from tarry import Reject, RetryLater, automation

async def act(event, ctx):
    data = event.data["data"]
    record(event, step="begin")
    await asyncio.sleep(data.get("takes", 0))
    record(event, step="end")
    if data.get("reject"):
        raise Reject("no")
    if "until" in data and not pathlib.Path(data["until"]).exists():
        raise RetryLater("2500ms")
    if ctx.attempt <= data.get("failures", 0):
        raise ValueError
    record(event, step="done")

ordered = automation(source="shop", types="sub.*", name="ordered", backoff="50ms")(act)
unordered = automation(source="shop", types="free", name="unordered", ordered=False)(act)

last = -1

@automation(source="shop", types="hot")
async def hot(event):
    global last
    if event.entity != "hot":
        return record(event)
    if not pathlib.Path("mended").exists():
        raise RetryLater("2500ms")
    number = int(event.id)
    if number != last + 1 or number == 2_000:
        record(event, follows=last)
    last = number

@automation(source="shop", types="failing", backoff="1h")
async def failing(event):
    if event.id != "healthy":
        raise ValueError
    record(event)
"""
MB = 1 << 20


@pytest.fixture(scope="module")
def running(make_module_project):
    project = make_module_project(AUTOMATIONS, 'log.level = "error"')
    project.delay, project.worker = project.up("delay", "worker")
    return project


def done(project, entity):
    return [run["id"] for run in project.ledger(entity=entity, step="done")]


def memory(service):
    return psutil.Process(service.pid).memory_info().rss


def count(project, *conditions):
    return query(project, select(func.count()).select_from(tables.runs).where(*conditions))[0][0]


def test_events_of_the_same_second_run_one_at_a_time_in_arrival_order(running):
    second = int(time.time())
    events = [
        shop_event(type=kind, entity="sub-1", created_at=second, takes=0.2)
        for kind in ("sub.updated", "sub.created")
    ]
    running.publish(*events)

    wait_for_status(running, "ordered", events, "processed")
    steps = [(run["type"], run["step"]) for run in running.ledger(entity="sub-1")]
    assert steps == [(e.type, step) for e in events for step in ("begin", "end", "done")]


def test_retries_keep_the_order_and_a_dead_event_lets_the_next_one_go(running):
    plans = [{"failures": 2}, {}, {"reject": True}, {"failures": 1}, {}]
    events = [shop_event(type="sub.x", entity="sub-2", **plan) for plan in plans]
    running.publish(*events)

    wait_for_status(running, "ordered", events[-1:], "processed")
    assert done(running, "sub-2") == [event.id for event in events if event is not events[2]]


def test_order_holds_through_a_wait_and_a_crash_while_other_entities_go_on(running):
    head = shop_event(type="sub.x", entity="sub-3", until="go")
    behind = [shop_event(type="sub.x", entity="sub-3") for _ in range(10)]
    others = [shop_event(type="sub.x") for _ in range(10)]
    running.publish(head, *behind[:5], *others)
    wait_for_status(running, "ordered", others, "processed")

    running.worker.kill()
    running.publish(*behind[5:])
    running.worker.start()
    assert done(running, "sub-3") == []
    running.write("go", "")

    wait_for_status(running, "ordered", behind, "processed")
    assert done(running, "sub-3") == [event.id for event in (head, *behind)]


def test_ordered_false_lets_an_event_pass_an_earlier_one(running):
    stuck = shop_event(type="free", entity="free-1", until="never")
    later = shop_event(type="free", entity="free-1")
    running.publish(stuck, later)

    wait_for_status(running, "unordered", [later], "processed")
    assert done(running, "free-1") == [later.id]


def test_with_many_retries_waiting_memory_stays_flat_and_new_events_still_flow(running):
    def fail(number, total):
        running.publish(*(shop_event(type="failing", pad="x" * 2000) for _ in range(number)))
        wait_until(lambda: count(running, tables.runs.c.status == "failed") == total, 120)
        wait_for_no_lag(running, "failing")
        return memory(running.worker) + memory(running.delay)

    # More than the worker's budget of 20,000 events, so that its buffers have had their peak.
    early = fail(30_000, 30_000)
    late = fail(20_000, 50_000)
    assert late - early < 25 * MB  # their bodies alone are 40 MB
    running.publish(shop_event("healthy", type="failing"))
    running.wait_for_ledger(id="healthy")


def test_100_000_events_behind_a_failing_one_fill_no_memory_and_block_no_partition(running):
    def queue(numbers):
        running.publish(*(shop_event(str(n), type="hot", entity="hot") for n in numbers))
        others = [shop_event(type="hot") for _ in range(10)]
        running.publish(*others)
        for event in others:
            running.wait_for_ledger(id=event.id, timeout=120)
        return memory(running.worker)

    early = queue(range(40_000))
    late = queue(range(40_000, 100_000))
    assert late - early < 25 * MB

    running.write("mended", "")
    [first_noted] = running.wait_for_ledger(timeout=120, entity="hot")
    assert (first_noted["id"], first_noted["follows"]) == ("2000", 1999)
