import base64
import hmac
import json
import time
from email.utils import formatdate
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from tarry.errors import TarryError
from tarry.senders import displayed_headers, sign
from tarry.senders.presets import PRESETS
from tarry.senders.schemes import Signature
from tests.senders.sources import SECRET, secret_for

BODY = '{"id": "e1", "type": "café 🎉"}'.encode()
SIGNING = [name for name, sender in PRESETS.items() if isinstance(sender.scheme, Signature)]
TIMED = ["standard", "svix", "gitlab-signed", "stripe", "slack", "linear", "paddle", "hubspot"]
VECTORS = Path(__file__).parents[3] / "shared/data/signature-vectors.json"


def hex_hmac(message, key=SECRET, algorithm="sha256"):
    return hmac.new(key.encode(), message, algorithm).hexdigest()


@pytest.mark.parametrize("provider", PRESETS)
def test_every_secret_of_a_rotation_is_accepted_and_no_other(source, provider):
    it = source(provider, [secret_for(provider, 1), secret_for(provider, 2)])
    signed = [it.signed(BODY, secret=secret_for(provider, seed)) for seed in (1, 2, 3)]
    assert [it.admit(request).kind for request in signed] == ["accepted", "accepted", "rejected"]
    assert it.records == []


@pytest.mark.parametrize("provider", PRESETS)
def test_a_request_without_proof_is_refused(source, provider):
    reply = source(provider).post(BODY, {"content-type": "application/json"})
    assert (reply.status, reply.body) == (401, b"Not authenticated.\n")


@pytest.mark.parametrize("provider", SIGNING)
def test_a_changed_body_is_refused(source, provider):
    it = source(provider)
    request = it.signed(BODY)
    request.body = request.body.replace(b"e1", b"e2")
    assert it.admit(request).reason == "mismatch"


@pytest.mark.parametrize("provider", [*TIMED, "easypost-v2"])
@pytest.mark.parametrize(("age", "words"), [(400, "400 s old"), (-400, "400 s ahead")])
def test_a_stale_timestamp_is_refused_with_its_age(source, provider, age, words):
    it, now = source(provider), 1_800_000_000
    outcome = it.admit(it.signed(BODY, now=now - age), now)
    assert (outcome.reply.status, outcome.reason) == (401, "stale")
    assert words in outcome.detail


@pytest.mark.parametrize("provider", PRESETS)
def test_no_secret_is_kept_and_no_signature_is_displayed(source, provider):
    it = source(provider, keep_headers=["x-*", "a*", "c*"])
    extra = {"cookie": "session=crumb", "traceparent": "00-1-2-01"}
    [event] = it.send(BODY, headers=extra)
    secret = secret_for(provider).encode()
    for hidden in (secret, base64.b64encode(secret), b"crumb"):
        assert hidden not in it.records[0].value
    shown = displayed_headers(it.settings, event)
    assert event.headers.keys() - shown.keys() >= {*it.gate.sender.scheme.signature_headers}
    assert shown["traceparent"] == "00-1-2-01"
    assert shown["content-type"] == "application/json"


def test_a_malformed_or_unknown_signature_does_not_hide_a_good_one(source):
    it = source("standard")
    request = it.signed(BODY)
    request.headers["webhook-signature"] = (
        "v9,abc v1,é v1,QUJD " + request.headers["webhook-signature"]
    )
    assert it.admit(request).kind == "accepted"


def test_a_public_key_verifies_but_cannot_sign(source):
    private = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
    it = source(
        "standard", "whpk_" + base64.b64encode(private.public_key().public_bytes_raw()).decode()
    )
    now = str(int(time.time()))
    signature = base64.b64encode(private.sign(f"m1.{now}.".encode() + BODY)).decode()
    headers = {
        "webhook-id": "m1",
        "webhook-timestamp": now,
        "webhook-signature": f"v1a,{signature}",
    }
    assert it.post(BODY, headers).status == 200
    assert it.post(BODY, headers | {"webhook-id": "m2"}).status == 401
    with pytest.raises(TarryError, match="Only the sender can sign"):
        it.signed(BODY)


def documented_requests():
    """Headers built by hand from each sender's description, for those with no SDK here."""
    now = int(time.time())
    date = formatdate(now)
    plain = hex_hmac(BODY)
    dated = hex_hmac(f"{date}POST/hooks/it".encode() + BODY)
    return {
        "github": {"X-Hub-Signature-256": f"sha256={plain}"},
        "meta": {"X-Hub-Signature-256": f"sha256={plain}"},
        "jira": {"X-Hub-Signature": f"sha256={plain}"},
        "bitbucket": {"X-Hub-Signature": f"sha256={plain}"},
        "paddle": {"Paddle-Signature": f"ts={now};h1=x;h1={hex_hmac(b'%d:%s' % (now, BODY))}"},
        "zoom": {
            "x-zm-signature": f"v0={hex_hmac(b'v0:%d:%s' % (now, BODY))}",
            "x-zm-request-timestamp": str(now),
        },
        "easypost-v2": {"x-hmac-signature-v2": f"hmac-sha256-hex={dated}", "x-timestamp": date},
        "gitlab": {"X-Gitlab-Token": SECRET},
        "leanix": {"Authorization": SECRET},
        "token": {"Authorization": f"bearer {SECRET}"},
        "hmac": {"X-Signature": plain.upper()},
    }


@pytest.mark.parametrize("provider", documented_requests())
def test_a_request_made_as_documented_is_accepted(source, provider):
    assert source(provider, SECRET).post(BODY, documented_requests()[provider]).status == 200


def test_leanix_compares_the_whole_header(source):
    it = source("leanix", "Bearer abc")
    offers = ["Bearer abc", "abc", "Bearer abcd", "Bearer ab", "Basic abc"]
    assert [it.post({}, {"authorization": o}).status for o in offers] == [200, 401, 401, 401, 401]


def test_an_unlisted_sender_is_described_in_toml_alone(source):
    it = source(
        "hmac",
        b"key".hex(),
        """
        header = "Acme-Signature"
        separator = ";"
        prefix = "s="
        timestamp_prefix = "at="
        signed = "{header:Acme-Id}|{timestamp}|{body}"
        algorithm = "SHA512"
        secret_encoding = "hex"
        id = "header:Acme-Id"
        status = 202
        """,
    )
    now = int(time.time())
    digest = hex_hmac(b"a1|%d|%s" % (now, BODY), "key", "sha512")
    assert it.post(BODY, {"Acme-Id": "a1", "Acme-Signature": f"at={now};s={digest}"}).status == 202
    assert it.events[0].id == "a1"


def test_a_token_may_come_in_another_header_or_in_the_query(source):
    it = source("token", "a+b", header="X-Key", parameter="key")
    assert it.post({}, {"X-Key": "a+b"}).status == 200
    assert it.post({}, {}, "key=a%2Bb").status == 200
    assert it.post({}, {}, "key=a").status == 401


def test_basic_credentials_are_checked(source):
    it = source("basic", "ann:pw")
    assert it.post({}, {"Authorization": "Basic YW5uOnB3"}).status == 200
    assert it.post({}, {"Authorization": "Basic YW5uOnB4"}).status == 401


def test_one_wrong_client_state_refuses_a_graph_batch(source):
    body = {"value": [{"clientState": "right"}, {"clientState": "wrong"}]}
    assert source("graph", "right").post(body, {}).status == 401


def test_a_graph_dead_letter_does_not_hold_the_secret(source):
    it = source("graph", "hush-hush")
    assert it.post({"value": [{"clientState": "hush-hush"}] * 10_001}, {}).status == 400
    assert b"hush-hush" not in it.records[0].value


def test_sign_refuses_what_headers_alone_cannot_carry(source):
    it = source("stripe")
    assert it.post(BODY, sign(it.settings, "it", BODY, id="e1")).status == 200
    with pytest.raises(TarryError, match="signed_request"):
        sign(it.settings, "it", BODY, id="e2")
    [event] = it.send(BODY, id="e2", type="a.b")
    assert (event.id, event.type) == ("e2", "a.b")


if VECTORS.exists():

    @pytest.mark.parametrize(
        "vector", json.loads(VECTORS.read_bytes()), ids=lambda vector: vector["provider"]
    )
    def test_a_published_vector_verifies_as_labelled(source, vector):
        address = {"public_url": vector["url"]} if vector["url"] else {}
        it = source(vector["provider"].removesuffix("_webhooks"), vector["secret"], **address)
        query = urlsplit(vector["url"] or "").query
        reply = it.post(vector["body"].encode(), vector["headers"], query, now=vector["now"])
        assert (reply.status != 401) == vector["valid"]
