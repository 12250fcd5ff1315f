"""A lost or restored store, and code that vanishes, stop Tarry. Each remedy lets it go on."""

import tomllib

import psycopg
import pytest
import tomli_w
from sqlalchemy import make_url

from tests.faults.accidents import (
    AUTOMATIONS,
    PATIENCE,
    REMEDY,
    accept_loss,
    finish,
    park,
    process,
    refusal,
    runs,
)
from tests.support.project import shop_event
from tests.worker.looking import rows, wait_for_no_lag, wait_for_status


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


@pytest.fixture
def shop(make_project):
    return make_project(AUTOMATIONS)


def back_up(shop, postgres):
    """The URL of a copy of the store as it is now."""
    copy = postgres.database()
    names = [make_url(url).database for url in (copy, shop.store_url)]
    execute(postgres.admin_url, f"DROP DATABASE {names[0]}")
    execute(postgres.admin_url, "CREATE DATABASE {} TEMPLATE {}".format(*names))
    return copy


def test_a_dropped_store_stops_everything_until_the_loss_is_accepted(shop):
    [worker] = shop.up("worker")
    finished = process(shop)
    waiting, queued = park(shop)
    shop.publish(paid := shop_event(pay=True, wait="5s"))
    wait_for_no_lag(shop, "ship", PATIENCE)

    execute(shop.store_url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    assert "If it was lost, restore it" in refusal(worker)
    shop.publish(unread := shop_event())
    shop.write_automations(
        AUTOMATIONS.replace('"shop"', '"shop", name="post", renamed_from="ship"')
    )
    assert REMEDY in " ".join(shop.run("setup", check=False).stderr.split())
    shop.write_automations(AUTOMATIONS)

    preview = shop.run("setup", "--accept-loss", check=False)
    assert preview.returncode and "--yes" in preview.stderr
    assert "Skipped: 4 records" in preview.stdout
    assert "another store" in refusal(shop.start("worker", wait=False))

    accept_loss(shop)
    shop.start("delay", wait=False)
    shop.start("worker")
    finish(shop, waiting, unread)
    assert sorted(runs(shop, finished, waiting, queued, unread)) == sorted(
        [finished.id, waiting.id, unread.id]
    )
    wait_for_status(shop, "ship", [paid], "dead", PATIENCE)
    assert rows(shop, "ship")[paid.id].cause == "uncertain"
    assert len(shop.ledger(paid=paid.id)) == 1


@pytest.mark.parametrize("repeat", [False, True])
def test_an_old_backup_skips_or_repeats_what_it_lacks_as_the_operator_chooses(
    shop, postgres, repeat
):
    [worker] = shop.up("worker")
    early = process(shop)
    waiting, queued = park(shop)
    worker.stop()
    backup = back_up(shop, postgres)
    shop.start("delay", wait=False)
    worker.start()
    finish(shop, waiting, queued)
    late = process(shop)
    worker.stop()

    shop.configure(f'store.url = "{backup}"')
    assert "rolled back" in refusal(worker.start(wait=False))
    said = accept_loss(shop, *["--repeat"] * repeat)
    assert ("the log's last 1 records" if repeat else "Skipped: 1 records") in said
    assert "if they have run since: 2 unfinished events" in said

    worker.start()
    finish(shop, waiting, queued, process(shop, entity=late.entity))
    assert runs(shop, early) == [early.id]
    assert runs(shop, waiting, queued) == [waiting.id, queued.id] * 2
    assert runs(shop, late) == [late.id] * (1 + repeat)
    worker.stop()
    assert "nothing to accept" in accept_loss(shop)


def test_waiting_events_outlast_the_removal_of_their_automation(shop):
    [worker] = shop.up("worker")
    waiting, queued = park(shop)
    assert "Stop every worker" in shop.run("setup", "--accept-loss", "--yes", check=False).stderr
    worker.stop()

    shop.write_automations("")
    assert "tarry retire ship" in " ".join(shop.run("setup", check=False).stderr.split())

    shop.write_automations(AUTOMATIONS)
    shop.up("delay", "worker")
    finish(shop, waiting, queued)
    assert runs(shop, waiting, queued) == [waiting.id, queued.id]


def test_a_source_cannot_be_removed_in_silence_while_its_events_are_unread(make_project):
    shop = make_project(
        AUTOMATIONS.replace('"shop"', '["shop", "old"]'),
        '[sources.old]\nprovider = "standard"\nsecret_file = "shop.secret"',
        store="sqlite",
    )
    [worker] = shop.up("worker")
    shop.publish(waiting := shop_event(source="old", wait="5s"))
    wait_for_no_lag(shop, "ship", PATIENCE)
    worker.stop()
    shop.publish(unread := shop_event(source="old"), kept := shop_event())

    settings = tomllib.loads(shop.config.read_text())
    del settings["sources"]["old"]
    shop.config.write_text(tomli_w.dumps(settings))
    shop.write_automations(AUTOMATIONS)
    assert "has yet to read 1 events of a source" in refusal(worker.start(wait=False))

    assert "Skipped: its 1 unread events" in accept_loss(shop)
    shop.up("delay", "worker")
    finish(shop, waiting, kept)
    assert runs(shop, waiting, unread) == [waiting.id]
