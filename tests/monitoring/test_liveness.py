"""/healthz fails when a restart would help, and only then."""

import time

import psutil
import pytest

from tarry_ops.local.kafka import LocalKafka
from tests.monitoring.scraping import console_of, is_live, total
from tests.support.postgres import LocalPostgres
from tests.support.waiting import wait_until

STUCK_AFTER = 3
AUTOMATIONS = """
from ledger import record
from tarry import automation

@automation(source="shop")
async def ship(event):
    record(event)
"""
# Python runs this in each service. A consumer hangs while a file is named for its group.
HANGING_CONSUMERS = """
import os, time
import confluent_kafka

class Consumer(confluent_kafka.Consumer):
    def __init__(self, config):
        super().__init__(config)
        self.group = config["group.id"]

    def hang(self):
        while os.path.exists(self.group):
            time.sleep(0.1)

    def poll(self, *arguments):
        return self.hang() or super().poll(*arguments)

    def consume(self, *arguments):
        return self.hang() or super().consume(*arguments)

confluent_kafka.Consumer = Consumer
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with LocalKafka(tmp_path_factory.mktemp("kafka")) as kafka, LocalPostgres() as postgres:
        yield kafka, postgres


@pytest.fixture(scope="module")
def project(servers, make_module_project):
    kafka, postgres = servers
    toml = f'monitor.stuck_after = "{STUCK_AFTER}s"\ningest.processes = 2'
    project = make_module_project(
        AUTOMATIONS, toml, store=postgres.database(), bootstrap=kafka.bootstrap
    )
    project.env["PYTHONPATH"] = str(
        project.write("site/sitecustomize.py", HANGING_CONSUMERS).parent
    )
    return project


@pytest.fixture(scope="module")
def services(project):
    ingest, delay, worker = project.up()
    with console_of(project) as console:
        yield {"ingest": ingest, "delay": delay, "worker": worker, "console": console}


@pytest.mark.parametrize(
    ("name", "group"), [("worker", "ship.due"), ("worker", "ship"), ("delay", "retry.delay")]
)
def test_a_stuck_consumer_fails_it(project, services, name, group):
    service = services[name]
    wait_until(lambda: is_live(service))

    hang = project.write(f"{project.namespace}.{group}", "")
    wait_until(lambda: not is_live(service))
    assert total(service, "tarry_live") == 0

    hang.unlink()
    wait_until(lambda: is_live(service))


def test_a_stuck_second_ingest_process_fails_it(services):
    ingest = services["ingest"]
    children = psutil.Process(ingest.pid).children()
    [second] = [child for child in children if "--multiprocessing-fork" in child.cmdline()]
    wait_until(lambda: is_live(ingest), 60)

    second.suspend()
    wait_until(lambda: not is_live(ingest))

    second.resume()
    wait_until(lambda: is_live(ingest))


def outlast(services):
    """By now a check that depended on the server would have failed, and could not pass again."""
    time.sleep(2 * STUCK_AFTER)
    for name, service in services.items():
        wait_until(lambda service=service: is_live(service), 10, name)


def test_a_store_outage_does_not(servers, project, services):
    postgres = servers[1]
    postgres.stop()
    assert project.post("during").status == 200
    wait_until(lambda: services["worker"].logged("trying again"))

    outlast(services)

    assert not project.ledger(id="during")
    console = services["console"]
    wait_until(lambda: total(console, "tarry_overview_up") == 0, 60)
    assert total(console, "tarry_queue_age_seconds") is None
    postgres.start()
    project.wait_for_ledger(id="during")
    wait_until(lambda: total(console, "tarry_overview_up") == 1, 60)


def test_a_kafka_outage_does_not(servers, project, services):
    ingest = services["ingest"]
    servers[0].kill()
    wait_until(lambda: total(ingest, "tarry_ready") == 0)

    outlast(services)

    assert project.post().status == 503
    wait_until(lambda: total(ingest, "tarry_requests_total", outcome="unavailable") == 1)
    console = services["console"]
    wait_until(lambda: total(console, "tarry_overview_up") == 0, 90)
    assert total(console, "tarry_dlq_depth", automation="ship") == 0
