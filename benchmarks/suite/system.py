"""One contender's processes and data, for one run."""

import os
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import psutil
import psycopg

from benchmarks.suite import tally
from tarry_ops.local.child import Child
from tarry_ops.local.ports import free_port, is_free

ROOT = Path(__file__).parents[2]


class Miscount(Exception):
    """The work was not done, or not done exactly once, so its speed means nothing."""


def verify(what, found, expected):
    if found != expected:
        raise Miscount(f"{what}: found {found}, expected {expected}.")


class System(ExitStack):
    """Leaving it ends its processes and deletes its data.

    A subclass has whichever of these its cases need:

    - `receive()` starts the HTTP service and returns its port; `kept()` counts what that stored.
    - `fill(events)` makes a backlog; `work()` starts one worker.
    - `finished()` counts the events whose completion is durable.
    - `wait_parked(count)` returns when that many wait durably; `waiting()` counts them;
      `release()` starts whatever runs them once they are due.
    """

    # The shared servers that it uses.
    backends = ()

    def __init__(self, run):
        super().__init__()
        self.run = run
        self.directory = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="tarry-bench-"))
        )
        self.services = {}
        # Servers of its own, whose CPU counts as a backend's.
        self.helpers = {}
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("TARRY_")}
        self.env |= {"PYTHONPATH": str(ROOT), tally.VARIABLE: str(self.directory / "tally")}
        self.expect(1)

    def __enter__(self):
        try:
            self.prepare()
        except BaseException:
            self.close()
            raise
        return self

    def prepare(self):
        """Create tables and topics."""

    def expect(self, count):
        """Begin a tally of this many events, for the services that start after this."""
        self.tally = tally.Tally.create(self.directory / "tally", count)

    @cached_property
    def database(self):
        """The URL of a new PostgreSQL database."""
        postgres = self.run.servers.postgres
        url = self.env["BENCH_DATABASE"] = postgres.database()
        self.callback(postgres.drop, url)
        return url

    @cached_property
    def connection(self):
        return self.enter_context(psycopg.connect(self.database, autocommit=True))

    def ask(self, query):
        return int(self.connection.execute(query).fetchone()[0] or 0)

    def refresh_statistics(self):
        """What autovacuum would have done for a queue table that had filled more slowly."""
        self.connection.execute("VACUUM ANALYZE")

    def start(self, name, command, *, helper=False, **env):
        log = self.directory / f"{name}.log"
        child = Child.logging_to(log, command, cwd=self.directory, env=self.env | env)
        self.callback(child.kill)
        (self.helpers if helper else self.services)[name] = child
        return child

    def start_peer(self, name, module, *arguments, **options):
        command = [sys.executable, "-m", f"benchmarks.suite.peers.{module}", *arguments]
        self.start(name, command, **options)

    def start_receiver(self, module, name="ingest", **options):
        port = free_port()
        self.start_peer(name, module, "receive", BENCH_PORT=str(port), **options)
        self.wait(lambda: not is_free(port), what=f"{module} to listen")
        return port

    def stop(self, name):
        if child := self.services.pop(name, None):
            child.stop()

    def wait(self, progress, goal=1, *, what, every=0.01, patience=60.0):
        """Poll until `progress()` reaches the goal. Fails if it stalls or a process ends."""
        last, moved_at = None, 0.0
        while (reached := progress()) < goal:
            if reached != last:
                last, moved_at = reached, time.monotonic()
            if time.monotonic() - moved_at > patience:
                logs = "".join(map(self._log_end, self.services))
                raise Miscount(f"Stuck at {reached:d} of {goal}, waiting for {what}.{logs}")
            for name, child in (self.services | self.helpers).items():
                if not child.running:
                    raise Miscount(f"{name} ended, waiting for {what}.{self._log_end(name)}")
            time.sleep(every)

    def wait_finished(self, total, started=None):
        # The backend is left in peace until the handlers have run.
        self.wait(self.tally.started, started or len(self.tally.runs), what="handlers", every=0.02)
        self.wait(self.finished, total, what="completions to be durable")

    def verify_finished(self, total, runs=None):
        """`runs` has the expected number of handler calls for each event. The default is one."""
        runs = runs or bytes([1]) * len(self.tally.runs)
        wrong = sum(found != wanted for found, wanted in zip(self.tally.runs, runs, strict=True))
        verify("Events whose handler ran too often or too seldom", wrong, 0)
        verify("Durable completions", self.finished(), total)

    def backend_processes(self):
        shared = self.run.servers.processes
        own = {name: psutil.Process(child.pid) for name, child in self.helpers.items()}
        return {name: shared[name] for name in self.backends if name in shared} | own

    def _log_end(self, name):
        text = (self.directory / f"{name}.log").read_text(errors="replace")
        return f"\n--- {name}\n{text[-1500:]}"
