"""Tarry alone, on work that differs from the main cases in one respect each."""

import random
from functools import partial

from benchmarks.suite import workload
from benchmarks.suite.case import Case
from benchmarks.suite.cases import senders
from benchmarks.suite.cases.drain import drain_measured
from benchmarks.suite.cases.ingest import flood_measured
from benchmarks.suite.meter import Meter
from benchmarks.suite.tarry_system import SHOP, Tarry
from benchmarks.suite.workload import github_samples, requests_for, samples
from tarry_ops.local.ports import LOOPBACK

_SECONDS = 1.5
_HAS_GITHUB = workload.GITHUB.is_dir()


def _one_ingest(run):
    sources = {"shop": SHOP, "hub": senders.GITHUB, "batches": senders.BATCHES} | senders.SCHEMES
    system = run.enter_context(Tarry(run, sources=sources))
    system.receive()
    return system


def _ingest(make_requests, most, run, **options):
    system = run.shared(_one_ingest)
    requests = make_requests(system, run.scaled(most))
    found = flood_measured(system, system.port, requests, _SECONDS * run.scale, **options)
    size = sum(map(len, requests)) / len(requests) / options.get("batch", 1)
    return found | {"megabytes": found["rate"] * size / 1e6}


def _ingest_size(size, most, **options):
    return partial(_ingest, lambda _, n: requests_for(samples(n, size=size)), most, **options)


def _ingest_from(source, deliveries, most, **options):
    def make_requests(system, count):
        return senders.signed(system, source, deliveries(count))

    return partial(_ingest, make_requests, most, **options)


def _github_deliveries(count):
    for event in github_samples(count):
        yield event.body, {"x-github-event": event.type, "x-github-delivery": event.id}


def _drain(run, *, count, make_events=samples, sqlite=False, handler="nothing", **options):
    with Tarry(run, [{"handler": handler} | options], sqlite=sqlite) as system:
        events, runs = make_events(run.scaled(count)), None
        if handler == "failing":
            runs = [1 if n % 10 else 2 for n in range(len(events))]
        if handler == "failing" or "quiet" in options:
            system.up("delay")
        if handler == "post":
            port = system.start_receiver("web", "api", helper=True)
            system.env["BENCH_API"] = f"http://{LOOPBACK}:{port}/hooks/shop"
        return drain_measured(system, events, runs=runs)


def _many_automations(run, automations=20):
    """They start one by one, so the events are written only when all are ready."""
    count = run.scaled(2500)
    total = count * automations
    with Tarry(run, [{"handler": "nothing"}] * automations) as system:
        system.expect(count)
        system.up("worker")
        events = samples(count)
        with Meter(system) as meter:
            system.fill(events)
            system.wait_finished(total)
        system.verify_finished(total, [automations] * count)
        return {"rate": total / (meter.ended - system.tally.first())} | meter.per_event(total)


def _variant(count, **options):
    return partial(_drain, count=count, **options)


def _half_duplicates(count):
    events = samples(count // 2) * 2
    random.shuffle(events)
    return events


def _bursts_of_ten(count):
    return samples(count, entities=count // 10)


CASES = [
    Case(
        "ingest-bodies",
        "Ingest of other bodies. 5 MB and batches of 100 events use 4 connections.",
        {
            "200B": _ingest_size(200, 40_000),
            "1KB": _ingest_size(1000, 40_000),
            "25KB": _ingest_size(25_000, 10_000),
            "5MB": _ingest_size(5_000_000, 60, connections=4),
            **({"github": _ingest_from("hub", _github_deliveries, 15_000)} if _HAS_GITHUB else {}),
            "batches": _ingest_from(
                "batches", senders.batch_deliveries, 600, batch=senders.BATCH, connections=4
            ),
        },
        rounds=1,
    ),
    Case(
        "ingest-schemes",
        "Ingest of the same 1 KB body under each kind of signature.",
        {name: _ingest_from(name, senders.plain_deliveries, 20_000) for name in senders.SCHEMES},
        rounds=1,
    ),
    Case(
        "drain-bodies",
        "Draining other bodies. The GitHub payloads' handler parses them.",
        {
            "200B": _variant(40_000, make_events=partial(samples, size=200)),
            "25KB": _variant(10_000, make_events=partial(samples, size=25_000)),
            "5MB": _variant(80, make_events=partial(samples, size=5_000_000)),
            **(
                {"github": _variant(15_000, make_events=github_samples, handler="parsing")}
                if _HAS_GITHUB
                else {}
            ),
        },
        rounds=1,
    ),
    Case(
        "drain-shapes",
        "Draining other backlogs. Duplicates count as events; failures include a 2 s backoff.",
        {
            "all-distinct": _variant(40_000),
            "1000-entities": _variant(30_000, make_events=partial(samples, entities=1000)),
            "hot-entity": _variant(4000, make_events=partial(samples, entities=1)),
            "50%-duplicates": _variant(30_000, make_events=_half_duplicates),
            "10%-failures": _variant(30_000, handler="failing"),
            "quiet-bursts-of-10": _variant(
                20_000, make_events=_bursts_of_ten, handler="burst", quiet="250ms"
            ),
        },
        rounds=1,
    ),
    Case(
        "drain-handlers",
        "Draining with other handlers and stores. With 20 automations an event counts 20 times.",
        {
            "def": _variant(15_000, handler="blocking"),
            "step": _variant(10_000, handler="step"),
            "once": _variant(8000, handler="once"),
            "http": _variant(4000, handler="post"),
            "20-automations": _many_automations,
            "sqlite": _variant(30_000, sqlite=True),
        },
        rounds=1,
    ),
]
