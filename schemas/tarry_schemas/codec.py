"""Avro single-object encoding: a marker, the schema's fingerprint, then the record."""

import json
from importlib.resources import files
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form

_MARKER = b"\xc3\x01"
_PREFIX_SIZE = 10


class DecodeError(ValueError):
    """The bytes are not a record of the expected kind."""


class Codec:
    """Writes the newest of a record's schema versions, and reads all of them."""

    def __init__(self, *versions: str) -> None:
        self._name = versions[-1]
        self._schemas: dict[bytes, Any] = {}
        for version in versions:
            schema = parse_schema(json.loads((files(__package__) / version).read_bytes()))
            digest = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
            self._prefix = _MARKER + bytes.fromhex(digest)
            self._newest = self._schemas[self._prefix] = schema

    def encode(self, record: dict[str, Any]) -> bytes:
        out = BytesIO()
        out.write(self._prefix)
        schemaless_writer(out, self._newest, record)
        return out.getvalue()

    def decode(self, value: bytes) -> dict[str, Any]:
        stream = BytesIO(value)
        writer = self._schemas.get(stream.read(_PREFIX_SIZE))
        if writer is None:
            raise DecodeError(
                f"The record is not {self._name} or an earlier version of it. Something other "
                "than Tarry wrote it, or a newer Tarry did: upgrade, then redrive it."
            )
        reader = None if writer is self._newest else self._newest
        try:
            record: dict[str, Any] = schemaless_reader(stream, writer, reader)  # type: ignore[assignment]
        except Exception as error:  # fastavro has no error type of its own for damaged input
            raise DecodeError(f"The record is a damaged {self._name}: {error!r}") from error
        return record


EVENT = Codec("event.v1.avsc")
DEAD_LETTER = Codec("dead_letter.v1.avsc")
