"""`@automation`: which events a function handles, and how."""

import fnmatch
import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeVar

from tarry.declarations import note
from tarry.errors import ConfigError
from tarry.event import Event
from tarry.units import Duration, interval_of, seconds

Handler = Callable[..., Any]
Names = str | Iterable[str]
Value = TypeVar("Value")

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}")
_QUIET_PERIODS_AT_MOST = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class Automation:
    """A handler with its options, durations in seconds. Calling it calls the handler."""

    handler: Handler
    name: str
    sources: frozenset[str]
    types: tuple[str, ...]
    when: Callable[[Event], object] | None
    renamed_from: tuple[str, ...]
    owner: str | None
    grace: float
    quiet: float
    quiet_on: tuple[str, ...] | None
    max_wait: float | None
    ordered: bool
    attempts: int
    backoff: float
    timeout: float
    concurrency: int
    interval: float
    start: Literal["now", "earliest"]
    shadowable: bool
    own_writes: bool
    is_async: bool
    takes_context: bool

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.handler(*args, **kwargs)


def automation(
    *,
    source: Names,
    types: Names = "*",
    when: Callable[[Event], object] | None = None,
    name: str | None = None,
    renamed_from: Names = (),
    owner: str | None = None,
    grace: Duration | None = None,
    quiet: Duration | None = None,
    quiet_on: Names | None = None,
    max_wait: Duration | Literal["auto"] | None = "auto",
    ordered: bool = True,
    attempts: int = 10,
    backoff: Duration = "2s",
    timeout: Duration = "60s",
    concurrency: int = 100,
    rate: str | None = None,
    start: Literal["now", "earliest"] = "now",
    shadowable: bool = False,
    own_writes: bool = False,
) -> Callable[[Handler], Automation]:
    """Run the function once for each matching event. docs/automations.md has every option."""

    def declare(handler: Handler) -> Automation:
        if isinstance(handler, Automation):  # two of these decorators on one function
            handler = handler.handler
        label = name or getattr(handler, "__name__", "")

        def require(holds: object, problem: str) -> None:
            if not holds:
                raise ConfigError(f"Automation {label!r}: {problem}")

        def read(option: str, parse: Callable[[Any], Value], value: object) -> Value:
            try:
                return parse(value)
            except (ValueError, TypeError) as error:
                raise ConfigError(f"Automation {label!r}: {option}: {error}") from None

        quiet_period = 0.0 if quiet is None else read("quiet", seconds, quiet)
        if max_wait == "auto":
            longest_wait: float | None = quiet_period * _QUIET_PERIODS_AT_MOST
        else:
            longest_wait = None if max_wait is None else read("max_wait", seconds, max_wait)
        declared = Automation(
            handler=handler,
            name=label,
            sources=frozenset(read("source", _names, source)),
            types=read("types", _names, types),
            when=when,
            renamed_from=read("renamed_from", _names, renamed_from),
            owner=owner,
            grace=0.0 if grace is None else read("grace", seconds, grace),
            quiet=quiet_period,
            quiet_on=None if quiet_on is None else read("quiet_on", _names, quiet_on),
            max_wait=longest_wait,
            ordered=ordered,
            attempts=read("attempts", _count, attempts),
            backoff=read("backoff", seconds, backoff),
            timeout=read("timeout", seconds, timeout),
            concurrency=read("concurrency", _count, concurrency),
            interval=0.0 if rate is None else read("rate", interval_of, rate),
            start=start,
            shadowable=shadowable,
            own_writes=own_writes,
            is_async=inspect.iscoroutinefunction(handler),
            takes_context=accepts(handler, 2),
        )
        require(_NAME.fullmatch(label), "set name= to at most 100 letters, digits, '_' and '-'.")
        require(
            declared.takes_context or accepts(handler, 1),
            "its function must take (event) or (event, ctx).",
        )
        require(
            not (inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler)),
            "its function yields, so calling it would run nothing. Remove the yield.",
        )
        require(declared.sources, "source is empty. Name at least one source.")
        require(declared.types, "types is empty, so nothing matches. Leave it out to match all.")
        require(
            when is None or (accepts(when, 1) and not inspect.iscoroutinefunction(when)),
            "when must be a plain function of the event, not an async one.",
        )
        require(declared.timeout, "timeout must be longer than zero.")
        require(start in ("now", "earliest"), 'start must be "now" or "earliest".')
        require(not (quiet and grace), "quiet already waits. Use quiet or grace, not both.")
        require(ordered or not quiet, "quiet gathers an entity's events. Remove ordered=False.")
        require(
            quiet_period or (quiet_on is None and max_wait == "auto"),
            "quiet_on and max_wait shape a quiet period. Add quiet=, or remove them.",
        )
        require(isinstance(owner, str | None), 'owner must be one string, such as "billing".')
        require(
            all(isinstance(flag, bool) for flag in (ordered, shadowable, own_writes)),
            "ordered, shadowable and own_writes take True or False, without quotes.",
        )
        return note(declared)

    return declare


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether the function can be called with this many positional arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


@lru_cache(maxsize=256)
def glob_matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    """Tests event types, case and all, against shell-style patterns."""
    pattern = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
    return lru_cache(maxsize=1024)(lambda text: pattern.match(text) is not None)


def _names(value: Names) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) else tuple(value)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{value!r} is not a string or a list of strings.")
    return names


def _count(value: int) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"{value!r} is not a whole number of 1 or more.")
    return value
