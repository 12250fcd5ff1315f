import time
from uuid import uuid4

import pytest

from tarry.records import DeadLetter
from tarry_ops import operations
from tests.operations.operating import ids, set_up_bare
from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import dead_letters, rows, wait_for_status

AUTOMATIONS = """
from pathlib import Path
from ledger import record
from tarry import Reject, automation

def broken(event):
    return event.data["data"].get("fails") and not Path(f"fixed-{event.type}").exists()

@automation(source="shop", types="ship.*", attempts=1, owner="fulfilment")
async def ship(event, ctx):
    await ctx.step("price", lambda: record(event, did="price"))
    await ctx.step("pack", lambda: record(event, did="pack"))
    record(event, did="try", key=ctx.idempotency_key)
    if broken(event):
        raise ValueError(event.data["data"]["fails"])
    record(event, did="ship")

@automation(source="shop", types="pay.*", attempts=1)
async def pay(event, ctx):
    def charge():
        record(event, did="charge")
        if broken(event):
            raise TimeoutError
    def look_up():
        if broken(event):
            raise TimeoutError
        return "found"
    await ctx.once("charge", charge, recover=look_up if event.type == "pay.recover" else None)

@automation(source="shop", types="edit", quiet="500ms")
async def settle(event, ctx):
    record(event, did="settle", burst=[member.id for member in ctx.burst])
    if broken(event):
        raise Reject("not yet")
"""


@pytest.fixture(scope="module")
def running(make_module_project):
    project = set_up_bare(make_module_project(AUTOMATIONS))
    project.start("worker")
    return project


@pytest.fixture
def kind():
    return f"ship.{uuid4().hex}"


def bury(project, kind, count=1, automation="ship", **fields):
    events = [shop_event(type=kind, **{"fails": "no"} | fields) for _ in range(count)]
    project.publish(*events)
    wait_for_status(project, automation, events, "dead")
    return events


def test_the_list_groups_letters_by_error_whatever_their_ids(running, tarry, kind):
    errors = [f"order A-{n}7 not found" for n in range(3)] + ["got 503"] * 2 + ["got 404"]
    events = [shop_event(type=kind, fails=error) for error in errors]
    running.publish(*events)
    wait_for_status(running, "ship", events, "dead")

    groups = tarry.json("dlq", "list", "--type", kind)
    assert [(g["count"], g["owner"], g["cause"], g["error"]) for g in groups] == [
        (3, "fulfilment", "error", "ValueError: order * not found"),
        (2, "fulfilment", "error", "ValueError: got 503"),
        (1, "fulfilment", "error", "ValueError: got 404"),
    ]
    each = tarry.json("dlq", "list", "--each", "--type", kind, "--error", groups[0]["error"])
    assert sorted(ids(each)) == sorted(event.id for event in events[:3])
    assert "order * not found" in tarry("dlq", "list")


def test_show_gives_the_payload_steps_and_traceback_as_plain_text(running, tarry, kind):
    [event] = bury(running, kind, fails="\x1b[2Jwiped")
    shown = tarry("dlq", "show", event.id)
    for part in (f'"order_id": "{event.id}"', "step price: done", "in ship", "\\x1b[2Jwiped"):
        assert part in shown
    assert "\x1b" not in shown + tarry("dlq", "list") + tarry("dlq", "list", "--each")


def test_a_redrive_keeps_keys_and_steps_and_can_be_repeated(running, tarry, kind):
    [event] = bury(running, kind)
    tarry.do("dlq", "redrive", event.id)
    running.wait_for_ledger(2, id=event.id, did="try")
    wait_for_status(running, "ship", [event], "dead")
    running.write(f"fixed-{kind}", "")
    _, outcome = tarry.do("dlq", "redrive", event.id)
    wait_for_status(running, "ship", [event], "processed")

    assert (outcome["done"], outcome["pending"]) == (1, 0)
    done = running.ledger(id=event.id)
    assert [entry["did"] for entry in done] == ["price", "pack", "try", "try", "try", "ship"]
    assert len({entry["key"] for entry in done if "key" in entry}) == 1
    wait_until(lambda: not dead_letters(running, event.id))
    assert "redrive ordered  by on-call" in tarry("events", "show", event.id)
    assert "is not dead" in tarry.refused("dlq", "show", event.id)
    last = tarry.json("audit", "--automation", "ship")[0]
    assert (last["who"], last["action"]) == ("on-call", "redrive")
    assert event.id in last["detail"]


def test_without_a_terminal_or_yes_nothing_changes(running, tarry, kind):
    [event] = bury(running, kind)
    before = tarry.json("audit")
    for command in ("redrive", "discard"):
        told = tarry.refused("dlq", command, "--type", kind)
        assert f"To {command}: 1 event (1 in ship)" in told
        assert "add --yes" in told
    assert "--all" in tarry.refused("dlq", "discard", "--yes")
    assert "not a rate" in tarry.refused("dlq", "redrive", event.id, "--rate", "fast", "--yes")
    assert tarry.json("audit") == before
    assert tarry.state("ship")["orders"] == 0


def test_redo_step_forgets_just_that_step(running, tarry, kind):
    [event] = bury(running, kind)
    running.write(f"fixed-{kind}", "")
    told = tarry.refused("dlq", "redrive", event.id, "--redo-step", "prize", "--yes")
    assert "Their steps: 'pack', 'price'" in told
    tarry.do("dlq", "redrive", event.id, "--redo-step", "price")
    wait_for_status(running, "ship", [event], "processed")
    assert [e["did"] for e in running.ledger(id=event.id)][3:] == ["price", "try", "ship"]


def test_a_withdrawn_redo_step_leaves_the_step_done(running, tarry, kind):
    [event] = bury(running, kind)
    running.write(f"fixed-{kind}", "")
    tarry.do("pause", "ship")

    def interrupt(_done):
        raise KeyboardInterrupt

    with tarry.deployment() as deployment:
        selection = operations.Selection(types=(kind,))
        plan = operations.plan_redrive(deployment, selection, redo_steps=["price"])
        assert operations.carry_out(deployment, plan, who="x", progress=interrupt).not_done == 1
    tarry.do("resume", "ship")
    tarry.do("dlq", "redrive", event.id)

    wait_for_status(running, "ship", [event], "processed")
    assert [e["did"] for e in running.ledger(id=event.id)][3:] == ["try", "ship"]


def test_an_overtaken_event_is_redriven_only_when_asked_for(running, tarry, kind):
    [old] = bury(running, kind, entity=kind)
    running.publish(newer := shop_event(type=kind, entity=kind))
    wait_for_status(running, "ship", [newer], "processed")
    last = bury(running, kind, 2, entity=kind)
    running.write(f"fixed-{kind}", "")

    preview, _ = tarry.do("dlq", "redrive", "--type", kind)
    assert (preview["count"], preview["left_out"]) == (2, {"overtaken": 1})
    wait_for_status(running, "ship", last, "processed")
    assert rows(running, "ship")[old.id].status == "dead"
    preview, _ = tarry.do("dlq", "redrive", "--type", kind, "--include-overtaken")
    assert preview["included"] == {"overtaken": 1}
    shipped = running.wait_for_ledger(4, type=kind, did="ship")
    assert ids(shipped) == [newer.id, last[0].id, last[1].id, old.id]


@pytest.mark.parametrize(("kind", "charges"), [("pay.blind", 2), ("pay.recover", 1)])
def test_an_uncertain_call_is_repeated_only_when_asked_and_not_found(running, tarry, kind, charges):
    [event] = bury(running, kind, automation="pay")
    running.write(f"fixed-{kind}", "")
    preview, _ = tarry.do("dlq", "redrive", event.id)
    assert (preview["count"], preview["left_out"]) == (0, {"uncertain": 1})
    tarry.do("dlq", "redrive", event.id, "--include-uncertain")
    wait_for_status(running, "pay", [event], "processed")
    assert len(running.ledger(id=event.id, did="charge")) == charges


def test_a_burst_is_redriven_whole(running, tarry):
    tarry.do("pause", "settle", "--no-wait")
    wait_until(lambda: running.services[0].logged("paused", automation="settle"))
    events = [shop_event(type="edit", entity="sheet", fails="yes") for _ in range(3)]
    running.publish(*events)
    tarry.do("resume", "settle")
    wait_for_status(running, "settle", events, "dead")
    running.write("fixed-edit", "")
    preview, _ = tarry.do("dlq", "redrive", events[1].id, "--limit", 1)
    wait_for_status(running, "settle", events, "processed")
    assert preview["count"] == 3
    assert [e["burst"] for e in running.ledger(did="settle")] == [[e.id for e in events]] * 2


def test_a_redrive_of_many_bursts_splits_none(running, tarry):
    def sheets():
        runs = running.ledger(did="settle")
        return sorted(run["burst"] for run in runs if run["entity"].startswith("many-"))

    (running.directory / "fixed-edit").unlink(missing_ok=True)
    events = [shop_event(type="edit", entity=f"many-{n % 30}", fails="yes") for n in range(1200)]
    running.publish(*events)
    wait_for_status(running, "settle", events, "dead", 90)
    bursts = sheets()
    running.write("fixed-edit", "")

    tarry.do("dlq", "redrive", "--automation", "settle")

    wait_for_status(running, "settle", events, "processed", 90)
    assert sheets() == sorted(bursts * 2)


def test_limit_takes_the_oldest_and_says_how_to_go_on(running, tarry, kind):
    events = bury(running, kind, 3, entity=kind)
    told = tarry("dlq", "redrive", "--type", kind, "--limit", 2, "--yes")
    running.wait_for_ledger(5, type=kind, did="try")
    wait_for_status(running, "ship", events, "dead")
    option, moment = told.rstrip(".\n").split()[-2:]
    preview, _ = tarry.do("dlq", "redrive", "--type", kind, option, moment)
    assert preview["count"] == 1
    assert ids(running.wait_for_ledger(6, type=kind, did="try")) == [e.id for e in events] * 2


def test_a_rate_spreads_the_redrive(running, tarry, kind):
    events = bury(running, kind, 6)
    running.write(f"fixed-{kind}", "")
    began = time.time()
    tarry.do("dlq", "redrive", "--type", kind, "--rate", "2/s")
    wait_for_status(running, "ship", events, "processed")
    assert running.ledger(type=kind, did="ship")[-1]["at"] >= began + 2


def test_an_interrupted_redrive_resumes_and_runs_each_event_once(running, tarry, kind):
    events = bury(running, kind, 6)
    running.write(f"fixed-{kind}", "")

    def interrupt(done):
        if done:
            raise KeyboardInterrupt

    with tarry.deployment() as deployment:
        plan = operations.plan_redrive(deployment, operations.Selection(types=(kind,)))
        outcome = operations.carry_out(deployment, plan, who="x", rate="1/s", progress=interrupt)
    assert outcome.interrupted
    assert outcome.not_done >= 2
    assert tarry.json("audit")[0]["action"] == "redrive stopped"
    preview, _ = tarry.do("dlq", "redrive", "--type", kind)
    wait_for_status(running, "ship", events, "processed")
    assert 2 <= preview["count"] < 6
    assert sorted(ids(running.ledger(type=kind, did="ship"))) == sorted(e.id for e in events)


def test_a_discarded_letter_leaves_the_dlq_without_running(running, tarry, kind):
    gone, kept = bury(running, kind, 2)
    wait_until(lambda: dead_letters(running, gone.id))
    tarry.do("dlq", "discard", gone.id)
    assert ids(tarry.json("dlq", "list", "--each", "--type", kind)) == [kept.id]
    wait_until(lambda: not dead_letters(running, gone.id))
    assert len(running.ledger(id=gone.id, did="try")) == 1


def test_letters_that_reached_no_automation_are_listed_redriven_and_discarded(running, tarry, kind):
    readable, garbage = shop_event(type=kind), shop_event(type=kind)
    readable.headers |= {"webhook-id": readable.id, "webhook-signature": "v1,c2lnbmVk"}
    garbage.body = b"{ not json"
    for event in (readable, garbage):
        letter = DeadLetter(
            source="shop",
            id=f"digest-{event.id}",
            cause="unparseable",
            error="The body is not JSON.",
            died_at=time.time(),
            record=event.encode(),
        )
        running.produce(letter.to_record(running.topics))

    assert tarry.json("status")["strays"] == 2
    [group] = tarry.json("dlq", "list", "--cause", "unparseable")
    assert (group["automation"], group["count"]) == (None, 2)
    assert "{ not json" in tarry("dlq", "show", f"digest-{garbage.id}")
    assert "c2lnbmVk" not in tarry("dlq", "show", f"digest-{readable.id}")
    preview, _ = tarry.do("dlq", "redrive", "--cause", "unparseable")
    assert (preview["count"], preview["left_out"]) == (1, {"unreadable": 1})
    running.wait_for_ledger(id=readable.id, did="ship")
    tarry.do("dlq", "discard", "--cause", "unparseable")
    assert tarry.json("status")["strays"] == 0
