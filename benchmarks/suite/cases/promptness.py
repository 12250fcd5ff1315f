"""How soon after it may start a handler does."""

import time
from functools import partial

from benchmarks.suite.case import Case, Target
from benchmarks.suite.cases.contenders import PgQueuer
from benchmarks.suite.figures import milliseconds
from benchmarks.suite.load import flood, pace, steady
from benchmarks.suite.meter import Meter
from benchmarks.suite.tarry_system import Tarry
from benchmarks.suite.workload import requests_for, sample, samples

# In seconds: timed in memory, one bucket each, and two hops.
_WAITS = (1, 3, 5, 8, 10)
_WARM = 20


def _tarry_with_waits(run):
    graces = [{"handler": "nothing", "types": f"wait.{s}", "grace": f"{s}s"} for s in _WAITS]
    return Tarry(run, graces)


def _warmed_up(system, count, *services, type="order.paid"):
    """Start everything, and pass the first events through. Returns the port."""
    system.expect(_WARM + count)
    if isinstance(system, Tarry):
        system.up("ingest", "worker", *services)
        port = system.port
    else:
        system.work()
        port = system.receive()
    flood(port, requests_for(samples(_WARM, type=type)), connections=4)
    system.wait_finished(_WARM, started=_WARM)
    return port


def _starts_after(moments, starts):
    return [start - moment for start, moment in zip(starts, moments, strict=True)]


def lateness(kind, run, rate=1000):
    count = run.scaled(10 * rate)
    with kind(run) as system:
        port = _warmed_up(system, count, "delay", type="wait.1")
        schedule = steady(count, rate, lead=0.5 + count / 20_000)
        waits = [_WAITS[n % len(_WAITS)] for n in range(count)]
        # Each is created a moment before it is sent. A time in the future would not count.
        events = [
            sample(_WARM + n, type=f"wait.{waits[n]}", created=schedule[n] - 0.001)
            for n in range(count)
        ]
        requests = requests_for(events)
        with Meter(system) as meter:
            pace(port, requests, schedule)
            system.wait_finished(_WARM + count)
        system.verify_finished(_WARM + count)
        due = [event.created + wait for event, wait in zip(events, waits, strict=True)]
        late = _starts_after(due, system.tally.times[_WARM:])
    early = {"early": sum(seconds < 0 for seconds in late)}
    return early | milliseconds("late", late) | meter.per_event(count)


def ack_to_start(kind, run, rate=50):
    count = run.scaled(8 * rate)
    with kind(run) as system:
        port = _warmed_up(system, count)
        requests = requests_for([sample(_WARM + n) for n in range(count)])
        with Meter(system) as meter:
            sent = pace(port, requests, steady(count, rate), connections=4)
            system.wait_finished(_WARM + count)
        system.verify_finished(_WARM + count)
        starts = system.tally.times[_WARM:]
    return (
        milliseconds("start", _starts_after(sent.acked, starts))
        | milliseconds("request_to_start", _starts_after(sent.left, starts))
        | meter.per_event(count)
    )


def slow_beside_fast(run):
    """The slow events arrive within a second, and the fast ones at 100 a second for 12 s."""
    slow, fast = run.scaled(10_000), 1200
    automations = [
        {"handler": "slow", "types": "slow", "concurrency": 10_000},
        {"handler": "nothing", "types": "fast"},
    ]
    with Tarry(run, automations) as system:
        port = _warmed_up(system, slow + fast, type="fast")
        offsets = [(n / slow, "slow") for n in range(slow)]
        offsets = sorted(offsets + [(n / 100, "fast") for n in range(fast)])
        kinds = [kind for _, kind in offsets]
        requests = requests_for([sample(_WARM + n, type=kind) for n, kind in enumerate(kinds)])
        with Meter(system) as meter:
            begin = time.time() + 0.3
            sent = pace(port, requests, [begin + offset for offset, _ in offsets])
            system.wait_finished(_WARM + slow + fast)
        system.verify_finished(_WARM + slow + fast)
        delays = _starts_after(sent.acked, system.tally.times[_WARM:])
    prompt = [delay for delay, kind in zip(delays, kinds, strict=True) if kind == "fast"]
    # From the first request until the last completion is durable.
    seconds = {"seconds": meter.ended - begin}
    return seconds | milliseconds("start", prompt) | meter.per_event(slow + fast)


CASES = [
    Case(
        "lateness",
        "How late handlers start, at 1,000 events/s with waits of 1, 3, 5, 8 and 10 s.",
        {"tarry": partial(lateness, _tarry_with_waits), "pgqueuer": partial(lateness, PgQueuer)},
        (Target("early", "at most", 0), Target("late_p99", "at most", 100)),
        rounds=1,
    ),
    Case(
        "ack-to-start",
        "From the acknowledgement to the handler's start, at 50 events/s.",
        {"tarry": partial(ack_to_start, Tarry), "pgqueuer": partial(ack_to_start, PgQueuer)},
        (Target("start_p99", "at most", 25),),
        rounds=1,
    ),
    Case(
        "slow-handlers",
        "10,000 handlers of 11 s in one worker. Ack to start is a fast automation's, meanwhile.",
        {"tarry": slow_beside_fast},
        (Target("seconds", "at most", 15), Target("start_p99")),
        rounds=1,
    ),
]
