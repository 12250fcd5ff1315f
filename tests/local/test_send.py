import json
import time

import pytest
import tomli_w

from tarry.config import load_settings
from tarry.errors import TarryError
from tarry.senders.presets import PRESETS
from tarry.senders.secrets import load_keys
from tarry_ops.send import compose, ingest_url
from tests.support.project import SECRET

# Their secret is a public key, so only the sender can sign.
UNSIGNABLE = {"discord", "discord-interactions", "sendgrid"}


def settings_for(directory, provider, **keys):
    (directory / "secret").write_text("user:password" if provider == "basic" else SECRET)
    source = {"provider": provider, "secret_file": "secret", "public_url": "https://a.example/in"}
    (directory / "tarry.toml").write_text(tomli_w.dumps({"sources": {"in": source | keys}}))
    return load_settings(directory / "tarry.toml")


@pytest.mark.parametrize("provider", sorted(PRESETS.keys() - UNSIGNABLE))
def test_a_sample_is_authentic_new_and_carries_the_given_labels(tmp_path, provider):
    settings, sender = settings_for(tmp_path, provider), PRESETS[provider]
    labels = {"type": "order.paid", "entity": "1042"}
    labels = {name: value for name, value in labels.items() if getattr(sender, name)}
    request, [event] = compose(settings, "in", **labels)
    sender.scheme.verify(request, load_keys(settings, "in"), time.time())
    for name, value in labels.items():
        assert getattr(event, name).endswith(value)
    assert compose(settings, "in")[1][0].id != compose(settings, "in")[1][0].id
    if sender.id:
        assert compose(settings, "in", id="e7")[1][0].id.endswith("e7")


def test_a_public_key_cannot_sign(tmp_path):
    settings = settings_for(tmp_path, "discord")
    (tmp_path / "secret").write_text("5866" + "66" * 30)
    with pytest.raises(TarryError, match="public"):
        compose(settings, "in")


def test_a_file_is_sent_byte_for_byte(tmp_path):
    body = b'\xef\xbb\xbf{\r\n  "type": "order.paid"\r\n}\r\n'
    request, [event] = compose(settings_for(tmp_path, "standard"), "in", body, id="e1")
    assert (request.body, event.id, event.type) == (body, "e1", "order.paid")


def test_an_entity_replaces_the_one_in_the_file(tmp_path):
    body = json.dumps({"action": "opened", "issue": {"id": 1}, "repository": {"id": 2}}).encode()
    _, [event] = compose(settings_for(tmp_path, "github"), "in", body, type="issues", entity="9")
    assert (event.type, event.entity) == ("issues.opened", "9")


def test_an_option_that_a_batch_would_ignore_is_refused(tmp_path):
    settings = settings_for(tmp_path, "hmac", batch="events", entity="order")
    with pytest.raises(TarryError, match="--entity has no effect"):
        compose(settings, "in", b'{"events": [{"order": "1"}]}', entity="2")


def test_the_port_of_a_running_dev_wins_over_the_configured_one(tmp_path):
    (tmp_path / "tarry.toml").write_text('[ingest]\nhost = "0.0.0.0"\nport = 8001')
    settings = load_settings(tmp_path / "tarry.toml")
    assert ingest_url(settings) == "http://127.0.0.1:8001"
    (tmp_path / ".tarry").mkdir()
    (tmp_path / ".tarry/dev.toml").write_text("[ingest]\nport = 9001")
    assert ingest_url(settings) == "http://127.0.0.1:9001"
