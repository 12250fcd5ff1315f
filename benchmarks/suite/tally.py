"""How often each event's handler ran, and when, in memory that the processes share.

Marking costs the same few hundred nanoseconds in every contender, and no system call.
"""

import mmap
import os
import time
from pathlib import Path

VARIABLE = "BENCH_TALLY"
# A time and a count.
_SLOT = 9


def number_of(event_id):
    return int(event_id[-8:], 16)


class Tally:
    def __init__(self, path):
        with Path(path).open("r+b") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0))
        split = len(memory) // _SLOT * 8
        self.times = memory[:split].cast("d")
        self.runs = memory[split:]

    @classmethod
    def create(cls, path, size):
        path.unlink(missing_ok=True)
        path.write_bytes(bytes(size * _SLOT))
        return cls(path)

    @classmethod
    def of_service(cls):
        return cls(os.environ[VARIABLE])

    def mark(self, event_id):
        number = number_of(event_id)
        if not self.runs[number]:
            self.times[number] = time.time()
        self.runs[number] += 1

    def started(self):
        """The number of events whose handler has run."""
        return len(self.runs) - self.runs.tobytes().count(0)

    def first(self):
        return min(filter(None, self.times))
