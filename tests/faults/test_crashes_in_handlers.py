"""A kill -9 at each boundary between the start of an attempt and its event's end."""

import pytest

from tests.faults.accidents import PATIENCE, finish, runs
from tests.faults.boundaries import (
    AUTOMATIONS,
    assert_effects_once,
    assert_ran,
    crash,
    pair,
    start,
)
from tests.support.waiting import wait_until
from tests.worker.looking import dead_letters, rows


@pytest.fixture(scope="module")
def shop(make_module_project):
    return start(make_module_project(AUTOMATIONS), "delay", "worker")


@pytest.mark.parametrize(
    "boundary",
    [
        "inside-transaction",
        "after-transaction",
        "after-started-step",
        "before-done-step",
        "after-failed-row",
        "after-processed-row",
    ],
)
def test_an_interrupted_attempt_repeats_no_effect(shop, boundary):
    first, second = pair(boundary, fail=True)
    crash(shop, "worker", first, second)

    assert_ran(shop, first, second)


def test_an_attempt_whose_end_was_not_committed_runs_again_without_its_effects(shop):
    first, second = pair("before-processed-row")
    crash(shop, "worker", first, second)

    finish(shop, first, second)
    assert runs(shop, first, second) == [first.id, first.id, second.id]
    assert_effects_once(shop, first, second)


@pytest.mark.parametrize("boundary", ["before-dead-row", "after-dead-row", "after-write-to-dlq"])
def test_a_dying_event_reaches_the_dlq_and_lets_the_next_one_go(shop, boundary):
    first, second = pair(boundary, reject=True)
    crash(shop, "worker", first, second)

    assert_ran(shop, second)
    assert_effects_once(shop, first)
    assert rows(shop, "ship")[first.id].status == "dead"
    assert wait_until(lambda: dead_letters(shop, first.id), PATIENCE)["ship"].cause == "rejected"
