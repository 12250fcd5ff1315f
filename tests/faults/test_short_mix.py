"""The fault harness in brief: one of each sort of fault, on three brokers."""

import pytest

from tests.faults.run import Plan, run

FAULTS = (
    "kill ingest",
    "kill delay",
    "kill worker",
    "freeze worker",
    "skew delay",
    "deaf store link",
    "kill leader",
    "crash store",
)


@pytest.mark.timeout(900)
def test_the_promises_hold_through_a_mix_of_faults(tmp_path):
    plan = Plan(rate=60, events=1500, faults=len(FAULTS), only=FAULTS, together=(4,), calm=8)

    result = run(plan, seed=1, directory=tmp_path)

    assert result["examples"] == []
    assert result["faults"].keys() == set(FAULTS)
    assert result["sent_again"] and result["calls"] and result["transactions"]
    assert result["operations"]["forced replays"] + result["operations"]["redrives"]
