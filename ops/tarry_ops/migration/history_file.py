"""Makes events of the lines of a history file, as ingest would have of the requests."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from tarry.config import Settings
from tarry.event import Event, micros
from tarry.payload import parse_json
from tarry.recorder.deliveries import Delivery, is_accepted
from tarry.senders.fields import fields_of, text_of
from tarry.senders.messages import Request
from tarry.senders.reader import Reader, label
from tarry.senders.settings import source_named
from tarry.senders.times import read_micros
from tarry_ops.migration.lines import read_lines

_LABELS = ("id", "type", "entity")
_KEYS = ("body", "headers", "source", *_LABELS, "created_at", "received_at", "status")
# A misspelt key would otherwise be passed over. Case and separators do not count.
_KEY_BY_LETTERS = {key.replace("_", ""): key for key in (*_KEYS, *Delivery.__struct_fields__)}
_NO_ID = "(no ID)"
_CLOCK_SKEW = 300.0
_MOST_HEADER_BYTES = 64 * 1024
_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _StrictReader(Reader):
    """Makes up no ID that the sender's own delivery of the event would not get too."""

    def is_handshake(self, data: Any) -> bool:
        return bool(self._sender.challenge and self._sender.challenge(data, lambda _: b""))

    def _made_up_id(
        self, headers: dict[str, str], body: bytes, data: Any, context: bytes, *, dated: bool
    ) -> str:
        sender = self._sender
        fields = (f for e in (sender.id, sender.spare_id, sender.created_at) for f in fields_of(e))
        # A header that the line lacks may have had an ID in it.
        if dated and not any(field.headers for field in fields):
            return super()._made_up_id(headers, body, data, context, dated=dated)
        return _NO_ID


class HistoryFile:
    def __init__(self, settings: Settings, path: Path, source: str | None, *, bodies: bool) -> None:
        self.path = path
        # Why lines gave no event, and what was odd about others.
        self.notes: Counter[str] = Counter()
        self._settings = settings
        self._source = source
        self._bodies = bodies
        self._readers: dict[str, _StrictReader] = {}
        self._now = micros(time.time())

    def events(self) -> Iterator[Event]:
        self.notes.clear()
        for events in read_lines(self._settings, self.path, self._read):
            yield from events

    def _read(self, line: bytes) -> list[Event]:
        fields = {"body": line} if self._bodies else _fields(line)
        if (status := _text(fields, "status")) and not status.isdecimal():
            raise ValueError("status is not the HTTP status of a reply. Write one, or remove it.")
        if status and not is_accepted(int(status)):
            self.notes["left out: the old handler did not accept the request"] += 1
            return []
        events = [] if fields.get("ids") == [] else self._events(fields)
        if not events:
            self.notes["left out: the request held no event"] += 1
        self._override(events, fields)
        return events

    def _events(self, fields: dict[str, Any]) -> list[Event]:
        body, headers = fields.get("body"), _headers(fields)
        if body is None:
            raise ValueError(
                "It has no body. Add one; for a recording, give the Recorder bodies=True; and if "
                "each line is itself a body, pass --bodies."
            )
        if len(body) > self._settings.max_body:
            raise ValueError("Its body is larger than max_body. Raise that, or remove the line.")
        source = self._source_of(fields)
        if source not in self._readers:
            sender = source_named(self._settings, source).sender
            self._readers[source] = _StrictReader(source, sender, self._notice)
        reader = self._readers[source]
        data = reader.parse(body, headers.get("content-type", ""))
        if reader.is_handshake(data):
            return []
        return reader.events(Request(headers, body), data, self._now)

    def _source_of(self, fields: dict[str, Any]) -> str:
        named, sources = _text(fields, "source").lower(), self._settings.sources
        if named and self._source not in (None, named):
            raise ValueError(f"Its source is {named!r}, not {self._source!r}. Leave --source out.")
        if not (named or self._source or len(sources) == 1):
            raise ValueError(
                f"It names no source. Pass --source with one of: {', '.join(sources)}."
            )
        return named or self._source or next(iter(sources))

    def _override(self, events: list[Event], fields: dict[str, Any]) -> None:
        kind, entity, given_id = (_text(fields, key) for key in ("type", "entity", "id"))
        ids = [given_id] if given_id else fields.get("ids") or [None] * len(events)
        if not isinstance(ids, list) or len(ids) != len(events):
            raise ValueError(f"Its body holds {len(events)} events. Give each an ID in the body.")
        created, received = _time(fields, "created_at"), _time(fields, "received_at")
        if received is not None and received > self._now + micros(_CLOCK_SKEW):
            raise ValueError("received_at is in the future. Check its time zone.")
        for event, given in zip(events, map(text_of, ids), strict=True):
            if given and given != event.id:
                new = label(given)
                event.entity = new if event.entity == event.id else event.entity
                event.id = new
            if event.id == _NO_ID:
                raise ValueError(
                    "It has no event ID where its source looks for one, so a redelivery would not "
                    'be recognised. Write the line as {"id": ..., "body": ...}.'
                )
            event.type, event.entity = label(kind) or event.type, label(entity) or event.entity
            event.created_micros = created or event.created_micros
            event.received_micros = received or min(event.created_micros or self._now, self._now)

    def _notice(self, reason: str, _detail: str) -> None:
        if reason == "unreadable_time":
            self.notes[
                "without a creation time: that in the body is unreadable or has no zone"
            ] += 1


def _fields(line: bytes) -> dict[str, Any]:
    """The line's values, with the body as bytes."""
    if not line.startswith(b"{"):
        raise ValueError(
            "It is not a JSON object. Remove it, or if the file is one array, put its objects on a "
            "line each: jq -c '.[]'"
        )
    try:
        found = parse_json(line)
    except ValueError as error:
        problem = str(error).replace("The body", "It").replace("line 1 column", "column")
        raise ValueError(f"{problem} Fix it, and keep each object on one line.") from None
    fields = {}
    for name, value in found.items():
        if (key := _key(name)) in fields:
            raise ValueError(f"It has {key} twice, in two spellings. Remove one.")
        if key == "body" and isinstance(value, str):
            value = value.encode(errors="surrogateescape")
        elif key == "body" and value is not None:
            try:
                value = bytes(_split(line)[name])  # as written: an ID may be a digest of these
            except msgspec.DecodeError:
                raise ValueError(
                    "Its body is not strict JSON. Give the body as a string."
                ) from None
        fields[key] = value
    return fields


@lru_cache(maxsize=64)
def _key(name: str) -> str:
    if key := _KEY_BY_LETTERS.get(re.sub(r"[\s_-]", "", name.lower())):
        return key
    raise ValueError(
        f"It has the unknown key {name[:40]!r}. Use only {', '.join(_KEYS)}; or if each line is "
        "itself a body, pass --bodies."
    )


def _text(fields: dict[str, Any], key: str) -> str:
    if isinstance(value := fields.get(key), dict | list | bool):
        raise ValueError(f"{key} is not a string or a number. Make it one, or remove it.")
    return text_of(value).strip()


def _time(fields: dict[str, Any], key: str) -> int | None:
    if not (text := _text(fields, key)):
        return None
    if (moment := read_micros(text)) is None:
        raise ValueError(
            f"{key} is {text[:40]!r}, which is not a time with a zone. Write it like "
            "2026-01-31T09:30:00Z, or as Unix time."
        )
    return moment


def _headers(fields: dict[str, Any]) -> dict[str, str]:
    given = fields.get("headers") or {}
    if not isinstance(given, dict):
        raise ValueError('headers is not an object. Write it like {"webhook-id": "msg_1"}.')
    headers = {
        # Go and Node keep each header as a list.
        name.strip().lower(): ", ".join(map(text_of, v if isinstance(v, list) else [v])).strip()
        for name, v in given.items()
    }
    if len("".join([*headers, *headers.values()]).encode()) > _MOST_HEADER_BYTES:
        raise ValueError("Its headers are over 64 KiB. Keep only those that the source reads.")
    return headers
