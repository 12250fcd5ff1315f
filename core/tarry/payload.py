"""Parses a body, for ingest and for `Event.data`."""

from typing import Any

import msgspec


def parse_body(body: bytes, content_type: str) -> Any:
    return msgspec.json.decode(body)
