"""Makes the requests that a source's sender would make."""

import json
import re
import time
import uuid
from collections.abc import Mapping
from typing import Any

from tarry.config import Settings
from tarry.errors import TarryError
from tarry.payload import FORM, PayloadError, parse_json
from tarry.senders.fields import Field, fields_of, text_of
from tarry.senders.messages import Request, Unauthentic
from tarry.senders.secrets import load_keys
from tarry.senders.settings import source_named

_OPENS_FORM = re.compile(rb"[\w.%-]+=")


class Signer:
    """Signs any number of requests for one source, with its first secret or the one given."""

    def __init__(self, settings: Settings, source: str, secret: str | None = None) -> None:
        section = source_named(settings, source)
        sender = section.sender
        self._scheme = sender.scheme
        self._key = self._scheme.load(secret) if secret else load_keys(settings, source)[0]
        self._url = section.public_url or f"/hooks/{source}"
        self._ids, self._types = fields_of(sender.id), fields_of(sender.type)
        self._spare_ids = fields_of(sender.spare_id)

    def request(
        self,
        body: bytes,
        *,
        id: str | None = None,
        type: str | None = None,
        headers: Mapping[str, str] | None = None,
        now: float | None = None,
    ) -> Request:
        """The ID and type go where the sender puts them, which may be in the body."""
        given = {name.lower(): value for name, value in (headers or {}).items()}
        kind = FORM if _OPENS_FORM.match(body) else "application/json"
        request = Request({"content-type": kind} | given, body, url=self._url)
        if id is not None:
            _place(request, "an ID", self._ids[-1:], [id])
        for fields in (self._ids, self._spare_ids):
            if len(fields) == 1 and fields[0].headers:
                request.headers.setdefault(fields[0].headers[0], str(uuid.uuid4()))
        if type is not None:
            _place(request, "a type", self._types, type.split(".", len(self._types) - 1))
        try:
            self._scheme.sign(request, self._key, time.time() if now is None else now)
        except (PayloadError, Unauthentic) as error:
            raise TarryError(f"The request cannot be signed. {error}") from None
        return request


def signed_request(settings: Settings, source: str, body: bytes, **options: Any) -> Request:
    """Post its `body` with its `headers` and `query`. The options are `Signer.request`'s."""
    return Signer(settings, source, options.pop("secret", None)).request(body, **options)


def sign(settings: Settings, source: str, body: bytes, **options: Any) -> dict[str, str]:
    """The headers with which ingest accepts this very body."""
    request = signed_request(settings, source, body, **options)
    if request.body != body or request.query:
        raise TarryError(
            f"For the source {source!r} this takes more than headers: the ID, type or proof "
            "belongs in the body or the query. Use signed_request."
        )
    return request.headers


def _place(request: Request, what: str, fields: list[Field], values: list[str]) -> None:
    if not fields:
        raise TarryError(f"This source has no field for {what}. Leave it out.")
    for field, value in zip(fields, values, strict=False):
        if field.headers:
            request.headers[field.headers[0]] = value
            continue
        try:
            data = place = parse_json(request.body)
            if text_of(field.get({}, data)) == value:
                continue
            present = [path for path in field.paths if _holds(data, path)]
            *parents, key = present[0] if present else min(field.paths, key=len)
            for parent in parents:
                place = place.setdefault(parent, {})
            place[key] = value
        except (ValueError, TypeError, AttributeError):
            raise TarryError(f"Cannot put {what} into this body. Write it there.") from None
        request.body = json.dumps(data).encode()


def _holds(data: Any, path: tuple[str, ...]) -> bool:
    return bool(path) and Field(".".join(path)).get({}, data) is not None
