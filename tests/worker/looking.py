"""Reads what a project's worker has left in the store and in Kafka."""

from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from sqlalchemy import select

from tarry.kafka.cluster import Cluster
from tarry.records import DeadLetter, event_id_of
from tarry_processors.store import tables
from tarry_processors.store.database import open_store
from tests.support.waiting import wait_until


def query(project, statement):
    with closing(open_store(project.settings)) as store, store.transaction() as connection:
        result = connection.execute(statement)
        return result.all() if result.returns_rows else None


def rows(project, automation):
    """The automation's rows, by event ID."""
    runs, automations = tables.runs, tables.automations
    own = select(automations.c.id).where(automations.c.name == automation).scalar_subquery()
    found = query(project, select(runs).where(runs.c.automation == own))
    return {event_id_of(row.key): row for row in found}


def wait_for_status(project, automation, events, status, timeout=30):
    def reached():
        found = rows(project, automation)
        return all(event.id in found and found[event.id].status == status for event in events)

    wait_until(reached, timeout, f"{automation} to have {len(events)} events {status}")


def records(project, topic, partitions=2):
    """Every record that the topic holds now."""
    settings = {"bootstrap.servers": project.bootstrap, "group.id": "looking"}
    consumer = Consumer(settings | {"enable.partition.eof": True, "fetch.wait.max.ms": 10})
    consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in range(partitions)])
    found, ended = [], set()
    with closing(consumer):
        while len(ended) < partitions:
            message = consumer.poll(30)
            assert message is not None
            if message.error():
                ended.add(message.partition())
            else:
                found.append(message)
    return found


def dead_letters(project, event_id=None):
    """The DLQ's unresolved letters: by key, or for one event by automation."""
    latest = {record.key(): record.value() for record in records(project, project.topics.dlq)}
    letters = {key: DeadLetter.decode(value) for key, value in latest.items() if value is not None}
    if event_id is None:
        return letters
    return {letter.automation: letter for letter in letters.values() if letter.id == event_id}


def wait_for_no_lag(project, automation, timeout=30):
    """As Kafka's own tools see it."""
    cluster, topics = Cluster(project.settings), project.topics

    def caught_up():
        committed = cluster.committed(topics.group(automation), topics.events, range(2))
        offsets = {partition: found.offset for partition, found in committed.items()}
        return offsets == cluster.end_offsets(topics.events, range(2))

    wait_until(caught_up, timeout, f"{automation} to have no lag")
