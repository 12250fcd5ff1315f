"""Which events an automation gets, how fast, and what its worker opens for it."""

import itertools

import pytest

from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import dead_letters, rows, wait_for_status

IMPORTS = """
from ledger import record
from tarry import automation, resource
"""
AUTOMATIONS = f"""{IMPORTS}
@automation(source=["shop", "outlet"], types="sale", when=lambda e: e.data["data"]["total"] > 100)
async def large(event):
    record(event, source=event.source)

@automation(source="shop", types="metered", rate="20/s")
async def metered(event):
    record(event, by="metered")

@resource
async def client():
    record(resource="opened")
    yield "the client"
    record(resource="closed")

@automation(source="shop", types="shared")
def sharing(event):
    record(event, got=client())
"""
OUTLET = """
[sources.outlet]
provider = "standard"
secret_file = "shop.secret"
"""
PLUGIN = f"""{IMPORTS}
@automation(source="shop", types="plugged")
async def plugged(event):
    record(event)
"""


@pytest.fixture(scope="module")
def running(make_module_project):
    project = make_module_project(AUTOMATIONS, OUTLET)
    project.write("site/plugin.py", PLUGIN)
    project.write("site/plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n")
    project.write("site/plugin-1.dist-info/entry_points.txt", "[tarry.automations]\nx = plugin\n")
    project.env["PYTHONPATH"] = str(project.directory / "site")
    project.workers = project.up("worker", "worker")
    return project


def test_when_picks_events_from_several_sources_whose_ids_do_not_collide(running):
    small = shop_event(type="sale", entity="same", total=5)
    sales = [
        shop_event("s1", type="sale", entity="same", source=source, total=500)
        for source in ("shop", "outlet")
    ]
    running.publish(small, *sales)

    assert {run["source"] for run in running.wait_for_ledger(2, id="s1")} == {"shop", "outlet"}
    assert running.ledger(id=small.id) == []


def test_an_event_that_breaks_when_is_dead_and_not_dropped(running):
    event = shop_event(type="sale")
    running.publish(event)

    letter = wait_until(lambda: dead_letters(running, event.id))["large"]
    assert (letter.cause, letter.error) == ("filter", "when= raised KeyError: 'total'")


def test_rate_holds_across_workers(running):
    def both_take_part():
        running.publish(*(shop_event(type="metered") for _ in range(2)))
        return len({run["pid"] for run in running.ledger(by="metered")}) == 2

    wait_until(both_take_part)
    events = [shop_event(type="metered") for _ in range(60)]
    running.publish(*events)

    wait_for_status(running, "metered", events, "processed")
    times = [run["at"] for run in running.ledger(by="metered")]
    assert len(times) <= 20 * (max(times) - min(times)) + 20
    assert max(times) - min(times) >= 2


def test_an_installed_entry_point_adds_automations(running):
    running.publish(event := shop_event(type="plugged"))

    running.wait_for_ledger(id=event.id)


def test_a_resource_is_opened_once_for_each_worker_and_closed_with_it(running):
    running.publish(event := shop_event(type="shared"))
    assert running.wait_for_ledger(id=event.id)[0]["got"] == "the client"
    assert running.ledger(resource="closed") == []

    assert [worker.stop() for worker in running.workers] == [0, 0]
    assert [len(running.ledger(resource=state)) for state in ("opened", "closed")] == [2, 2]


def declare(project, **options_by_name):
    handlers = (
        f"@automation(source='shop', {options})\n"
        f"async def {name}(event, ctx):\n"
        f"    record(event, by={name!r})\n"
        for name, options in options_by_name.items()
    )
    project.write_automations("".join(itertools.chain(IMPORTS, handlers)))


def test_a_new_automation_skips_history_unless_it_asks_and_a_renamed_one_keeps_its_place(project):
    declare(project, old="")
    [worker] = project.up("worker")
    project.publish(handled := shop_event())
    wait_for_status(project, "old", [handled], "processed")
    assert worker.stop() == 0
    project.publish(missed := shop_event(), handled)

    declare(project, new="", fresh="")
    refusal = project.run("setup", check=False)
    assert "renamed_from='old'" in refusal.stderr
    declare(project, new="renamed_from='old'", fresh="", historian="start='earliest'")
    project.up("worker")
    project.publish(live := shop_event())

    expected = {"new": [missed, live], "fresh": [live], "historian": [handled, missed, live]}
    for name, events in expected.items():
        wait_for_status(project, name, events, "processed")
        assert sorted(run["id"] for run in project.ledger(by=name)) == sorted(e.id for e in events)
    assert rows(project, "new")[handled.id].status == "processed"
