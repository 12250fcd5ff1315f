"""What the first screen says in each kind of trouble."""

import time
from datetime import UTC, datetime

import pytest

from tarry_ops import operations as ops
from tarry_ops.console import findings
from tarry_ops.console.charts import chart
from tarry_ops.traffic import Problem, Traffic


def state(name="ship", **fields):
    usual = {"paused": False, "halted": False, "workers": ["w1"], "unattended": 0}
    counts = {"processed": 0, "duplicates": 0}
    return ops.AutomationState(name=name, owner="ana", options={}, **usual | counts | fields)


def said(found):
    return [(finding.level, finding.title) for finding in found]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"waiting": 10_000, "queue_age": 299}, []),
        ({"queue_age": 301}, [("critical", "ship is falling behind")]),
        ({"queue_age": 301, "paused": True}, [("warning", "ship is paused")]),
        ({"halted": True}, [("warning", "ship cannot reach what it calls")]),
        ({"halted": True, "queue_age": 301}, [("critical", "ship cannot reach what it calls")]),
        ({"unattended": 1}, [("critical", "ship has no worker for 1 partition")]),
        ({"unattended": 2, "workers": [], "queue_age": 301}, [("critical", "ship has no worker")]),
        ({"lost": 1200}, [("critical", "1,200 records left the log before ship read them")]),
    ],
)
def test_an_automation_gets_its_likeliest_cause_and_its_owner(fields, expected):
    found = list(findings.about_automations([state(**fields), state("other")], []))
    assert said(found) == expected
    assert all(finding.owner == "ana" for finding in found)


def test_no_worker_at_all_is_one_finding():
    states = [state(name, workers=[], unattended=2, queue_age=900) for name in "abc"]
    assert said(findings.about_automations(states, [])) == [("critical", "No worker is running")]


@pytest.mark.parametrize(
    ("accepted", "p99", "trouble", "expected"),
    [
        (5, 4.9, ("rejected", "mismatch"), []),
        (0, None, ("rejected", "method"), []),
        (0, None, ("rejected", "mismatch"), ["Every recent request to shop was refused"]),
        (5, 0.1, ("unavailable", "kafka_away"), ["3 deliveries from shop got a 503"]),
        (5, 5.5, ("warning", "no_id"), ["Replies to shop take 5.5s of the 10s that it waits"]),
    ],
)
def test_a_source_is_judged_by_its_window_and_its_replies(accepted, p99, trouble, expected):
    traffic = Traffic(0, 300, accepted, 0, 0, p99, p99)
    problems = [Problem("shop", *trouble, 3, 0, ""), Problem("other", "unavailable", "", 9, 0, "")]
    assert [f.title for f in findings.about_source("shop", 10, traffic, problems)] == expected


def test_a_silent_ingest_is_reported_unless_kafka_explains_it():
    now, long_ago = datetime.now(UTC), time.time() - 7200
    assert said(findings.about_servers(ops.Overview(now, []), time.time() + 3600)) == []
    [silent] = findings.about_servers(ops.Overview(now, []), long_ago)
    assert silent.title.startswith("No word from ingest for 2h")
    away = ops.Overview(now, [], kafka_error="refused")
    assert said(findings.about_servers(away, long_ago)) == [("critical", "Kafka does not answer")]


def test_a_chart_leaves_a_gap_where_nothing_is_known():
    drawn = chart([None] * 116 + [0, 4, None, 2], timed=False)
    assert (drawn.line, drawn.span, drawn.peak) == ("M6 97V97H7V5H8M9 51V51H10", "5m", "4")
