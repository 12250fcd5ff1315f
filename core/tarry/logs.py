"""Structured logs: readable on a terminal, JSON otherwise."""

import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor, WrappedLogger

if TYPE_CHECKING:
    from tarry.config import Settings

log: FilteringBoundLogger = structlog.get_logger()

# Set for each attempt. A function, so that an attempt that logs nothing pays nothing.
log_fields: ContextVar[Callable[[], Mapping[str, Any]]] = ContextVar("log_fields", default=dict)


class _Writer(structlog.WriteLogger):
    def msg(self, message: str) -> None:
        with suppress(OSError):  # a full disk costs log lines, and must not stop the service
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


def configure_logging(settings: "Settings") -> None:
    """Send Tarry's logs, and those of libraries and handlers, to standard error."""
    level = logging.getLevelNamesMapping()[settings.log.level.upper()]
    terminal = sys.stderr.isatty()
    text = settings.log.format == "text" or (settings.log.format == "auto" and terminal)
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        _add_attempt_fields,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if text else "iso", utc=not text),
        structlog.processors.format_exc_info,
    ]
    if text:
        plain = structlog.dev.plain_traceback
        console = structlog.dev.ConsoleRenderer(colors=terminal, exception_formatter=plain)
        processors += [_escape_controls, console]
    else:
        processors.append(_render_json)
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Writer(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    strip_meta = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=[strip_meta, *processors]))
    # Libraries print request URLs and SQL parameters at their debug level.
    logging.basicConfig(handlers=[handler], level=max(level, logging.INFO), force=True)


def printable(text: str) -> str:
    """The text with line breaks, terminal escapes and other controls spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _add_attempt_fields(_logger: WrappedLogger, _method: str, entry: EventDict) -> EventDict:
    return {**log_fields.get()(), **entry}


def _escape_controls(_logger: WrappedLogger, _method: str, entry: EventDict) -> EventDict:
    for key, value in entry.items():
        if key == "exception":
            entry[key] = "\n".join(f"    {printable(line)}" for line in value.split("\n"))
        elif isinstance(value, str):
            entry[key] = printable(value)
    return entry


def _render_json(_logger: WrappedLogger, _method: str, entry: EventDict) -> str:
    try:
        return msgspec.json.encode(entry, enc_hook=repr).decode()
    except (TypeError, UnicodeEncodeError):  # odd keys or half a surrogate pair in a user's field
        return msgspec.json.encode({key: printable(str(v)) for key, v in entry.items()}).decode()
