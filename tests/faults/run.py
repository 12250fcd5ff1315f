"""One seeded run: traffic and faults, then quiet until the backlog is gone, then the check."""

import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import chain, groupby, islice

from tarry_ops.local.child import Child
from tests.faults import inspection, nemesis
from tests.faults.checker import Checker, Violation
from tests.faults.figures import Usage, resumptions
from tests.faults.history import History
from tests.faults.meddling import Operator
from tests.faults.rig import SIDES, START_TIMEOUT, Rig

_DRAIN_TIMEOUT = 240
_STALLED_AFTER = 120
_SHOWN = 5


@dataclass(frozen=True)
class Plan:
    """A run lasts until it has reached all of `events`, `faults` and `seconds`."""

    rate: int
    events: int = 0
    faults: int = 0
    seconds: float = 0
    # Globs of the faults to use, how many may strike together, and the calm between rounds.
    only: tuple[str, ...] = ("*",)
    together: tuple[int, ...] = (1, 2, 3, 4, 5)
    calm: float = 3.0
    # Faults to begin with, whatever `only` says.
    opening: tuple[str, ...] = ()
    operate_every: float = 8.0
    must_stay_flat: bool = False


def run(plan, seed, directory, say=print):
    """Returns the run's figures, with its violations."""
    history = History()
    with Rig(directory) as rig:
        started, usage, operator = time.time(), Usage(rig), Operator(rig, history, seed)
        ports = [str(rig.services[f"ingest-{side}"].port) for side in SIDES]
        command = [sys.executable, "-P", "-m", "tests.faults.sender", str(seed), str(plan.rate)]
        sender = Child.logging_to(
            directory / "sender.log", command + ports, cwd=directory, env=rig.workspace.env
        )
        over = threading.Event()
        with ThreadPoolExecutor() as threads:
            chores = [
                threads.submit(_repeat, usage.sample, 10, over),
                threads.submit(_repeat, operator.meddle, plan.operate_every, over),
            ]
            try:
                _strike(plan, seed, rig, history, sender, say)
                if sender.stop(_DRAIN_TIMEOUT):
                    history.exits.append("the sender")
            finally:
                over.set()
                sender.kill()
        for chore in chores:
            chore.result()
        stopped = time.time()
        _drain(rig, history, operator)
        drained = time.time()
        operator.close()
        inspection.complete(history, rig)
        compacted = inspection.is_compacted(rig)
    checker = Checker(history)
    violations = checker.violations()
    if plan.must_stay_flat:
        violations += [Violation("growth", detail) for detail in usage.growth()]
    return {
        "seed": seed,
        "seconds": round(stopped - started),
        "drain_seconds": round(drained - stopped),
        "events": len(history.sent),
        "sent_again": sum(sent.copies > 1 for sent in history.sent.values()),
        "faults": Counter(fault.name for fault in history.faults),
        "operations": operator.counts,
        "calls": len(history.calls),
        "transactions": len(history.bookings),
        "dead": Counter(history.dead.values()),
        "compacted": compacted,
        "edges": checker.edges,
        "resumed_after": resumptions(history, rig.settings.kafka.partitions),
        "usage": usage.levels() if plan.must_stay_flat else {},
        "violations": Counter(violation.kind for violation in violations),
        "examples": [
            ": ".join(violation)
            for _, alike in groupby(violations, lambda violation: violation.kind)
            for violation in islice(alike, _SHOWN)
        ],
    }


def _strike(plan, seed, rig, history, sender, say):
    def wanted(name):
        return any(fnmatch(name, pattern) for pattern in plan.only)

    inspection.eventually(lambda: inspection.acknowledged(rig), START_TIMEOUT)
    started = time.monotonic()
    opening = [next(nemesis.rounds(seed, name.__eq__, (1,))) for name in plan.opening]
    for blows in chain(opening, nemesis.rounds(seed, wanted, plan.together)):
        time.sleep(plan.calm)
        events, elapsed = inspection.acknowledged(rig), time.monotonic() - started
        reached = events >= plan.events and len(history.faults) >= plan.faults
        if not sender.running or (reached and elapsed >= plan.seconds):
            return
        names = ", ".join(f"{blow.name} ({blow.parts[0]}, {blow.seconds} s)" for _, blow in blows)
        say(f"{time.strftime('%T')} {events} events, {len(history.faults)} faults; now {names}")
        history.faults += nemesis.strike(rig, blows)
        _revive(rig, history)
        for service in rig.services.values():
            inspection.eventually(service.ready, 20)


def _revive(rig, history):
    for name, service in rig.services.items():
        if not service.running:
            history.exits.append(name)
            service.start(wait=False)


def _drain(rig, history, operator):
    """Nothing is restarted here. The last redrive cures what was rejected only for a while."""
    ledger, written = rig.workspace.directory / "ledger.txt", -1
    # A backlog may take any time to drain, as long as handlers keep finishing.
    while written < (written := ledger.stat().st_size):
        if inspection.eventually(lambda: not inspection.backlog(rig), _STALLED_AFTER):
            inspection.eventually(operator.redrive_curable, START_TIMEOUT)
            break
    history.backlog = inspection.backlog(rig)
    _revive(rig, history)


def _repeat(chore, every, over):
    while not over.wait(every):
        chore()
