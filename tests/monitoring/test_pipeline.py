"""A running Tarry with one of everything, as a real Prometheus and the console see it."""

import json
import math
import re
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from tarry_ops import operations
from tests.monitoring.scraping import console_of, total
from tests.support.project import signed_headers
from tests.support.prometheus import program, scraping
from tests.support.services import request
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/tarry.json").read_text())
MANUAL = (ROOT / "docs/monitoring.md").read_text()
# What Grafana would fill in.
VARIABLES = {"$__rate_interval": "10m", "$__range": "10m", "$source": ".*", "$automation": ".*"}

AUTOMATIONS = """
import asyncio
from ledger import record
from prometheus_client import Counter
from tarry import Reject, automation

LABELS = Counter("labels_printed", "A handler's own metric.")

@automation(source="shop", types=["order.paid"], owner="fulfilment")
async def ship(event):
    if event.entity == "bad":
        raise Reject("no address")
    await asyncio.sleep(0.11)
    LABELS.inc()
    record(event)

@automation(source="shop", types=["order.sent"], grace="6s")
async def mail(event):
    record(event, created=event.created_at.timestamp())

@automation(source="shop", types=["order.paid"], grace="1h", owner="growth")
async def survey(event):
    pass

@automation(source="shop", types=["order.billed"])
async def bill(event):
    raise ConnectionError
"""


@pytest.fixture(scope="module")
def project(make_module_project):
    project = make_module_project(AUTOMATIONS)
    project.up()
    return project


@pytest.fixture(scope="module")
def console(project):
    with console_of(project) as console:
        yield console


@pytest.fixture(scope="module")
def services(project, console):
    return dict(zip(("ingest", "delay", "worker"), project.services, strict=True)) | {
        "console": console
    }


@pytest.fixture(scope="module", autouse=True)
def prometheus(project, services, tmp_path_factory):
    """It has scraped every service before the traffic, so that it sees each counter rise."""
    jobs = {f"tarry-{name}": service.monitor_port for name, service in services.items()}
    with scraping(tmp_path_factory.mktemp("prometheus"), jobs, RULES) as prometheus:
        wait_until(lambda: len(prometheus.query("tarry_live == 1")) == len(jobs), 60)
        project.post("sent", type="order.sent")
        for id in ("one", "two", "one", "bad"):
            project.post(id)
        for _ in range(10):
            project.post(type="order.billed")
        assert project.post_raw(b"{}", {}).status == 401
        assert project.post_raw(b"{", signed_headers("broken", b"{")).status == 400
        project.wait_for_ledger(3, 60)
        yield prometheus


def expect(service, name, value, **labels):
    wait_until(lambda: total(service, name, **labels) == value, 60, f"{name}{labels} = {value}")


def test_the_worker_counts_attempts_and_duplicates(services):
    worker = services["worker"]
    expect(worker, "tarry_attempts_total", 2, automation="ship", outcome="processed")
    expect(worker, "tarry_attempts_total", 1, automation="ship", outcome="rejected")
    expect(worker, "tarry_duplicates_total", 1, automation="ship", source="shop")
    expect(worker, "tarry_handler_seconds_count", 3, automation="ship")
    expect(worker, "tarry_running", 0, automation="ship")
    expect(worker, "tarry_downstream_outages_total", 1, automation="bill")
    expect(worker, "labels_printed_total", 2)
    assert total(worker, "tarry_handler_seconds_bucket", automation="ship", le="0.1") <= 1


def test_lateness_leaves_out_the_intended_wait(project, services):
    [ran] = project.ledger(id="sent")

    expect(services["worker"], "tarry_lateness_seconds_count", 1, automation="mail")
    late = total(services["worker"], "tarry_lateness_seconds_sum", automation="mail")
    assert 0 <= late <= ran["at"] - (ran["created"] + 6) + 0.001


def test_the_console_gauges_the_whole_store(console):
    expect(console, "tarry_dlq_depth", 1, automation="ship", owner="fulfilment")
    expect(console, "tarry_dlq_depth", 1, automation="", owner="")
    expect(console, "tarry_waiting", 3, automation="survey", owner="growth")
    expect(console, "tarry_queue_age_seconds", 0, automation="survey")
    expect(console, "tarry_downstream_unavailable", 1, automation="bill")
    expect(console, "tarry_unread", 0, automation="ship")


def test_the_console_has_histories_of_its_own(console):
    def points(automation=None):
        return [point for point in console.vitals.backlog.history(automation) if point]

    wait_until(lambda: sum(point.processed for point in points()) == 3)
    wait_until(lambda: points()[-1].dead == 2)
    assert sum(point.duplicates for point in points("ship")) == 1
    assert (points("ship")[-1].dead, points("survey")[-1].waiting) == (1, 3)
    assert console.vitals.backlog.history()[0] is None


def test_every_dashboard_query_finds_data(project, services, prometheus):
    # On a busy machine an event can be read too late to need a timer.
    while not total(services["delay"], "tarry_timer_lateness_seconds_count"):
        sent = len(project.ledger(type="order.sent"))
        project.post(type="order.sent")
        project.wait_for_ledger(sent + 1, 60, type="order.sent")

    def has_numbers(expression):
        return any(math.isfinite(value) for _, value in prometheus.query(expression))

    queries = [t["expr"] for panel in DASHBOARD["panels"] for t in panel.get("targets", ())]
    assert len(queries) > 20
    for query in queries:
        expression = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query)
        wait_until(lambda expression=expression: has_numbers(expression), 30, expression)
    choices = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        choices[variable["name"]] = prometheus.api(f"label/{label}/values", **{"match[]": metric})
    assert choices == {"source": ["shop"], "automation": ["bill", "mail", "ship", "survey"]}


def test_the_rules_see_real_trouble_and_its_owner(prometheus):
    def alerts():
        labels = [alert["labels"] for alert in prometheus.api("alerts")["alerts"]]
        return {(each["alertname"], each.get("automation"), each.get("owner")) for each in labels}

    expected = {
        ("TarryDeadLetters", "ship", "fulfilment"),
        ("TarryDeadLetters", None, None),
        ("TarryDownstreamUnavailable", "bill", None),
    }
    wait_until(lambda: expected <= alerts(), 60)
    rules = prometheus.rules()
    assert not any(rule.get("lastError") for rule in rules)
    served = set(prometheus.api("label/__name__/values"))
    assert {name for rule in rules for name in re.findall(r"tarry_\w+", rule["query"])} <= served


def test_the_rules_pass_their_unit_tests_and_have_runbooks(prometheus):
    cases = RULES.with_suffix(".test.yml")
    subprocess.run([program("promtool"), "test", "rules", cases], check=True)

    rules = prometheus.rules()
    names = {rule["name"] for rule in rules}
    assert names == set(re.findall(r"^### (Tarry\w+)$", MANUAL, re.MULTILINE))
    assert names == set(re.findall(r"alertname: (\w+)", cases.read_text()))
    for rule in rules:
        assert rule["annotations"]["runbook"] == f"docs/monitoring.md#{rule['name'].lower()}"


def test_metrics_are_well_formed_private_and_in_the_manual(project, services):
    served = set()
    for service in services.values():
        text = request(service.monitor_port, "GET", "/metrics").body
        subprocess.run([program("promtool"), "check", "metrics"], input=text, check=True)
        served.update(re.findall(r"^# TYPE (tarry_\w+)", text.decode(), re.MULTILINE))

    assert served == set(re.findall(r"^\| `(tarry_\w+)`", MANUAL, re.MULTILINE))
    assert request(project.port, "GET", "/metrics").status == 404


def test_queue_age_keeps_rising_with_no_worker(project, services, console):
    services["worker"].kill()
    sent_at = time.time()
    project.post("stranded")

    def age():
        return total(console, "tarry_queue_age_seconds", automation="ship")

    first = wait_until(age, 60)
    wait_until(lambda: age() > first, 60)
    assert age() <= time.time() - sent_at
    assert total(console, "tarry_queue_age_seconds", automation="survey") == 0


def test_a_pause_shows(project, console):
    with closing(operations.Deployment(project.settings)) as deployment:
        operations.pause(deployment, "mail", who="test")
    expect(console, "tarry_paused", 1, automation="mail")
    assert total(console, "tarry_paused") == 1
