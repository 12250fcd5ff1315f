"""The faults, and the seeded order in which they strike.

A fault is a context manager: entering it does the damage and leaving it repairs it.
"""

import signal
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from random import Random
from typing import NamedTuple

import psutil

from tarry.errors import TarryError
from tests.faults.history import Fault
from tests.faults.network import CUTS
from tests.faults.rig import KINDS, SIDES, START_TIMEOUT

# Longer than a consumer's session (8 s) and a lease (3 s) together.
_PAST_THE_SESSION = (13, 16)
_BRIEFLY = (1, 6)
_SKEWS = (-30, -4, 4, 30)


class Blow(NamedTuple):
    name: str
    # Blows at the same part never overlap. Each part is "brokers", "store", a link or a service.
    parts: tuple[str, ...]
    strike: Callable
    seconds: float
    skew: float = 0.0


@contextmanager
def _killed(name, rig):
    rig.services[name].kill()
    yield
    rig.services[name].start(wait=False)


@contextmanager
def _frozen(name, rig):
    rig.services[name].freeze()
    yield
    rig.services[name].thaw()


@contextmanager
def _rolled(kind, rig):
    for side in SIDES:
        service = rig.services[f"{kind}-{side}"]
        service.stop(timeout=35)
        service.start(wait=False)
        with suppress(AssertionError):  # another fault may keep it from being ready
            service.wait_ready(10)
    yield


@contextmanager
def _scaled(kind, side, rig):
    extra = rig.start(kind, side, f"{kind}-extra")
    yield
    extra.stop(timeout=35)


@contextmanager
def _skewed(name, ahead, rig):
    rig.set_clock(name, ahead)
    yield
    rig.set_clock(name, 0)


@contextmanager
def _cut(to, sides, how, rig):
    for side in sides:
        rig.links[to, side].set_cut(how)
    yield
    for side in sides:
        rig.links[to, side].set_cut(None)


@contextmanager
def _out_of_quota(pid):
    """From now on every write to a file fails, as on a full disk. The machine's stays free."""

    def limit(size):
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            # As its owner: under root, the tests start PostgreSQL as another user.
            owner = {"user": parent.uids().real, "group": parent.gids().real}
            for process in (parent, *parent.children(recursive=True)):
                command = ["prlimit", f"--pid={process.pid}", f"--fsize={size}:"]
                failed = subprocess.run(command, capture_output=True, **owner).stderr
                assert not (failed and process.is_running()), failed

    limit(0)
    yield
    limit("unlimited")


def _service_disk_full(name, rig):
    return _out_of_quota(rig.services[name].pid)


def _leader(rig, partition):
    topic = rig.cluster.topics.events
    while True:
        with suppress(TarryError), rig.cluster.asking("find a leader"):
            found = rig.cluster.admin.list_topics(topic, timeout=10).topics[topic].partitions
            if partition in found and found[partition].leader > 0:
                return rig.kafka.nodes[found[partition].leader - 1]
        time.sleep(0.5)


@contextmanager
def _leader_killed(partition, rig):
    _leader(rig, partition).kill()
    yield
    rig.start_brokers()


@contextmanager
def _leader_frozen(partition, rig):
    child = _leader(rig, partition).child
    child.signal_group(signal.SIGSTOP)
    yield
    child.signal_group(signal.SIGCONT)


@contextmanager
def _leader_disk_full(partition, rig):
    node = _leader(rig, partition)
    with _out_of_quota(node.child.pid):
        yield
    node.kill()  # Kafka gives up a disk that has failed once
    rig.start_brokers()


@contextmanager
def _brokers_killed(rig):
    rig.kafka.kill()
    yield
    rig.start_brokers()


@contextmanager
def _store_down(how, rig):
    getattr(rig.postgres, how)()
    yield
    rig.postgres.start()


@contextmanager
def _store_disk_full(rig):
    with _out_of_quota(rig.postgres.child.pid):
        yield
    rig.postgres.kill()
    rig.postgres.start()


def deck(random):
    """One blow of each kind, with its victim and its length drawn."""
    blows = []

    def add(name, parts, seconds, strike, *arguments, skew=0.0):
        length = round(random.uniform(*seconds), 1)
        blows.append(Blow(name, tuple(parts), partial(strike, *arguments), length, skew))

    def one(kind):
        return f"{kind}-{random.choice(SIDES)}"

    for kind in KINDS:
        add(f"kill {kind}", [name := one(kind)], (0, 6), _killed, name)
        add(f"freeze {kind}", [name := one(kind)], _PAST_THE_SESSION, _frozen, name)
        add(f"roll {kind}", [f"{kind}-{side}" for side in SIDES], (0, 0), _rolled, kind)
        add(f"fill {kind} disk", [name := one(kind)], (2, 4), _service_disk_full, name)
        ahead = random.choice(_SKEWS)
        add(f"skew {kind}", [name := one(kind)], (8, 12), _skewed, name, ahead, skew=ahead)
    for kind in ("delay", "worker"):
        add(f"scale {kind}", [f"{kind}-extra"], (10, 14), _scaled, kind, random.choice(SIDES))
    for to in ("kafka", "store"):
        for how in CUTS:
            side = random.choice(SIDES)
            add(f"{how} {to} link", [f"{to}-{side}"], (4, 14), _cut, to, [side], how)
    add("kill leader", ["brokers"], _BRIEFLY, _leader_killed, random.randrange(4))
    add("freeze leader", ["brokers"], (7, 12), _leader_frozen, random.randrange(4))
    add("fill leader disk", ["brokers"], (3, 6), _leader_disk_full, random.randrange(4))
    add("kill all brokers", ["brokers"], _BRIEFLY, _brokers_killed)
    add("restart store", ["store"], _BRIEFLY, _store_down, "stop")
    add("crash store", ["store"], _BRIEFLY, _store_down, "kill")
    add("fill store disk", ["store"], (3, 6), _store_disk_full)
    both = [f"store-{side}" for side in SIDES]
    add("lose store for a minute", both, (60, 60), _cut, "store", SIDES, random.choice(CUTS))
    random.shuffle(blows)
    return blows


def rounds(seed, wanted, sizes):
    """Endless sets of blows that strike together. Each kind comes once before any comes again."""
    random, pile = Random(seed), []
    while True:
        pile = pile or [blow for blow in deck(random) if wanted(blow.name)]
        chosen, size = [], random.choice(sizes)
        for blow in list(pile):
            if len(chosen) < size and not any({*blow.parts} & {*c.parts} for c in chosen):
                chosen.append(blow)
                pile.remove(blow)
        yield [(round(random.uniform(0, 3), 1), blow) for blow in chosen]


def strike(rig, blows):
    """Run one round to its end, and return its faults."""

    def run(delay, blow):
        time.sleep(delay)
        start = time.time()
        with blow.strike(rig):
            time.sleep(blow.seconds)
        return Fault(blow.name, blow.parts, start, time.time(), blow.skew)

    with ThreadPoolExecutor(len(blows)) as threads:
        running = [threads.submit(run, delay, blow) for delay, blow in blows]
        return [fault.result(timeout=2 * START_TIMEOUT) for fault in running]
