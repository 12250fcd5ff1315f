"""Takes one event through a crash at one boundary, and checks what it leaves behind."""

import signal
import sys
import uuid

import psycopg

from tests.faults.accidents import PATIENCE, finish, runs
from tests.faults.rig import python_path
from tests.support.project import shop_event

AUTOMATIONS = """
from pathlib import Path
from sqlalchemy import text
from ledger import record
from tarry import Reject, RetryLater, automation
from tests.faults.crashes import has_crashed, reach

@automation(source="shop", timeout="5s", backoff="100ms")
async def ship(event, ctx):
    asked = event.data["data"]
    if "wait_for" in asked and not has_crashed(asked["wait_for"]):
        record(waits=event.id)
        raise RetryLater("3s")

    def book(connection):
        connection.execute(text("INSERT INTO bookings VALUES (:id)"), {"id": event.id})
        reach("inside-transaction", event.id)

    def call():
        with open(f"{event.id}.calls", "a") as calls:
            calls.write("x")
        return True

    await ctx.transaction("book", book)
    reach("after-transaction", event.id)
    await ctx.once("call", call, recover=lambda: Path(f"{event.id}.calls").exists() or None)
    if "reject" in asked:
        raise Reject("poison")
    if "fail" in asked and ctx.attempt == 1:
        raise ValueError("not this time")
    record(event)
"""


def start(project, *services):
    project.tarry = [sys.executable, "-P", "-m", "tests.faults.crashes"]
    project.env["PYTHONPATH"] = python_path()
    with psycopg.connect(project.store_url, autocommit=True) as connection:
        connection.execute("CREATE TABLE bookings (id text)")
    project.running = dict(zip(services, project.up(*services), strict=True))
    return project


def crash(project, service, *events):
    """Publish the events, and start the service again once it has died."""
    project.publish(*events)
    revive(project, service)


def revive(project, service):
    assert project.running[service].wait_exit(PATIENCE) == -signal.SIGKILL
    project.running[service].start(wait=False)


def pair(boundary, **data):
    """The event that names the boundary, and one behind it."""
    first = shop_event(boundary, entity=uuid.uuid4().hex, **data)
    return first, shop_event(entity=first.entity)


def assert_ran(project, *events):
    """In this order, and with each effect once."""
    finish(project, *events)
    assert runs(project, *events) == [event.id for event in events]
    assert_effects_once(project, *events)


def assert_effects_once(project, *events):
    with psycopg.connect(project.store_url) as connection:
        bookings = [id for (id,) in connection.execute("SELECT id FROM bookings")]
    for event in events:
        assert bookings.count(event.id) == 1
        assert (project.directory / f"{event.id}.calls").read_text() == "x"
