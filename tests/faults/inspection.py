"""Reads the state of the rig's store and topics."""

import time
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from sqlalchemy import make_url

from tarry.kafka.clients import new_consumer
from tarry.kafka.cluster import KafkaUnavailable
from tarry.records import event_id_of
from tests.faults.workload import SHARES
from tests.support.project import SECRET
from tests.worker.looking import dead_letters

_UNDONE = {
    "open rows": "tarry_runs WHERE line IS NOT NULL",
    "orders": "tarry_orders",
    "replays": "tarry_replays",
    "unpublished letters": "tarry_letters",
}


def eventually(condition, timeout):
    """Whether it came true in time."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


def acknowledged(rig):
    """A lower bound: redeliveries are in the file too."""
    path = rig.directory / "sent.txt"
    return int(path.read_bytes().count(b" 200 ") / 1.06) if path.exists() else 0


def backlog(rig):
    """What is undone. Lag is counted as Kafka's own tools would, and before the rows it leaves."""
    cluster, partitions = rig.cluster, range(rig.settings.kafka.partitions)
    topics, found = cluster.topics, {}
    try:
        ends = cluster.end_offsets(topics.events, partitions)
        for name in SHARES:
            committed = cluster.committed(topics.group(name), topics.events, partitions)
            done = sum(entry.offset for entry in committed.values())
            found[f"lag of {name}"] = sum(ends.values()) - done
    except KafkaUnavailable:
        found["unanswered questions to Kafka"] = 1
    for what, rows in _UNDONE.items():
        [(found[what],)] = rig.query(f"SELECT count(*) FROM {rows}")
    return {what: count for what, count in found.items() if count}


def rows(rig, status):
    """The cause of each row with this status, by automation and event."""
    found = rig.query(
        "SELECT name, key, cause FROM tarry_runs JOIN tarry_automations ON automation = id "
        f"WHERE status = '{status}'"
    )
    return {(name, event_id_of(key)): cause for name, key, cause in found}


def complete(history, rig):
    history.read_files(rig.directory)
    for url in (rig.store_url, rig.own_database_url):
        history.bookings += rig.query("SELECT automation, id FROM bookings", url)
    history.dead = rows(rig, "dead")
    project = SimpleNamespace(bootstrap=rig.kafka.bootstrap, topics=rig.cluster.topics)
    history.letters = {(found.automation, found.id) for found in dead_letters(project).values()}
    history.secrets = [SECRET.removeprefix("whsec_"), make_url(rig.store_url).password]
    for service in rig.workspace.services:
        history.logs[service.log_path.name] = service.output
        for entry in service.logged("lease lost"):
            at = datetime.fromisoformat(entry["timestamp"]).timestamp()
            history.lost_leases.append((service.name, at))


def is_compacted(rig):
    """Whether compaction has left a gap near the start of the log."""
    with closing(new_consumer(rig.settings, "looking")) as consumer:
        consumer.assign([TopicPartition(rig.cluster.topics.events, 0, OFFSET_BEGINNING)])
        offsets = [message.offset() for message in consumer.consume(2000, 5)]
    return offsets != list(range(len(offsets)))
