"""Kafka and PostgreSQL, each started when a contender first needs it."""

import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import psutil
import psycopg
from sqlalchemy import make_url

from tarry_ops.local.kafka import LocalKafka
from tests.support.postgres import LocalPostgres, Postgres
from tests.support.servers import KAFKA_VARIABLE, POSTGRES_VARIABLE

_DURABLE = {"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on"}
_ROOMY = {"shared_buffers": "1GB", "max_wal_size": "4GB", "maintenance_work_mem": "512MB"}


class Servers(ExitStack):
    def __init__(self):
        super().__init__()
        # By name, the processes whose CPU counts as a backend's.
        self.processes = {}
        self.described = {}

    @cached_property
    def kafka(self):
        """The bootstrap address."""
        address = os.environ.get(KAFKA_VARIABLE)
        self.described["kafka"] = "already running" if address else "own"
        if not address:
            directory = self.enter_context(tempfile.TemporaryDirectory(prefix="tarry-bench-"))
            broker = LocalKafka(
                Path(directory),
                heap="1g",
                full_jit=True,
                properties={"log.segment.delete.delay.ms": 1000, "log.initial.task.delay.ms": 1000},
            )
            self.callback(broker.kill)
            broker.start()
            address = broker.bootstrap
        self._find("kafka", int(address.rpartition(":")[2]))
        return address

    @cached_property
    def postgres(self):
        if url := os.environ.get(POSTGRES_VARIABLE):
            server = Postgres(url)
        else:
            server = self.enter_context(LocalPostgres(_DURABLE | _ROOMY))
        with psycopg.connect(server.admin_url) as connection:
            settings = dict(connection.execute("SELECT name, setting FROM pg_settings"))
        if unsafe := [name for name, value in _DURABLE.items() if settings[name] != value]:
            raise RuntimeError(f"PostgreSQL has {unsafe[0]} off. Unset {POSTGRES_VARIABLE}.")
        origin = "already running" if url else "own"
        self.described["postgres"] = f"{origin}, {settings['server_version'].split()[0]}"
        self._find("postgres", make_url(server.admin_url).port)
        return server

    def _find(self, name, port):
        """A server in a container or on another machine has no CPU figure."""
        for socket in psutil.net_connections("tcp"):
            if socket.status == psutil.CONN_LISTEN and socket.laddr.port == port and socket.pid:
                process = psutil.Process(socket.pid)
                if process.name() in ("java", "postgres"):
                    self.processes[name] = process


def flush_time():
    """Seconds to append a record and flush it, where the servers keep their data."""
    durations = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(50):
            began = time.perf_counter()
            file.write(bytes(1000))
            os.fsync(file.fileno())
            durations.append(time.perf_counter() - began)
    return statistics.median(durations)
