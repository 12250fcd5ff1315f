"""What Tarry knows about each sender.

`tarry.config` imports this package, so its functions load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tarry.senders.reader import displayed_headers, read_events
    from tarry.senders.settings import reply_window
    from tarry.senders.signing import sign, signed_request

__all__ = ["displayed_headers", "read_events", "reply_window", "sign", "signed_request"]

_HOMES = {
    "displayed_headers": "reader",
    "read_events": "reader",
    "reply_window": "settings",
    "sign": "signing",
    "signed_request": "signing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
