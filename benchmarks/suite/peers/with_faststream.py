"""FastStream publishes to the same broker, with the same partitions, acks and flushing."""

import os

import uvloop
from confluent_kafka.admin import NewTopic
from faststream.confluent import KafkaBroker

from benchmarks.suite.peers.tuning import TUNING
from benchmarks.suite.peers.web import serve_webhooks
from benchmarks.suite.tarry_system import OnKafka
from tarry.config import KafkaSettings


class FastStream(OnKafka):
    def prepare(self):
        super().prepare()
        name = self.topics.events
        topic = NewTopic(name, KafkaSettings().partitions, 1, config={"flush.messages": "1"})
        self.admin.create_topics([topic])[name].result()
        self.env |= {"BENCH_KAFKA": self.run.servers.kafka, "BENCH_TOPIC": name}

    def receive(self):
        return self.start_receiver("with_faststream")


async def _receive():
    topic = os.environ["BENCH_TOPIC"]
    broker = KafkaBroker(
        os.environ["BENCH_KAFKA"],
        acks="all",
        enable_idempotence=True,
        linger_ms=TUNING["BENCH_FASTSTREAM_LINGER_MS"],
        logger=None,
        apply_types=False,
    )
    await broker.connect()

    def keep(event_id, data, body):
        # The ID stands in for the UUID that FastStream would otherwise generate.
        key = data["data"]["order_id"].encode()
        return broker.publish(body, topic, key=key, correlation_id=event_id)

    await serve_webhooks(keep)


if __name__ == "__main__":
    uvloop.run(_receive())
