"""The event that a handler receives."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Self

from tarry.payload import parse_body
from tarry_schemas import EVENT

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def micros(epoch_seconds: float) -> int:
    return round(epoch_seconds * 1e6)


class Event:
    """One webhook event, as its sender sent it."""

    def __init__(
        self,
        id: str,
        source: str,
        type: str,
        entity: str,
        created_at: int | None,
        received_at: int,
        headers: Mapping[str, str],
        body: bytes,
    ) -> None:
        """Times are in microseconds since the epoch, and header names in lower case."""
        self.id = id
        self.source = source
        self.type = type
        self.entity = entity
        self.created_micros = created_at
        self.received_micros = received_at
        self.headers = headers
        self.body = body

    @property
    def created_at(self) -> datetime:
        """The sender's time for the event, or the time of receipt if it gave none."""
        if self.created_micros is None:
            return self.received_at
        return _EPOCH + timedelta(microseconds=self.created_micros)

    @property
    def received_at(self) -> datetime:
        return _EPOCH + timedelta(microseconds=self.received_micros)

    @cached_property
    def data(self) -> Any:
        """The parsed body."""
        return parse_body(self.body, self.headers.get("content-type", ""))

    def encode(self) -> bytes:
        return EVENT.encode(
            {
                "id": self.id,
                "source": self.source,
                "type": self.type,
                "entity": self.entity,
                "created_at": self.created_micros,
                "received_at": self.received_micros,
                "headers": self.headers,
                "body": self.body,
            }
        )

    @classmethod
    def decode(cls, value: bytes) -> Self:
        return cls(**EVENT.decode(value))

    def __repr__(self) -> str:
        # No headers or body: a repr ends up in logs.
        return (
            f"Event(source={self.source!r}, id={self.id!r}, type={self.type!r}, "
            f"entity={self.entity!r})"
        )
