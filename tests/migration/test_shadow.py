import json
import time

import pytest
import requests
from confluent_kafka.admin import AdminClient
from sqlalchemy import select

from tarry.event import micros
from tarry.kafka.cluster import Cluster
from tarry.recorder import Recorder
from tarry.recorder.calls import digest
from tarry_processors.store import tables
from tests.migration.commands import run, run_json
from tests.migration.deliveries import deliver, wsgi
from tests.support.project import shop_event
from tests.worker.looking import query, wait_for_no_lag, wait_for_status

AUTOMATIONS = """
import os
from ledger import record
from tarry import HttpError, RetryLater, automation

API = os.environ["API"]

def mail(order, text):
    record(mailed=order)
    return {"receipt": f"receipt-{order}"}

@automation(source="shop", types=["order.paid"], shadowable=True)
async def ship(event, ctx):
    order = event.data["data"]
    print("noise on standard output")
    await ctx.http.get(f"{API}/stock")
    label = await ctx.http.post(f"{API}/labels", json={"order": event.entity, "kg": order["kg"]})
    sent = await ctx.step("mail", mail, event.entity, "shipped")
    await ctx.http.put(f"{API}/labels/{label.json()['id']}", json=sent)
    await ctx.transaction("book", lambda connection: record(booked=event.id))
    await ctx.http.post(f"{API}/search", json={}, remember=False)

@automation(source="shop", types=["order.placed"], shadowable=True, rate="1000/s", grace="1h")
def reserve(event, ctx):
    ctx.http.get(f"{API}/stock")
    form = {"order": event.entity, "qty": event.data["data"]["qty"], "api_key": "new-SECRET"}
    label = ctx.http.post(f"{API}/labels", data=form).json()["id"]
    try:
        ctx.http.put(f"{API}/taken/{label}", json={"note": f"Label {label} is ready"})
    except HttpError:
        ctx.http.delete(f"{API}/holds/{event.entity}")

@automation(source="shop", types=["none"])
async def unmarked(event):
    record(event)
"""
NEVER_LIVE = """
@automation(source="shop", types=["sheet.saved"], quiet="10m", shadowable=True)
async def tidy(event, ctx):
    await ctx.once("tidy-" + "-".join(member.id for member in ctx.burst), record)
"""


@pytest.fixture(scope="module")
def project(make_module_project, carrier):
    """`ship` has run live. `reserve` has only a recording, and `tidy` has never been live."""
    project = make_module_project(AUTOMATIONS)
    project.env["API"] = carrier.url
    run(project, "setup")
    worker = project.start("worker", "--only", "ship")
    paid = [shop_event(f"p{n}", entity=f"order-{n}", kg=n) for n in range(6)]
    project.publish(*paid, paid[0])
    wait_for_status(project, "ship", paid, "processed")
    wait_for_no_lag(project, "ship")
    worker.stop()
    return project


def shadow(project, *arguments, edits=()):
    code = AUTOMATIONS + NEVER_LIVE
    for old, new in edits:
        assert old in code
        code = code.replace(old, new)
    project.write_automations(code)
    result = run(project, "shadow", *arguments, "--json", check=False)
    assert result.stdout, result.stderr
    outcome = json.loads(result.stdout)
    assert result.returncode == bool(outcome["different"])
    return outcome


def groups(outcome):
    return {(g["kind"], g["effect"], g["field"]): g["events"] for g in outcome["groups"]}


def live_state(project):
    cluster, topics = Cluster(project.settings), project.topics
    admin = AdminClient({"bootstrap.servers": project.bootstrap})
    listed = admin.list_consumer_groups().result().valid
    return (
        [query(project, select(table)) for table in tables.metadata.sorted_tables],
        [cluster.end_offsets(t, range(2)) for t in (topics.events, topics.dlq, topics.due("ship"))],
        cluster.committed(topics.group("ship"), topics.events, range(2)),
        {group.group_id for group in listed if group.group_id.startswith(project.namespace)},
        project.ledger(),
    )


def test_unchanged_code_matches_the_live_version_and_touches_nothing(project, carrier):
    before = live_state(project)
    carrier.calls.clear()
    outcome = shadow(project, "ship")
    assert (outcome["compared"], outcome["groups"]) == (6, [])
    assert [call[:2] for call in carrier.calls] == [("GET", "/stock")] * 6
    assert live_state(project) == before


def test_each_kind_of_difference_from_the_live_version_is_found(project, carrier):
    edits = [
        ('order["kg"]}', 'min(order["kg"], 4)}'),
        ('"shipped")', '"shipped" if order["kg"] else "sent")'),
        ("    sent =", '    if order["kg"] == 2: await ctx.once("fax", mail)\n    sent ='),
        ("    label = a", '    if order["kg"] == 3: raise RetryLater("1s")\n    label = a'),
        ("await ctx.http.put", 'if order["kg"] != 1: await ctx.http.put'),
        ('types=["order.paid"],', 'types=["order.paid"], when=lambda event: event.id != "p4",'),
    ]
    carrier.calls.clear()
    outcome = shadow(project, "ship", "--send-queries", edits=edits)
    assert {g["examples"][0]["id"]: (g["kind"], g["effect"]) for g in outcome["groups"]} == {
        "p0": ("changed", "mail"),
        "p1": ("missing", f"PUT {carrier.host}"),
        "p2": ("added", "fax"),
        "p3": ("failed", "RetryLater"),
        "p4": ("not run", ""),
        "p5": ("changed", f"POST {carrier.host}"),
    }
    assert set(groups(outcome).values()) == {1}
    assert {call[:2] for call in carrier.calls} == {("GET", "/stock"), ("POST", "/search")}


def test_an_automation_that_is_not_marked_is_refused(project):
    assert "add shadowable=True" in run(project, "shadow", "unmarked", check=False).stderr


def test_a_recording_is_matched_through_ids_refusals_and_secrets(project, carrier):
    def old_handler(body):
        order = json.loads(body)["data"]
        form = {"api_key": "old-SECRET", "qty": order["qty"], "order": order["order_id"]}
        label = requests.post(f"{carrier.url}/labels", data=form).json()["id"]
        note = {"note": f"Label {label} is ready"}
        if requests.put(f"{carrier.url}/taken/{label}", json=note).status_code == 409:
            requests.delete(f"{carrier.url}/holds/{order['order_id']}")

    file = project.directory / "recording.jsonl"
    recorder = Recorder(file, source="shop", path="/hook", bodies=True, config=project.config)
    placed = [shop_event(f"r{n}", type="order.placed", entity=f"o-{n}", qty=n) for n in range(4)]
    deliver(recorder.wsgi(wsgi(lambda _: 503)), placed[0])
    for event in placed:
        deliver(recorder.wsgi(wsgi(old_handler)), event)
    deliver(recorder.wsgi(wsgi(lambda _: 200)), placed[1])  # a redelivery that it recognised
    assert run_json(project, "import", file, "--yes")["outcome"]["written"] == 4
    project.publish(shop_event("unrecorded", type="order.placed", qty=1))
    query(project, tables.forgotten.insert().values(key="shop/r3", at=0.0, erased=True))

    outcome = shadow(project, "reserve", "--against", file)
    assert (outcome["compared"], outcome["left_out"], outcome["groups"]) == (3, 1, [])
    assert outcome["not_compared"] == ["body.api_key"]
    assert "pass --against" in run(project, "shadow", "reserve", check=False).stderr

    edits = [('event.data["data"]["qty"], ', '1, "sent": "\\x1b[2J", "x\\x1b[2J": 1, ')]
    ignoring = ("--ignore", "body.sent")
    outcome = shadow(project, "reserve", "--against", file, *ignoring, "--limit", 2, edits=edits)
    route = f"POST {carrier.host}/labels"
    assert groups(outcome) == {
        ("changed", route, "body." + digest("x\x1b[2J")): 2,
        ("changed", route, "body.qty"): 1,
    }
    printed = run(project, "shadow", "reserve", "--against", file, "--entity", "o-2", check=False)
    assert "1 of 1 event differed" in printed.stdout
    assert 'r2  was "2", now "1"' in printed.stdout
    assert "\x1b" not in printed.stdout
    assert "SECRET" not in printed.stdout + printed.stderr + file.read_text()


def test_bursts_form_as_they_did_in_time_even_if_the_log_has_them_out_of_order(project):
    began, events = time.time() - 86_400, []
    for id, kind, entity, minute in [
        ("c", "sheet.saved", "sheet", 16),
        ("d", "sheet.saved", "sheet", 27),
        ("a", "sheet.saved", "sheet", 0),
        ("b", "sheet.viewed", "sheet", 8),
        ("x", "sheet.saved", "other", 1),
        ("y", "sheet.saved", "other", 12),
    ]:
        events.append(shop_event(id, type=kind, entity=entity))
        events[-1].received_micros = micros(began + 60 * minute)
    project.publish(*events)
    assert groups(shadow(project, "tidy")) == {
        ("added", "tidy-a-c", ""): 2,
        ("added", "tidy-d", ""): 1,
        ("added", "tidy-x", ""): 1,
        ("added", "tidy-y", ""): 1,
    }
    one_member = shadow(project, "tidy", "--id", "c")
    assert groups(one_member) == {("added", "tidy-a-c", ""): 2}


def test_a_type_that_the_old_handler_acted_on_and_no_automation_takes_is_not_run(project, carrier):
    file = project.directory / "refunds.jsonl"
    recorder = Recorder(file, source="shop", path="/hook", bodies=True, config=project.config)

    def refund(_body):
        requests.post(f"{carrier.url}/labels", data={"refund": 1})

    deliver(recorder.wsgi(wsgi(refund)), shop_event("refund", type="forgotten.refund"))
    deliver(recorder.wsgi(wsgi(lambda _: 200)), shop_event("ping", type="forgotten.ping"))
    run(project, "import", file, "--yes")

    outcome = shadow(project, "reserve", "--against", file)
    assert (outcome["compared"], groups(outcome)) == (1, {("not run", "", ""): 1})
