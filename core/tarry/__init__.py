"""Tarry's public API: everything that an automation needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tarry.automations import automation
    from tarry.context import BlockingContext, Context
    from tarry.effects.transport import HttpError, Response
    from tarry.errors import NotDone, Reject, RetryLater, Unavailable, Uncertain
    from tarry.event import Event
    from tarry.resources import resource
    from tarry.verdicts import verdict

__all__ = [
    "BlockingContext",
    "Context",
    "Event",
    "HttpError",
    "NotDone",
    "Reject",
    "Response",
    "RetryLater",
    "Unavailable",
    "Uncertain",
    "automation",
    "resource",
    "verdict",
]

# Imported on first use, so that `tarry --help` does not load Avro and asyncio.
_HOMES = {
    "BlockingContext": "context",
    "Context": "context",
    "Event": "event",
    "HttpError": "effects.transport",
    "NotDone": "errors",
    "Reject": "errors",
    "Response": "effects.transport",
    "RetryLater": "errors",
    "Unavailable": "errors",
    "Uncertain": "errors",
    "automation": "automations",
    "resource": "resources",
    "verdict": "verdicts",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tarry' has no attribute {name!r}")
        return getattr(import_module(f"tarry.{_HOMES[name]}"), name)
