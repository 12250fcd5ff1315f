"""A failure's traceback from the store alone, where `timeline` would also read the log."""

from sqlalchemy import select

from tarry_ops.operations.deployment import Deployment
from tarry_ops.operations.events import Run
from tarry_ops.operations.selection import Selection
from tarry_processors.store import tables


def traceback_of(deployment: Deployment, run: Run) -> str | None:
    if run.automation is None:
        return None
    own = Selection(automations=(run.automation,), sources=(run.source,), ids=(run.id,))
    found = deployment.read(select(tables.runs.c.traceback).where(*own.conditions(deployment)))
    return found[0].traceback if found else None
