"""P6: outages, and events that kill or hang the process."""

import pytest

from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.downstream import Downstream
from tests.worker.looking import dead_letters, rows, wait_for_status

AUTOMATIONS = """
import asyncio, os, time
from ledger import record
from tarry import automation

@automation(source="shop", types="call", attempts=3, backoff="500ms", concurrency=5)
async def calling(event, ctx):
    await ctx.http.post(event.data["data"]["url"])

@automation(source="shop", types="bug", attempts=2, backoff="10ms")
async def buggy(event):
    raise KeyError("a bug")

@automation(source="shop", types="risky", concurrency=10)
async def risky(event):
    await asyncio.sleep(0.05)
    if event.id == "poison":
        os._exit(9)
    await asyncio.sleep(0.1)

@automation(source="shop", types="hang", timeout="500ms", attempts=1)
def hanging(event):
    record(event)
    time.sleep(600)

@automation(source="shop", types="block", timeout="500ms", backoff="10ms")
async def blocking(event):
    record(event)
    time.sleep(600)

@automation(source="shop", types="plain")
async def plain(event):
    record(event)
"""


@pytest.fixture(scope="module")
def running(make_module_project):
    project = make_module_project(AUTOMATIONS)
    _, project.worker = project.up("delay", "worker")
    return project


def test_an_outage_pauses_the_automation_and_spends_no_events_attempts(running):
    with Downstream() as api:
        api.status = 503
        events = [shop_event(type="call", url=f"{api.url}/") for _ in range(100)]
        running.publish(*events)
        wait_until(lambda: running.worker.logged("pausing and probing", automation="calling"))
        paused_at = len(api.calls["/"])
        wait_until(lambda: len(api.calls["/"]) > paused_at)
        assert len(api.calls["/"]) < 30
        api.status = 200

        wait_for_status(running, "calling", events, "processed", timeout=60)


def test_ordinary_errors_never_pause_it(running):
    events = [shop_event(type="bug") for _ in range(30)]
    running.publish(*events)

    wait_for_status(running, "buggy", events, "dead")
    assert not running.worker.logged("pausing", automation="buggy")


def test_an_async_handler_that_blocks_the_loop_is_interrupted(running):
    running.publish(event := shop_event(type="block"))

    letter = wait_until(lambda: dead_letters(running, event.id), 60)["blocking"]
    assert "Blocked the event loop" in letter.error
    assert "time.sleep(600)" in letter.traceback


def test_a_thread_that_hangs_is_charged_and_the_process_restarts(running):
    running.publish(event := shop_event(type="hang"))

    assert wait_until(lambda: dead_letters(running, event.id), 60)["hanging"].cause == "timeout"
    wait_until(lambda: len(running.worker.logged("worker started")) == 2, 60)
    running.publish(after := shop_event(type="plain"))
    running.wait_for_ledger(id=after.id)
    assert len(running.ledger(id=event.id)) == 1


def test_only_the_event_that_kills_the_process_reaches_the_dlq(running):
    innocent = [shop_event(type="risky") for _ in range(12)]
    running.publish(*innocent[:6], shop_event("poison", type="risky"), *innocent[6:])

    def settled():
        if not running.worker.running:
            running.worker.start(wait=False)
        found = rows(running, "risky").values()
        return len(found) == 13 and all(row.line is None for row in found)

    wait_until(settled, 180)
    wait_for_status(running, "risky", innocent, "processed")
    assert wait_until(lambda: dead_letters(running, "poison"))["risky"].cause == "crash"
