"""The benchmarks' arithmetic, and that their load generator hides no stall and no refusal."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.suite import figures
from benchmarks.suite.case import Case, Target
from benchmarks.suite.load import LoadError, flood, pace, steady
from benchmarks.suite.workload import requests_for, samples


def entry(*values, started="today", errors=()):
    runs = [{"figure": value} for value in values]
    return {"runs": runs, "errors": list(errors), "setting": {"started": started}}


@contextmanager
def server(status=200, first_takes=0.0):
    pauses = [first_takes]

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            time.sleep(pauses.pop() if pauses else 0)
            self.send_response(status)
            self.send_header("content-length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        try:
            yield running.server_port
        finally:
            running.shutdown()


def test_percentiles_are_values_that_occurred():
    values = list(range(200, 0, -1))
    assert [figures.percentile(values, share) for share in (0.5, 0.99, 1)] == [100, 198, 200]


def test_a_ratio_is_of_medians_and_knows_whether_it_was_interleaved():
    target = Target("figure", "at least", 3, "peer")
    together = {"tarry": entry(10, 30, 900), "peer": entry(9, 10, 11)}
    assert figures.judge(target, together) == figures.Verdict(3, met=True, interleaved=True)
    apart = together | {"peer": entry(20, started="yesterday")}
    assert figures.judge(target, apart) == figures.Verdict(1.5, met=False, interleaved=False)


def test_one_bad_run_keeps_a_target_from_being_met():
    never = Target("figure", "at most", 0)
    assert figures.judge(never, {"tarry": entry(0, 0, 1)}).met is False
    assert figures.judge(never, {"tarry": entry(0, errors=["lost one"])}).met is None


def test_saving_one_contender_keeps_the_others(tmp_path):
    case = Case("drain", "", {})
    figures.save(tmp_path, case, {"tarry": entry(1), "peer": entry(2)})
    figures.save(tmp_path, case, {"tarry": entry(3)})
    assert figures.load(tmp_path, case) == {"tarry": entry(3), "peer": entry(2)}


def test_a_stall_counts_against_the_requests_that_could_not_leave():
    requests = requests_for(samples(10))
    with server(first_takes=0.3) as port:
        sent = pace(port, requests, steady(10, rate=100, lead=0), connections=1)
    assert sent.count == 10
    assert min(sent.latencies) > 0.2


def test_a_refusal_fails_the_run():
    with server(status=503) as port, pytest.raises(LoadError, match="503"):
        flood(port, requests_for(samples(3)), connections=1)
