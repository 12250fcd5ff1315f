"""What can be judged without a broker."""

import os
import re
import time
from pathlib import Path

import pytest

from tarry.config import load_settings
from tarry.errors import ConfigError, TarryError
from tarry.kafka.clients import new_admin
from tarry.kafka.cluster import Cluster, KafkaUnavailable
from tarry.kafka.security import secured
from tarry_ops.kafka_plan import plan, plan_lines

MANUAL = (Path(__file__).parents[2] / "docs/deployment.md").read_text()


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def load(kafka="", top="", **env):
        (tmp_path / "tarry.toml").write_text(f'{top}\n[kafka]\nbootstrap = "127.0.0.1:1"\n{kafka}')
        monkeypatch.setattr(os, "environ", {f"TARRY_KAFKA__{k}": v for k, v in env.items()})
        return load_settings(tmp_path / "tarry.toml")

    return load


@pytest.fixture
def with_token_function(load, tmp_path):
    def load_with(body):
        module = f"tokens_{tmp_path.name}"
        (tmp_path / f"{module}.py").write_text(f"import time\ndef token(config):\n    {body}")
        return load(f'oauth_cb = "{module}:token"')

    return load_with


@pytest.mark.parametrize(
    ("kafka", "protocol"),
    [
        ("", None),
        ('sasl.mechanisms = "plain"\nsasl.username = "u"', "SASL_SSL"),
        ('ssl.ca.location = "probe"', "SSL"),
        ('sasl.mechanism = "PLAIN"\nsecurity.protocol = "SASL_PLAINTEXT"', "SASL_PLAINTEXT"),
    ],
)
def test_credentials_imply_tls_unless_told_otherwise(load, kafka, protocol):
    assert secured(load(kafka)).get("security.protocol") == protocol


@pytest.mark.parametrize("password", ["1.10", "True", "null", '"quoted"', '{"a": 1}', "$x y"])
def test_a_password_from_the_environment_arrives_as_written(load, password):
    settings = load('sasl.password = "from the file"', SASL_PASSWORD=password)
    assert secured(settings)["sasl.password"] == password


def test_the_one_setting_with_an_underscore_is_taken(load):
    assert new_admin(load(LOG_LEVEL="0")) is not None


@pytest.mark.parametrize(
    ("kafka", "message"),
    [
        ('sasl.username = "u"', "Set kafka.sasl.mechanism"),
        ('ssl.ca.location = "absent.pem"', "there is no file .*absent.pem"),
        ('oauth_cb = "json"', "Write 'module:function'"),
        ('oauth_cb = "absent:token"', "There is no module 'absent'"),
        ('oauth_cb = "json:loads"\nsasl.mechanism = "PLAIN"', "is for OAUTHBEARER"),
        ('transactional.id = "t"', "promises rest on"),
    ],
)
def test_a_wrong_setting_is_named(load, kafka, message):
    with pytest.raises(ConfigError, match=message):
        new_admin(load(kafka))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 'hush'", "must return"),
        ("return 'hush', 3600", "a future time"),
        ("return 'hush', time.time() * 1000", "in seconds"),
        ("raise OSError('no route')", "raised OSError: no route"),
    ],
)
def test_a_token_function_that_fails_is_named(with_token_function, body, message):
    with pytest.raises(TarryError, match=message) as failure:
        new_admin(with_token_function(body))
    assert "hush" not in str(failure.value)


def test_clients_share_a_token_for_half_of_its_life(with_token_function, monkeypatch):
    def token_at(now):
        monkeypatch.setattr(time, "time", lambda: now)
        return secured(settings)["oauth_cb"](None)[0]

    settings = with_token_function("return f'at {time.time()}', time.time() + 100")
    assert [token_at(now) for now in (1000, 1049, 1050)] == ["at 1000", "at 1000", "at 1050"]


def test_an_outage_of_the_token_service_counts_as_one_of_kafka(with_token_function, monkeypatch):
    start = time.time()
    body = f"assert time.time() < {start + 3000}; return 'token', {start + 3600}"
    cluster = Cluster(with_token_function(body))
    monkeypatch.setattr(time, "time", lambda: start + 3600)
    with pytest.raises(KafkaUnavailable, match="raised AssertionError"):
        cluster.committed("group", "topic", [0])


def test_the_plan_prints_each_topic_and_acl(load):
    planned = plan(load('namespace = "shop"'))
    lines = "\n".join(plan_lines(planned)).splitlines()
    assert {topic.name for topic in planned["topics"]} < set(lines)
    assert lines[:2] == ["shop.events", "  partitions: 4, replication factor: 3"]
    assert "  min.insync.replicas=2" in lines
    assert "  group shop. (prefixed): Read, Delete" in lines


def test_a_segment_holds_the_largest_record(load):
    for topic in plan(load(top='max_body = "90MiB"'))["topics"]:
        config = {"segment.bytes": 2**30, "max.message.bytes": 2**20} | topic.config
        assert int(config["segment.bytes"]) >= int(config["max.message.bytes"])


def example(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


def test_the_manuals_settings_mean_scram_over_tls(load):
    given = secured(load("\n".join(example("toml").splitlines()[2:])))
    assert (given["security.protocol"], given["sasl.mechanism"]) == ("SASL_SSL", "SCRAM-SHA-512")


def test_the_manuals_token_function_works(load, tmp_path):
    (tmp_path / "manual_tokens.py").write_text(example("python"))
    (tmp_path / "token").write_text("abc\n")
    settings = load('oauth_cb = "manual_tokens:kafka_token"')
    os.environ["TOKEN_FILE"] = str(tmp_path / "token")
    assert secured(settings)["oauth_cb"](None)[0] == "abc"


def test_the_manual_has_the_plans_acls_and_partitions(load):
    settings = load()
    planned = plan(settings)
    for acl in planned["acls"]:
        assert re.search(f"`{acl.name}`[^|]* \\| {', '.join(acl.operations)} \\|", MANUAL), acl
    fixed = sum(topic.partitions for topic in planned["topics"]) - settings.kafka.partitions
    assert f"| {fixed}, plus `kafka.partitions`" in MANUAL
