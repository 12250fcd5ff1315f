"""One suite for both databases."""

from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec import structs
from sqlalchemy import text

from tarry import automation
from tarry.config import Settings
from tarry.errors import TarryError
from tarry_processors.scheduling.rows import Commit, Request, Run, Writes
from tarry_processors.store import registry, tables, transactions
from tarry_processors.store.database import VERSION_TABLE, StoreUnavailable, open_store
from tarry_processors.store.exchange import Exchange
from tarry_processors.store.leases import Leases

AUTOMATION = automation(source="shop", name="ship")(lambda event: None)


@pytest.fixture
def settings(store_url):
    return Settings(store={"url": store_url})


@pytest.fixture
def store(settings):
    with closing(open_store(settings)) as opened:
        opened.migrate(settings)
        yield opened


class Owner:
    def __init__(self, store, partition=0):
        origin = registry.Origin("log", "due", {0: 0, 1: 0}, {0: 0, 1: 0})
        self.id = registry.add(store, AUTOMATION, origin, 0).id
        leases = Leases(store, self.id)
        self.lease = leases.take(partition, leases.tenancy(partition), "me").lease
        self.exchange = Exchange(store, self.id, AUTOMATION)

    def write(self, *rows, known_revision=0):
        commit = Commit(self.lease, known_revision, Writes(list(rows)))
        return self.exchange.run(Request(commits=[commit])).fenced

    def read(self, key):
        return self.exchange.run(Request(arrivals={key: "line"})).rows.get(key)


def row(key="shop/e1", **fields):
    return structs.replace(Run(key, 0, "shop", "t", "a", "processed", 1.5, 2.5), **fields)


def test_the_migrations_give_the_tables_that_the_code_uses(store, settings):
    store.migrate(settings)
    with store.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


@pytest.mark.parametrize("key", ["shop/e1", "shop/'); DROP TABLE tarry_runs; --", 'shop/"\\🚚%s:x'])
def test_a_row_comes_back_as_it_was_written(store, key):
    owner = Owner(store)
    written = row(key, entity=key, attempts=3, ran_at=1799999999.123456, error="ü\n", running=True)

    assert owner.write(written) == []
    assert owner.read(key) == written


def test_the_database_refuses_a_stale_owners_write(store):
    stale, current = Owner(store), Owner(store)

    assert stale.write(row()) == [0]
    assert current.read("shop/e1") is None


def test_the_database_refuses_a_stale_owners_transaction(store):
    stale, _ = Owner(store), Owner(store)
    with store.transaction() as connection:
        connection.execute(text("CREATE TABLE paid (n integer)"))

    def pay(connection):
        connection.execute(text("INSERT INTO paid VALUES (1)"))
        return "null"

    with pytest.raises(transactions.LeaseLost):
        transactions.in_store(
            store, stale.id, stale.lease, key="k", name="pay", work=pay, now=0, timeout=60
        )
    with store.transaction() as connection:
        assert connection.scalar(text("SELECT count(*) FROM paid")) == 0


def test_a_store_that_has_lost_a_commit_fences_its_owner(store):
    assert Owner(store).write(row(), known_revision=7) == [0]


def test_another_partition_cannot_overwrite_a_row(store):
    first, second = Owner(store), Owner(store, partition=1)
    first.write(row())
    second.write(row(partition=1, status="dead"))

    assert first.read("shop/e1") == row()


def test_of_two_who_saw_the_same_tenancy_one_gets_the_lease(store):
    leases = Leases(store, Owner(store).id)
    seen = leases.tenancy(0)

    assert leases.take(0, seen, "one") is not None
    assert leases.take(0, seen, "two") is None


@pytest.mark.parametrize(
    ("kafka", "message"),
    [({"namespace": "other"}, "belongs to the namespace"), ({"partitions": 9}, "pinned it at")],
)
def test_a_store_refuses_settings_that_it_was_not_set_up_with(store, kafka, message):
    with pytest.raises(TarryError, match=message):
        store.verify(Settings(kafka=kafka))


def test_a_store_from_a_newer_tarry_is_left_alone(store, settings):
    with store.transaction() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '999'"))

    with pytest.raises(TarryError, match="newer Tarry"):
        store.migrate(settings)


def test_an_empty_database_asks_for_setup(settings):
    with closing(open_store(settings)) as store, pytest.raises(TarryError, match="tarry setup"):
        store.verify(settings)


def test_an_unreachable_store_is_named_without_its_password():
    settings = Settings(store={"url": "postgresql://me:hunter2@127.0.0.1:1/db"})

    with pytest.raises(StoreUnavailable, match=":1/db") as raised:
        open_store(settings).verify(settings)
    assert "hunter2" not in str(raised.value)
