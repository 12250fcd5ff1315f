"""Tarry as a user runs it: its commands, its defaults, and the monitor port on."""

import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import tomli_w
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from benchmarks.suite.system import System, verify
from benchmarks.suite.workload import SECRET, signed_headers
from tarry.config import load_settings
from tarry.event import Event, micros
from tarry.kafka.clients import new_producer
from tarry.records import event_record
from tarry.topics import Topics
from tarry_ops.local.ports import free_port
from tests.support.services import is_ready

TARRY = Path(sys.executable).with_name("tarry")
SHOP = {"provider": "standard", "secret": SECRET, "entity": "data.order_id"}


class OnKafka(System):
    """Has a namespace of its own, whose topic `events` takes what it receives."""

    backends = ("kafka",)

    def prepare(self):
        self.topics = Topics(f"bench{uuid.uuid4().hex[:10]}")
        self.admin = AdminClient({"bootstrap.servers": self.run.servers.kafka, "log_level": 0})
        self.callback(self._delete_topics)

    def kept(self):
        topic = self.topics.events
        numbers = self.admin.list_topics(topic, timeout=30).topics[topic].partitions
        ends = {TopicPartition(topic, number): OffsetSpec.latest() for number in numbers}
        return sum(end.result().offset for end in self.admin.list_offsets(ends).values())

    def _delete_topics(self):
        names = self.admin.list_topics(timeout=30).topics
        if ours := [name for name in names if name.startswith(f"{self.topics.namespace}.")]:
            for deletion in self.admin.delete_topics(ours).values():
                deletion.result()


class Tarry(OnKafka):
    """Each of `automations` holds a function's name in handlers.py, and the decorator's options."""

    def __init__(self, run, automations=({"handler": "nothing"},), sources=None, sqlite=False):
        super().__init__(run)
        self._automations = automations
        self._sources = sources or {"shop": SHOP}
        self._sqlite = self.directory / "store.db" if sqlite else None
        self.backends = ("kafka",) if sqlite else ("kafka", "postgres")

    def prepare(self):
        super().prepare()
        sources = {}
        for name, source in self._sources.items():
            sources[name] = source | {"secret_file": f"{name}.secret"}
            (self.directory / f"{name}.secret").write_text(sources[name].pop("secret"))
        config = {
            "automations": ["automations"],
            "sources": sources,
            "kafka": {"bootstrap": self.run.servers.kafka, "namespace": self.topics.namespace},
            "store": {"url": f"sqlite:///{self._sqlite}" if self._sqlite else self.database},
        }
        (self.directory / "tarry.toml").write_text(tomli_w.dumps(config))
        lines = ["from benchmarks.suite import handlers", "from tarry import automation"]
        for number, declared in enumerate(self._automations):
            options = {"name": f"a{number}", "source": list(sources)} | declared
            handler = options.pop("handler")
            lines.append(f"a{number} = automation(**{options!r})(handlers.{handler})")
        (self.directory / "automations.py").write_text("\n".join(lines))
        run_tarry(self, "setup")
        self.settings = load_settings(self.directory / "tarry.toml")

    def launch(self, *names):
        """Start services together. Returns a check of whether all are ready."""
        monitors = {name: free_port() for name in names}
        if "ingest" in names:
            self.port = free_port()
        for name, monitor in monitors.items():
            address = ["--port", str(self.port)] if name == "ingest" else []
            self.start(name, [TARRY, name, *address], TARRY_MONITOR__PORT=str(monitor))
        if "ingest" in names:
            monitors["ingest"] = self.port
        return lambda: all(map(is_ready, monitors.values()))

    def up(self, *names):
        self.wait(self.launch(*names), what=" and ".join(names), every=0.05)

    def receive(self):
        self.up("ingest")
        return self.port

    def work(self):
        self.launch("worker")

    def release(self):
        self.launch("delay")

    def fill(self, events):
        """Writes the records that ingest would write, in batches about as small as its own."""
        tuning = {"queue.buffering.max.messages": 0, "batch.num.messages": 50, "linger.ms": 20}
        producer = new_producer(self.settings, tuning | {"message.timeout.ms": 300_000})
        before = self.kept()
        for each in events:
            times = micros(each.created), micros(time.time())
            labels = each.id, "shop", each.type, each.entity
            event = Event(*labels, *times, signed_headers(each), each.body)
            record = event_record(event, self.topics.events, self.settings.kafka.partitions)
            record.produce(producer, None)
        producer.flush()
        verify("Records in the log", self.kept() - before, len(events))

    def ask(self, query):
        if not self._sqlite:
            return super().ask(query)
        with closing(sqlite3.connect(self._sqlite, timeout=30)) as connection:
            return connection.execute(query).fetchone()[0] or 0

    def finished(self):
        return self.ask("SELECT sum(processed) FROM tarry_partitions")

    def verify_finished(self, total, runs=None, other_rows=0):
        super().verify_finished(total, runs)
        verify("Processed rows", self.rows("processed") - other_rows, total)

    def rows(self, status):
        return self.ask(f"SELECT count(*) FROM tarry_runs WHERE status = '{status}'")

    def wait_parked(self, count):
        # An offset is passed only when its event has both its row and its timer.
        passed = "SELECT sum(log_offset) FROM tarry_partitions"
        self.wait(lambda: self.ask(passed), count, what="events to be parked", every=0.03)

    def waiting(self):
        return self.rows("waiting")


def run_tarry(system, *arguments):
    """Run a command to its end, in the system's directory."""
    options = {"cwd": system.directory, "env": system.env, "text": True, "timeout": 120}
    result = subprocess.run([TARRY, *arguments], capture_output=True, **options)
    if result.returncode:
        raise RuntimeError(f"tarry {arguments[0]} failed: {result.stdout}{result.stderr}")
