"""Against the senders' own libraries. Those that only verify check what Tarry signs."""

import hashlib
import time
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from tests.senders.sources import SECRET, URL, der, secret_for

TEXT = '{"id": "e1", "type": "café 🎉"}'
BODY = TEXT.encode()
FORM = {"content-type": "application/x-www-form-urlencoded"}


def standard_headers(brand, signer):
    now = datetime.now(UTC)
    return {
        f"{brand}-id": "m1",
        f"{brand}-timestamp": str(int(now.timestamp())),
        f"{brand}-signature": signer(SECRET).sign("m1", now, TEXT),
    }


def by_standard():
    from standardwebhooks import Webhook

    return standard_headers("webhook", Webhook)


def by_svix():
    from svix.webhooks import Webhook

    return standard_headers("svix", Webhook)


def by_stripe():
    from stripe import WebhookSignature

    return {"Stripe-Signature": WebhookSignature.generate_signature_header(TEXT, SECRET)}


def by_slack():
    from slack_sdk.signature import SignatureVerifier

    now = str(int(time.time()))
    signature = SignatureVerifier(SECRET).generate_signature(timestamp=now, body=BODY)
    return {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": signature}


def by_hubspot(url=URL):
    from hubspot.utils.signature import Signature

    now = str(int(time.time() * 1000))
    signature = Signature.get_signature(SECRET, TEXT, "v3", url, "POST", now)
    return {"X-HubSpot-Request-Timestamp": now, "X-HubSpot-Signature-v3": signature}


SIGNERS = {
    "standard": by_standard,
    "gitlab-signed": by_standard,
    "svix": by_svix,
    "stripe": by_stripe,
    "slack": by_slack,
    "hubspot": by_hubspot,
}


@pytest.mark.parametrize("provider", SIGNERS)
def test_what_the_sdk_signs_is_accepted_unless_tampered_with(source, provider):
    it, headers = source(provider, SECRET), SIGNERS[provider]()
    assert it.post(BODY, headers).status == 200
    assert it.post(BODY + b" ", headers).status == 401


def test_hubspot_signs_a_partly_decoded_url(source):
    headers = by_hubspot(f"{URL}?to=a@b%20c")
    assert source("hubspot", SECRET).post(BODY, headers, "to=a%40b%20c").status == 200


@pytest.mark.parametrize("called", [URL, URL.replace(".com", ".com:443")])
def test_twilio_forms_verify_with_or_without_the_port(source, called):
    from twilio.request_validator import RequestValidator

    form = {"To": "+1 555", "Body": "é 🎉 & more", "Empty": "", "MessageSid": "SM1"}
    signature = RequestValidator(SECRET).compute_signature(f"{called}?a=1", form)
    it, headers = source("twilio", SECRET), FORM | {"X-Twilio-Signature": signature}
    reply = it.post(urlencode(form).encode(), headers, "a=1")
    assert (reply.status, reply.body, it.events[0].data) == (200, b"<Response/>", form)
    assert it.post(urlencode(form | {"To": "2"}).encode(), headers, "a=1").status == 401
    assert it.post(urlencode(form).encode(), headers, "a=2").status == 401


def test_twilio_json_must_be_bound_by_its_digest(source):
    from twilio.request_validator import RequestValidator

    it = source("twilio", SECRET)

    def status(body, query):
        signature = RequestValidator(SECRET).compute_signature(f"{URL}?{query}", {})
        headers = {"content-type": "application/json", "X-Twilio-Signature": signature}
        return it.post(body, headers, query).status

    digest = f"bodySHA256={hashlib.sha256(BODY).hexdigest()}"
    assert [status(BODY, digest), status(b"{}", digest), status(BODY, "a=1")] == [200, 401, 401]


def shopify_accepts(request, secret):
    from shopify_app import ShopifyApp

    headers = request.headers | {"x-shopify-shop-domain": "a.myshopify.com"}
    given = {"method": "POST", "url": URL, "headers": headers, "body": request.body.decode()}
    return ShopifyApp("client", secret).verify_webhook_req(given).ok


def easypost_accepts(request, secret):
    from easypost.errors import SignatureVerificationError
    from easypost.util import validate_webhook

    headers = {"X-Hmac-Signature": request.headers["x-hmac-signature"]}
    try:
        return bool(validate_webhook(request.body, headers, secret))
    except SignatureVerificationError:
        return False


def sendgrid_accepts(request, key):
    from sendgrid.helpers.eventwebhook import EventWebhook

    prefix = "x-twilio-email-event-webhook"
    proof = [request.headers[f"{prefix}-{part}"] for part in ("signature", "timestamp")]
    return EventWebhook(key).verify_signature(request.body.decode(), *proof)


def discord_accepts(request, key):
    from discord_interactions import verify_key

    proof = [request.headers[f"x-signature-{part}"] for part in ("ed25519", "timestamp")]
    return verify_key(request.body, *proof, key)


DISCORD_KEY = ed25519.Ed25519PrivateKey.from_private_bytes(b"\1" * 32).public_key()
VERIFIERS = [
    ("shopify", shopify_accepts, "abc", "abc"),
    ("easypost", easypost_accepts, "sécret", "sécret"),
    (
        "sendgrid",
        sendgrid_accepts,
        der(ec.derive_private_key(1, ec.SECP256R1()).public_key()),
        secret_for("sendgrid"),
    ),
    ("discord", discord_accepts, DISCORD_KEY.public_bytes_raw().hex(), secret_for("discord")),
]


@pytest.mark.parametrize(
    ("provider", "sdk_accepts", "key", "signing_key"), VERIFIERS, ids=[v[0] for v in VERIFIERS]
)
def test_the_sdk_and_ingest_agree(source, provider, sdk_accepts, key, signing_key):
    it = source(provider, key)
    request = it.signed(BODY, secret=signing_key)
    assert (sdk_accepts(request, key), it.admit(request).kind) == (True, "accepted")
    request.body += b" "
    assert (sdk_accepts(request, key), it.admit(request).kind) == (False, "rejected")


@pytest.mark.parametrize("mode", ["to_binary", "to_structured"])
def test_cloudevents_give_one_event_in_either_mode(source, mode):
    from cloudevents.core.bindings import http
    from cloudevents.core.formats.json import JSONFormat
    from cloudevents.core.v1.event import CloudEvent

    moment = datetime(2026, 3, 9, 8, 15, tzinfo=UTC)
    attributes = {"id": "1", "source": "/shop", "type": "paid", "subject": "é 5%", "time": moment}
    attributes |= {"specversion": "1.0", "datacontenttype": "application/json"}
    message = getattr(http, mode)(CloudEvent(attributes, {"id": "other"}), JSONFormat())
    it = source("cloudevents", "t0ken")
    assert it.post(message.body, message.headers, "access_token=t0ken").status == 202
    [event] = it.events
    assert (event.id, event.type, event.entity) == ("/shop:1", "paid", "/shop:é 5%25")
    assert event.created_at == moment
