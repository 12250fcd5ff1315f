"""The synchronous handler: a WSGI application that buys the label before it answers."""

import base64
import hmac
import json
import os
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

_client = build_opener(ProxyHandler({}))


def app(environ: dict[str, Any], start_response: Any) -> list[bytes]:
    body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
    if not is_authentic(environ, body):
        start_response("401 Unauthorized", [])
        return []
    order = json.loads(body)["data"]
    service = carrier("GET", f"/services/{order['country']}")["service"]
    parcel = {"order": order["order_id"], "service": service, "kg": order["grams"] / 1000}
    label = carrier("POST", "/labels", parcel)
    carrier("PUT", f"/pickups/{order['order_id']}", {"label": label["id"]})
    start_response("200 OK", [])
    return []


def is_authentic(environ: dict[str, Any], body: bytes) -> bool:
    key = base64.b64decode(os.environ["SHOP_SECRET"].removeprefix("whsec_"))
    signed = f"{environ['HTTP_WEBHOOK_ID']}.{environ['HTTP_WEBHOOK_TIMESTAMP']}.".encode() + body
    expected = f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}"
    return hmac.compare_digest(expected, environ["HTTP_WEBHOOK_SIGNATURE"])


def carrier(method: str, path: str, content: Any = None) -> Any:
    body = None if content is None else json.dumps(content).encode()
    headers = {"Content-Type": "application/json"}
    request = Request(os.environ["CARRIER_URL"] + path, body, headers, method=method)
    with _client.open(request, timeout=60) as reply:
        return json.load(reply)
