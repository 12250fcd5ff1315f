"""`ctx.transaction`: a handler's own writes, committed together with a marker.

The marker is inserted first. A second attempt, or a frozen worker that wakes up, then waits on
its key and finds it taken.
"""

import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from sqlalchemy import Connection, Engine, exc, func, inspect, select

from tarry_processors.scheduling.rows import Lease
from tarry_processors.store import tables
from tarry_processors.store.database import Store

Work = Callable[[Connection], str]

_markers = tables.user_markers
_prepared: WeakSet[Engine] = WeakSet()
_preparing = threading.Lock()


class LeaseLost(BaseException):
    """Another worker owns the event now. Not an Exception, so that no handler swallows it."""


class _Committed(Exception):
    """An earlier attempt's transaction has the marker."""


def in_store(
    store: Store,
    automation_id: int,
    lease: Lease,
    *,
    key: str,
    name: str,
    work: Work,
    now: float,
    timeout: float,
) -> str:
    steps, partitions = tables.steps, tables.partitions
    this = (steps.c.key == key, steps.c.automation == automation_id, steps.c.name == name)
    marker = store.dialect.insert(steps).values(
        key=key,
        automation=automation_id,
        name=name,
        state="done",
        at=now,
        result="null",
        request_digest="",
    )
    held = select(partitions.c.epoch).where(
        partitions.c.automation == automation_id, partitions.c.partition == lease.partition
    )
    with store.engine.begin() as connection:
        _limit_idling(connection, timeout)
        if connection.scalar(marker.on_conflict_do_nothing().returning(steps.c.at)) is None:
            return str(connection.scalar(select(steps.c.result).where(*this)))
        result = work(connection)
        _require_open(connection)
        if result != "null":
            connection.execute(steps.update().where(*this).values(result=result))
        if connection.scalar(held) != lease.epoch:
            raise LeaseLost
    return result


def in_user_database(db: Engine, marker: str, work: Work, now: float, timeout: float) -> str:
    with db.connect() as connection:
        with _preparing:
            _prepare(connection)
        # Inside this block SQLAlchemy refuses to go on after the function's own rollback.
        with suppress(_Committed), connection.begin():
            _claim(connection, marker, now, timeout)
            return _complete(connection, marker, work(connection))
        return _recall(connection, marker)


async def in_async_user_database(
    db: Any, marker: str, work: Callable[[Any], Awaitable[str]], now: float, timeout: float
) -> str:
    async with db.connect() as connection:
        await connection.run_sync(_prepare)
        with suppress(_Committed):
            async with connection.begin():
                await connection.run_sync(_claim, marker, now, timeout)
                return str(await connection.run_sync(_complete, marker, await work(connection)))
        return str(await connection.run_sync(_recall, marker))


def _prepare(connection: Connection) -> None:
    # On an autocommit engine the marker would commit alone, and a failure would skip the work.
    connection.execution_options(isolation_level=connection.get_isolation_level())
    if connection.engine in _prepared:
        return
    try:
        with connection.begin():
            _markers.create(connection, checkfirst=True)
    except exc.DBAPIError:
        with connection.begin():
            if not inspect(connection).has_table(_markers.name):  # else another worker made it
                raise
    _prepared.add(connection.engine)


def _claim(connection: Connection, marker: str, now: float, timeout: float) -> None:
    _limit_idling(connection, timeout)
    try:
        connection.execute(_markers.insert().values(id=marker, at=now, result="null"))
    except exc.IntegrityError:
        raise _Committed from None


def _recall(connection: Connection, marker: str) -> str:
    return str(connection.scalar(select(_markers.c.result).where(_markers.c.id == marker)))


def _complete(connection: Connection, marker: str, result: str) -> str:
    _require_open(connection)
    connection.execute(_markers.update().where(_markers.c.id == marker).values(result=result))
    return result


def _require_open(connection: Connection) -> None:
    if not connection.in_transaction():
        raise RuntimeError(
            "The function of ctx.transaction committed or rolled back. Leave that to Tarry."
        )


def _limit_idling(connection: Connection, timeout: float) -> None:
    """A frozen worker's open transaction would block its successor on the marker for good."""
    if connection.dialect.name == "postgresql":
        limit = f"{min(timeout, 86_400) * 1000:.0f}"
        connection.execute(
            select(func.set_config("idle_in_transaction_session_timeout", limit, True))
        )
