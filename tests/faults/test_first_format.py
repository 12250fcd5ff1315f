"""Today's code opens the records and stores of the first version. first_format.py made them."""

import base64
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from tarry.event import Event
from tarry.records import DeadLetter, Envelope, Record, event_record
from tarry_processors.timers import Timer
from tests.faults.accidents import PATIENCE, accept_loss, finish, runs
from tests.faults.first_format import AUTOMATIONS, DIRECTORY, ENTITIES, example
from tests.worker.looking import wait_for_no_lag


def first_records(topic, namespace="tarry"):
    text = (DIRECTORY / "records.json").read_text().replace("NAMESPACE", namespace)
    return [
        Record(
            f"{namespace}.{found['topic']}",
            found["partition"],
            found["key"].encode(),
            base64.b64decode(found["value"]),
            [(name, value.encode()) for name, value in found["headers"].items()],
        )
        for found in json.loads(text)
        if found["topic"].startswith(topic)
    ]


def test_events_are_read_as_they_were_written_and_keep_their_partitions():
    found = {record.key.decode(): record for record in first_records("events")}

    for id, entity in ENTITIES.items():
        record = found[f"shop/{id}"]
        assert vars(Event.decode(record.value)) == vars(example(id))
        assert Envelope.read(record.key, dict(record.headers)) == Envelope(
            f"shop/{id}", "shop", "order.paid", entity, 1_700_000_001.5, 1_700_000_000
        )
        assert event_record(example(id), record.topic, 2)[:3] == record[:3]


def test_timers_and_dead_letters_are_read():
    [timer], [dead] = first_records("retry"), first_records("dlq")

    assert Timer.read(dict(timer.headers)).topic == "tarry.due.ship"
    letter = DeadLetter.decode(dead.value)
    assert (letter.automation, letter.id, letter.cause) == ("ship", "dead", "rejected")
    assert Event.decode(letter.record).data["data"]["note"] == "ü"


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_a_worker_takes_up_where_the_first_version_left_off(make_project, store):
    shop = make_project(AUTOMATIONS, store=store)
    dump = (DIRECTORY / f"store.{store}.sql").read_text().replace("NAMESPACE", shop.namespace)
    if store == "sqlite":
        with closing(sqlite3.connect(shop.directory / "store.db")) as connection:
            connection.executescript(dump)
    else:
        with psycopg.connect(shop.store_url) as connection:
            connection.execute(dump)
    shop.write("upgraded", "")
    shop.setup()
    shop.produce(*first_records("events", shop.namespace))
    accept_loss(shop)  # the topics have new IDs

    shop.start("delay", wait=False)
    shop.start("worker")
    wait_for_no_lag(shop, "ship", PATIENCE)
    shop.run("dlq", "redrive", "dead", "--yes")

    processed, dead, waiting, queued = map(example, ENTITIES)
    finish(shop, dead, waiting, queued)
    assert runs(shop, processed, waiting, queued) == ["waiting", "queued"]
    assert shop.ledger(id="dead")[0]["label"] == "label of dead"
    assert [entry["made"] for entry in shop.ledger() if "made" in entry] == ["queued"]
