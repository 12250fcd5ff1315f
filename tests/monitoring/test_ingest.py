"""Two ingest replicas, one of them with two processes, as Prometheus and the console see them."""

import time
from contextlib import closing

import psutil
import pytest
from msgspec import msgpack

from tarry.metrics import Histogram
from tarry.records import Record
from tarry.tally import Summary, Tally
from tarry_ops.local.ports import free_port
from tarry_ops.traffic import POINTS, STEP, IngestWatch
from tests.ingest.topics import values_in
from tests.monitoring.scraping import samples, total
from tests.support.project import shop_event, signed_headers
from tests.support.services import request
from tests.support.waiting import wait_until

SOURCES = """
[sources.slow]
provider = "standard"
secret_file = "shop.secret"
window = "3s"
"""


@pytest.fixture(scope="module")
def project(make_module_project):
    project = make_module_project(toml=SOURCES, store="sqlite")
    project.setup()
    return project


@pytest.fixture(scope="module")
def replicas(project):
    double = project.start("ingest", wait=False, env={"TARRY_INGEST__PROCESSES": "2"})
    single = project.start("ingest", port=free_port())
    double.wait_ready()

    def listening():
        processes = psutil.Process(double.pid).children(recursive=True)
        return any(c.laddr.port == double.port for p in processes for c in p.net_connections())

    wait_until(listening, 60)
    return double, single


@pytest.fixture(scope="module")
def watch(project):
    with closing(IngestWatch(project.settings)) as watch:
        yield watch


def send(replica, source="shop", **headers):
    event = shop_event()
    headers = signed_headers(event.id, event.body) | headers
    return request(replica.port, "POST", f"/hooks/{source}", event.body, headers).status


def test_every_process_and_replica_is_counted(replicas, watch):
    double, single = replicas
    # Each request has a connection of its own, and the kernel spreads those over the processes.
    assert {send(double) for _ in range(40)} | {send(single) for _ in range(7)} == {200}

    accepted = {"source": "shop", "outcome": "accepted"}
    wait_until(lambda: total(double, "tarry_requests_total", **accepted) == 40)
    assert total(double, "tarry_ack_seconds_count", source="shop") == 40
    assert total(single, "tarry_requests_total", **accepted) == 7
    assert total(double, "tarry_sender_window_seconds", source="slow") == 3
    wait_until(lambda: watch.recent("shop").accepted == 47)
    recent, history = watch.recent("shop"), watch.history("shop")
    assert 0 < recent.ack_p50 <= recent.ack_p99
    assert (len(history), sum(point.accepted for point in history)) == (POINTS, 47)
    assert history[0].ack_p99 is None


def test_rejections_are_explained_and_not_timed(replicas, watch):
    for replica in replicas:
        assert send(replica, "slow", **{"webhook-signature": "v1,AAAA"}) == 401

    def found():
        return [p for p in watch.problems() if (p.source, p.count) == ("slow", 2)]

    [problem] = wait_until(found)
    assert (problem.outcome, problem.reason) == ("rejected", "mismatch")
    assert "signature" in problem.detail
    assert (watch.recent("slow").rejected, watch.recent("slow").ack_p99) == (2, None)
    assert total(replicas[1], "tarry_requests_total", source="slow", reason="mismatch") == 1
    assert total(replicas[1], "tarry_ack_seconds_count", source="slow") == 0


def test_strangers_add_no_series_and_no_records(project, replicas, watch):
    single, started = replicas[1], time.time()
    assert send(single, "nowhere") == 404
    series = len(samples(single))
    assert {send(single, f"%1B%5B31m{'x' * 2000}{n}") for n in range(300)} == {404}

    assert len(samples(single)) == series
    [problem] = wait_until(lambda: [p for p in watch.problems() if p.count == 301])
    assert (problem.source, problem.reason) == ("", "unknown_source")
    assert problem.detail.isprintable()
    values = values_in(project, project.topics.vitals, partitions=1)
    summaries = [msgpack.decode(value, type=Summary) for value in values]
    # Two replicas, each at most once in two seconds.
    assert len([s for s in summaries if s.at >= started]) <= time.time() - started + 2
    assert max(map(len, values)) < 2000


def test_repeated_stale_and_foreign_summaries_are_left_out(project, watch):
    def summary(replica, at, count, acks=None):
        tally = Tally({("other", "accepted", ""): count}, acks or {})
        return msgpack.encode(Summary(replica, at, tally))

    now = time.time()
    values = [
        b"not a summary",
        None,
        summary("broken", now, 1000, {"other": Histogram((1.0,), [1])}),
        summary("old", now - 2 * POINTS * STEP, 1000),
        summary("a", now - 1000, 1),
        summary("a", now - 1000, 1),
        summary("ahead", now + 10_000, 10),
    ]
    project.produce(*(Record(project.topics.vitals, 0, b"", value, []) for value in values))

    wait_until(lambda: watch.recent("other").accepted == 10)
    assert watch.recent("other", seconds=10 * POINTS * STEP).accepted == 11
    assert watch.heard_at <= time.time()


@pytest.mark.parametrize(
    ("values", "share", "expected"),
    [([], 0.5, None), ([1, 1], 0.5, 0.5), ([0.5] * 98 + [3, 3], 0.99, 3), ([9], 0.99, 4)],
)
def test_quantiles_are_interpolated(values, share, expected):
    histogram = Histogram.over((1, 2, 4))
    for value in values:
        histogram.observe(value)
    assert histogram.quantile(share) == pytest.approx(expected)
