"""A kill -9 at each boundary between ingest and the end of an event's wait."""

import pytest

from tests.faults.accidents import PATIENCE
from tests.faults.boundaries import AUTOMATIONS, assert_ran, crash, pair, revive, start
from tests.support.project import shop_event
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def shop(make_module_project):
    return start(make_module_project(AUTOMATIONS), "ingest", "delay", "worker")


def test_an_event_kept_but_not_acknowledged_runs_once_when_it_is_sent_again(shop):
    event = shop_event("after-write-to-events")
    with pytest.raises(ConnectionError):
        shop.post(event)
    revive(shop, "ingest")
    shop.running["ingest"].wait_ready()

    wait_until(lambda: shop.post(event).status == 200, PATIENCE)
    assert_ran(shop, event)


@pytest.mark.parametrize(
    ("service", "boundary"),
    [
        ("worker", "before-waiting-row"),
        ("worker", "after-waiting-row"),
        ("worker", "before-write-to-retry"),
        ("worker", "after-write-to-retry"),
        ("worker", "before-offset-move"),
        ("worker", "after-offset-move"),
        ("delay", "before-write-to-due"),
        ("delay", "after-write-to-due"),
    ],
)
def test_a_waiting_event_runs_once_in_order_and_not_early(shop, service, boundary):
    first, second = pair(boundary, wait_for=boundary)
    crash(shop, service, first, second)

    assert_ran(shop, first, second)
    if boundary != "before-waiting-row":  # there the store never learnt of the wait
        assert shop.ledger(id=first.id)[0]["at"] >= shop.ledger(waits=first.id)[-1]["at"] + 3


@pytest.mark.parametrize("boundary", ["before-stored-body", "after-stored-body"])
def test_an_event_on_its_way_into_the_store_keeps_its_turn(shop, boundary):
    first = shop_event(wait_for=boundary)
    second, third = shop_event(boundary, entity=first.entity), shop_event(entity=first.entity)
    crash(shop, "worker", first, second, third)

    assert_ran(shop, first, second, third)
