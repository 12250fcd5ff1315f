"""One running pipeline on each store, and the things that every automation relies on."""

import time

import pytest

from tarry.event import Event
from tarry.records import Record, event_record
from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import dead_letters, rows, wait_for_status

AUTOMATIONS = """
import asyncio, threading, time
from ledger import record
from tarry import Reject, RetryLater, automation

@automation(source="shop", types=["order.*"])
async def live(event):
    record(event, by="live", body=event.body.decode())

@automation(source="shop", types=["order.paid"])
def blocking(event, ctx):
    ctx.log.info("hello")
    record(event, by="blocking", thread=threading.current_thread().name)

@automation(source="shop", types="grace.short", grace="3s")
async def short(event):
    record(event, by="short", created=event.created_at.timestamp())

@automation(source="shop", types="flaky", attempts=3, backoff="100ms", owner="fulfilment")
async def flaky(event, ctx):
    record(event, by="flaky", attempt=ctx.attempt)
    if ctx.attempt <= event.data["data"]["failures"]:
        raise ValueError("no \\0 luck " + "x" * 50_000)

@automation(source="shop", types="flaky", attempts=2, backoff="100ms")
async def also_flaky(event, ctx):
    record(event, by="also_flaky")
    if event.data["data"]["failures"] > 5:
        raise KeyError("other")

@automation(source="shop", types="flaky")
async def steady(event):
    record(event, by="steady")

@automation(source="shop", types="reject")
async def rejecting(event):
    record(event, by="rejecting")
    raise Reject("no such customer")

@automation(source="shop", types="later", attempts=1)
async def patient(event, ctx):
    record(event, by="patient", attempt=ctx.attempt)
    if time.time() < event.data["data"]["until"]:
        raise RetryLater(event.data["data"]["wait"])

@automation(source="shop", types="slow", attempts=1, timeout="300ms")
async def slow(event):
    await asyncio.sleep(60)

inside = 0

@automation(source="shop", types="crowd", concurrency=20)
async def crowd(event):
    global inside
    inside += 1
    record(event, by="crowd", inside=inside)
    while not event.data["data"]["last"] and inside < 20 and not crowd_full.is_set():
        await asyncio.sleep(0.01)
    crowd_full.set()
    await asyncio.sleep(0.01)
    inside -= 1

crowd_full = asyncio.Event()

@automation(source="shop", types="exit", attempts=1)
def exits(event):
    raise SystemExit(3)
"""


@pytest.fixture(scope="module", params=["postgresql", "sqlite"])
def running(request, make_module_project):
    project = make_module_project(AUTOMATIONS, store=request.param)
    *_, project.worker = project.up("delay", "worker")
    yield project
    project.close()


def test_an_event_reaches_each_matching_automation_and_no_other(running):
    paid, shipped = shop_event(note="ü🚚"), shop_event(type="order.shipped")
    running.publish(paid, shipped)

    wait_for_status(running, "live", [paid, shipped], "processed")
    wait_for_status(running, "blocking", [paid], "processed")
    assert sorted(entry["by"] for entry in running.ledger(id=paid.id)) == ["blocking", "live"]
    assert [entry["by"] for entry in running.ledger(id=shipped.id)] == ["live"]
    assert running.ledger(id=paid.id, by="live")[0]["body"].encode() == paid.body


def test_a_def_handler_runs_in_its_automations_threads_and_logs_with_the_event_bound(running):
    event = shop_event(entity="order-7")
    running.publish(event)

    [run] = running.wait_for_ledger(id=event.id, by="blocking")
    assert run["thread"].startswith("blocking")
    bound = {"automation": "blocking", "source": "shop", "entity": "order-7"}
    assert running.worker.logged("hello", event_id=event.id, **bound)


def test_a_duplicate_is_logged_and_counted_but_not_run(running):
    event = shop_event(type="order.shipped")
    running.publish(event, event)
    wait_for_status(running, "live", [event], "processed")
    running.publish(event)

    wait_until(lambda: rows(running, "live")[event.id].duplicates == 2)
    assert len(running.ledger(id=event.id)) == 1
    assert len(running.worker.logged("duplicate dropped", event_id=event.id)) == 2


def test_grace_runs_from_the_senders_time_unless_that_is_in_the_future(running):
    now = time.time()
    fresh = shop_event(type="grace.short")
    old = shop_event(type="grace.short", created_at=now - 3600)
    future = shop_event(type="grace.short", created_at=now + 3600)
    running.publish(fresh, future, old)

    runs = {run["id"]: run for run in running.wait_for_ledger(3, by="short")}
    assert next(iter(runs)) == old.id
    assert runs[fresh.id]["at"] >= runs[fresh.id]["created"] + 3
    assert runs[future.id]["at"] >= now + 3


def test_a_failed_attempt_is_retried_after_a_growing_wait(running):
    event = shop_event(type="flaky", failures=2)
    running.publish(event)

    wait_for_status(running, "flaky", [event], "processed")
    first, second, third = running.ledger(id=event.id, by="flaky")
    assert [run["attempt"] for run in (first, second, third)] == [1, 2, 3]
    assert second["at"] - first["at"] >= 0.1
    assert third["at"] - second["at"] >= 0.2


def test_each_failing_automation_gets_its_own_retries_and_dead_letter(running):
    event = shop_event(type="flaky", failures=99)
    running.publish(event)

    letters = wait_until(lambda: len(found := dead_letters(running, event.id)) == 2 and found)
    letter = letters["flaky"]
    assert (letter.owner, letter.attempts, letter.cause) == ("fulfilment", 3, "error")
    assert Event.decode(letter.record).body == event.body
    assert "automations.py" in letter.traceback
    assert "tarry_processors" not in letter.traceback
    assert len(letter.traceback) <= 8_100
    assert letters["also_flaky"].attempts == 2
    counts = [len(running.ledger(id=event.id, by=n)) for n in ("flaky", "also_flaky", "steady")]
    assert counts == [3, 2, 1]


def test_reject_is_dead_at_once(running):
    event = shop_event(type="reject")
    running.publish(event)

    letter = wait_until(lambda: dead_letters(running, event.id))["rejecting"]
    assert (letter.cause, letter.error) == ("rejected", "Reject: no such customer")
    assert len(running.ledger(id=event.id)) == 1


def test_retry_later_spends_no_attempt_and_a_long_wait_holds_up_no_short_one(running):
    long = [shop_event(type="later", until=time.time() + 3600, wait="20s") for _ in range(8)]
    running.publish(*long)
    wait_for_status(running, "patient", long, "waiting")
    short = shop_event(type="later", until=time.time() + 2.5, wait="2500ms")
    running.publish(short)

    wait_for_status(running, "patient", [short], "processed")
    assert {run["attempt"] for run in running.ledger(id=short.id)} == {1}
    assert [len(running.ledger(id=event.id)) for event in long] == [1] * 8


def test_a_handler_that_overruns_its_timeout_is_cancelled(running):
    event = shop_event(type="slow")
    running.publish(event)

    letter = wait_until(lambda: dead_letters(running, event.id))["slow"]
    assert (letter.cause, letter.error) == ("timeout", "Timed out after 300ms")
    assert "asyncio.sleep(60)" in letter.traceback


def test_concurrency_is_reached_on_two_partitions_and_never_passed(running):
    running.publish(*(shop_event(type="crowd", last=False) for _ in range(60)))

    assert max(run["inside"] for run in running.wait_for_ledger(60, by="crowd")) == 20


def test_sys_exit_in_a_handler_fails_only_its_event(running):
    event = shop_event(type="exit")
    running.publish(event)

    assert "SystemExit(3)" in wait_until(lambda: dead_letters(running, event.id))["exits"].error
    assert running.worker.ready()


def test_records_that_cannot_be_decoded_go_to_the_dlq_and_hold_nothing_up(running):
    topics, damaged, after = running.topics, shop_event(), shop_event()
    record = event_record(damaged, topics.events, 2)
    running.produce(
        record._replace(value=record.value[:20]),
        Record(topics.events, 0, b"stranger", b"not avro", []),
        Record(topics.events, 0, b"shop/erased", None, []),
        Record(topics.due("live"), 1, b"stranger", b"", [("due", None)]),
        Record(f"{running.namespace}.retry.1h", 0, b"stranger", b"no timer", []),
    )
    running.publish(after)

    wait_for_status(running, "live", [after], "processed")
    assert wait_until(lambda: dead_letters(running, damaged.id).get("live")).cause == "undecodable"
    assert running.ledger(id=damaged.id) == []

    def strangers():
        letters = dead_letters(running).values()
        mine = (x for x in letters if x.source == "unknown" and x.automation in ("live", None))
        return sorted(letter.record for letter in mine)

    wait_until(lambda: strangers() == [b"", b"no timer", b"not avro"])
