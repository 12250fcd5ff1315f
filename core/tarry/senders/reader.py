"""Turns a request into events."""

import hashlib
import json
import re
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from tarry.config import Settings
from tarry.errors import TarryError
from tarry.event import Event, micros
from tarry.payload import PayloadError, parse_body, partial_parser
from tarry.records import MAX_LABEL
from tarry.senders.fields import Field, fields_of, text_of
from tarry.senders.messages import Request
from tarry.senders.presets import PRESETS
from tarry.senders.sender import Sender
from tarry.senders.settings import source_named
from tarry.senders.times import read_micros

MAX_BATCH = 10_000
# Room for the small JSON context that the events of one batch may repeat.
_BATCH_ALLOWANCE = 16 * 1024 * 1024

_ALWAYS_KEPT = ("content-type", "traceparent", "tracestate", "user-agent")
_DIGEST_MARK = "~sha256~"
_SECRET_LOOKING = re.compile("signature|hmac|secret|authorization")

_Text = Callable[[Mapping[str, str], Any], str]
Notice = Callable[[str, str], None]


class Reader:
    """Reads one source's requests. `notice(reason, detail)` hears of fields that it cannot use."""

    def __init__(
        self,
        source: str,
        sender: Sender,
        notice: Notice = lambda *_: None,
        *,
        own_entity: bool = False,
    ) -> None:
        self.source = source
        self._sender = sender
        self._notice = notice
        labels = (sender.id, sender.spare_id, sender.type, sender.entity, sender.created_at)
        ids, spare_ids, types, entities, times = groups = [fields_of(label) for label in labels]
        self._id, self._spare_id, self._entity = _joined(ids), _joined(spare_ids), _joined(entities)
        # Some events may have none, but if all lack it, the user's own path is mistyped.
        self._entity_in_doubt = own_entity
        self._type = _dotted(types)
        self._time = times[0] if times else None
        fields = [field for group in groups for field in group]
        whole = sender.split or sender.challenge or sender.volatile
        self.parse = parse_body if whole else partial_parser(p for f in fields for p in f.paths)
        kept = {*_ALWAYS_KEPT, *sender.keep_headers, *sender.scheme.signature_headers}
        kept.update(name for field in fields for name in field.headers)
        self._credentials = sender.credential_headers
        self._kept = sorted(kept - self._credentials)
        self._kept_prefixes = tuple(name[:-1] for name in kept if name.endswith("*"))

    def events(self, request: Request, data: Any, received: int) -> list[Event]:
        """The events of a request whose body `parse` has read. Raises PayloadError."""
        split = self._sender.split
        items = split(request, data) if split else None
        headers = self.kept_headers(request.headers)
        if items is None:
            return [self._event(headers, request.body, data, received)]
        if len(items) > MAX_BATCH:
            raise PayloadError(f"The batch has more than {MAX_BATCH} events.")
        headers["content-type"] = "application/json"
        room = 2 * len(request.body) + _BATCH_ALLOWANCE
        header_size = sum(map(len, headers.values()))
        events = []
        # An ID from a header is the batch's, and would make all but one event look like repeats.
        shared = {label(find(headers, None)) for find in (self._id, self._spare_id)}
        # What surrounds bare items, such as an account, can be all that tells two of them apart.
        bare = self._sender.bare_items and not isinstance(data, list)
        context = hashlib.sha256(request.body).digest() if bare else b""
        for place, item in enumerate(items):
            body = _encoded(item)
            if (room := room - len(body) - header_size) < 0:
                raise PayloadError("The batch repeats too much data for each of its events.")
            event = self._event(headers, body, item, received, context)
            if event.id in shared:
                event.id = label(f"{event.id}:{place}")
                event.entity = label(self._entity(headers, item)) or event.id
            events.append(event)
        return events

    def unparsed(self, request: Request, received: int) -> Event:
        """A body that cannot be read, as an event named for its digest."""
        digest = hashlib.sha256(request.body).hexdigest()
        headers = self.kept_headers(request.headers)
        kind = label(self._type(headers, None))
        return Event(digest, self.source, kind, digest, None, received, headers, request.body)

    def kept_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        kept = {name: headers[name] for name in self._kept if name in headers}
        if self._kept_prefixes:
            for name in headers.keys() - self._credentials:
                if name.startswith(self._kept_prefixes):
                    kept[name] = headers[name]
        return kept

    def _event(
        self, headers: dict[str, str], body: bytes, data: Any, received: int, context: bytes = b""
    ) -> Event:
        created = None
        if self._time and (stamp := self._time.get(headers, data)) is not None:
            created = read_micros(stamp, assume_utc=self._sender.utc)
            if created is None:
                self._notice(
                    "unreadable_time",
                    f"created_at is {text_of(stamp)[:40]!r}, so the time of receipt stands in. "
                    "It should be Unix time, or a date and time with a zone.",
                )
        event_id = label(
            self._id(headers, data)
            or self._spare_id(headers, data)
            or self._made_up_id(headers, body, data, context, dated=created is not None)
        )
        kind = label(self._type(headers, data))
        entity = label(self._entity(headers, data))
        if entity:
            self._entity_in_doubt = False
        elif self._entity_in_doubt:
            self._notice(
                "no_entity",
                "No event has had an entity yet, so each stands alone, with no order or shared "
                "quiet period. Check the source's `entity` against a real body.",
            )
        entity = entity or event_id
        return Event(event_id, self.source, kind, entity, created, received, headers, body)

    def _made_up_id(
        self, headers: dict[str, str], body: bytes, data: Any, context: bytes, *, dated: bool
    ) -> str:
        # Without a time, two real events can have the same content.
        if not (dated and self._time and self._time.get({}, data) is not None):
            if self._sender.id is not None:
                self._notice("no_id", "An event has no ID, so a second delivery would run again.")
            return str(uuid.uuid4())
        if self._sender.volatile and isinstance(data, dict):
            stable = {key: value for key, value in data.items() if key not in self._sender.volatile}
            body = json.dumps(stable, sort_keys=True).encode()
        # The type or entity can come from a header, and tell two events with one body apart.
        labels = (label(find(headers, data)).encode() for find in (self._type, self._entity))
        digest = hashlib.sha256(b"\0".join([*labels, context, b""]))
        digest.update(body)
        return digest.hexdigest()[:32]


def label(text: str) -> str:
    """The text, or if Kafka and the store cannot hold it, its start and its digest."""
    if text.isascii() and len(text) <= MAX_LABEL and "\0" not in text and "~" not in text:
        return text
    encoded = text.encode(errors="surrogatepass")
    clean = encoded.decode(errors="ignore").replace("\0", "")
    if clean == text and len(encoded) <= MAX_LABEL and _DIGEST_MARK not in text:
        return text
    return f"{clean[:64]}{_DIGEST_MARK}{hashlib.sha256(encoded).hexdigest()}"


def read_events(
    settings: Settings,
    source: str,
    headers: Mapping[str, str],
    body: bytes,
    *,
    received_at: float | None = None,
) -> list[Event]:
    """The events that ingest would keep for a request, with no check of who sent it."""
    sender = source_named(settings, source).sender
    reader = Reader(source, sender)
    request = Request({name.lower(): value for name, value in headers.items()}, body)
    try:
        data = reader.parse(body, request.headers.get("content-type", ""))
        if sender.challenge and sender.challenge(data, lambda _: b""):
            return []
        received = micros(time.time() if received_at is None else received_at)
        return reader.events(request, data, received)
    except PayloadError as error:
        raise TarryError(f"{error} Give the body as the sender sends it.") from None


def displayed_headers(settings: Settings, event: Event) -> dict[str, str]:
    """The event's headers without its signature, even if its source has changed or gone."""
    senders = [*PRESETS.values(), *(source.sender for source in settings.sources.values())]
    hidden = {name for sender in senders for name in sender.scheme.signature_headers}
    return {
        name: value
        for name, value in event.headers.items()
        if name not in hidden and not _SECRET_LOOKING.search(name)
    }


def _joined(fields: list[Field]) -> _Text:
    if len(fields) == 1:
        get = fields[0].get
        return lambda headers, data: text_of(get(headers, data))
    if not fields:
        return lambda _headers, _data: ""
    return lambda headers, data: text_of([field.get(headers, data) for field in fields])


def _dotted(fields: list[Field]) -> _Text:
    """Unlike an ID, a type may lack some of its parts."""
    if len(fields) < 2:
        return _joined(fields)
    return lambda headers, data: ".".join(
        [text for field in fields if (text := text_of(field.get(headers, data)))]
    )


def _encoded(item: Any) -> bytes:
    try:
        return msgspec.json.encode(item)
    except UnicodeEncodeError:  # half a surrogate pair, which only an escape can carry
        return json.dumps(item).encode()
