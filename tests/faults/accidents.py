"""A small pipeline to have accidents with."""

import uuid

from confluent_kafka.admin import NewTopic

from tarry.kafka.cluster import Cluster
from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import rows, wait_for_no_lag, wait_for_status

AUTOMATIONS = """
import asyncio
from pathlib import Path
from ledger import record
from tarry import RetryLater, automation

@automation(source="shop")
async def ship(event, ctx):
    asked, seen = event.data["data"], Path(f"{event.id}.seen")
    if "pay" in asked:
        await ctx.once("pay", lambda: record(paid=event.id))
    if not seen.exists():
        seen.touch()
        if "wait" in asked:
            raise RetryLater(asked["wait"])
        if "hang" in asked:
            await asyncio.sleep(50)
    record(event)
"""
PATIENCE = 90
REMEDY = "tarry setup --accept-loss"


def finish(project, *events):
    """Wait until the events have run, and Kafka's offsets show it."""
    wait_for_status(project, "ship", events, "processed", PATIENCE)
    wait_for_no_lag(project, "ship", PATIENCE)


def process(project, **fields):
    project.publish(event := shop_event(**fields))
    finish(project, event)
    return event


def park(project):
    """An event that stays in a retry topic while no delay processor runs, and one behind it."""
    entity = uuid.uuid4().hex
    events = shop_event(entity=entity, wait="5s"), shop_event(entity=entity)
    project.publish(*events)
    wait_for_status(project, "ship", events[:1], "waiting", PATIENCE)
    wait_for_no_lag(project, "ship", PATIENCE)
    assert rows(project, "ship")[events[1].id].stored
    return events


def runs(project, *events):
    """The IDs of these events, as often and in the order that they ran."""
    ids = {event.id for event in events}
    return [entry["id"] for entry in project.ledger() if entry.get("id") in ids]


def refusal(service):
    """What it said as it stopped by itself."""
    assert service.wait_exit(PATIENCE) == 1
    return service.output


def accept_loss(project, *options):
    """Returns what it printed, on one line."""
    return " ".join(project.run("setup", "--accept-loss", "--yes", *options).stdout.split())


def recreate(project, topic):
    """As an operator would by hand, with Kafka's defaults."""
    cluster = Cluster(project.settings)
    cluster.admin.delete_topics([topic])[topic].result()
    wait_until(lambda: cluster.describe(topic) is None, PATIENCE)
    cluster.admin.create_topics([NewTopic(topic, 2, 1)])[topic].result()
    wait_until(lambda: cluster.describe(topic), PATIENCE)
