"""Three brokers, a PostgreSQL and two of each service, on their default settings.

The services form two sides, "a" and "b". Each side reaches Kafka and the store through proxies of
its own, so that one can be cut off while the other works.
"""

import os
import struct
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psycopg
import tomli_w
from sqlalchemy import make_url

from tarry.config import load_settings
from tarry.errors import TarryError
from tarry.kafka.cluster import Cluster
from tarry.kafka.provision import reconfigure
from tarry_ops.local.kafka import LocalKafka
from tarry_ops.local.ports import LOOPBACK, free_port
from tests.faults import workload
from tests.faults.network import Network
from tests.support.postgres import LocalPostgres
from tests.support.project import SECRET, Workspace
from tests.support.servers import BROKER_PROPERTIES

ROOT = Path(__file__).parents[2]
SIDES = ("a", "b")
KINDS = ("ingest", "delay", "worker")
START_TIMEOUT = 180

_EAGER_COMPACTION = {
    "min.compaction.lag.ms": f"{workload.COMPACTION_LAG * 1000:.0f}",
    "min.cleanable.dirty.ratio": "0.2",
    "segment.ms": "10000",
}


class _ProxiedKafka(LocalKafka):
    """Each broker has a listener for each side, and advertises the proxy in front of it."""

    def __init__(self, directory, links):
        properties = BROKER_PROPERTIES | {"log.cleaner.backoff.ms": 2000}
        super().__init__(directory, nodes=3, heap="512m", properties=properties)
        self._backs = {(side, node.id): free_port() for side in links for node in self.nodes}
        self._fronts = {key: links[key[0]].to(port) for key, port in self._backs.items()}

    def bootstrap_for(self, side):
        return ",".join(f"{LOOPBACK}:{self._fronts[side, node.id]}" for node in self.nodes)

    def _node_properties(self, node):
        properties = super()._node_properties(node)
        properties["advertised.listeners"] = properties["listeners"]
        for side in SIDES:
            name, key = side.upper(), (side, node.id)
            properties["listeners"] += f",{name}://{LOOPBACK}:{self._backs[key]}"
            properties["advertised.listeners"] += f",{name}://{LOOPBACK}:{self._fronts[key]}"
            properties["listener.security.protocol.map"] += f",{name}:PLAINTEXT"
        return properties


class Rig:
    def __init__(self, directory):
        self.directory = directory
        self.workspace = Workspace(directory)
        self.workspace.tarry = [sys.executable, "-P", "-m", "tests.faults.launch"]
        self.services = {}
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            self._start_servers(stack)
            self._set_up()
            stack.callback(self.workspace.close)
            for kind in KINDS:
                for side in SIDES:
                    self.services[f"{kind}-{side}"] = self.start(kind, side, f"{kind}-{side}")
            for service in self.services.values():
                service.wait_ready(START_TIMEOUT)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self, kind, side, name):
        """Start a service without waiting for it."""
        self._clock(name).write_bytes(struct.pack("d", 0))
        port = self._store_ports[side]
        env = {
            "TARRY_KAFKA__BOOTSTRAP": self.kafka.bootstrap_for(side),
            "TARRY_STORE__URL": _sqlalchemy_url(self.store_url, port),
            "FAULTS_DATABASE": _sqlalchemy_url(self.own_database_url, port),
            "FAULTS_SERVICE": name,
            "FAULTS_CLOCK": str(self._clock(name)),
        }
        ingest_port = free_port() if kind == "ingest" else None
        service = self.workspace.start(kind, wait=False, env=env, port=ingest_port)
        service.name = name
        return service

    def set_clock(self, name, ahead):
        with self._clock(name).open("r+b") as file:
            file.write(struct.pack("d", ahead))

    def query(self, statement, url=None):
        with closing(psycopg.connect(url or self.store_url, autocommit=True)) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def start_brokers(self):
        with suppress(TarryError):  # on a starved machine a broker can give up registering
            self.kafka.start()
        self.kafka.start()

    def _start_servers(self, stack):
        network = stack.enter_context(Network())
        self.links = {(to, side): network.link() for to in ("kafka", "store") for side in SIDES}
        self.kafka = _ProxiedKafka(self.directory, {s: self.links["kafka", s] for s in SIDES})
        stack.callback(self.kafka.kill)
        self.start_brokers()
        self.postgres = stack.enter_context(LocalPostgres())
        self.store_url, self.own_database_url = self.postgres(), self.postgres()
        port = make_url(self.store_url).port
        self._store_ports = {side: self.links["store", side].to(port) for side in SIDES}

    def _set_up(self):
        source = {"provider": "standard", "secret_file": "shop.secret", "entity": "data.order_id"}
        values = {
            "automations": ["tests.faults.automations"],
            "sources": {"shop": source},
            "kafka": {"bootstrap": self.kafka.bootstrap},
            "store": {"url": self.store_url},
        }
        self.workspace.write("shop.secret", SECRET)
        self.workspace.write("calls.txt", "")
        self.settings = load_settings(self.workspace.write("tarry.toml", tomli_w.dumps(values)))
        self.workspace.env |= {
            "PYTHONPATH": python_path(),
            "FAULTS_DATABASE": _sqlalchemy_url(self.own_database_url, None),
        }
        self.workspace.run("setup", timeout=START_TIMEOUT)
        self.cluster = Cluster(self.settings)
        reconfigure(self.cluster, self.cluster.topics.events, _EAGER_COMPACTION)
        for url in (self.store_url, self.own_database_url):
            self.query("CREATE TABLE bookings (automation text, id text, key text)", url)

    def _clock(self, name):
        return self.directory / f"{name}.clock"


def python_path():
    """Lets a service import these tests."""
    return os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def _sqlalchemy_url(url, port):
    changed = make_url(url).set(drivername="postgresql+psycopg", port=port)
    return changed.render_as_string(hide_password=False)
