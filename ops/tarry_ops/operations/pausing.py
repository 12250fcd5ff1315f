"""Stops and starts an automation's attempts. The flag is in the store, so it outlives workers."""

import time

from sqlalchemy import func, select

from tarry_ops.operations import audit
from tarry_ops.operations.deployment import Deployment, is_attended
from tarry_processors.store import tables

# An owner's last renewal can be a second old. It learns of the pause within a second, and
# notes an attempt that is still running at the first renewal after the attempt's first second.
_NOTICED_AFTER = 3.2
_LOOK_EVERY = 0.2


def pause(deployment: Deployment, name: str, *, who: str, reason: str = "") -> bool:
    """Attempts under way finish. Returns False if it was paused already."""
    return _set_paused(deployment, name, True, who, reason)


def resume(deployment: Deployment, name: str, *, who: str, reason: str = "") -> bool:
    """Returns False if it was not paused."""
    return _set_paused(deployment, name, False, who, reason)


def await_drained(deployment: Deployment, name: str) -> None:
    """After a pause: returns once no live worker has an attempt under way, or it is resumed."""
    id, runs = deployment.automation(name).id, tables.runs.c
    before = deployment.leases()[id]
    while deployment.automation(name).paused:
        live = {p: lease for p, lease in deployment.leases()[id].items() if is_attended(lease)}
        if all(live[p].seen_at - (before[p].seen_at or 0.0) > _NOTICED_AFTER for p in live):
            running = select(func.count()).where(
                runs.line.is_not(None),
                runs.running,
                runs.automation == id,
                runs.partition.in_(live),
            )
            if not deployment.read(running)[0][0]:
                return
        time.sleep(_LOOK_EVERY)


def _set_paused(deployment: Deployment, name: str, paused: bool, who: str, reason: str) -> bool:
    c, id = tables.automations.c, deployment.automation(name).id
    change = tables.automations.update().where(c.id == id, c.paused != paused).values(paused=paused)
    with deployment.store.transaction() as connection:
        if changed := bool(connection.execute(change).rowcount):
            audit.record(connection, who, "pause" if paused else "resume", [name], reason)
    return changed
