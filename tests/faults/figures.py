"""What a run measures besides the promises."""

from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from statistics import median

import psutil

from tarry.records import partition_of
from tests.faults.workload import entity_of

# How much each may grow from the second quarter of a run to the last, and still count as flat.
_ALLOWED = {"memory MiB": 10, "descriptors": 10, "threads": 10}


class Usage:
    def __init__(self, rig):
        self._rig = rig
        self.samples = defaultdict(list)

    def sample(self):
        for name, service in self._rig.services.items():
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(service.pid)
                values = process.memory_info().rss / 2**20, process.num_fds(), process.num_threads()
                for what, value in zip(_ALLOWED, values, strict=True):
                    self.samples[name, what].append(value)

    def levels(self):
        """The median of each quarter of the run."""
        return {" ".join(key): _quarters(values) for key, values in self.samples.items()}

    def growth(self):
        for (name, what), values in self.samples.items():
            _, warm, _, last = _quarters(values)
            if last - warm > _ALLOWED[what]:
                yield f"{name} grew from {warm} to {last} {what}"


def resumptions(history, partitions):
    """For each worker killed with no other fault near, the longest pause in any partition."""
    alone = [
        fault
        for fault in history.faults
        if fault.name == "kill worker"
        and all(
            f is fault or f.end < fault.start - 10 or f.start > fault.start + 15
            for f in history.faults
        )
    ]
    pauses = []
    for fault in alone:
        times = {partition: [fault.start] for partition in range(partitions)}
        for entry in history.ledger:
            if fault.start < entry.at < fault.start + 60 and entry.automation == "live":
                times[partition_of("shop", entity_of(entry.id), partitions)].append(entry.at)
        ends = [
            max(
                (b - fault.start for a, b in pairwise(ran) if b - a > 2 and a < fault.start + 2),
                default=0,
            )
            if len(ran) > 1
            else 60
            for ran in times.values()
        ]
        pauses.append(round(max(ends), 1))
    return pauses


def _quarters(values):
    size = len(values) / 4
    return [round(median(values[int(n * size) : int((n + 1) * size)]), 1) for n in range(4)]
