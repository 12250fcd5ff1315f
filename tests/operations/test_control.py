"""Status, events, pause and cancel, on the store that `tarry dev` uses."""

import json
import os
import re
import subprocess
import threading
import time
from contextlib import suppress
from datetime import datetime
from uuid import uuid4

import pytest
from sqlalchemy import select

from tarry_ops import operations
from tarry_processors.store import tables
from tests.operations.operating import ids, set_up_bare
from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import query, rows, wait_for_no_lag, wait_for_status

AUTOMATIONS = """
import asyncio
from pathlib import Path
from ledger import record
from tarry import automation

@automation(source="shop", types="work", backoff="1h")
async def work(event):
    record(event, did="start")
    while event.data["data"].get("held") and not Path(f"go-{event.id}").exists():
        await asyncio.sleep(0.05)
    if event.data["data"].get("fails"):
        raise ValueError("no stock")
    record(event, did="end")

@automation(source="shop", types="graced", grace="1h")
async def graced(event):
    record(event, did="graced")

@automation(source="shop", types="edit", quiet="10m")
async def settle(event):
    record(event, did="settle")

@automation(source="shop", types="retried", backoff="1h")
async def retried(event):
    record(event, did="retried")
    if event.data["data"].get("fails"):
        raise ValueError("no stock")
"""


@pytest.fixture(scope="module")
def running(make_module_project):
    project = set_up_bare(make_module_project(AUTOMATIONS, store="sqlite"))
    project.start("worker")
    return project


def journey(tarry, event):
    [found] = tarry.json("events", "show", event.id)["journeys"]
    return found


def seconds_after(event, text):
    return round((datetime.fromisoformat(text) - event.received_at).total_seconds())


def test_show_gives_the_body_as_sent_and_no_signature(running, tarry):
    event = shop_event(type="work", note="ünï\u202e")
    event.headers |= {"webhook-signature": "v1,c2lnbmVk", "user-agent": "shop/1"}
    running.publish(event, event)
    wait_until(
        lambda: (row := rows(running, "work").get(event.id)) and row.duplicates and row.ran_at
    )

    shown = tarry.json("events", "show", event.id)
    assert (
        shown["body"].encode() == event.body == tarry("events", "show", event.id, "--body").encode()
    )
    assert shown["headers"] == {"content-type": "application/json", "user-agent": "shop/1"}
    assert [m["what"] for m in shown["journeys"][0]["history"]] == ["received", "processed"]
    text = tarry("events", "show", event.id)
    assert "work: processed" in text
    assert "1 duplicate dropped" in text
    assert "c2lnbmVk" not in text


def test_an_event_that_no_automation_takes_is_found_in_the_log(running, tarry):
    running.publish(event := shop_event(type="nobody.wants"))
    assert "No automation takes" in tarry("events", "show", event.id)
    assert tarry.json("events", "list", "--id", event.id) == []
    assert ids(tarry.json("events", "list", "--log", "--limit", 1)) == [event.id]
    assert "There is no event" in tarry.refused("events", "show", "never-sent")


def test_show_says_why_an_event_waits_and_until_when(running, tarry):
    entity = uuid4().hex
    graced = shop_event(type="graced")
    failing = shop_event(type="retried", entity=entity, fails=True)
    behind = shop_event(type="retried", entity=entity)
    edit = shop_event(type="edit", entity=entity)
    running.publish(graced, failing, behind, edit)
    wait_for_status(running, "graced", [graced], "waiting")
    wait_for_status(running, "retried", [failing], "failed")
    wait_for_status(running, "settle", [edit], "waiting")
    wait_until(lambda: behind.id in rows(running, "retried"))

    reasons = {
        graced: ("grace period of 1h", 3600),
        failing: ("retried after ValueError: no stock", 3600),
        behind: (f"ahead, first {failing.id}", 3600),
        edit: ("quiet for 10m", 600),
    }
    for event, (reason, wait) in reasons.items():
        found = journey(tarry, event)
        assert reason in found["waiting_for"]
        assert wait <= seconds_after(event, found["waiting_until"]) < wait + 200
    assert "  until: " in tarry("events", "show", graced.id)

    with tarry.deployment() as deployment:
        queue = operations.entity_queue(deployment, "shop", entity)
        assert [run.id for run in queue if run.automation == "retried"] == [failing.id, behind.id]
        assert {run.id for run in operations.search(deployment, entity)} == {
            run.id for run in queue
        }


def test_waiting_is_not_queue_age(running, tarry):
    entity, long_ago = uuid4().hex, time.time() - 1000
    events = [shop_event(type="retried", entity=entity, fails=True) for _ in range(2)]
    events.append(shop_event(type="graced", created_at=long_ago))
    for event in events:
        event.received_micros = int(long_ago * 1e6)
    before = tarry.state("graced")["waiting"]
    running.publish(*events)
    wait_for_status(running, "retried", events[:1], "failed")
    for name in ("retried", "graced"):
        wait_for_no_lag(running, name)
        assert tarry.state(name)["queue_age"] == 0
    assert tarry.state("graced")["waiting"] == before + 1
    assert tarry.state("retried")["retrying"] >= 1


def test_cancelling_a_retry_lets_the_next_event_of_its_entity_run(running, tarry):
    failing = shop_event(type="retried", entity=uuid4().hex, fails=True)
    behind = shop_event(type="retried", entity=failing.entity)
    running.publish(failing, behind)
    wait_for_status(running, "retried", [failing], "failed")
    assert "--all" in tarry.refused("cancel", "--yes")
    assert "To cancel: 1 event" in tarry.refused("cancel", failing.id)

    _, outcome = tarry.do("cancel", "--entity", failing.entity, "--status", "failed")
    assert outcome["done"] == 1
    wait_for_status(running, "retried", [behind], "processed")
    assert rows(running, "retried")[failing.id].status == "cancelled"
    assert ids(running.ledger(entity=failing.entity)) == [failing.id, behind.id]


def test_a_pause_drains_and_keeps_events_and_unread_ones_can_be_cancelled(running, tarry):
    running.publish(slow := shop_event(type="work", held=True))
    running.wait_for_ledger(id=slow.id, did="start")
    release = threading.Timer(6, running.write, [f"go-{slow.id}", ""])
    release.start()
    assert "No attempt is running" in tarry("pause", "work", "--reason", "bad deploy", "--yes")
    assert running.ledger(id=slow.id, did="end")

    unwanted, wanted = (shop_event(type="work", entity=slow.id) for _ in range(2))
    running.publish(unwanted, wanted)
    assert "paused" in journey(tarry, wanted)["waiting_for"]
    state = tarry.state("work")
    assert state["paused"]
    assert state["lag"] >= 2
    preview, _ = tarry.do("cancel", unwanted.id, "--automation", "work")
    assert preview["included"] == {"unread": 1}
    assert not running.ledger(id=wanted.id)

    tarry.do("resume", "work")
    wait_for_status(running, "work", [wanted], "processed")
    assert not running.ledger(id=unwanted.id)
    changes = tarry.json("audit", "--automation", "work", "--limit", 3)
    assert [change["action"] for change in changes] == ["resume", "cancel", "pause"]
    assert (changes[2]["who"], changes[2]["detail"]) == ("on-call", "bad deploy")


@pytest.mark.parametrize(("fails", "status"), [(True, "cancelled"), (False, "processed")])
def test_an_attempt_under_way_finishes_and_is_not_retried(running, tarry, fails, status):
    event = shop_event(type="work", held=True, fails=fails)
    event.received_micros -= 1000 * 10**6
    running.publish(event)
    wait_until(lambda: journey(tarry, event)["run"]["running"])
    state = tarry.state("work")
    assert state["running"] == 1
    assert state["queue_age"] < 1000

    def release():
        wait_until(lambda: query(running, select(tables.orders)))
        running.write(f"go-{event.id}", "")

    threading.Thread(target=release).start()
    _, outcome = tarry.do("cancel", event.id)
    assert outcome["missed"] == (not fails)
    assert rows(running, "work")[event.id].status == status
    assert len(running.ledger(id=event.id, did="start")) == 1


def test_status_is_one_line_for_each_automation_from_the_real_command(running):
    lines = running.run("status").stdout.splitlines()
    assert lines[0].split()[:2] == ["AUTOMATION", "STATE"]
    assert [line.split()[0] for line in lines[1:5]] == ["graced", "retried", "settle", "work"]
    refused = running.run("pause", "work", "--json", check=False)
    assert refused.returncode == 1
    assert json.loads(refused.stdout)["outcome"] is None
    assert "add --yes" in refused.stderr


def test_a_terminal_is_asked_and_shown_progress(running):
    running.publish(event := shop_event(type="graced"))
    wait_for_status(running, "graced", [event], "waiting")
    ours, theirs = os.openpty()
    os.write(ours, b"y\n")
    command = [*running.tarry, "cancel", event.id]
    options = {"cwd": running.directory, "env": running.env | {"TERM": "xterm"}}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, **options):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that the other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert re.search(rb"To cancel: 1 event.*Go ahead\?.*100%.*Done: 1 of 1", shown, re.S)
    assert rows(running, "graced")[event.id].status == "cancelled"


def test_a_wrong_name_lists_the_right_ones(tarry):
    assert "There are: graced, retried, settle, work" in tarry.refused("pause", "wrok", "--yes")
