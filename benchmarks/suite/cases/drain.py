"""How fast one worker gets through events."""

import time
from functools import partial

from benchmarks.suite.case import Case, Target
from benchmarks.suite.cases.contenders import Celery, Dbos, PgQueuer, Procrastinate
from benchmarks.suite.load import flood
from benchmarks.suite.meter import Meter
from benchmarks.suite.system import verify
from benchmarks.suite.tarry_system import Tarry
from benchmarks.suite.workload import requests_for, samples


def time_handlers(system, total, meter):
    """Seconds from the first handler's start until `total` completions are durable."""
    system.wait(system.tally.started, what="the first handler", every=0.005)
    with meter:
        system.wait_finished(total)
    return meter.ended - system.tally.first()


def drain_measured(system, events, **expected):
    """`expected` is for `verify_finished`."""
    distinct = len({event.id for event in events})
    system.expect(distinct)
    system.fill(events)
    total = system.finished() + distinct
    system.work()
    meter = Meter(system)
    seconds = time_handlers(system, total, meter)
    system.verify_finished(total, **expected)
    return {"rate": len(events) / seconds} | meter.per_event(len(events))


def drain(kind, count, run):
    with kind(run) as system:
        return drain_measured(system, samples(run.scaled(count)))


def pipeline(kind, count, run):
    warm, count = run.scaled(500), run.scaled(count)
    with kind(run) as system:
        system.expect(warm + count)
        system.work()
        port = system.receive()
        requests = requests_for(samples(warm + count))
        flood(port, requests[:warm])
        system.wait_finished(warm, started=warm)
        with Meter(system) as meter:
            sent = flood(port, requests[warm:])
            system.wait_finished(warm + count)
        system.verify_finished(warm + count)
    rates = {"rate": count / (meter.ended - sent.left[0]), "ack_rate": count / sent.seconds}
    return rates | meter.per_event(count)


def _grace(run):
    """Seconds: long enough to park every event before the first is due."""
    return max(round(10 * run.scale), 8)


def _tarry_with_grace(run):
    return Tarry(run, [{"handler": "nothing", "grace": f"{_grace(run)}s"}])


def delayed(kind, count, run):
    """Parking and release are timed apart, so that no work can hide in the wait between them."""
    count, grace = run.scaled(count), _grace(run)
    with kind(run) as system:
        system.expect(count)
        if isinstance(system, Tarry):
            system.up("worker")
        port = system.receive()
        events = samples(count, type=f"wait.{grace}")
        requests = requests_for(events)
        with Meter(system) as meter:
            sent = flood(port, requests)
            system.wait_parked(count)
        parking = meter.ended - sent.left[0]
        verify("Waiting events (a smaller --scale leaves more time)", system.waiting(), count)
        time.sleep(max(events[-1].created + grace - time.time(), 0))
        verify("Events that ran without being parked", system.tally.started(), 0)
        system.release()
        release = time_handlers(system, count, meter)
        system.verify_finished(count)
    rates = {"rate": count / (parking + release), "park_rate": count / parking}
    return rates | {"release_rate": count / release} | meter.per_event(count)


CASES = [
    Case(
        "drain",
        "One worker drains a backlog of 1 KB events, with a handler that does nothing.",
        {
            "tarry": partial(drain, Tarry, 80_000),
            "pgqueuer": partial(drain, PgQueuer, 40_000),
            "celery": partial(drain, Celery, 1500),
            "procrastinate": partial(drain, Procrastinate, 1500),
            "dbos": partial(drain, Dbos, 2000),
        },
        (
            Target("rate", "at least", 3, "pgqueuer"),
            *(Target("rate", "at least", 20, peer) for peer in ("celery", "procrastinate", "dbos")),
        ),
    ),
    Case(
        "pipeline",
        "From the first HTTP request to the last durable completion, both services running.",
        {
            "tarry": partial(pipeline, Tarry, 35_000),
            "pgqueuer": partial(pipeline, PgQueuer, 8000),
        },
        (Target("rate", "at least", 2, "pgqueuer"),),
    ),
    Case(
        "delayed",
        "Events arrive by HTTP and are parked, then come due and run. The wait is not counted.",
        {
            "tarry": partial(delayed, _tarry_with_grace, 20_000),
            "pgqueuer": partial(delayed, PgQueuer, 10_000),
        },
        (Target("rate", "at least", 2, "pgqueuer"), Target("release_rate", against="pgqueuer")),
    ),
]
