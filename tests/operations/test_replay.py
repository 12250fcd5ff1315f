import time
from datetime import UTC, datetime
from uuid import uuid4

import pytest
from sqlalchemy import select

from tarry.kafka.cluster import Cluster
from tarry.kafka.provision import reconfigure
from tarry.records import event_record
from tarry_ops import operations
from tarry_ops.operations.housekeeping import keep_house
from tarry_processors.store import tables
from tests.operations.operating import ids, set_up_bare
from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import query, records, rows, wait_for_no_lag, wait_for_status

AUTOMATIONS = """
import asyncio
from pathlib import Path
from ledger import record
from tarry import automation

def listening(event):
    return not Path("deaf").exists()

@automation(source="shop", types="work.*", when=listening, concurrency=4)
async def work(event, ctx):
    await ctx.step("step", lambda: record(event, did="step"))
    await asyncio.sleep(event.data["data"].get("takes", 0))
    record(event, did="work", key=ctx.idempotency_key)

@automation(source="shop", types="graced", when=listening, grace="1h")
async def graced(event):
    record(event, did="work")

@automation(source="shop", types="edit", quiet="2s", attempts=1)
async def tidy(event):
    raise ValueError
"""


@pytest.fixture(scope="module")
def running(make_module_project):
    project = set_up_bare(make_module_project(AUTOMATIONS, 'worker.code_version = "v1"'))
    project.start("worker")
    return project


@pytest.fixture
def kind():
    return f"work.{uuid4().hex}"


def unheard(project, *events):
    """Put events behind the automations that have no row there, like history."""
    project.write("deaf", "")
    project.publish(*events)
    for name in ("work", "graced"):
        wait_for_no_lag(project, name)
    (project.directory / "deaf").unlink()
    return list(events)


def processed(project, *events):
    project.publish(*events)
    wait_for_status(project, "work", events, "processed")
    wait_for_no_lag(project, "work")
    return list(events)


def ran(project, kind):
    return ids(project.ledger(type=kind, did="work"))


def compact_until_the_log_holds(project, *events):
    """Of one entity's events: each once, in this order."""
    eager = {"min.compaction.lag.ms": "0", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    reconfigure(Cluster(project.settings), project.topics.events, eager)
    keys = [f"shop/{event.id}".encode() for event in events]

    def compacted():
        project.publish(shop_event(type="filler", entity=events[0].entity))
        return [r.key() for r in records(project, project.topics.events) if r.key() in keys] == keys

    wait_until(compacted, 90)


def iso(event):
    return event.received_at.isoformat()


def test_a_plain_replay_runs_only_events_without_a_row_in_order_and_once(running, tarry, kind):
    old = unheard(running, *(shop_event(type=kind, entity=kind) for _ in range(3)))
    unheard(running, old[0])
    [known] = processed(running, shop_event(type=kind, entity=kind))

    preview, outcome = tarry.do("replay", "work", "--from", "earliest", "--type", kind)
    assert (preview["included"], outcome["done"]) == ({"new": 3}, 3)
    assert ran(running, kind) == [known.id, *(event.id for event in old)]
    assert "nothing to replay" in tarry("replay", "work", "--from", "earliest", "--type", kind)


def test_from_and_until_take_times_and_offsets(running, tarry, kind):
    events = unheard(running, *(shop_event(type=kind, entity=kind) for _ in range(6)))
    tarry.do("replay", "work", "--from", iso(events[1]), "--until", iso(events[3]))
    assert ran(running, kind) == [events[1].id, events[2].id]

    place = tarry.json("events", "show", events[4].id)
    offset, partition = place["offset"], place["partition"]
    tarry.do("replay", "work", "--from", offset, "--until", offset + 1, "--partition", partition)
    assert ran(running, kind)[2:] == [events[4].id]


def test_events_between_the_selected_ones_do_not_run(running, tarry, kind):
    events = unheard(running, *(shop_event(type=kind, entity=kind) for _ in range(3)))
    tarry.do("replay", "work", "--id", events[0].id, "--id", events[2].id)
    assert ran(running, kind) == [events[0].id, events[2].id]


def test_force_reruns_once_with_new_keys_unless_they_are_kept(running, tarry, kind):
    event = shop_event(type=kind)
    processed(running, event, event)
    tarry.do("replay", "work", "--from", "earliest", "--type", kind, "--force")
    tarry.do("replay", "work", "--from", "earliest", "--type", kind, "--force", "--keep-keys")

    first, second, third = (entry["key"] for entry in running.ledger(id=event.id, did="work"))
    assert first != second == third
    assert len(running.ledger(id=event.id, did="step")) == 3
    assert rows(running, "work")[event.id].duplicates == 1
    assert not query(running, select(tables.orders))


def test_force_keeps_an_entitys_order_among_redeliveries(running, tarry, kind):
    first, between, second = (shop_event(type=kind, entity=kind) for _ in range(3))
    processed(running, first, between, second, first, second)
    tarry.do("replay", "work", "--type", kind, "--force")

    assert ran(running, kind) == [first.id, between.id, second.id] * 2


def test_a_row_that_a_replay_makes_knows_its_events_last_copy(running, tarry, kind):
    event = shop_event(type=kind)
    unheard(running, event, event)
    tarry.do("replay", "work", "--type", kind)

    wait_until(lambda: (row := rows(running, "work")[event.id]).last_offset == row.log_offset + 1)
    assert ran(running, kind) == [event.id]


def test_force_reruns_nothing_that_the_filters_now_refuse(running, tarry, kind):
    [event] = processed(running, shop_event(type=kind))
    running.write("deaf", "")
    tarry.do("replay", "work", "--from", "earliest", "--type", kind, "--force")
    (running.directory / "deaf").unlink()

    assert ran(running, kind) == [event.id]
    assert rows(running, "work")[event.id].generation == 0
    assert not query(running, select(tables.orders))


def test_one_command_reruns_what_a_version_handled_in_a_window(running, tarry, kind):
    processed(running, shop_event(type=kind))
    start = datetime.now(UTC).isoformat()
    bad, other = processed(running, shop_event(type=kind), shop_event(type=kind))
    end = datetime.now(UTC).isoformat()
    processed(running, shop_event(type=kind))
    runs = tables.runs
    query(running, runs.update().where(runs.c.key == f"shop/{other.id}").values(version="v0"))

    selectors = "--code-version", "v1", "--ran-after", start, "--ran-before", end
    assert "Add --force" in tarry.refused("replay", "work", *selectors, "--yes")
    tarry.do("replay", "work", *selectors, "--force")
    assert ran(running, kind)[4:] == [bad.id]


def test_a_replay_leaves_waiting_and_cancelled_events_alone_and_runs_old_ones_at_once(
    running, tarry
):
    [old] = unheard(running, shop_event(type="graced", created_at=time.time() - 7200))
    waiting, cancelled = shop_event(type="graced"), shop_event(type="graced")
    running.publish(waiting, cancelled)
    wait_for_status(running, "graced", [waiting, cancelled], "waiting")
    tarry.do("cancel", cancelled.id)
    running.publish(last := shop_event(type="graced", entity=waiting.entity, created_at=1e9))
    wait_for_no_lag(running, "graced")
    before = rows(running, "graced")

    preview, _ = tarry.do("replay", "graced", "--from", "earliest", "--force")
    assert preview["left_out"] == {"cancelled": 1}
    assert ran(running, "graced") == [old.id]
    after = rows(running, "graced")
    assert all(after[event.id] == before[event.id] for event in (waiting, cancelled, last))


def test_live_events_pass_a_long_replay_which_can_be_stopped(running, tarry, kind):
    history = unheard(running, *(shop_event(type=kind, takes=0.05) for _ in range(3000)))
    tarry.do("replay", "work", "--from", iso(history[0]), "--no-wait")
    running.wait_for_ledger(type=kind, did="work")
    running.publish(live := shop_event(type=kind))
    running.wait_for_ledger(id=live.id, did="work")
    assert tarry.state("work")["replaying"] > 0

    _, outcome = tarry.do("replay", "work", "--stop")
    assert outcome["changed"]

    def idle():
        state = tarry.state("work")
        return not (state["replaying"] or state["running"] or state["queued"])

    wait_until(idle, 60)
    processed(running, shop_event(type="work.last"))
    assert len(set(ran(running, kind))) == len(ran(running, kind)) < len(history)


def test_an_interrupted_forced_replay_resumes_and_reruns_each_event_once(running, tarry, kind):
    events = processed(running, *(shop_event(type=kind) for _ in range(5)))

    def interrupt(done):
        if done:
            raise KeyboardInterrupt

    with tarry.deployment() as deployment:
        selection = operations.Selection(types=(kind,))
        plan = operations.plan_replay(deployment, "work", selection, force=True)
        outcome = operations.carry_out(deployment, plan, who="x", rate="1/s", progress=interrupt)
    assert outcome.not_done
    processed(running, shop_event(type="work.last"))  # by now any order it had read is written
    wait_for_status(running, "work", events, "processed")
    began = plan.preview.at.isoformat()
    tarry.do("replay", "work", "--type", kind, "--force", "--ran-before", began)
    wait_for_status(running, "work", events, "processed")
    assert sorted(ran(running, kind)) == sorted(event.id for event in events * 2)
    assert not query(running, select(tables.orders))


def test_limit_and_rate_feed_a_replay_in_order(running, tarry, kind):
    events = unheard(running, *(shop_event(type=kind, entity=kind) for _ in range(5)))
    began = time.time()
    tarry.do("replay", "work", "--type", kind, "--limit", 3, "--rate", "1/s")
    assert ran(running, kind) == [event.id for event in events[:3]]
    assert running.ledger(type=kind)[-1]["at"] >= began + 2


def test_a_replay_after_compaction_keeps_the_first_order(running, tarry, kind):
    a, b, c = processed(running, *(shop_event(type=kind, entity=kind) for _ in range(3)))
    processed(running, a)
    [new] = unheard(running, shop_event(type=kind, entity=kind))
    unheard(running, new)
    compact_until_the_log_holds(running, b, c, a, new)
    assert tarry.json("events", "show", a.id)["body"].encode() == a.body
    tarry.do("replay", "work", "--from", iso(a), "--type", kind, "--force")
    assert ran(running, kind)[3:] == [a.id, b.id, c.id, new.id]


def test_a_forced_replay_follows_a_copy_that_compaction_moves_after_the_preview(
    running, tarry, kind
):
    moved, erased, kept = processed(running, *(shop_event(type=kind, entity=kind) for _ in "abc"))
    with tarry.deployment() as deployment:
        selection = operations.Selection(types=(kind,))
        plan = operations.plan_replay(deployment, "work", selection, force=True)
        running.produce(event_record(erased, running.topics.events, 2)._replace(value=None))
        processed(running, moved)
        compact_until_the_log_holds(running, kept, erased, moved)
        operations.carry_out(deployment, plan, who="x", progress=int)

        def nothing_is_owed():
            keep_house(deployment)
            return not query(running, select(tables.orders))

        wait_until(nothing_is_owed, 60)

    wait_for_status(running, "work", [moved, kept], "processed")
    assert ran(running, kind)[3:] == [kept.id, moved.id]
    missed = select(tables.audit.c.detail).where(tables.audit.c.action == "replay missed events")
    assert query(running, missed) == [(f"1 events had left the log: shop/{erased.id}",)]


def test_force_takes_a_dead_burst_as_a_whole(running, tarry, kind):
    burst = [shop_event(type="edit", entity=kind) for _ in range(3)]
    running.publish(*burst)
    wait_for_status(running, "tidy", burst, "dead")
    wait_for_no_lag(running, "tidy")

    preview, _ = tarry.do("replay", "tidy", "--id", burst[0].id, "--force", "--limit", 1)
    assert preview["included"] == {"dead": 3}
    wait_until(lambda: all(rows(running, "tidy")[event.id].generation for event in burst), 60)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ((), "Say where to start"),
        (("--from", "yesterdayish"), "is not a time"),
        (("--from", "1h", "--until", "2h"), "Swap them"),
        (("--from", "earliest", "--keep-keys"), "Add --force"),
        (("--from", "0", "--partition", "7"), "Use 0 to 1"),
        (("--status", "waiting", "--force"), "would select nothing"),
    ],
)
def test_a_mistake_names_its_remedy(tarry, arguments, remedy):
    assert remedy in tarry.refused("replay", "work", *arguments, "--yes")
