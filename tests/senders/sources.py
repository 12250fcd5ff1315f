"""A source in this process: everything that ingest decides, with no server and no Kafka."""

import base64
import json
import time
import tomllib

import tomli_w
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tarry.config import load_settings
from tarry.senders import signed_request
from tarry.senders.messages import Request
from tarry_ingest.gate import Gate
from tarry_ingest.outcomes import Outcomes

URL = "https://hooks.example.com/hooks/it"
SECRET = "whsec_" + base64.b64encode(b"a key that only these tests use").decode()


def der(key):
    if isinstance(key, ec.EllipticCurvePrivateKey):
        form = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return base64.b64encode(key.private_bytes(serialization.Encoding.DER, *form)).decode()
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return base64.b64encode(key.public_bytes(serialization.Encoding.DER, form)).decode()


def secret_for(provider, seed=1):
    """A secret that can also sign."""
    if provider == "sendgrid":
        return der(ec.derive_private_key(seed, ec.SECP256R1()))
    if provider.startswith("discord"):
        return f"{seed:02x}" * 64
    if provider == "basic":
        return f"user:password {seed}"
    return "whsec_" + base64.b64encode(b"test key %24d" % seed).decode()


def encoded(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


class Source:
    def __init__(self, directory, provider, secret=None, toml="", top=None, **keys):
        secrets = secret if isinstance(secret, list) else [secret or secret_for(provider)]
        files = [f"secret-{n}" for n in range(len(secrets))]
        for name, text in zip(files, secrets, strict=True):
            (directory / name).write_text(text, encoding="utf-8")
        section = {"provider": provider, "secret_file": files, "public_url": URL}
        section |= keys | tomllib.loads(toml)
        config = directory / "tarry.toml"
        config.write_text(tomli_w.dumps((top or {}) | {"sources": {"it": section}}))
        self.settings = load_settings(config)
        self.gate = Gate(self.settings, "it", Outcomes())

    def signed(self, body, **options):
        return signed_request(self.settings, "it", encoded(body), **options)

    def admit(self, request, now=None):
        """Returns the outcome, and leaves what would be kept in `records` and `events`."""
        request.url = self.gate.url
        outcome, self.records, self.events = self.gate.admit(request, now or time.time())
        return outcome

    def post(self, body, headers, query="", method="POST", now=None):
        """Returns the reply."""
        lower = {name.lower(): value for name, value in headers.items()}
        return self.admit(Request(lower, encoded(body), query, method=method), now).reply

    def send(self, body, **options):
        """Sign and deliver. Returns the events."""
        assert self.admit(self.signed(body, **options)).kind == "accepted"
        return self.events
