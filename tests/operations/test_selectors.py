"""Every selector means the same on both stores."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import structs

from tarry.config import Settings
from tarry.errors import TarryError
from tarry_ops.operations import Deployment, Selection, list_runs, read_time
from tarry_processors.scheduling.rows import Run
from tarry_processors.store import tables

ROWS = {
    "a": {"type": "order.paid", "entity": "1", "version": "v1", "ran_at": 100.0},
    "b": {"type": "Order.paid", "entity": "1", "version": "v2", "ran_at": 200.0},
    "c": {"type": "order_paid", "status": "dead", "cause": "error", "error": "Only 100% A_1"},
    "d": {"type": "list[0]", "status": "dead", "cause": "timeout", "error": "Only 1000 AB1"},
    "e": {"source": "git", "status": "waiting", "line": "git/2"},
}


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


CASES = [
    ({}, "edcba"),
    ({"automations": ("second",)}, "e"),
    ({"sources": ("git", "other")}, "e"),
    ({"ids": ("a", "e", "'; --")}, "ea"),
    ({"ids": ("a", "e"), "sources": ("shop",)}, "a"),
    ({"types": ("order.*",)}, "a"),
    ({"types": ("order?paid", "list[0]")}, "dca"),
    ({"types": ("order_paid",)}, "c"),
    ({"entities": ("1",)}, "ba"),
    ({"statuses": ("dead",)}, "dc"),
    ({"statuses": ("waiting",)}, "e"),
    ({"statuses": ("waiting", "processed")}, "eba"),
    ({"causes": ("timeout",)}, "d"),
    ({"error": "only*1"}, "dc"),
    ({"error": "100%"}, "c"),
    ({"error": "a_1"}, "c"),
    ({"versions": ("v2",)}, "b"),
    ({"received_after": at(2), "received_before": at(4)}, "cb"),
    ({"ran_after": at(100), "ran_before": at(200)}, "a"),
]


def test_each_selector_finds_just_its_rows(store_url, kafka):
    settings = Settings(store={"url": store_url}, kafka={"bootstrap": kafka.bootstrap})
    with closing(Deployment(settings)) as deployment:
        deployment.store.migrate(settings)
        with deployment.store.transaction() as connection:
            for name, source in (("first", "shop"), ("second", "git")):
                new = tables.automations.insert().values(
                    name=name, first_name=name, options={"sources": [source]}, registered_at=0
                )
                connection.execute(new.values(paused=False, retired=False, next_permit=0))
            for second, (id, fields) in enumerate(ROWS.items(), 1):
                source = fields.get("source", "shop")
                row = Run(f"{source}/{id}", 0, source, "x", "2", "processed", second, second)
                values = structs.asdict(row) | fields | {"automation": 1 + (source == "git")}
                connection.execute(tables.runs.insert().values(values))

        for selectors, expected in CASES:
            found = list_runs(deployment, Selection(**selectors))
            assert "".join(run.id for run in found) == expected, selectors
        assert [run.id for run in list_runs(deployment, Selection(), limit=2, offset=1)] == [
            "d",
            "c",
        ]


@pytest.mark.parametrize(
    "selectors",
    [{"statuses": ("done",)}, {"entities": ("a\0b",)}, {"ids": ("\udcff",)}, {"error": ""}],
)
def test_a_selector_that_cannot_be_meant_is_refused(selectors):
    with pytest.raises(TarryError):
        Selection(**selectors)


@pytest.fixture
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01T00:30:00Z",
        "2026-03-01t00:30z",
        "2026-03-01 02:30+02:00",
        " 2026-03-01 01:30 ",
        "2026-03-01T01:30:00",
        "Sun, 01 Mar 2026 00:30:00 GMT",
        "1772325000",
    ],
)
def test_a_time_without_a_zone_is_this_machines(in_berlin, text):
    assert read_time(text) == datetime(2026, 3, 1, 0, 30, tzinfo=UTC)


def test_a_duration_is_ago_and_a_time_of_day_is_the_last_one(in_berlin):
    before = datetime.now(UTC)
    ago, last, utc = read_time("2h"), read_time("1:30"), read_time("23:59Z")
    after = datetime.now(UTC)
    assert before <= ago + timedelta(hours=2, microseconds=1) <= after + timedelta(microseconds=2)
    assert (last.hour, last.minute, utc.hour, utc.minute) == (0, 30, 23, 59)
    assert all(before - timedelta(days=1) < moment <= after for moment in (last, utc))


@pytest.mark.parametrize("text", ["", "soon", "03/04/2026", "25:00", "2026-13-01"])
def test_other_times_are_refused_with_examples(text):
    with pytest.raises(TarryError, match="Write 2h"):
        read_time(text)
