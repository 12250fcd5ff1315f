"""What metrics cost ingest:  .venv/bin/python -m benchmarks.metrics_cost

Two real ingest services take turns under the same load. One is as shipped, and is scraped after
each turn; the other has its counting and its summaries removed. The difference is smaller than
most machines' noise, so the counting is also timed by itself.
"""

import argparse
import statistics
import sys
import tempfile
import timeit
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from benchmarks.suite.load import flood
from benchmarks.suite.workload import SECRET, requests_for, samples
from tarry.senders.messages import Reply
from tarry_ingest.outcomes import Outcome, Outcomes
from tarry_ops.local.ports import free_port
from tests.monitoring.scraping import total
from tests.support.project import Project
from tests.support.servers import kafka_server

_WITHOUT_METRICS = """
import asyncio
from tarry_ingest.outcomes import Outcomes
from tarry_ingest.reporting import Reporter
from tarry_ops.cli import main
Outcomes.record = lambda self, source, outcome, duration: None
Reporter.publish = lambda *_: asyncio.sleep(0)
main()
"""


def cpu_per_request(service, requests, *, scrape):
    """In microseconds."""
    process = psutil.Process(service.pid)
    before = sum(process.cpu_times()[:2])
    flood(service.port, requests)
    if scrape:
        total(service, "tarry_requests_total")
    return (sum(process.cpu_times()[:2]) - before) / len(requests) * 1e6


def take_turns(turns, count):
    """For each turn, the CPU per request with metrics and without."""
    with ExitStack() as stack:
        bootstrap = stack.enter_context(kafka_server())
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        project = Project(directory, bootstrap, f"sqlite:///{directory}/store.db")
        stack.callback(project.delete_topics)
        stack.enter_context(closing(project))
        project.write("shop.secret", SECRET)
        [shipped] = project.up("ingest")
        project.tarry = [sys.executable, "-P", "-c", _WITHOUT_METRICS]
        bare = project.start("ingest", port=free_port())

        pairs = []
        for turn in range(turns + 1):
            requests = requests_for(samples(count))
            order = (shipped, bare) if turn % 2 else (bare, shipped)
            cpu = {s: cpu_per_request(s, requests, scrape=s is shipped) for s in order}
            pairs.append((cpu[shipped], cpu[bare]))
        counted = [total(service, "tarry_ack_seconds_count") for service in (shipped, bare)]
        if counted != [(turns + 1) * count, 0]:
            raise SystemExit(f"The two services counted {counted} requests, so this is void.")
    return pairs[1:]  # the first turn warms up


def counting_alone():
    """In microseconds."""
    record, accepted = Outcomes(["shop"]).record, Outcome("accepted", Reply())
    runs = timeit.repeat(lambda: record("shop", accepted, 0.004), number=100_000, repeat=9)
    return statistics.median(runs) * 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--requests", type=int, default=20_000, help="in each turn")
    options = parser.parse_args()
    pairs = take_turns(options.turns, options.requests)
    shipped, bare = map(statistics.median, zip(*pairs, strict=True))
    low, middle, high = statistics.quantiles([a / b - 1 for a, b in pairs], method="inclusive")
    alone = counting_alone()
    print(f"CPU per request: {shipped:.1f} µs with metrics, {bare:.1f} µs without")
    print(f"Cost, turn by turn: median {middle:+.1%}, middle half {low:+.1%} to {high:+.1%}")
    print(f"Counting alone: {alone:.2f} µs, or {alone / bare:.1%} of a request")


if __name__ == "__main__":
    main()
