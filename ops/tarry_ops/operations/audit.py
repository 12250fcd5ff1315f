"""The record of every change: who, when and what."""

import time
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, literal, select

from tarry.logs import printable
from tarry_ops.operations.deployment import Deployment, moment
from tarry_processors.store.tables import audit


class Change(Struct):
    at: datetime
    who: str
    action: str
    automations: list[str]
    detail: str


def record(
    connection: Connection, who: str, action: str, automations: Iterable[str], detail: str = ""
) -> None:
    """Call it in the transaction that makes the change."""
    values = {"who": printable(who), "detail": printable(detail), "at": time.time()}
    names = " ".join(automations)
    connection.execute(audit.insert().values(action=action, automations=names, **values))


def changes(
    deployment: Deployment, automation: str | None = None, *, limit: int = 50
) -> list[Change]:
    """Newest first."""
    query = select(audit).order_by(audit.c.id.desc()).limit(limit)
    if automation is not None:
        deployment.automations([automation])
        names = literal(" ") + audit.c.automations + " "
        query = query.where(names.contains(f" {automation} ", autoescape=True))
    return [
        Change(moment(row.at), row.who, row.action, row.automations.split(), row.detail)
        for row in deployment.read(query)
    ]
