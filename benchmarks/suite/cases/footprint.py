"""What Tarry costs when much is waiting, when its store is large, at rest, and to start."""

import statistics
import time

import psutil

from benchmarks.suite.case import Case, Target
from benchmarks.suite.cases import senders
from benchmarks.suite.cases.drain import drain_measured
from benchmarks.suite.load import flood
from benchmarks.suite.meter import Meter
from benchmarks.suite.system import System, verify
from benchmarks.suite.tarry_system import TARRY, Tarry, run_tarry
from benchmarks.suite.workload import samples
from tarry_ops.local.ports import free_port
from tests.support.services import is_ready

_BACKLOG = 60_000


def memory(run):
    """Events arrive in batches, which only makes the case shorter."""
    batches = run.scaled(100_000 / senders.BATCH)
    waiting = [{"handler": "nothing", "grace": "1h"}]
    with Tarry(run, waiting, {"shop": senders.BATCHES}) as system:
        system.up("ingest", "worker", "delay")
        sizes = []
        with Meter(system) as meter:
            for tenth in range(1, 11):
                requests = senders.signed(system, "shop", senders.batch_deliveries(batches))
                flood(system.port, requests, connections=4)
                if tenth in (1, 10):
                    count = tenth * batches * senders.BATCH
                    system.wait_parked(count)
                    sizes.append(_resident_megabytes(system))
        verify("Waiting events", system.waiting(), count)
    small, large = sizes
    return {
        "waiting": count,
        **{f"{name}_mb_at_a_tenth": size for name, size in small.items()},
        **{f"{name}_mb": size for name, size in large.items()},
        "largest_mb": max(large.values()),
        "growth": max(100 * (large[name] / small[name] - 1) for name in large),
        "cpu_worker": meter.cpu["worker"] / count * 1e6,
    }


def _resident_megabytes(system):
    """The highest reading in two seconds."""
    processes = {name: psutil.Process(child.pid) for name, child in system.services.items()}
    highest = dict.fromkeys(processes, 0.0)
    for _ in range(10):
        time.sleep(0.2)
        for name, process in processes.items():
            highest[name] = max(highest[name], process.memory_info().rss / 1e6)
    return highest


def _filled_store(run):
    """Copies of a real row, under random keys like those of the events to come."""
    system = run.enter_context(Tarry(run))
    drain_measured(system, samples(1))
    system.stop("worker")
    execute = system.connection.execute
    columns = [column.name for column in execute("SELECT * FROM tarry_runs").description]
    fresh = {"key": "'shop/' || md5(n::text)", "entity": "md5(n || 'e')"}
    selected = ", ".join(fresh.get(name, f'model."{name}"') for name in columns)
    name, definition = execute(
        "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint "
        "WHERE conrelid = 'tarry_runs'::regclass AND contype = 'p'"
    ).fetchone()
    # Building the index afterwards is far quicker. One that grew by random inserts is about 70%
    # full, so this one is built to that size.
    execute(f"ALTER TABLE tarry_runs DROP CONSTRAINT {name}")
    execute(
        f"INSERT INTO tarry_runs SELECT {selected} FROM tarry_runs AS model, "
        f"(SELECT generate_series(2, {run.scaled(10_000_000)}) AS n) AS numbers"
    )
    execute(f"ALTER TABLE tarry_runs ADD CONSTRAINT {name} {definition} WITH (fillfactor = 70)")
    execute(f"ALTER INDEX {name} RESET (fillfactor)")
    execute("VACUUM ANALYZE tarry_runs")
    return system


def _drain_store(system, run):
    rows = system.rows("processed")
    # Both stores then pay for a full image of each page that they first touch.
    system.connection.execute("CHECKPOINT")
    try:
        backlog = samples(run.scaled(_BACKLOG))
        figures = drain_measured(system, backlog, other_rows=rows - system.finished())
    finally:
        system.stop("worker")
    return figures | {"rows": rows}


def drain_full_store(run):
    return _drain_store(run.shared(_filled_store), run)


def drain_empty_store(run):
    with Tarry(run) as system:
        return _drain_store(system, run)


def idle(run):
    with Tarry(run, [{"handler": "nothing"}] * 20) as system:
        system.up("ingest", "worker", "delay")
        time.sleep(3)
        began = time.time()
        with Meter(system) as meter:
            time.sleep(max(10 * run.scale, 2))
    seconds = {f"idle_{name}": meter.cpu[name] for name in ("ingest", "worker", "delay")}
    seconds |= {"idle_services": meter.service_cpu, "idle_backends": meter.backend_cpu}
    return {name: 100 * used / (meter.ended - began) for name, used in seconds.items()}


def _used_project(run):
    system = run.enter_context(System(run))
    run_tarry(system, "init")
    _time_dev(system)
    return system


def _time_dev(system):
    port, began = free_port(), time.monotonic()
    system.start("dev", [TARRY, "dev", "--port", str(port)])
    try:
        system.wait(lambda: is_ready(port), what="tarry dev", every=0.1, patience=300)
        return time.monotonic() - began
    finally:
        system.stop("dev")


def start_dev(run):
    return {"seconds": _time_dev(run.shared(_used_project))}


def show_help(run):
    durations = []
    with System(run) as system:
        for _ in range(7):
            began = time.monotonic()
            run_tarry(system, "--help")
            durations.append(time.monotonic() - began)
    return {"seconds": statistics.median(durations)}


CASES = [
    Case(
        "memory",
        "Resident memory with 1,000,000 events waiting, and the most that a process has grown.",
        {"tarry": memory},
        (Target("largest_mb", "at most", 250), Target("growth", "at most", 10)),
        rounds=1,
    ),
    Case(
        "large-store",
        "Draining a backlog when the store has 10,000,000 rows, and when it has none.",
        {"full": drain_full_store, "empty": drain_empty_store},
        (Target("rate", "at least", 0.75, "empty", "full"),),
    ),
    Case(
        "idle",
        "Ingest, the delay processor and a worker with 20 automations, with nothing to do.",
        {"tarry": idle},
        (Target("idle_services", "at most", 5),),
        rounds=1,
    ),
    Case(
        "start-up",
        "`tarry dev` until it is ready, in a project where it has run before; `tarry --help`.",
        {"dev": start_dev, "help": show_help},
        (
            Target("seconds", "at most", 10, contender="dev"),
            Target("seconds", "at most", 0.3, contender="help"),
        ),
        rounds=1,
    ),
]
