"""The lines of a recording."""

from datetime import datetime

from msgspec import Struct

from tarry.recorder.calls import Call


class Delivery(Struct, omit_defaults=True):
    """One request to the old handler."""

    source: str
    # Its events. A handshake or a broken body has none, and a batch has several.
    ids: list[str]
    received_at: datetime
    # Until the reply was complete.
    seconds: float
    status: int
    calls: list[Call]
    headers: dict[str, str] = {}
    body: str | None = None


def is_accepted(status: int) -> bool:
    return 200 <= status < 300
