"""Opens, migrates and identifies the store."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    QueuePool,
    create_engine,
    event,
    exc,
    make_url,
    select,
    text,
)
from sqlalchemy import inspect as inspect_schema

from tarry.config import Settings
from tarry.errors import ConfigError, TarryError
from tarry_processors.store import tables
from tarry_processors.store.dialects import Dialect

SCHEMA_VERSION = "1"
VERSION_TABLE = "tarry_version"
_MIGRATION_LOCK = 0x7461727279

_POSTGRES_CONNECTION = {
    "connect_timeout": 5,
    "application_name": "tarry",
    # Notice a cut network in seconds; TCP alone would take a quarter of an hour.
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
_WORKER_SESSION = (
    # Every worker query has one right index, and tables outgrow their statistics in seconds.
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; "
    # A frozen worker must not keep its lease rows locked against its successor.
    "SET idle_in_transaction_session_timeout = '5s'"
)


class StoreUnavailable(TarryError):
    """The store did not answer. A service keeps trying; a command stops."""


class Store:
    def __init__(self, url: URL) -> None:
        self.url = url
        self.dialect = Dialect(url.get_backend_name())
        # For operations and for handlers' transactions.
        self.engine = self._new_engine(pool_pre_ping=True)
        # For the worker's own short transactions, which must not queue behind those.
        self.worker_engine = self.engine
        if self.dialect.is_postgres:
            self.worker_engine = self._new_engine()
            event.listen(self.worker_engine, "connect", _tune_for_worker)

    @contextmanager
    def transaction(self, *, worker: bool = False, writes: bool = True) -> Iterator[Connection]:
        """A transaction whose connection errors say what to check."""
        try:
            with (self.worker_engine if worker else self.engine).connect() as connection:
                connection.info["writes"] = writes
                with connection.begin():
                    yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError) as error:
            if "no such table" in str(error.orig):
                raise self._not_set_up() from None
            reason = str(error.orig).strip().splitlines()[0]
            raise StoreUnavailable(
                f"The store at {self} failed: {reason}. Check that it is running and has disk "
                "space, and check store.url."
            ) from None
        except exc.TimeoutError:
            raise StoreUnavailable(f"Every connection to the store at {self} is busy.") from None
        except exc.ProgrammingError as error:
            if getattr(error.orig, "sqlstate", None) == "42P01":
                raise self._not_set_up() from None
            raise

    def migrate(self, settings: Settings) -> None:
        """Create or upgrade the tables. Several processes may do so at once."""
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", "tarry_processors.store:migrations")
        with self.transaction() as connection:
            if self.dialect.is_postgres:
                connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise TarryError(
                    f"A newer Tarry has migrated the store at {self} ({error}). Upgrade this one."
                ) from None
            self._identify(connection, settings)

    def create(self, settings: Settings) -> None:
        """Make the tables of a throwaway store, in a hundredth of the time of a migration."""
        with self.transaction() as connection:
            tables.metadata.create_all(connection, checkfirst=False)
            self._identify(connection, settings)

    def verify(self, settings: Settings) -> str:
        """The store's ID, once its schema and owner are known to be right."""
        with self.transaction(writes=False) as connection:
            if not inspect_schema(connection).has_table(VERSION_TABLE):
                raise self._not_set_up()
            version = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
            if version != SCHEMA_VERSION:
                raise TarryError(
                    f"The store at {self} has schema {version}, and this Tarry needs "
                    f"{SCHEMA_VERSION}. Run `tarry setup` with the newest Tarry that you deploy."
                )
            return self._identify(connection, settings)

    def close(self) -> None:
        self.engine.dispose()
        self.worker_engine.dispose()

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    def _identify(self, connection: Connection, settings: Settings) -> str:
        kafka = settings.kafka
        found = connection.execute(select(tables.identity)).first()
        if found is None:
            new = uuid.uuid4().hex
            values = {"id": new, "namespace": kafka.namespace, "partitions": kafka.partitions}
            connection.execute(tables.identity.insert().values(values))
            return new
        if found.namespace != kafka.namespace:
            raise ConfigError(
                f"The store at {self} belongs to the namespace {found.namespace!r}, not "
                f"{kafka.namespace!r}. Give each namespace a database of its own."
            )
        if found.partitions != kafka.partitions:
            raise ConfigError(
                f"kafka.partitions is {kafka.partitions}, but setup pinned it at "
                f"{found.partitions}. Another count would move entities and break their order. "
                "Set it back; for more partitions, use a new namespace."
            )
        return str(found.id)

    def _not_set_up(self) -> TarryError:
        return TarryError(
            f"The store at {self} has no Tarry tables. If it is new, run `tarry setup`. If it "
            "was lost, restore it or check store.url."
        )

    def _new_engine(self, **options: Any) -> Engine:
        # Errors would otherwise quote parameters, which hold events.
        options["hide_parameters"] = True
        if self.dialect.is_postgres:
            unset = {k: v for k, v in _POSTGRES_CONNECTION.items() if k not in self.url.query}
            return create_engine(self.url, connect_args=unset, **options)
        if not self.url.database:
            options |= {"poolclass": QueuePool, "pool_size": 1, "max_overflow": 0}  # in memory
        arguments = {"timeout": 30, "check_same_thread": False, "isolation_level": None}
        engine = create_engine(self.url, connect_args=arguments, **options)
        event.listen(engine, "connect", _tune_sqlite)
        event.listen(engine, "begin", _begin_sqlite)
        return engine


def open_store(settings: Settings) -> Store:
    if settings.store.url is None:
        raise ConfigError(
            f"store.url is not set. Set it in {settings.path} or TARRY_STORE__URL, or start "
            "`tarry dev`, which supplies it."
        )
    remedy = "store.url must look like postgresql://user:password@host/db or sqlite:///file.db."
    try:
        url = make_url(settings.store.url.get_secret_value())
    except (exc.ArgumentError, ValueError):
        raise ConfigError(remedy) from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return Store(url.set(drivername="postgresql+psycopg"))
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        path = settings.directory / Path(str(url.database))
        return Store(URL.create("sqlite", database=str(path)))
    raise ConfigError(remedy)


def _tune_for_worker(connection: Any, _record: object) -> None:
    connection.execute(_WORKER_SESSION)
    connection.commit()


def _tune_sqlite(connection: Any, _record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads first and then writes would fail at once on a busy database.
    writes = connection.info.pop("writes", True)
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
