"""What an exception means for its event."""

import asyncio
import concurrent
import socket
import traceback
from collections.abc import Iterator

from sqlalchemy.exc import DBAPIError, OperationalError

import tarry
import tarry_processors
from tarry.effects.transport import HttpError
from tarry.errors import Reject, RetryLater, Unavailable, Uncertain
from tarry_processors.scheduling.outcomes import Cause, Failure

MAX_ERROR = 1_000
MAX_TRACEBACK = 8_000
_OUTAGES = (Unavailable, ConnectionError, TimeoutError, socket.gaierror)
# The SQLSTATE classes for a failed connection, exhausted resources and a shutdown.
_DATABASE_OUTAGES = ("08", "53", "57P")
# Frames that would bury the handler's own in a traceback.
_PLUMBING = tuple(f"{p.__path__[0]}/" for p in (tarry, tarry_processors, asyncio, concurrent))


def decisive(error: BaseException, *kinds: type[BaseException]) -> BaseException:
    """The first of these kinds that a task group has wrapped, or else the error itself."""
    leaves = list(_leaves(error))
    return next((leaf for kind in kinds for leaf in leaves if isinstance(leaf, kind)), error)


def failure_from(error: BaseException, now: float) -> Failure:
    error = decisive(error, Uncertain, Reject)
    if all(isinstance(leaf, RetryLater) for leaf in _leaves(error)):
        error = decisive(error, RetryLater)
    if isinstance(error, RetryLater):
        return Failure("retry_later", f"RetryLater: {error}", wait=error.after)
    chain = list(_causes(error))
    unavailable = not isinstance(error, Reject) and any(map(_is_outage, chain))
    cause: Cause = "unavailable" if unavailable else "error"
    if isinstance(error, Reject):
        cause = "rejected"
    elif isinstance(error, Uncertain):
        cause = "uncertain"
    waits = [link.retry_after(now) for link in chain if isinstance(link, HttpError)]
    return Failure(
        cause,
        summary(error),
        format_traceback(error),
        wait=max(waits, default=0.0),
        unavailable=unavailable,
    )


def summary(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        message = ""
    return _storable(f"{type(error).__name__}: {message}".removesuffix(": ")[:MAX_ERROR])


def format_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error, lookup_lines=False)
    pending = [report]
    while pending:
        link = pending.pop()
        own = [frame for frame in link.stack if not frame.filename.startswith(_PLUMBING)]
        link.stack[:] = own or link.stack
        pending += filter(None, [link.__cause__, link.__context__, *(link.exceptions or ())])
    text = "".join(report.format())
    if len(text) > MAX_TRACEBACK:
        half = MAX_TRACEBACK // 2 - 10
        text = f"{text[:half]}\n[...]\n{text[-half:]}"
    return _storable(text)


def _storable(text: str) -> str:
    """PostgreSQL refuses NUL, and UTF-8 refuses half a surrogate pair."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Clients wrap socket errors, and task groups gather them."""
    pending, seen = [error], set()
    while pending:
        if id(link := pending.pop()) not in seen:
            seen.add(id(link))
            yield link
            pending += filter(None, [link.__cause__ or link.__context__])
            pending += link.exceptions if isinstance(link, BaseExceptionGroup) else ()


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, _OUTAGES) or (isinstance(error, HttpError) and error.status is None):
        return True
    if isinstance(error, DBAPIError):
        return error.connection_invalidated or _database_is_away(error)
    # `status` in Tarry, aiohttp and urllib; `response.status_code` in requests and httpx.
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None) or getattr(error, "status", None)
    return isinstance(status, int) and (status == 429 or 500 <= status < 600)


def _database_is_away(error: DBAPIError) -> bool:
    """PostgreSQL's drivers give no SQLSTATE if they cannot connect, and wrap no socket error."""
    codes = [getattr(error.orig, n) for n in ("sqlstate", "pgcode") if hasattr(error.orig, n)]
    if not codes or not isinstance(error, OperationalError):
        return False
    return codes[0] is None or codes[0].startswith(_DATABASE_OUTAGES)
