"""`tarry send`: a request as a source's sender would make it."""

import tomllib
import uuid
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import unquote, urlsplit

from tarry.config import DEV_DIRECTORY, DEV_SETTINGS, Settings
from tarry.errors import TarryError
from tarry.event import Event
from tarry.senders import read_events, signed_request
from tarry.senders.fields import fields_of
from tarry.senders.messages import Request
from tarry.senders.sender import Sender
from tarry.senders.settings import source_named
from tarry.senders.signing import _place

_REPLY_MARGIN = 5.0
_LONGEST_REPLY = 64 * 1024
_OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Answer:
    status: int
    body: str
    retry_after: str | None


def ingest_url(settings: Settings) -> str:
    """Where this machine reaches ingest: at the port of `tarry dev`, while that runs."""
    port = settings.ingest.port
    with suppress(FileNotFoundError, KeyError):
        supplied = (settings.directory / DEV_DIRECTORY / DEV_SETTINGS).read_text("utf-8")
        port = tomllib.loads(supplied)["ingest"]["port"]
    return local_url(settings.ingest.host, port)


def local_url(host: str, port: int) -> str:
    """Where this machine reaches a server that listens on this address."""
    host = _OWN_ADDRESS.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def compose(
    settings: Settings,
    source: str,
    body: bytes | None = None,
    *,
    id: str | None = None,
    type: str | None = None,
    entity: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> tuple[Request, list[Event]]:
    """A signed request, and the events that ingest will find in it. No body makes a sample."""
    sender = source_named(settings, source).sender
    draft = _sample(sender) if body is None else Request({}, body)
    draft.headers |= {name.lower(): value for name, value in (headers or {}).items()}
    if entity is not None:
        _place(draft, "an entity", fields_of(sender.entity)[-1:], [entity])
    try:
        request = signed_request(
            settings, source, draft.body, id=id, type=type, headers=draft.headers
        )
    except UnicodeEncodeError:
        raise TarryError("This ID or type travels in a header. Write it in ASCII.") from None
    events = []
    with suppress(TarryError):  # What ingest does with a broken body is worth trying too.
        events = read_events(settings, source, request.headers, request.body)
    for name, wanted in {"id": id, "type": type, "entity": entity}.items():
        found = [getattr(event, name) for event in events]
        if wanted and not all(wanted in label or wanted in unquote(label) for label in found):
            raise TarryError(f"--{name} has no effect on this body. Write the {name} into it.")
    return request, events


def post(request: Request, url: str, window: float) -> Answer:
    """Follows no redirect, since the headers may hold the secret itself."""
    try:
        address = urlsplit(url)
        kind = {"http": HTTPConnection, "https": HTTPSConnection}[address.scheme]
        connection = kind(address.netloc, timeout=window + _REPLY_MARGIN)
    except (KeyError, ValueError, HTTPException):
        raise TarryError("--url must be an address such as http://127.0.0.1:8000.") from None
    query = "&".join(filter(None, (address.query, request.query)))
    try:
        with closing(connection):
            target = f"{address.path}?{query}" if query else address.path
            # Ingest may refuse a large body, and hang up, before it has all been sent.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request("POST", target, request.body, request.headers)
            reply = connection.getresponse()
            text = reply.read(_LONGEST_REPLY).decode(errors="replace")
            return Answer(reply.status, text, reply.getheader("retry-after"))
    except ValueError:
        raise TarryError(
            "A header or the URL holds a line break or another character that HTTP does not "
            "allow there. Remove it."
        ) from None
    except (OSError, HTTPException) as error:
        raise TarryError(
            f"No reply from {address.netloc}: {error}. Start `tarry dev` or `tarry ingest`, or "
            "pass --url."
        ) from None


def _sample(sender: Sender) -> Request:
    """The least body and headers that give an event each label that this sender has."""
    request = Request({}, b"{}")
    values = [
        (fields_of(sender.type)[:1], "sample"),
        (fields_of(sender.entity), "sample"),
        (fields_of(sender.id)[:-1], "sample"),
        (fields_of(sender.id)[-1:], str(uuid.uuid4())),
        (fields_of(sender.created_at), datetime.now(UTC).isoformat()),
    ]
    for fields, value in values:
        for field in fields:
            with suppress(TarryError):  # an expression that computes its value
                _place(request, "a value", [field], [value])
    return request
