"""How fast, and how promptly, webhooks are acknowledged."""

from functools import partial

from benchmarks.suite.case import Case, Target
from benchmarks.suite.cases.contenders import FastStream, NoOp, Textbook
from benchmarks.suite.figures import milliseconds
from benchmarks.suite.load import CONNECTIONS, flood, pace, steady
from benchmarks.suite.meter import Meter
from benchmarks.suite.system import verify
from benchmarks.suite.tarry_system import Tarry
from benchmarks.suite.workload import requests_for, samples

_SECONDS = 3.0
_ACK_SECONDS = 4.0


def flood_measured(system, port, requests, seconds, *, batch=1, connections=CONNECTIONS):
    """The first few requests warm the service up. Each request carries `batch` events."""
    before = system.kept() if system.kept else 0
    warm = len(requests) // 20 + 1
    warmed = flood(port, requests[:warm], seconds=seconds / 5, connections=connections)
    with Meter(system) as meter:
        sent = flood(port, requests[warm:], seconds=seconds, connections=connections)
    if system.kept:
        verify("Events kept", system.kept() - before, (warmed.count + sent.count) * batch)
    count = sent.count * batch
    rate = {"rate": count / sent.seconds}
    return rate | milliseconds("ack", sent.latencies) | meter.per_event(count)


def peak(kind, run, most=100_000):
    """`most` need only outlast the time."""
    with kind(run) as system:
        port = system.receive()
        requests = requests_for(samples(run.scaled(most)))
        return flood_measured(system, port, requests, _SECONDS * run.scale)


def _textbook_peak(run):
    return run.rate or peak(Textbook, run, 40_000)["rate"]


def at_fixed_rate(kind, run, *, share=1.0, handler=None):
    rate = run.shared(_textbook_peak) * share
    warm, count = run.scaled(1000), run.scaled(rate * _ACK_SECONDS)
    with kind(run, [{"handler": handler}]) if handler else kind(run) as system:
        system.expect(warm + count)
        if handler:
            system.up("worker")
        port = system.receive()
        requests = requests_for(samples(warm + count))
        flood(port, requests[:warm])
        with Meter(system) as meter:
            sent = pace(port, requests[warm:], steady(count, rate))
        verify("Events kept", system.kept(), warm + count)
        if handler:
            verify("Handlers ran meanwhile", system.tally.started() > 0, True)
    return {"offered": rate} | milliseconds("ack", sent.latencies) | meter.per_event(count)


CASES = [
    Case(
        "ingest",
        "Durable acknowledgements of 1 KB events by one process, over 64 connections.",
        {
            "tarry": partial(peak, Tarry),
            "textbook": partial(peak, Textbook, most=40_000),
            "faststream": partial(peak, FastStream, most=50_000),
            "no-op": partial(peak, NoOp),
        },
        (
            Target("rate", "at least", 3, "textbook"),
            Target("rate", "at least", 1.5, "faststream"),
            Target("rate", against="no-op"),
        ),
    ),
    Case(
        "ack",
        "Latency at the textbook handler's peak rate. The last two have a worker running too.",
        {
            "tarry": partial(at_fixed_rate, Tarry),
            "textbook": partial(at_fixed_rate, Textbook),
            "tarry-instant-handlers": partial(at_fixed_rate, Tarry, handler="nothing"),
            "tarry-11s-handlers": partial(at_fixed_rate, Tarry, handler="slow"),
        },
        (
            Target("ack_p99", "at most", 0.5, "textbook"),
            Target("ack_p99", "at most", 0.5, "textbook", "tarry-11s-handlers"),
            # "Unchanged", give or take what one p99 differs from the next.
            Target("ack_p99", "at most", 1.25, "tarry-instant-handlers", "tarry-11s-handlers"),
        ),
    ),
    Case(
        "ack-below-peak",
        "Latency at 70% of that rate, where the textbook handler is not saturated.",
        {
            "tarry": partial(at_fixed_rate, Tarry, share=0.7),
            "textbook": partial(at_fixed_rate, Textbook, share=0.7),
        },
        (Target("ack_p99", against="textbook"),),
        rounds=1,
    ),
]
