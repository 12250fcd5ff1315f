"""Reads back what ingest wrote."""

from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition

from tarry.event import Event
from tarry.kafka.clients import new_consumer
from tarry.records import DeadLetter


def values_in(project, topic, partitions=2):
    tuning = {"enable.partition.eof": True, "fetch.wait.max.ms": 10}
    consumer = new_consumer(project.settings, "reader", tuning)
    try:
        consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(partitions)])
        values, unfinished = [], set(range(partitions))
        while unfinished:
            message = consumer.poll(30)
            if message.error() is None:
                values.append(message.value())
            else:
                assert message.error().code() == KafkaError._PARTITION_EOF
                unfinished.discard(message.partition())
        return values
    finally:
        consumer.close()


def kept(project, *ids):
    """The events in the log that have one of these IDs."""
    events = map(Event.decode, values_in(project, project.topics.events))
    return [event for event in events if event.id in ids]


def dead_letters(project):
    return [DeadLetter.decode(value) for value in values_in(project, project.topics.dlq)]
