"""Functions that run inside ingest, for senders that need an answer in the reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from tarry.declarations import note
from tarry.errors import ConfigError
from tarry.event import Event
from tarry.senders.messages import Reply
from tarry.units import Duration, seconds

__all__ = ["Reply", "Verdict", "verdict"]

Judge = Callable[[Event], Any]


@dataclass(frozen=True, eq=False)
class Verdict:
    """A function marked with `@verdict`. Calling it calls the function."""

    function: Judge
    sources: tuple[str, ...]
    types: tuple[str, ...]
    timeout: float
    fallback: Reply | None

    @property
    def name(self) -> str:
        return self.function.__name__

    def matches(self, event: Event) -> bool:
        return any(fnmatchcase(event.type, pattern) for pattern in self.types)

    def __call__(self, event: Event) -> Any:
        return self.function(event)


def verdict(
    source: str | Sequence[str],
    types: str | Sequence[str] = "*",
    timeout: Duration = "1s",
    fallback: Any = None,
) -> Callable[[Judge], Verdict]:
    """Let a function of the event decide the reply. The event is kept either way.

    The function returns a `Reply`, a string, something to send as JSON, or None for the sender's
    usual acknowledgement. `fallback` takes the same forms, and is sent if the function raises or
    has not returned after `timeout`.
    """
    try:
        limit = seconds(timeout)
        reply = None if fallback is None else Reply.of(fallback)
        sources, patterns = _listed(source), _listed(types)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"@verdict(source, types, timeout, fallback): {error}") from None
    return lambda function: note(Verdict(function, sources, patterns, limit, reply))


def _listed(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
