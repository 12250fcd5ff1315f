"""The store's tables. Times are seconds since the epoch. A change here needs a migration."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    String,
    Table,
    Text,
    exists,
    text,
)

# Keys are compared, never sorted for people, and a locale would slow every index probe.
Key = Text().with_variant(Text(collation="C"), "postgresql")

metadata = MetaData()


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _per_event(name: str, *columns: Any, key: tuple[str, ...] = ()) -> Table:
    # The event's key leads, so one index finds it in one automation or in all of them.
    return Table(
        name,
        metadata,
        _required("key", Key),
        _required("automation", Integer),
        *columns,
        PrimaryKeyConstraint("key", "automation", *key),
    )


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, postgresql_where=text(where), sqlite_where=text(where))


identity = Table(
    "tarry_store",
    metadata,
    Column("id", Text, primary_key=True),
    _required("namespace", Text),
    _required("partitions", Integer),
    # Explained by `continuity.Pins`.
    Column("retry_topic_ids", JSON),
    Column("copied_to", JSON),
)

automations = Table(
    "tarry_automations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    # Its due topic and its idempotency keys keep this name through renames.
    Column("first_name", Text, nullable=False, unique=True),
    Column("owner", Text),
    _required("options", JSON),
    _required("registered_at", Double),
    _required("paused", Boolean),
    _required("retired", Boolean),
    # With `rate`: the earliest start time that no worker has been given.
    _required("next_permit", Double),
)

# The columns of `Lease`, and who holds it.
partitions = Table(
    "tarry_partitions",
    metadata,
    _required("automation", Integer),
    _required("partition", Integer),
    *(
        _required(name, BigInteger)
        for name in (
            "epoch",
            "revision",
            "log_offset",
            "due_offset",
            "log_reached",
            "next_place",
            "processed",
            "duplicates",
        )
    ),
    Column("holder", Text),
    _required("heartbeats", BigInteger),
    Column("seen_at", Double),
    # Its owner has paused for an unavailable downstream.
    _required("halted", Boolean),
    _required("log_topic_id", Text),
    _required("due_topic_id", Text),
    PrimaryKeyConstraint("automation", "partition"),
)

# The columns of `Run`, which explains them.
runs = _per_event(
    "tarry_runs",
    _required("partition", Integer),
    _required("source", Text),
    _required("type", Text),
    _required("entity", Key),
    _required("status", Text),
    _required("received_at", Double),
    _required("due_at", Double),
    Column("log_offset", BigInteger),
    Column("line", Key),
    _required("place", BigInteger),
    _required("attempts", Integer),
    Column("ran_at", Double),
    Column("version", Text),
    _required("duplicates", Integer),
    Column("last_offset", BigInteger),
    _required("stored", Integer),
    _required("generation", Integer),
    Column("burst", Text),
    _required("has_steps", Boolean),
    _required("running", Boolean),
    _required("suspicion", Integer),
    Column("excused_since", Double),
    _required("unfiltered", Boolean),
    Column("cause", Text),
    Column("error", Text),
    Column("traceback", Text),
    _partial("tarry_runs_open", "line", "automation", "place", where="line IS NOT NULL"),
    _partial(
        "tarry_runs_stored",
        "automation",
        "partition",
        "line",
        where="line IS NOT NULL AND stored > 0",
    ),
    _partial("tarry_runs_dead", "automation", "cause", where="status = 'dead'"),
    # For operators: an entity's events, the newest events, and those past `retention`.
    Index("tarry_runs_entity", "entity"),
    Index("tarry_runs_received", "received_at"),
)
# With literal values: a database cannot match a parameter to a partial index.
IS_DEAD: ColumnElement[bool] = runs.c.status == text("'dead'")
HAS_BODY: ColumnElement[bool] = runs.c.stored > text("0")

# Encoded events that are dead, or queued behind another of their entity.
bodies = _per_event("tarry_bodies", _required("record", LargeBinary))

steps = _per_event(
    "tarry_steps",
    _required("name", Key),
    _required("state", Text),
    _required("at", Double),
    _required("result", Text),
    _required("request_digest", Text),
    key=("name",),
)

history = _per_event(
    "tarry_history",
    _required("at", Double),
    _required("what", Text),
    _required("detail", Text),
    key=("at", "what"),
)

# Rows whose record in the DLQ topic is out of date.
letters = _per_event(
    "tarry_letters",
    _required("partition", Integer),
    _required("revision", BigInteger),
    Index("tarry_letters_pending", "automation", "partition"),
)

# Operators' requests. A row is changed only by its partition's owner, who deletes the order.
orders = _per_event(
    "tarry_orders",
    _required("partition", Integer),
    _required("action", Text),
    _required("position", BigInteger),
    Index("tarry_orders_pending", "automation", "action", "position"),
)

activity = Table(
    "tarry_activity",
    metadata,
    _required("line", Key),
    _required("automation", Integer),
    _required("at", Double),
    PrimaryKeyConstraint("line", "automation"),
)

# The columns of `Replay`.
replays = Table(
    "tarry_replays",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("automation", Integer),
    _required("partition", Integer),
    _required("next_offset", BigInteger),
    _required("until_offset", BigInteger),
    _required("admits", Boolean),
    Column("sources", JSON),
    Column("types", JSON),
    Column("entities", JSON),
    sqlite_autoincrement=True,
)

# Who changed what. By name, so that it outlives a rename or a retirement.
audit = Table(
    "tarry_audit",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("at", Double),
    _required("who", Text),
    _required("action", Text),
    _required("automations", Text),
    _required("detail", Text),
)

# Erased events. Kafka keeps a copy until it compacts, and nothing may show or replay that.
forgotten = Table(
    "tarry_forgotten",
    metadata,
    Column("key", Key, primary_key=True),
    _required("at", Double),
    # Whether its rows have been blanked, which must wait until they are settled.
    _required("erased", Boolean),
    # The offset of the last redelivery that has a tombstone behind it.
    Column("buried_to", BigInteger),
)


def is_forgotten(key: ColumnElement[str]) -> ColumnElement[bool]:
    return exists().where(forgotten.c.key == key)


# Markers of `ctx.transaction(db=...)`, in the user's own database.
user_markers = Table(
    "tarry_transactions",
    MetaData(),
    Column("id", String(36), primary_key=True),
    _required("at", Double),
    _required("result", Text),
)
