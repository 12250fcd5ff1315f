"""The automations under test. They write to files and tables that Tarry knows nothing of."""

import asyncio
import os
import time
from pathlib import Path

from sqlalchemy import create_engine, text

from tarry import Reject, automation
from tests.faults import workload

_WORKER = os.environ.get("FAULTS_SERVICE")
_CALLS = Path("calls.txt")
_CURED_AFTER = 2.0
_ledger = os.open("ledger.txt", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_own_database = create_engine(os.environ["FAULTS_DATABASE"], pool_pre_ping=True)


def _true_time():
    return time.time_ns() / 1e9  # a skewed clock changes only time.time


def _write(name, what, event, note="-"):
    line = f"{name} {what} {event.id} {_true_time():.4f} {_WORKER} {note}\n"
    os.write(_ledger, line.encode())


async def _book(name, event, ctx):
    """A transaction. The table has no unique key, so a repeat would show."""
    values = {"name": name, "id": event.id, "key": ctx.idempotency_key}

    def insert(connection):
        connection.execute(text("INSERT INTO bookings VALUES (:name, :id, :key)"), values)

    db = _own_database if workload.uses_own_database(event.id) else None
    await ctx.transaction("book", insert, db=db)


async def _call(event_id):
    with _CALLS.open("ab", buffering=0) as calls:
        calls.write(f"{event_id}\n".encode())
    await asyncio.sleep(0.05)
    return True


async def _was_called(event_id):
    return event_id in _CALLS.read_text().split() or None


@automation(source="shop", types=["live", "poisonous"])
async def live(event):
    _write("live", "done", event)


@automation(source="shop", types="grace", grace=f"{workload.GRACE}s")
def grace(event):
    _write("grace", "done", event)


@automation(source="shop", types="quiet", quiet=f"{workload.QUIET}s", max_wait=None)
async def quiet(event, ctx):
    for member in ctx.burst:
        _write("quiet", "done", member, event.id)


@automation(source="shop", types="flaky", backoff=f"{workload.BACKOFF}s", timeout="30s")
async def flaky(event, ctx):
    _write("flaky", "try", event, ctx.attempt)
    await _book("flaky", event, ctx)
    recover = _was_called if workload.can_recover(event.id) else None
    await ctx.once("call", _call, event.id, recover=recover)
    if ctx.attempt <= workload.failures_of(event.id):
        raise ValueError("not this time")
    _write("flaky", "done", event)


@automation(source="shop", types="poisonous", attempts=6, backoff="300ms")
async def poisonous(event, ctx):
    _write("poisonous", "try", event, ctx.attempt)
    match workload.ailment_of(event.id):
        case "rejected":
            raise Reject("poison")
        case "failing":
            raise ValueError("poison")
        case "curable":
            await _book("poisonous", event, ctx)
            if _true_time() < await ctx.step("first seen", _true_time) + _CURED_AFTER:
                raise Reject("not cured yet")
    _write("poisonous", "done", event)


@automation(source="shop", types="audit")
async def audit(event, ctx):
    """The one that forced replays run again."""
    _write("audit", "done", event, ctx.idempotency_key)
