import os
from pathlib import Path

import pytest

from tarry.config import load_settings
from tarry.config_types import Section
from tarry.errors import ConfigError
from tarry.kafka.clients import new_producer

SOURCE = '[sources.shop]\nprovider = "standard"\nsecret_env = "SHOP_SECRET"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})

    def load(toml, **environment):
        os.environ.update(environment)
        (tmp_path / "tarry.toml").write_bytes(toml if isinstance(toml, bytes) else toml.encode())
        return load_settings(tmp_path / "tarry.toml")

    return load


def test_the_environment_overrides_one_key_and_leaves_its_neighbours(load):
    settings = load(
        f'{SOURCE}[kafka]\nbootstrap = "file:1"\nnamespace = "kept"\nsasl.username = "me"',
        TARRY_KAFKA__BOOTSTRAP="env:1",
        TARRY_KAFKA__SASL_PASSWORD="hunter2",
        TARRY_SOURCES__SHOP__ENTITY="data.id",
    )

    assert (settings.kafka.bootstrap, settings.kafka.namespace) == ("env:1", "kept")
    assert settings.kafka.librdkafka == {"sasl.username": "me", "sasl.password": "hunter2"}
    assert settings.sources["shop"].provider == "standard"
    assert "hunter2" not in repr(settings)


def test_a_file_saved_on_windows_reads_the_same(load):
    windows = b"\xef\xbb\xbf" + f'retention = "30D"\n\n{SOURCE}'.replace("\n", "\r\n").encode()

    assert load(windows) == load(f'retention = "30d"\n{SOURCE}')


@pytest.mark.parametrize(
    ("toml", "environment", "message"),
    [
        ('automation = ["a"]', {}, "automation: unknown key. Did you mean 'automations'"),
        (f'{SOURCE}entitiy = "a"', {}, "sources.shop.entitiy: unknown key. Did you mean 'entity'"),
        ('[worker]\ndrain = "soon"', {}, "worker.drain: 'soon' is not a duration. Write"),
        ("retention = 30", {}, "retention: 30 is not a duration"),
        ("", {"TARRY_STOER__URL": "x"}, "TARRY_STOER__URL: unknown section. Did you mean 'store'"),
        ("", {"TARRY_STORE__URI": "x"}, "store.uri: unknown key. Did you mean 'url'"),
        ("", {"TARRY_AUTOMATIONS": "a,b"}, "Write a list as JSON"),
        ("[store", {}, "is not valid TOML"),
        ("".encode("utf-16"), {}, "Save it as UTF-8"),
    ],
)
def test_a_mistake_names_the_key_and_the_remedy(load, toml, environment, message):
    with pytest.raises(ConfigError, match=message):
        load(toml, **environment)


@pytest.mark.parametrize(
    ("line", "message"), [("acks = 1", "promises rest on"), ("bootstrp = 1", "bootstrp")]
)
def test_an_unsafe_or_unknown_kafka_setting_is_refused(load, line, message):
    with pytest.raises(ConfigError, match=message):
        new_producer(load(f'[kafka]\nbootstrap = "127.0.0.1:1"\n{line}'))


def test_the_manual_lists_every_key_and_its_example_loads(load):
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    settings = load(page.partition("```toml")[2].partition("```")[0])

    keys = set()
    for name, value in settings:
        keys |= {f"{name}.{key}" for key, _ in value} if isinstance(value, Section) else {name}
    assert {key for key in keys if f"`{key}`" not in page} == {"kafka.librdkafka"}


def test_slips_that_would_erase_events_or_use_the_wrong_store_are_refused(load, tmp_path):
    with pytest.raises(ConfigError, match="retention: zero would erase"):
        load('retention = "0s"')
    with pytest.raises(ConfigError, match="Write TARRY_STORE__URL"):
        load("", TARRY_STORE_URL="postgresql://db")
    (tmp_path / ".env").write_text("A=1", encoding="utf-16")
    with pytest.raises(ConfigError, match=r"\.env is not UTF-8"):
        load("")
