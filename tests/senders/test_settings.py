import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import ModuleType

import pytest

from tarry.config import load_settings
from tarry.errors import ConfigError
from tarry.modules import load_user_code
from tarry.senders.presets import PRESETS
from tarry.senders.secrets import load_keys
from tarry.units import seconds
from tarry.verdicts import verdict

MANUAL = (Path(__file__).parents[2] / "docs/senders.md").read_text()


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "tarry.toml").write_text(text)
        return load_settings(tmp_path / "tarry.toml")

    return load


def section(provider, *lines):
    return "\n".join(["[sources.it]", f'provider = "{provider}"', 'secret_env = "IT"', *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (section("githb"), "sources.it.provider: .*Did you mean 'github'"),
        ('[sources.it]\nprovider = "github"', "Add secret_env or secret_file"),
        (section("github", 'entity = "a.-b"'), "sources.it.entity: .*not JMESPath"),
        (section("github", 'entity = "lenght(a)"'), "lenght"),
        (section("github", "id = 3"), r"sources.it.id: write"),
        (section("github", 'defer = "10m"'), "not known to retry"),
        (section("slack", 'defer = "10m"'), "gives up after 5m"),
        (section("hmac", 'defer = "1m"', 'retries = "1d"'), "Set created_at"),
        (section("svix", 'defer = "1m"', 'created_at = "header:Svix-Timestamp"'), "never end"),
        (section("linear", 'defer = "1m"', 'created_at = "webhookTimestamp"'), "never end"),
        (section("twilio"), "Set public_url"),
        (section("hubspot", 'public_url = "example.com"'), "whole address"),
        (section("hmac", 'signed = "{timestamp}"'), "anyone could change the body"),
        (section("hmac", 'signed = "{ts}.{body}"'), "unknown placeholder"),
        (section("hmac", 'timestamp_header = "X-Time"'), "both signed and sent"),
        (section("github", 'tolerance = "5m"'), "signs no timestamp"),
        (section("token", 'algorithm = "sha1"'), "algorithm has no meaning"),
        (section("token", 'keep_headers = ["Authorization"]'), "never kept"),
        (section("token", 'header = "X-Key"', 'id = "header:x-key"'), "never kept"),
        (section("sendgrid", 'batch = "a"'), "splits its batches already"),
        (section("github", 'window = "1ms"'), "sources.it.window"),
        ('[ingest]\nready_urls = ["file:///x"]', "ingest.ready_urls.0: write the whole address"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_remedy(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


def test_a_secret_pasted_in_place_of_its_name_is_not_shown(load):
    with pytest.raises(ConfigError, match="not the secret itself") as refusal:
        load('[sources.it]\nprovider = "stripe"\nsecret_env = "whsec_hush"')
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("pasted", ["hush5ec2e7", "AB12" * 10])
def test_a_pasted_secret_that_could_be_a_name_is_not_shown_either(load, pasted):
    settings = load(f'[sources.it]\nprovider = "github"\nsecret_env = "{pasted}"')
    with pytest.raises(ConfigError, match="variable that it names is not set") as refusal:
        load_keys(settings, "it")
    assert pasted not in str(refusal.value)


def test_a_verdict_that_ingest_would_never_load_is_refused(load, tmp_path, monkeypatch):
    module = ModuleType("misplaced")
    module.moderate = verdict("it")(print)
    monkeypatch.setitem(sys.modules, "misplaced", module)
    monkeypatch.syspath_prepend(tmp_path)
    text = f'automations = ["misplaced"]\n{section("slack")}'
    with pytest.raises(ConfigError, match="Add its module to `verdicts`"):
        load_user_code(load(text))
    assert load_user_code(load(f'verdicts = ["misplaced"]\n{text}')).automations == []


def test_settings_load_without_secrets_but_keys_do_not(load, monkeypatch):
    settings = load(section("standard"))
    with pytest.raises(ConfigError, match=r"sources\.it\.secret_env: .* IT is not set"):
        load_keys(settings, "it")
    monkeypatch.setenv("IT", "whsec_not base64")
    with pytest.raises(ConfigError, match="followed by base64") as refusal:
        load_keys(settings, "it")
    assert "not base64" not in str(refusal.value)


def test_a_secret_file_may_be_saved_by_any_editor(source):
    it = source("github", "\ufeffabc\r\n\r\n")
    assert it.admit(it.signed({}, secret="abc")).kind == "accepted"


@pytest.mark.parametrize(("value", "names"), [("A", ("A",)), ('["A", "B"]', ("A", "B"))])
def test_the_environment_gives_one_name_or_a_list(load, monkeypatch, value, names):
    monkeypatch.setenv("TARRY_SOURCES__IT__SECRET_ENV", value)
    monkeypatch.setenv("TARRY_SOURCES__IT__ID", value)
    monkeypatch.setenv("TARRY_SOURCES__IT__STATUS", "202")
    source = load(section("GitHub")).sources["it"]
    assert (source.secret_env, source.id, source.status) == (names, names, 202)


def test_loading_settings_imports_no_heavy_library():
    heavy = "{'cryptography', 'jmespath', 'confluent_kafka'}"
    code = f"import sys, tarry.config; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL))
def test_the_manuals_settings_load(load, example):
    assert load(example).sources.keys() == tomllib.loads(example).get("sources", {}).keys()


@pytest.mark.parametrize("provider", PRESETS)
def test_the_manual_gives_each_senders_reply_and_window(provider):
    [row] = re.findall(rf"^\| (?:`\w+`, )?`{provider}`.*", MANUAL, re.MULTILINE)
    status, window, retries = (cell.strip() for cell in row.split("|")[-4:-1])
    sender = PRESETS[provider]
    assert (int(status), seconds(window)) == (sender.accepted.status, sender.window)
    assert (0 if retries == "no" else seconds(retries)) == sender.retries
