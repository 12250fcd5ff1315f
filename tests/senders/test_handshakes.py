import hmac
import json

import pytest

ZOOM = {"event": "endpoint.url_validation", "payload": {"plainToken": "abc"}}


@pytest.mark.parametrize(
    ("provider", "body", "status", "answer"),
    [
        ("slack", {"type": "url_verification", "challenge": "xyz"}, 200, b"xyz"),
        ("discord", {"type": 0}, 204, b""),
        ("discord-interactions", {"type": 1}, 200, b'{"type":1}'),
    ],
)
def test_a_signed_challenge_is_answered_and_not_kept(source, provider, body, status, answer):
    it = source(provider)
    reply = it.admit(it.signed(body)).reply
    assert (reply.status, reply.body, it.records) == (status, answer, [])
    assert "content-type" in reply.headers
    assert it.post(body, {}).status == 401


def test_zoom_is_answered_with_the_secret_that_signed_and_strangers_are_not(source):
    it = source("zoom", ["old", "new"])
    answer = json.loads(it.admit(it.signed(ZOOM, secret="new")).reply.body)
    expected = hmac.new(b"new", b"abc", "sha256").hexdigest()
    assert answer == {"plainToken": "abc", "encryptedToken": expected}
    assert it.admit(it.signed(ZOOM, secret="guess")).reply.status == 401


def test_meta_gets_its_challenge_back_only_with_the_verify_token(source, monkeypatch):
    monkeypatch.setenv("VERIFY", "open sesame")
    it = source("meta", verify_token_env="VERIFY")
    query = "hub.mode=subscribe&hub.challenge=42&hub.verify_token="
    assert it.post(b"", {}, query + "open+sesame", "GET").body == b"42"
    assert it.post(b"", {}, query + "guess", "GET").status == 401
    assert source("meta").post(b"", {}, query, "GET").status == 401


def test_graph_gets_its_token_back_as_plain_text(source):
    reply = source("graph").post(b"", {}, "validationToken=%3Cb%3E+c")
    assert (reply.status, reply.body) == (200, b"<b> c")
    assert reply.headers["content-type"].startswith("text/plain")
    assert reply.headers["x-content-type-options"] == "nosniff"


def test_cloudevents_gets_consent(source):
    reply = source("cloudevents").post(b"", {"WebHook-Request-Origin": "a.example"}, "", "OPTIONS")
    assert reply.headers["webhook-allowed-origin"] == "a.example"
    assert (reply.status, reply.headers["allow"]) == (200, "POST")


def test_other_methods_are_refused(source):
    reply = source("github").post(b"", {}, method="GET")
    assert (reply.status, reply.headers["allow"]) == (405, "POST")
