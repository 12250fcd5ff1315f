"""The `tarry` command, made to die by SIGKILL at the boundary that an event's ID names.

Each boundary kills once. The hooks wrap the store's transaction and the write to Kafka.
"""

import os
import signal
from pathlib import Path

from tarry.records import Record
from tarry_processors.store.exchange import Exchange


def has_crashed(boundary):
    return Path(f"{boundary}.crashed").exists()


def reach(boundary, key):
    if key.rpartition("/")[2] == boundary and not has_crashed(boundary):
        Path(f"{boundary}.crashed").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def _hook_store():
    run, offsets = Exchange.run, {}

    def written(request):
        for commit in request.commits:
            for row in commit.writes.rows:
                offsets[row.key] = row.partition, row.log_offset
                yield f"{row.status}-row", row.key
            yield from (("stored-body", key) for key, body in commit.writes.bodies.items() if body)
            yield from ((f"{s.state}-step", key) for (key, _), s in commit.writes.steps.items())
            for key, (partition, offset) in list(offsets.items()):
                if partition == commit.lease.partition and offset < commit.lease.log_offset:
                    yield "offset-move", key

    def run_between_boundaries(self, request):
        changes = list(written(request))
        for what, key in changes:
            reach(f"before-{what}", key)
        reply = run(self, request)
        for what, key in changes:
            reach(f"after-{what}", key)
        return reply

    Exchange.run = run_between_boundaries


def _hook_kafka():
    produce = Record.produce

    def produce_between_boundaries(self, producer, report):
        what, key = f"write-to-{self.topic.split('.')[1]}", (self.key or b"").decode()

        def acknowledged(error, message):
            if error is None:
                reach(f"after-{what}", key)
            report(error, message)

        reach(f"before-{what}", key)
        return produce(self, producer, acknowledged)

    Record.produce = produce_between_boundaries


if __name__ == "__main__":
    from tarry_ops.cli import main

    _hook_store()
    _hook_kafka()
    main()
