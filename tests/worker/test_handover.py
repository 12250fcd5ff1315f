"""Partitions move between workers and delay processors, and nothing is lost or doubled."""

import time
from collections import Counter

import pytest

from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import dead_letters, rows, wait_for_no_lag, wait_for_status

AUTOMATIONS = """
import asyncio, pathlib, time
from ledger import record
from tarry import RetryLater, automation

@automation(source="shop", types="work")
async def work(event):
    await asyncio.sleep(0.02)
    record(event, by="work")

@automation(source="shop", types="held")
def held(event):
    record(event, step="begin")
    while not pathlib.Path(event.entity).exists():
        time.sleep(0.02)
    record(event, step="end")

@automation(source="shop", types="endless")
async def endless(event, ctx):
    record(event, attempt=ctx.attempt)
    while not pathlib.Path(event.id).exists():
        await asyncio.sleep(0.02)

@automation(source="shop", types="failing", attempts=3, backoff="3s")
async def failing(event, ctx):
    record(event, attempt=ctx.attempt)
    raise ValueError

@automation(source="shop", types="delayed")
async def delayed(event):
    if (wait := event.data["data"]["until"] - time.time()) > 0:
        record(event, step="wait")
        raise RetryLater(f"{wait * 1000:.0f}ms")
    record(event, step="run")
"""
SETTINGS = """
worker.drain = "1s"
log.level = "debug"
kafka."max.poll.interval.ms" = 5000
"""


@pytest.fixture(scope="module")
def running(make_module_project):
    project = make_module_project(AUTOMATIONS, SETTINGS)
    project.delay, project.worker = project.up("delay", "worker")
    return project


def test_a_delay_past_max_poll_interval_causes_no_rebalance_and_one_run_never_early(running):
    until = time.time() + 12
    running.publish(event := shop_event(type="delayed", until=until))

    [run] = running.wait_for_ledger(id=event.id, step="run")
    assert run["at"] >= until
    assert not running.worker.logged("partition handed back")
    assert "max.poll" not in running.worker.output + running.delay.output


def test_after_joins_and_leaves_under_load_every_event_ran_once_and_lag_is_zero(running):
    sent = []

    def load_until(condition):
        def send():
            sent.extend(batch := [shop_event(type="work", entity=f"e{n}") for n in range(10)])
            running.publish(*batch)
            return condition()

        wait_until(send, 60)

    for _ in range(3):
        second = running.start("worker", wait=False)
        load_until(lambda second=second: running.ledger(by="work", pid=second.pid))
        second.signal(15)
        load_until(lambda second=second: not second.running)
        assert second.wait_exit() == 0

    wait_for_no_lag(running, "work", 60)
    runs = running.ledger(by="work")
    assert Counter(run["id"] for run in runs) == Counter(event.id for event in sent)
    for entity in {event.entity for event in sent}:
        ran = [run["id"] for run in runs if run["entity"] == entity]
        assert ran == [event.id for event in sent if event.entity == entity]


def test_a_running_handler_ends_before_its_entity_starts_on_the_next_owner(running):
    entities = [f"held-{n}" for n in range(8)]
    first = [shop_event(type="held", entity=entity) for entity in entities]
    following = [shop_event(type="held", entity=entity) for entity in entities]
    running.publish(*first, *following)
    running.wait_for_ledger(8, step="begin")

    second = running.start("worker", wait=False)
    wait_until(lambda: second.logged("partition taken", automation="work"), 60)
    past_the_lease = time.time() + 5
    wait_until(lambda: time.time() > past_the_lease)
    for entity in entities:
        running.write(entity, "")

    wait_for_status(running, "held", following, "processed")
    for one, two in zip(first, following, strict=True):
        steps = [(run["id"], run["step"]) for run in running.ledger(entity=one.entity)]
        assert steps == [(e.id, step) for e in (one, two) for step in ("begin", "end")]
    assert running.ledger(step="end", pid=second.pid)
    assert second.stop() == 0


def test_shutdown_does_not_count_as_success_and_no_later_success_commits_past_it(running):
    unfinished = shop_event(type="endless")
    finished = [shop_event(type="endless") for _ in range(6)]
    for event in finished:
        running.write(event.id, "")
    running.publish(unfinished, *finished)
    wait_for_status(running, "endless", finished, "processed")
    running.wait_for_ledger(id=unfinished.id)

    assert running.worker.stop() == 0
    running.write(unfinished.id, "")
    running.worker.start()

    wait_for_status(running, "endless", [unfinished], "processed")
    assert [run["attempt"] for run in running.ledger(id=unfinished.id)] == [1, 1]
    assert {len(running.ledger(id=event.id)) for event in finished} == {1}


def test_the_attempt_count_survives_restarts_and_the_event_reaches_the_dlq(running):
    running.publish(event := shop_event(type="failing"))
    for attempts, end in enumerate((running.worker.kill, running.worker.stop), 1):
        wait_until(
            lambda n=attempts: getattr(rows(running, "failing").get(event.id), "attempts", 0) >= n
        )
        end()
        running.worker.start()

    assert wait_until(lambda: dead_letters(running, event.id))["failing"].attempts == 3
    assert [run["attempt"] for run in running.ledger(id=event.id)] == [1, 2, 3]


@pytest.mark.parametrize("returns", ["before", "after"])
def test_a_paused_retry_partition_that_moves_away_and_returns_still_delivers(running, returns):
    until = time.time() + 14
    # More than a lane holds, so the delay processor pauses its partitions.
    events = [shop_event(type="delayed", until=until, pad="x" * 900_000) for _ in range(24)]
    running.publish(*events)
    wait_for_status(running, "delayed", events, "waiting")

    second = running.start("delay")
    second.freeze()
    if returns == "after":
        running.delay.freeze()
        wait_until(lambda: time.time() > until)
        running.delay.thaw()
    second.kill()

    wait_for_status(running, "delayed", events, "processed", timeout=60)
    for event in events:
        [run] = running.ledger(id=event.id, step="run")
        assert run["at"] >= until
