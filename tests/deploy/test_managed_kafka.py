import json
import shutil
import time

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from tarry.config import Settings
from tarry.kafka import cluster
from tarry.kafka.cluster import Cluster, KafkaUnavailable
from tarry.kafka.provision import Refused, create_missing, due_topic, reconfigure
from tarry.topics import AUTOMATION_PARTITION, STRAY_PARTITION
from tarry_ops.local.ports import free_port
from tests.deploy.secured import PASSWORD, REQUEST_LIMIT, secured_kafka
from tests.support.project import signed_headers
from tests.support.waiting import wait_until

AUTOMATIONS = """
from ledger import record
from tarry import Reject, automation

@automation(source="shop", grace="6s")
async def ship(event, ctx):
    record(event)
    if event.type == "order.bad":
        raise Reject("bad")
"""

TOKENS = """
import base64, json, time
from pathlib import Path
from ledger import record

def token(config):
    if (outage := Path(__file__).with_name("outage")).exists():
        outage.unlink()
        raise ConnectionError("the issuer is down")
    expiry = int(time.time()) + 10
    record(token=expiry)
    parts = [{"alg": "none"}, {"sub": "services", "iat": expiry - 20, "exp": expiry}]
    encoded = [base64.urlsafe_b64encode(json.dumps(p).encode()).decode() for p in parts]
    return ".".join([*encoded, ""]).replace("=", ""), expiry
"""

OAUTH = {"TARRY_KAFKA__OAUTH_CB": "tokens:token"}


def login(user, mechanism="SCRAM-SHA-512", password=PASSWORD):
    return {
        "TARRY_KAFKA__SASL_MECHANISM": mechanism,
        "TARRY_KAFKA__SASL_USERNAME": user,
        "TARRY_KAFKA__SASL_PASSWORD": password,
    }


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with secured_kafka(tmp_path_factory.mktemp("broker")) as secured:
        secured.add_scram_user("services")
        yield secured


@pytest.fixture
def project(broker, make_project):
    project = make_project(AUTOMATIONS, bootstrap=broker.bootstrap)
    shutil.copy(broker.certificate, project.directory)
    project.configure('[kafka]\nreplication_factor = 1\nssl.ca.location = "ca.pem"')
    project.write("tokens.py", TOKENS)
    return project


def offset(broker, topic, partition):
    wanted = {TopicPartition(topic, partition): OffsetSpec.latest()}
    [answer] = broker.admin.list_offsets(wanted).values()
    return answer.result().offset


def test_offsets_can_be_read_while_a_new_clusters_coordinator_starts(broker):
    asked = Cluster(Settings(kafka={"bootstrap": broker.plain_bootstrap}))
    assert [asked.committed(f"group{n}", "topic", [0]) for n in range(10)] == [{}] * 10


@pytest.mark.timeout(600)
def test_the_pipeline_runs_on_the_planned_topics_with_only_the_listed_acls(broker, project):
    plan = project.run_json("setup", "--plan")
    broker.create(plan["topics"])
    broker.grant("services", plan["acls"], "services")
    broker.grant("ingest", plan["acls"], "ingest")
    scram = login("services")
    assert "as Tarry needs" in project.run("setup", "--verify", env=scram).stdout
    assert project.run("setup", env=scram).stdout == "registered ship\nTarry is set up.\n"

    services = [
        project.start("ingest", env=login("ingest", "PLAIN"), wait=False),
        project.start("delay", env=scram, wait=False),
        project.start("console", env=scram | {"TARRY_CONSOLE__PORT": str(free_port())}, wait=False),
        project.start("worker", env=OAUTH, wait=False),
    ]
    for service in services:
        service.wait_ready()
    assert project.post("good").status == 200
    assert project.post_raw(b"{", signed_headers("unreadable", b"{")).status == 400
    project.wait_for_ledger(id="good", timeout=60)

    # The broker hangs up on an expired token, so what follows needs a renewed one.
    project.write("outage", "")
    wait_until(lambda: services[-1].logged("no new token for Kafka"), 60)
    last_expiry = max(entry.get("token", 0) for entry in project.ledger())
    wait_until(lambda: time.time() > last_expiry)
    assert project.post("bad", type="order.bad").status == 200
    topics = project.topics
    wait_until(lambda: offset(broker, topics.dlq, AUTOMATION_PARTITION), 90)
    assert offset(broker, topics.dlq, STRAY_PARTITION) == 1

    assert [service.stop() for service in services] == [0, 0, 0, 0]
    retry = [topic["name"] for topic in plan["topics"] if ".retry." in topic["name"]]
    assert any(offset(broker, topic, number) for topic in retry for number in (0, 1))
    for service in services:
        assert "authoriz" not in service.output.lower()

    # Between them, these make every kind of call that the other commands do.
    project.env |= scram
    examined = project.run("doctor", check=False).stdout
    assert "No worker is running" in examined
    assert "authoriz" not in examined.lower()
    assert "good" in project.run("events", "show", "good").stdout
    project.run("events", "forget", "good", "--yes")
    project.write_automations("")
    project.run("retire", "ship", "--yes")
    groups = broker.admin.list_consumer_groups().result().valid
    assert topics.due_group("ship") not in [group.group_id for group in groups]


def test_setup_creates_the_topics_once_it_has_the_acls_for_that(broker, project):
    acls = project.run_json("setup", "--plan")["acls"]
    broker.grant("services", acls, "services")
    project.env |= login("services")
    refused = project.run("setup", check=False)
    assert refused.returncode == 1
    assert "Kafka refused to create the topic" in refused.stderr
    assert "tarry setup --plan" in refused.stderr

    broker.grant("services", acls, "setup")
    assert f"created {project.topics.events}" in project.setup().stdout


def test_verify_names_every_fault_and_its_size_remedy_works(broker, project):
    topics = project.topics
    plan = project.run_json("setup", "--plan")
    planned = {topic["name"]: topic for topic in plan["topics"]}
    planned[topics.events]["config"]["max.message.bytes"] = str(2**20)
    planned[topics.due("ship")]["config"]["retention.ms"] = "60000"
    dlq = planned.pop(topics.dlq)
    broker.create(list(planned.values()))
    on_topics, on_groups = (acl for acl in plan["acls"] if acl["role"] == "services")
    broker.grant("services", [on_topics, on_groups | {"operations": ["Delete"]}], "services")
    project.env |= login("services")

    result = project.run("setup", "--verify", "--json", check=False)
    assert result.returncode == 1
    too_small = (
        f"The topic {topics.events} has max.message.bytes=1048576 and needs 26476544. "
        'Raise it, or set max_body = "704KiB".'
    )
    groups = (topics.delay_group, topics.group("ship"), topics.due_group("ship"))
    assert set(json.loads(result.stdout)["problems"]) == {
        too_small,
        f"The topic {topics.dlq} does not exist. Run `tarry setup`, or have it created.",
        f"The topic {topics.due('ship')} has retention.ms=60000 and needs -1. Change it.",
        *(f"Tarry lacks Read on the group {group}. Grant it." for group in groups),
    }

    broker.create([dlq])
    broker.grant("services", [on_groups], "services")
    assert too_small in project.run("setup", check=False).stderr
    lowered = project.run("setup", "--verify", env={"TARRY_MAX_BODY": "704KiB"}, check=False)
    assert "retention.ms" in lowered.stderr
    assert "max.message.bytes" not in lowered.stderr


def test_a_broker_that_takes_smaller_requests_than_max_body_is_named(broker, make_project):
    project = make_project(toml='max_body = "50MiB"', bootstrap=broker.plain_bootstrap)
    result = project.run("setup", check=False)
    assert result.returncode == 1
    assert f"socket.request.max.bytes={REQUEST_LIMIT}" in result.stderr
    assert 'set max_body = "40640KiB"' in result.stderr


def test_a_size_that_the_broker_refuses_points_at_max_body(broker, make_project):
    settings = make_project(bootstrap=broker.plain_bootstrap).settings
    asked, spec = Cluster(settings), due_topic(settings, "ship")
    create_missing(asked, settings, [spec])
    with pytest.raises(Refused, match="Set max_body 320KiB or more below the broker's limit"):
        reconfigure(asked, spec.name, {"max.message.bytes": str(2**31)})


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (login("services", password="not-the-password"), "SASL authentication error"),
        (
            login("services") | {"TARRY_KAFKA__SSL_CA_LOCATION": "probe"},
            "certificate verify failed",
        ),
    ],
)
def test_a_refused_connection_says_why(project, monkeypatch, env, cause):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(cluster, "TIMEOUT", 2.0)

    def told():
        with pytest.raises(KafkaUnavailable) as failure:
            asked.describe(project.topics.events)
        assert env["TARRY_KAFKA__SASL_PASSWORD"] not in str(failure.value)
        return cause in str(failure.value)

    asked = Cluster(project.settings)
    wait_until(told)
