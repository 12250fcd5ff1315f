"""CPU time over the measured part of a run, and profiles of it."""

import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tarry_ops.local.child import Child


class Meter:
    """Adds up every stretch for which it is entered."""

    def __init__(self, system):
        self._system = system
        self.cpu = Counter()
        self._services = set()
        self._backends = set()

    def __enter__(self):
        services = {name: psutil.Process(c.pid) for name, c in self._system.services.items()}
        backends = self._system.backend_processes()
        self._services |= services.keys()
        self._backends |= backends.keys()
        self._processes = services | backends
        run = self._system.run
        self._spies = [_Spy(run, *each) for each in services.items() if run.profile is not None]
        self.cpu.subtract(self._read())
        return self

    def __exit__(self, failure, *_):
        self.ended = time.time()
        if not failure:
            self.cpu.update(self._read())
        for spy in self._spies:
            spy.finish()

    @property
    def service_cpu(self):
        return sum(self.cpu[name] for name in self._services)

    @property
    def backend_cpu(self):
        return sum(self.cpu[name] for name in self._backends)

    def per_event(self, count):
        """Microseconds, by process and in sum."""
        seconds = {f"cpu_{name}": value for name, value in self.cpu.items()}
        seconds["cpu_services"] = self.service_cpu
        if self._backends:
            seconds["cpu_backends"] = self.backend_cpu
        return {name: value / count * 1e6 for name, value in seconds.items()}

    def _read(self):
        used = {name: _cpu_of_family(process) for name, process in self._processes.items()}
        return used | {"load": time.process_time()}


def _cpu_of_family(parent):
    """With its children, living or ended: PostgreSQL has one for each connection."""
    total = 0.0
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


class _Spy:
    """Records folded stacks, which speedscope and flamegraph.pl read."""

    def __init__(self, run, service, process):
        self._path = run.next_profile(service)
        command = [Path(sys.executable).with_name("py-spy"), "record", "--format=raw", "--threads"]
        command += [f"--pid={process.pid}", f"--output={self._path}", *run.profile]
        self._log = self._path.with_suffix(".log")
        self._log.unlink(missing_ok=True)
        self._path.unlink(missing_ok=True)
        self._child = Child.logging_to(self._log, command)

    def finish(self):
        self._child.stop(using=signal.SIGINT)
        if not self._path.exists():
            print(f"py-spy recorded nothing: {self._log.read_text()}")
            return
        self._log.unlink()
        own = Counter()
        for line in self._path.read_text().splitlines():
            stack, _, count = line.rpartition(" ")
            own[stack.rpartition(";")[2]] += int(count)
        print(f"\n{self._path}: {own.total()} samples")
        for place, count in own.most_common(20):
            print(f"  {count / own.total():6.1%}  {place}")
