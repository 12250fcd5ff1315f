"""The Kafka and PostgreSQL that a test run shares.

Each is the running server named in the environment, a container where a Docker engine answers,
or else a local process. To keep a pair between runs, leave `python -m tests.support.servers`
running and export the variables it prints.
"""

import functools
import os
import signal
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tarry_ops.local.artifacts import KAFKA_VERSION
from tarry_ops.local.kafka import LocalKafka, answers, run_tool
from tarry_ops.local.ports import LOOPBACK, free_port
from tests.support.postgres import MAJOR_VERSION, SETTINGS, LocalPostgres
from tests.support.waiting import wait_until

KAFKA_VARIABLE = "TARRY_TEST_KAFKA"
POSTGRES_VARIABLE = "TARRY_TEST_POSTGRES"

BROKER_PROPERTIES = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.backoff.ms": 200,
    "log.retention.check.interval.ms": 1000,
    "log.initial.task.delay.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
    # Every partition maps two index files of this size, and a run makes thousands of partitions.
    "log.index.size.max.bytes": 2**20,
}


@dataclass(frozen=True)
class Kafka:
    bootstrap: str

    def run_tool(self, name, *arguments):
        """Run one of Kafka's own tools, such as "consumer-groups", against this broker."""
        return run_tool(name, "--bootstrap-server", self.bootstrap, *arguments)


@contextmanager
def kafka_server():
    """Yields the bootstrap address."""
    if running := os.environ.get(KAFKA_VARIABLE):
        yield running
    elif _docker_answers():
        yield from _kafka_container()
    else:
        with (
            tempfile.TemporaryDirectory(prefix="tarry-kafka-") as directory,
            LocalKafka(Path(directory), heap="1536m", properties=BROKER_PROPERTIES) as broker,
        ):
            yield broker.bootstrap
            broker.kill()


@contextmanager
def postgres_server():
    """Yields a URL that may create databases."""
    if running := os.environ.get(POSTGRES_VARIABLE):
        yield running
    elif _docker_answers():
        yield from _postgres_container()
    else:
        with LocalPostgres() as server:
            yield server.admin_url


def start_both(stack):
    """Start both servers on an ExitStack, and return the variables that point at them."""
    return {
        KAFKA_VARIABLE: stack.enter_context(kafka_server()),
        POSTGRES_VARIABLE: stack.enter_context(postgres_server()),
    }


@functools.cache
def _docker_answers():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


def _kafka_container():
    # testcontainers' KafkaContainer runs scripts that only Confluent's image has.
    from testcontainers.core.container import DockerContainer

    port = free_port()
    properties = {
        "node.id": 1,
        "process.roles": "broker,controller",
        "controller.quorum.voters": "1@localhost:9093",
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "INSIDE",
        "listeners": "OUTSIDE://:9092,CONTROLLER://:9093,INSIDE://:9094",
        "advertised.listeners": f"OUTSIDE://{LOOPBACK}:{port},INSIDE://localhost:9094",
        "listener.security.protocol.map": "OUTSIDE:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        **BROKER_PROPERTIES,
    }
    container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}")
    container.ports["9092"] = (LOOPBACK, port)
    for key, value in properties.items():
        container.with_env(f"KAFKA_{key.upper().replace('.', '_')}", str(value))
    with container:
        wait_until(lambda: answers(f"{LOOPBACK}:{port}"), 120, "the Kafka container")
        yield f"{LOOPBACK}:{port}"


def _postgres_container():
    from testcontainers.community.postgres import PostgresContainer

    port, password = free_port(), uuid.uuid4().hex
    container = PostgresContainer(f"postgres:{MAJOR_VERSION}", username="tarry", password=password)
    container.ports["5432"] = (LOOPBACK, port)
    container.with_command([f"--{key}={value}" for key, value in SETTINGS.items()])
    with container:
        # Its own URL may name the engine's gateway, where this port is not published.
        yield f"postgresql://tarry:{password}@{LOOPBACK}:{port}/postgres"


if __name__ == "__main__":
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: sys.exit())
    with ExitStack() as servers:
        variables = start_both(servers)
        print("export", *(f"{name}={value}" for name, value in variables.items()), flush=True)
        signal.pause()
