import json
import re
import shlex
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tarry.buckets import BUCKETS
from tarry.kafka.cluster import Cluster
from tarry.kafka.provision import reconfigure
from tarry_ops.operations import doctor
from tarry_ops.operations.retention import late_timers
from tarry_processors.store import tables
from tests.operations.operating import set_up_bare
from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import query, wait_for_no_lag, wait_for_status

AUTOMATIONS = """
from ledger import record
from tarry import Reject, automation

@automation(source="shop", types="order.paid", owner="fulfilment")
async def create_label(event, ctx):
    await ctx.step("price", lambda: 1)
    raise Reject("The carrier answered 503")

@automation(source="shop", types="graced", grace="1h")
async def nobodys(event):
    record(event)
"""
MANUAL = Path(__file__).parents[2] / "docs" / "operations.md"


@pytest.fixture(scope="module")
def running(make_module_project):
    project = set_up_bare(make_module_project(AUTOMATIONS))
    project.start("worker")
    return project


def findings(project, **env):
    result = project.run("doctor", "--json", check=False, env=env)
    found = [f for f in json.loads(result.stdout) if f["level"] != "ok"]
    assert result.returncode == any(f["level"] == "problem" for f in found)
    return {finding["check"]: finding["message"] for finding in found}


def test_doctor_finds_each_planted_fault_and_its_remedy_works(running, tarry):
    assert list(findings(running)) == ["owners"]

    event = shop_event(type="graced")
    event.received_micros -= 300 * 10**6
    running.publish(event)
    wait_for_status(running, "nobodys", [event], "waiting")
    wait_for_no_lag(running, "nobodys")
    # Its timer is an hour away, which for an event that is due is as good as lost.
    query(running, tables.runs.update().values(due_at=time.time() - 2 * doctor.LATE))
    reconfigure(Cluster(running.settings), running.topics.events, {"retention.ms": "86400000"})
    running.write_automations(AUTOMATIONS.replace("create_label", "make_label"))
    found = findings(running)
    assert "retention.ms=86400000" in found["topics"]
    assert "tarry retire create_label" in found["code"]
    assert re.search(r"ingest's differ by 5m", found["clocks"])
    assert "`tarry replay nobodys --wake`" in found["stranded"]
    assert tarry.state("nobodys")["queue_age"] >= 2 * doctor.LATE

    tarry.do("replay", "nobodys", "--wake")
    running.wait_for_ledger(id=event.id)
    with tarry.deployment() as deployment:
        # No delay processor runs here.
        [held] = [running.topics.retry(bucket) for bucket in BUCKETS if bucket.name == "30m"]
        assert list(late_timers(deployment, time.time() + 3600)) == [held]


def test_doctor_sees_that_this_machines_clock_is_off(tarry, monkeypatch):
    fast = SimpleNamespace(time=lambda: time.time() + 600, sleep=time.sleep)
    monkeypatch.setattr(doctor, "time", fast)
    with tarry.deployment() as deployment:

        def both():
            found = " ".join(doctor._clocks(deployment))
            return "The store's clock" in found and "'s clock and this one differ" in found

        wait_until(both)


def test_doctor_names_a_store_that_is_not_set_up(running, tmp_path):
    found = findings(running, TARRY_STORE__URL=f"sqlite:///{tmp_path}/empty.db")
    assert list(found) == ["store"]
    assert "tarry setup" in found["store"]


def test_the_manuals_commands_run(running, tarry):
    running.publish(event := shop_event("evt_1042", entity="1042"), shop_event("evt_1043"))
    wait_for_status(running, "create_label", [event], "dead")
    blocks = re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.S)
    commands = [shlex.split(line, comments=True) for line in "".join(blocks).splitlines()]
    changing = {"redrive", "discard", "replay", "pause", "resume", "cancel", "forget"}
    elsewhere = {"doctor", "retire"}
    tried = [words[1:] for words in commands if words[0] == "tarry" and words[1] not in elsewhere]
    for words in tried:
        if "--redo-step" in words:
            wait_for_status(running, "create_label", [event], "dead")
        tarry(*words, *["--yes"] * bool(changing & set(words[:2])))
    assert changing <= {word for words in tried for word in words}
