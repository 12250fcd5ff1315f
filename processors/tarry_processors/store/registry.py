"""The automations that the store knows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, or_, select

from tarry.automations import Automation
from tarry.errors import ConfigError
from tarry_processors.store import tables
from tarry_processors.store.database import Store

_automations = tables.automations


class Registered(NamedTuple):
    id: int
    name: str
    first_name: str
    owner: str | None
    options: dict[str, Any]
    paused: bool
    retired: bool


class Origin(NamedTuple):
    """Where a new automation starts to read."""

    log_topic_id: str
    due_topic_id: str
    log_offsets: Mapping[int, int]
    due_offsets: Mapping[int, int]


_COLUMNS = [_automations.c[name] for name in Registered._fields]


def all_registered(store: Store) -> list[Registered]:
    with store.transaction(writes=False) as connection:
        found = connection.execute(select(*_COLUMNS).order_by(_automations.c.name))
        return [Registered(*fields) for fields in found]


def find(store: Store, automation: Automation) -> Registered | None:
    """Its entry, under its own name or one that it was renamed from."""
    names = (automation.name, *automation.renamed_from)
    c = _automations.c
    query = select(*_COLUMNS).where(or_(c.name.in_(names), c.first_name == automation.name))
    with store.transaction(writes=False) as connection:
        found = [Registered(*fields) for fields in connection.execute(query)]
    if len(found) > 1:
        raise ConfigError(
            f"Automation {automation.name!r} would take over both {found[0].name!r} and "
            f"{found[1].name!r}, and two histories cannot be merged. Choose a new name, and keep "
            "one entry in renamed_from."
        )
    if found and found[0].name not in names:
        raise ConfigError(
            f"Automation {automation.name!r} was renamed to {found[0].name!r}. Use that name, or "
            f"rename it back with renamed_from={found[0].name!r}."
        )
    return found[0] if found else None


def update(store: Store, known: Registered, automation: Automation) -> Registered:
    """Record its current name, owner and options."""
    with store.transaction() as connection:
        return _describe(connection, known.id, automation)


def add(store: Store, automation: Automation, origin: Origin, now: float) -> Registered:
    """Register it, or bring it back from retirement. Of two racing calls the first counts."""
    c = _automations.c
    new = store.dialect.insert(_automations).values(
        name=automation.name,
        first_name=automation.name,
        options={},
        registered_at=now,
        paused=False,
        retired=True,
        next_permit=0.0,
    )
    with store.transaction() as connection:
        connection.execute(new.on_conflict_do_nothing())
        query = select(c.id, c.retired).where(c.name == automation.name).with_for_update()
        automation_id, retired = connection.execute(query).one()
        if retired:
            activate = _automations.update().where(c.id == automation_id)
            connection.execute(activate.values(retired=False, paused=False))
            place(store, connection, automation_id, origin)
        return _describe(connection, automation_id, automation)


def place(store: Store, connection: Connection, automation_id: int, origin: Origin) -> None:
    """Set where each partition goes on from, and fence whoever owns it now."""
    partitions = tables.partitions
    for partition, log_offset in origin.log_offsets.items():
        position = {
            "log_offset": log_offset,
            "due_offset": origin.due_offsets[partition],
            "log_topic_id": origin.log_topic_id,
            "due_topic_id": origin.due_topic_id,
        }
        counters = ("epoch", "revision", "log_reached", "next_place", "processed", "duplicates")
        insert = store.dialect.insert(partitions).values(
            automation=automation_id,
            partition=partition,
            halted=False,
            heartbeats=0,
            **dict.fromkeys(counters, 0),
            **position,
        )
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=list(partitions.primary_key),
                set_={**position, "epoch": partitions.c.epoch + 1},
            )
        )


def _describe(connection: Connection, automation_id: int, automation: Automation) -> Registered:
    shown = ("types", "grace", "quiet", "max_wait", "ordered", "attempts", "timeout", "concurrency")
    options = {name: getattr(automation, name) for name in shown}
    options["sources"] = sorted(automation.sources)
    described = (
        _automations.update()
        .where(_automations.c.id == automation_id)
        .values(name=automation.name, owner=automation.owner, options=options)
        .returning(*_COLUMNS)
    )
    return Registered(*connection.execute(described).one())
