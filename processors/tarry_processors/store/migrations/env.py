"""Alembic's entry point. `Store.migrate` passes the connection."""

from alembic import context

from tarry_processors.store.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
