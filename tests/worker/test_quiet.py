"""Quiet periods on real Kafka. tests/plugin has their arithmetic, on a clock of its own."""

import time

import pytest

from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import rows, wait_for_status

AUTOMATIONS = """
import os, pathlib
from ledger import record
from tarry import automation

async def note(event, ctx):
    record(event, burst=[e.id for e in ctx.burst], key=ctx.idempotency_key)
    crash = pathlib.Path(f"crash-{event.entity}")
    if crash.exists():
        crash.unlink()
        os._exit(1)

def quiet(name, period="3s", **options):
    return automation(source="shop", types=name, name=name, quiet=period, **options)(note)

plain = quiet("plain", max_wait=None)
picky = quiet("picky", quiet_on="saved", max_wait=None)
patient = quiet("patient", "8s", max_wait=None)
capped = quiet("capped", max_wait="4s")
"""


@pytest.fixture(scope="module")
def running(make_module_project):
    project = make_module_project(AUTOMATIONS)
    _, project.worker = project.up("delay", "worker")
    return project


def stir_until(project, condition, **fields):
    """Keep an entity busy until the condition holds. Returns the events sent."""
    sent = []

    def stir():
        sent.append(shop_event(**fields))
        project.publish(sent[-1])
        return condition()

    wait_until(stir)
    return sent


def test_one_run_gets_the_whole_burst_once_events_of_any_type_have_stopped(running):
    burst = [shop_event(type="patient", entity="a") for _ in range(3)]
    running.publish(*burst, burst[0])
    until = time.time() + 9
    noise = stir_until(running, lambda: time.time() > until, type="other", entity="a")

    wait_for_status(running, "patient", burst, "processed")
    [run] = running.ledger(entity="a")
    assert (run["id"], run["burst"]) == (burst[-1].id, [event.id for event in burst])
    assert run["at"] >= noise[-1].received_at.timestamp() + 8


def test_with_quiet_on_other_types_do_not_extend_the_wait(running):
    event = shop_event(type="picky", entity="b")
    running.publish(event)

    stir_until(running, lambda: running.ledger(entity="b"), type="viewed", entity="b")
    assert running.ledger(entity="b")[0]["at"] >= event.received_at.timestamp() + 3


def test_max_wait_runs_an_entity_that_never_goes_quiet_and_no_event_is_left_out(running):
    sent = stir_until(running, lambda: running.ledger(entity="c"), type="capped", entity="c")

    wait_for_status(running, "capped", sent, "processed")
    runs = running.ledger(entity="c")
    assert runs[0]["at"] >= sent[0].received_at.timestamp() + 4
    assert [id for run in runs for id in run["burst"]] == [event.id for event in sent]


def test_the_last_event_in_the_log_wins_whatever_its_timestamp_and_across_a_crash(running):
    newer = shop_event(type="patient", entity="d")
    running.publish(newer)
    wait_until(lambda: newer.id in rows(running, "patient"))
    running.worker.kill()
    older = shop_event(type="patient", entity="d", created_at=time.time() - 3600)
    running.publish(older)
    running.worker.start()

    wait_for_status(running, "patient", [newer, older], "processed")
    [run] = running.ledger(entity="d")
    assert (run["id"], run["burst"]) == (older.id, [newer.id, older.id])


def test_a_burst_keeps_its_members_and_key_when_its_worker_dies(running):
    running.write("crash-e", "")
    burst = [shop_event(type="plain", entity="e") for _ in range(2)]
    running.publish(*burst)
    running.worker.wait_exit()
    late = shop_event(type="plain", entity="e")
    running.publish(late)
    running.worker.start()

    crashed, again, following = running.wait_for_ledger(3, entity="e")
    assert crashed["burst"] == again["burst"] == [event.id for event in burst]
    assert crashed["key"] == again["key"] != following["key"]
    assert following["burst"] == [late.id]
    assert again["at"] >= late.received_at.timestamp() + 3
