"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "tarry_activity",
        sa.Column("line", KEY, nullable=False),
        sa.Column("automation", sa.Integer(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("line", "automation"),
    )
    op.create_table(
        "tarry_audit",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("who", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("automations", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "tarry_automations",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("first_name", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=True),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("registered_at", sa.Double(), nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("retired", sa.Boolean(), nullable=False),
        sa.Column("next_permit", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("first_name"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "tarry_bodies",
        sa.Column("key", KEY, nullable=False),
        sa.Column("automation", sa.Integer(), nullable=False),
        sa.Column("record", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", "automation"),
    )
    op.create_table(
        "tarry_forgotten",
        sa.Column("key", KEY, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("erased", sa.Boolean(), nullable=False),
        sa.Column("buried_to", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "tarry_history",
        sa.Column("key", KEY, nullable=False),
        sa.Column("automation", sa.Integer(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("what", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", "automation", "at", "what"),
    )
    op.create_table(
        "tarry_letters",
        sa.Column("key", KEY, nullable=False),
        sa.Column("automation", sa.Integer(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key", "automation"),
    )
    op.create_index(
        "tarry_letters_pending", "tarry_letters", ["automation", "partition"], unique=False
    )
    op.create_table(
        "tarry_orders",
        sa.Column("key", KEY, nullable=False),
        sa.Column("automation", sa.Integer(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key", "automation"),
    )
    op.create_index(
        "tarry_orders_pending", "tarry_orders", ["automation", "action", "position"], unique=False
    )
    op.create_table(
        "tarry_partitions",
        sa.Column("automation", sa.Integer(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("log_offset", sa.BigInteger(), nullable=False),
        sa.Column("due_offset", sa.BigInteger(), nullable=False),
        sa.Column("log_reached", sa.BigInteger(), nullable=False),
        sa.Column("next_place", sa.BigInteger(), nullable=False),
        sa.Column("processed", sa.BigInteger(), nullable=False),
        sa.Column("duplicates", sa.BigInteger(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=True),
        sa.Column("heartbeats", sa.BigInteger(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=True),
        sa.Column("halted", sa.Boolean(), nullable=False),
        sa.Column("log_topic_id", sa.Text(), nullable=False),
        sa.Column("due_topic_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("automation", "partition"),
    )
    op.create_table(
        "tarry_replays",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("automation", sa.Integer(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("next_offset", sa.BigInteger(), nullable=False),
        sa.Column("until_offset", sa.BigInteger(), nullable=False),
        sa.Column("admits", sa.Boolean(), nullable=False),
        sa.Column("sources", sa.JSON(), nullable=True),
        sa.Column("types", sa.JSON(), nullable=True),
        sa.Column("entities", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "tarry_runs",
        sa.Column("key", KEY, nullable=False),
        sa.Column("automation", sa.Integer(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("entity", KEY, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("log_offset", sa.BigInteger(), nullable=True),
        sa.Column("line", KEY, nullable=True),
        sa.Column("place", sa.BigInteger(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("ran_at", sa.Double(), nullable=True),
        sa.Column("version", sa.Text(), nullable=True),
        sa.Column("duplicates", sa.Integer(), nullable=False),
        sa.Column("last_offset", sa.BigInteger(), nullable=True),
        sa.Column("stored", sa.Integer(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("burst", sa.Text(), nullable=True),
        sa.Column("has_steps", sa.Boolean(), nullable=False),
        sa.Column("running", sa.Boolean(), nullable=False),
        sa.Column("suspicion", sa.Integer(), nullable=False),
        sa.Column("excused_since", sa.Double(), nullable=True),
        sa.Column("unfiltered", sa.Boolean(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("traceback", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("key", "automation"),
    )
    op.create_index(
        "tarry_runs_dead",
        "tarry_runs",
        ["automation", "cause"],
        unique=False,
        postgresql_where=sa.text("status = 'dead'"),
        sqlite_where=sa.text("status = 'dead'"),
    )
    op.create_index(
        "tarry_runs_open",
        "tarry_runs",
        ["line", "automation", "place"],
        unique=False,
        postgresql_where=sa.text("line IS NOT NULL"),
        sqlite_where=sa.text("line IS NOT NULL"),
    )
    op.create_index(
        "tarry_runs_stored",
        "tarry_runs",
        ["automation", "partition", "line"],
        unique=False,
        postgresql_where=sa.text("line IS NOT NULL AND stored > 0"),
        sqlite_where=sa.text("line IS NOT NULL AND stored > 0"),
    )
    op.create_index("tarry_runs_entity", "tarry_runs", ["entity"], unique=False)
    op.create_index("tarry_runs_received", "tarry_runs", ["received_at"], unique=False)
    op.create_table(
        "tarry_steps",
        sa.Column("key", KEY, nullable=False),
        sa.Column("automation", sa.Integer(), nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("request_digest", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", "automation", "name"),
    )
    op.create_table(
        "tarry_store",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("partitions", sa.Integer(), nullable=False),
        sa.Column("retry_topic_ids", sa.JSON(), nullable=True),
        sa.Column("copied_to", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
