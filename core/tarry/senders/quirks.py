"""What single senders do that no shared scheme covers: odd signatures, batches, handshakes."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from tarry.payload import PayloadError, is_form, is_json, parse_form, parse_json, partial_parser
from tarry.senders.fields import Field, text_of
from tarry.senders.keys import Key
from tarry.senders.messages import Reply, Request, Unauthentic
from tarry.senders.schemes import Scheme, Signature, check_age, full_url, is_any_of
from tarry.senders.sender import Split

Signer = Callable[[Sequence[bytes]], bytes]

_HUBSPOT_DECODES = re.compile("%(3A|2F|3F|40|21|24|27|28|29|2A|2C|3B)", re.IGNORECASE)


class TwilioSignature(Signature):
    """Over the URL and the sorted form. Any other body is bound by a digest in the URL."""

    def messages(self, request: Request, timestamp: str) -> Iterable[Sequence[bytes]]:
        fields = ""
        if digest := parse_qs(request.query).get("bodySHA256"):
            if digest != [hashlib.sha256(request.body).hexdigest()]:
                raise Unauthentic("mismatch", "The body does not match bodySHA256 in the URL.")
        elif _is_form(request):
            form = _before_authentication(parse_form, request.body)
            fields = "".join(name + v for name in sorted(form) for v in sorted(set(form[name])))
        else:
            raise Unauthentic("missing", "The body is no form, and the URL has no bodySHA256.")
        url = urlsplit(full_url(request))
        bare = url.netloc.removesuffix(f":{url.port}")
        port = url.port or (443 if url.scheme == "https" else 80)
        hosts = dict.fromkeys((url.netloc, bare, f"{bare}:{port}"))
        return [[(url._replace(netloc=host).geturl() + fields).encode()] for host in hosts]

    def sign(self, request: Request, key: Key, now: float) -> None:
        if not _is_form(request):
            digest = f"bodySHA256={hashlib.sha256(request.body).hexdigest()}"
            request.query = "&".join(filter(None, (request.query, digest)))
        super().sign(request, key, now)


class HubSpotSignature(Signature):
    def messages(self, request: Request, timestamp: str) -> Iterable[Sequence[bytes]]:
        url = _HUBSPOT_DECODES.sub(lambda escape: unquote(escape[0]), full_url(request))
        return super().messages(Request(request.headers, request.body, url=url), timestamp)


class LinearSignature(Signature):
    """The time of sending is a field of the body."""

    def verify(self, request: Request, keys: Sequence[Key], now: float) -> Key:
        key = super().verify(request, keys, now)
        try:
            data = _parse_linear(request.body, "")
        except PayloadError:
            return key  # authentic, so it belongs in the DLQ
        if self.tolerance is not None:
            check_age(_LINEAR_TIME.get({}, data), now, self.tolerance)
        return key

    def sign(self, request: Request, key: Key, now: float) -> None:
        stamped = _json_object(request.body) | {"webhookTimestamp": int(now * 1000)}
        request.body = json.dumps(stamped).encode()
        super().sign(request, key, now)


@dataclass(frozen=True)
class GraphClientState(Scheme):
    """The secret is a field of each notification, and a batch can mix subscriptions."""

    def load(self, secret: str) -> bytes:
        return secret.encode()

    def verify(self, request: Request, keys: Sequence[bytes], now: float) -> None:
        data = _before_authentication(parse_json, request.body)
        items = _member(data, "value")
        if not isinstance(items, list) or not items:
            raise Unauthentic("missing", "The body has no notifications in `value`.")
        for item in items:
            state = _member(item, "clientState")
            if not isinstance(state, str) or not is_any_of(state.encode(errors="replace"), keys):
                raise Unauthentic("mismatch", "No secret matched a notification's clientState.")
        # Removed at once, so that not even a dead letter holds the secret.
        request.body = json.dumps({"value": split_graph(request, data)}).encode()

    def sign(self, request: Request, key: bytes, now: float) -> None:
        data = _json_object(request.body)
        items = [item | {"clientState": key.decode()} for item in _objects(data, "value") or [data]]
        request.body = json.dumps({"value": items}).encode()


class HubSpotObjectType(Field):
    """A contact and a company can have the same number."""

    def __init__(self) -> None:
        super().__init__("objectTypeId || subscriptionType")
        get = self.get
        self.get = lambda headers, data: text_of(get(headers, data)).partition(".")[0]


class CloudEventsAttribute(Field):
    """In binary mode the body is the event's data, where the same key means something else."""

    def __init__(self, name: str) -> None:
        super().__init__(f"header:ce-{name} || {name}")

        def get(headers: Mapping[str, str], data: Any) -> Any:
            return headers.get(f"ce-{name}") if "ce-id" in headers else _member(data, name)

        self.get = get


def split_at(expression: str) -> Split:
    field = Field(expression)

    def split(request: Request, data: Any) -> list[Any] | None:
        items = field.get(request.headers, data)
        return items if isinstance(items, list) else None

    return split


def split_array(_request: Request, data: Any) -> list[Any] | None:
    return data if isinstance(data, list) else None


def split_graph(_request: Request, data: Any) -> list[Any] | None:
    items = _objects(data, "value") or ([data] if isinstance(data, dict) else [])
    return [{key: value for key, value in item.items() if key != "clientState"} for item in items]


def split_meta(_request: Request, data: Any) -> list[Any] | None:
    """One event for each WhatsApp message or status, and for each other change."""
    events: list[Any] = []
    for entry in _objects(data, "entry"):
        about = {"object": data.get("object"), "account": entry.get("id")}
        if "time" in entry:
            about["time"] = entry["time"]
        changes = _objects(entry, "changes")
        if not changes:
            events.append(about | {"entry": entry})
        for change in changes:
            value: Any = change.get("value")
            items = [{"message": message} for message in _objects(value, "messages")]
            items += [{"status": status} for status in _objects(value, "statuses")]
            if not items:
                events.append(about | change)
                continue
            rest = {key: part for key, part in value.items() if key not in ("messages", "statuses")}
            contacts = {str(known.get("wa_id")): [known] for known in _objects(value, "contacts")}
            for item in items:
                [part] = item.values()
                own = contacts.get(str(part.get("from") or part.get("recipient_id")))
                narrowed = rest | {"contacts": own or []} if len(contacts) > 1 else rest
                events.append(about | change | {"value": narrowed} | item)
    return events or None


def split_cloudevents(request: Request, data: Any) -> list[Any] | None:
    kind = request.headers.get("content-type", "").lower()
    attributes = {
        name: request.headers.pop(name) for name in [*request.headers] if name[:3] == "ce-"
    }
    if kind.startswith("application/cloudevents-batch"):
        if not isinstance(data, list):
            raise PayloadError("A CloudEvents batch must be a JSON array.")
        return data
    if not kind.startswith("application/cloudevents"):
        request.headers |= {name: unquote(_unquoted(value)) for name, value in attributes.items()}
    elif not isinstance(data, dict):
        raise PayloadError("A structured CloudEvent must be a JSON object.")
    return None


def greet_meta(request: Request, verify_token: str | None) -> Reply | None:
    if request.method != "GET":
        return None
    query = parse_qs(request.query)
    if verify_token is None:
        raise Unauthentic("missing", "Meta's handshake needs verify_token_env. Set it.")
    if not is_any_of(query.get("hub.verify_token", [""])[0].encode(), [verify_token.encode()]):
        raise Unauthentic("mismatch", "hub.verify_token is not the value of verify_token_env.")
    if query.get("hub.mode") != ["subscribe"] or "hub.challenge" not in query:
        raise Unauthentic("malformed", "The handshake lacks hub.mode or hub.challenge.")
    return Reply(query["hub.challenge"][0])


def greet_graph(request: Request, _verify_token: str | None) -> Reply | None:
    token = parse_qs(request.query).get("validationToken")
    return Reply(token[0]) if token and request.method == "POST" else None


def greet_cloudevents(request: Request, _verify_token: str | None) -> Reply | None:
    origin = request.headers.get("webhook-request-origin")
    if request.method != "OPTIONS" or not origin or not origin.isprintable():
        return None
    consent = {"webhook-allowed-origin": origin, "webhook-allowed-rate": "*", "allow": "POST"}
    return Reply(headers=consent)


def answer_slack(data: Any, _sign: Signer) -> Reply | None:
    if _member(data, "type") != "url_verification":
        return None
    return Reply(str(data.get("challenge", "")))


def answer_zoom(data: Any, sign: Signer) -> Reply | None:
    token = _member(_member(data, "payload"), "plainToken")
    if _member(data, "event") != "endpoint.url_validation" or not isinstance(token, str):
        return None
    plain = token.encode(errors="replace")
    return Reply({"plainToken": plain.decode(), "encryptedToken": sign([plain]).hex()})


def answer_discord_event(data: Any, _sign: Signer) -> Reply | None:
    return DISCORD_ACCEPTED if _member(data, "type") == 0 else None


def answer_discord_interaction(data: Any, _sign: Signer) -> Reply | None:
    return Reply({"type": 1}) if _member(data, "type") == 1 else None


DISCORD_ACCEPTED = Reply(status=204, headers={"content-type": "application/json"})
_LINEAR_TIME = Field("webhookTimestamp")
_parse_linear = partial_parser(_LINEAR_TIME.paths)


def _member(data: Any, key: str) -> Any:
    return data.get(key) if isinstance(data, dict) else None


def _objects(data: Any, key: str) -> list[dict[str, Any]]:
    items = _member(data, key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _json_object(body: bytes) -> dict[str, Any]:
    if not isinstance(data := parse_json(body), dict):
        raise PayloadError("The body must be a JSON object.")
    return data


def _unquoted(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] == '"':
        return re.sub(r"\\(.)", r"\1", value[1:-1])
    return value


def _is_form(request: Request) -> bool:
    kind = request.headers.get("content-type", "")
    return is_form(kind) and not is_json(request.body, kind)


def _before_authentication(parse: Callable[[bytes], Any], body: bytes) -> Any:
    try:
        return parse(body)
    except PayloadError as error:
        raise Unauthentic("malformed", str(error)) from None
