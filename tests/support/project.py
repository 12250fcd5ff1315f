"""A user's project in a temporary directory, with its own namespace and store.

project.write_automations('''
    from ledger import record
    from tarry import automation

    @automation(source="shop")
    async def ship(event, ctx):
        record(event, attempt=ctx.attempt)
''')
project.up("worker")
project.publish(shop_event("e1", entity="order-1"))
[run] = project.wait_for_ledger(1, id="e1")
"""

import base64
import hmac
import json
import os
import shutil
import subprocess
import textwrap
import time
import tomllib
import uuid
from datetime import UTC, datetime
from pathlib import Path

import tomli_w
from confluent_kafka.admin import AdminClient

from tarry.config import load_settings
from tarry.event import Event, micros
from tarry.kafka.clients import new_producer
from tarry.records import event_record
from tarry.topics import Topics
from tarry_ops.local.ports import LOOPBACK, free_port
from tests.support import ledger
from tests.support.services import TARRY, Service, read_json_lines, request
from tests.support.waiting import wait_until

_KEY = b"the test shop's signing key"
SECRET = f"whsec_{base64.b64encode(_KEY).decode()}"


def shop_event(id=None, *, type="order.paid", entity=None, created_at=None, source="shop", **data):
    """An event as ingest would keep it, received now. `created_at` is in epoch seconds."""
    id = id or f"evt_{uuid.uuid4().hex[:12]}"
    entity = entity or id
    now = time.time()
    created = now if created_at is None else created_at
    timestamp = datetime.fromtimestamp(created, UTC).isoformat()
    body = json.dumps({"type": type, "timestamp": timestamp, "data": {"order_id": entity, **data}})
    headers = {"content-type": "application/json"}
    return Event(id, source, type, entity, micros(created), micros(now), headers, body.encode())


def signed_headers(id, body):
    """Standard Webhooks headers, made without the code that verifies them."""
    timestamp = str(int(time.time()))
    digest = hmac.digest(_KEY, f"{id}.{timestamp}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
    }


class Workspace:
    """A directory in which `tarry` commands and services run."""

    def __init__(self, directory):
        self.directory = directory
        self.port = free_port()
        self.services = []
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("TARRY_")}
        self.env |= {"PYTHONUNBUFFERED": "1", "COLUMNS": "200"}
        self.tarry = TARRY

    def write(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        # An edit within a second of the last one could otherwise run stale bytecode.
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
        return path

    def run(self, *arguments, check=True, env=None, input=None, timeout=120):
        """Run a command to its end, with no terminal. Returns a CompletedProcess of text."""
        result = subprocess.run(
            [*self.tarry, *map(str, arguments)],
            cwd=self.directory,
            env=self.env | (env or {}),
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not (check and result.returncode), f"{arguments}:\n{result.stdout}{result.stderr}"
        return result

    def run_json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def start(self, name, *arguments, wait=True, env=None, port=None):
        """Start a service, and unless told otherwise wait for its /readyz.

        `ingest` and `dev` listen on `self.port`. Others get a monitor port each.
        """
        monitor = free_port()
        if name in ("ingest", "dev"):
            port = port or self.port
            arguments = (*arguments, "--port", port)
        service = Service(
            [*self.tarry, name, *map(str, arguments)],
            directory=self.directory,
            env=self.env | {"TARRY_MONITOR__PORT": str(monitor)} | (env or {}),
            port=port or monitor,
            log_path=self.directory / f"{name}-{len(self.services) + 1}.log",
        )
        service.monitor_port = monitor
        self.services.append(service)
        return service.start(wait)

    def ledger(self, **fields):
        """What handlers have recorded, in order, narrowed to entries with these fields."""
        entries = read_json_lines(self.directory / ledger.PATH.name)
        return [entry for entry in entries if fields.items() <= entry.items()]

    def wait_for_ledger(self, count=1, timeout=30, **fields):
        """Wait for at least `count` matching entries, and return all that match."""
        what = f"{count} ledger entries with {fields}"
        wait_until(lambda: len(self.ledger(**fields)) >= count, timeout, what)
        return self.ledger(**fields)

    def write_automations(self, source, name="automations.py"):
        shutil.copy(ledger.__file__, self.directory)
        self.write(name, source)

    def close(self):
        for service in self.services:
            service.kill()


class Project(Workspace):
    """Has the source `shop` (Standard Webhooks, entity `data.order_id`) and two partitions."""

    def __init__(self, directory: Path, bootstrap, store_url, automations="", toml=""):
        super().__init__(directory)
        self.bootstrap = bootstrap
        self.store_url = store_url
        self.namespace = f"t{uuid.uuid4().hex[:10]}"
        self.topics = Topics(self.namespace)
        self.config = directory / "tarry.toml"
        self._producer = None
        self._values = {
            "automations": ["automations"],
            "sources": {
                "shop": {
                    "provider": "standard",
                    "secret_file": "shop.secret",
                    "entity": "data.order_id",
                }
            },
            "kafka": {
                "bootstrap": bootstrap,
                "namespace": self.namespace,
                "partitions": 2,
                "session.timeout.ms": 3000,
                "heartbeat.interval.ms": 300,
            },
            "store": {"url": store_url},
            "ingest": {"port": self.port},
        }
        self.write("shop.secret", SECRET)
        self.write_automations(automations)
        self.configure(toml)

    @property
    def url(self):
        return f"http://{LOOPBACK}:{self.port}"

    @property
    def settings(self):
        return load_settings(self.config)

    def configure(self, toml):
        """Merge more TOML into tarry.toml. It may add to a section, or override a key."""
        self._values = _merged(self._values, tomllib.loads(textwrap.dedent(toml)))
        self.config.write_text(tomli_w.dumps(self._values))

    def setup(self):
        return self.run("setup")

    def up(self, *names):
        """Run setup, start these services together (default: all three), and return them."""
        self.setup()
        started = [self.start(name, wait=False) for name in names or ("ingest", "delay", "worker")]
        return [service.wait_ready() for service in started]

    def post(self, event=None, **fields):
        """Send ingest an event, signed. Give an event or the arguments of `shop_event`."""
        event = shop_event(event, **fields) if not isinstance(event, Event) else event
        return self.post_raw(event.body, signed_headers(event.id, event.body), event.source)

    def post_raw(self, body, headers, source="shop"):
        return request(self.port, "POST", f"/hooks/{source}", body, headers)

    def publish(self, *events):
        """Write events straight to the log, in order, and wait until the broker has them."""
        partitions = self._values["kafka"]["partitions"]
        self.produce(*(event_record(event, self.topics.events, partitions) for event in events))

    def produce(self, *records):
        """Write any `tarry.records.Record`, such as a tombstone or a damaged event."""
        if self._producer is None:
            self._producer = new_producer(self.settings, {"queue.buffering.max.messages": 0})
        errors = []
        for topic, partition, key, value, headers in records:
            self._producer.produce(
                topic,
                value,
                key,
                partition,
                on_delivery=lambda error, _: errors.append(error),
                headers=headers,
            )
        assert self._producer.flush(60) == 0
        assert not any(errors), set(errors)

    def close(self):
        super().close()
        self._producer = None

    def delete_topics(self):
        admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        names = admin.list_topics(timeout=30).topics
        if ours := [name for name in names if name.startswith(f"{self.namespace}.")]:
            for deletion in admin.delete_topics(ours, request_timeout=30).values():
                deletion.result()


def _merged(base, extra):
    return base | {
        key: _merged(base.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in extra.items()
    }
