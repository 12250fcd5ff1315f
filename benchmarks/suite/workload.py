"""Distinct events, and the signed requests that carry them."""

import base64
import functools
import hmac
import json
import random
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

KEY = b"the benchmark shop's signing key"
SECRET = f"whsec_{base64.b64encode(KEY).decode()}"
GITHUB = Path(__file__).parents[3] / "shared/data/github"

_BODY = b'{"type":"%s","timestamp":"%s","data":{"order_id":"%s","items":%s}}'


class Sample(NamedTuple):
    id: str
    type: str
    entity: str
    created: float
    body: bytes


def new_id(number):
    """Random like a UUID, so that no index gets its keys in order. It ends in the number."""
    return f"{random.getrandbits(96):024x}{number:08x}"


def sample(number, *, size=1000, type="order.paid", entity=None, created=None):
    created = round(created or time.time(), 3)
    entity = entity or new_id(number)
    body = _BODY % (type.encode(), _timestamp(created), entity.encode(), _items(size))
    return Sample(new_id(number), type, entity, created, body)


def samples(count, *, entities=None, **options):
    """Events 0 to count - 1. Each has an entity of its own, unless `entities` limits them."""
    names = [new_id(n) for n in range(entities)] if entities else [None]
    return [sample(n, entity=names[n % len(names)], **options) for n in range(count)]


def github_samples(count):
    payloads = [(p.name.split(".")[0], p.read_bytes()) for p in sorted(GITHUB.glob("*.json"))]
    chosen = (payloads[n % len(payloads)] for n in range(count))
    return [
        Sample(new_id(n), kind, new_id(n), time.time(), body)
        for n, (kind, body) in enumerate(chosen)
    ]


def signature(event_id, timestamp, body):
    digest = hmac.digest(KEY, f"{event_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def signed_headers(event):
    """Standard Webhooks."""
    timestamp = str(int(time.time()))
    return {
        "content-type": "application/json",
        "webhook-id": event.id,
        "webhook-timestamp": timestamp,
        "webhook-signature": signature(event.id, timestamp, event.body),
    }


def on_the_wire(target, headers, body):
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    head = f"POST {target} HTTP/1.1\r\nhost: bench\r\n{lines}content-length: {len(body)}\r\n\r\n"
    return head.encode() + body


def requests_for(events):
    return [on_the_wire("/hooks/shop", signed_headers(event), event.body) for event in events]


@functools.lru_cache(maxsize=1)
def _timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").encode()


@functools.cache
def _items(size):
    """Order lines that bring a body to about this size, so that parsing it is real work."""
    chance = random.Random(size)
    lines = [
        {"sku": f"{chance.getrandbits(64):016x}", "quantity": chance.randint(1, 9), "cents": 1999}
        for _ in range(max((size - 130) // 53, 1))
    ]
    return json.dumps(lines, separators=(",", ":")).encode()
