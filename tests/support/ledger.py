"""Copied into each test project, where handlers use it: `from ledger import record`."""

import json
import os
import time
from pathlib import Path

PATH = Path(__file__).with_name("ledger.jsonl")


def record(event=None, **fields):
    """Append one line, which survives a kill -9 and never interleaves with another process's."""
    entry = {"at": time.time(), "pid": os.getpid()}
    if event is not None:
        entry |= {"id": event.id, "type": event.type, "entity": event.entity}
    with PATH.open("ab", buffering=0) as ledger:
        ledger.write(json.dumps(entry | fields).encode() + b"\n")
