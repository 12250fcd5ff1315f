"""Sources other than the shop, and requests as their senders sign them."""

import base64
import random

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.suite.workload import SECRET, new_id, on_the_wire, sample
from tarry.senders.signing import Signer

BATCH = 100

_ECDSA_KEY = ec.generate_private_key(ec.SECP256R1()).private_bytes(
    serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)
_ED25519_KEY = random.randbytes(32)


def _source(provider, secret=SECRET):
    """Reads the shop's body, so that only the proof differs."""
    fields = {"type": "type", "entity": "data.order_id", "created_at": "timestamp"}
    address = {"public_url": "https://hooks.example.com/hooks/shop"}
    return {"provider": provider, "secret": secret, "id": "data.order_id"} | fields | address


# One for each way of checking a request. The other presets differ from these in spelling only.
SCHEMES = {
    "standard": _source("standard"),
    "github": _source("github"),
    "stripe": _source("stripe"),
    "twilio": _source("twilio"),
    "hubspot": _source("hubspot"),
    "linear": _source("linear"),
    "graph": _source("graph"),
    "ed25519": _source("standard", f"whsk_{base64.b64encode(_ED25519_KEY).decode()}"),
    "ecdsa": _source("sendgrid", base64.b64encode(_ECDSA_KEY).decode()),
    "token": _source("token"),
    "basic": _source("basic", "shop:password"),
}
GITHUB = {"provider": "github", "secret": SECRET}
# HubSpot sends arrays of up to 100 events.
BATCHES = _source("hubspot")


def signed(system, source, deliveries):
    """Each delivery is a body and its headers."""
    signer = Signer(system.settings, source)
    requests = (signer.request(body, headers=headers) for body, headers in deliveries)
    return [
        on_the_wire(f"/hooks/{source}?{each.query}".rstrip("?"), each.headers, each.body)
        for each in requests
    ]


def plain_deliveries(count):
    return ((sample(n).body, {"webhook-id": new_id(n)}) for n in range(count))


def batch_deliveries(count):
    for start in range(0, count * BATCH, BATCH):
        yield b"[%s]" % b",".join(sample(start + n).body for n in range(BATCH)), {}
