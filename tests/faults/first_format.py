"""Writes v1/: records and stores as a real pipeline of the first version leaves them.

Run `python -m tests.faults.first_format` when the first schema changes. After a release it never
does, and neither do these files.
"""

import base64
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg
from sqlalchemy import event as events

from tarry.buckets import BUCKETS
from tarry.event import Event
from tarry_processors.store.database import open_store
from tests.support.postgres import Postgres
from tests.support.project import Project
from tests.support.servers import kafka_server, postgres_server
from tests.support.waiting import wait_until
from tests.worker.looking import dead_letters, records, wait_for_no_lag, wait_for_status

DIRECTORY = Path(__file__).with_name("v1")
AUTOMATIONS = """
from pathlib import Path
from ledger import record
from tarry import Reject, RetryLater, automation

@automation(source="shop")
async def ship(event, ctx):
    label = await ctx.once("label", lambda: record(made=event.id) or f"label of {event.id}")
    if not Path("upgraded").exists():
        if event.id == "dead":
            raise Reject("no such customer")
        if event.id == "waiting":
            raise RetryLater("4s")
    record(event, label=label)
"""
ENTITIES = {"processed": "order-1", "dead": "order-2", "waiting": "order-3", "queued": "order-3"}


def example(id):
    body = f'{{"type": "order.paid", "data": {{"order_id": "{ENTITIES[id]}", "note": "ü"}}}}'
    headers = {"content-type": "application/json"}
    times = 1_700_000_000_000_000, 1_700_000_001_500_000
    return Event(id, "shop", "order.paid", ENTITIES[id], *times, headers, body.encode())


def _fill(project):
    [worker] = project.up("worker")
    project.publish(*map(example, ENTITIES))
    for status in ("processed", "dead", "waiting"):
        wait_for_status(project, "ship", [example(status)], status, 90)
    wait_for_no_lag(project, "ship", 90)
    wait_until(lambda: dead_letters(project), 90)
    worker.stop()


def _write_records(project):
    def text(data):
        return base64.b64encode(data).decode()

    topics = project.topics
    found = [
        {
            "topic": topic.removeprefix(f"{project.namespace}."),
            "partition": record.partition(),
            "key": record.key().decode(),
            "value": text(record.value()),
            "headers": {
                name: value.decode().replace(project.namespace, "NAMESPACE")
                for name, value in record.headers() or ()
            },
        }
        for topic in (topics.events, *map(topics.retry, BUCKETS[:2]), topics.dlq)
        for record in records(project, topic)
    ]
    (DIRECTORY / "records.json").write_text(json.dumps(found, indent=2) + "\n")


def _sqlite_dump(project):
    _fill(project)
    _write_records(project)
    with closing(sqlite3.connect(project.directory / "store.db")) as connection:
        return list(connection.iterdump())


def _postgresql_dump(project):
    statements = []

    def note(_connection, _cursor, statement, *_):
        if statement.strip().startswith("CREATE"):
            statements.append(f"{statement.strip()};")

    with closing(open_store(project.settings)) as store:
        events.listen(store.engine, "before_cursor_execute", note)
        store.migrate(project.settings)
    _fill(project)
    with psycopg.connect(project.store_url) as connection:
        names = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        for (name,) in sorted(names):
            for (row,) in connection.execute(f"SELECT to_json(t)::text FROM {name} t"):
                values = f"json_populate_record(NULL::{name}, $row${row}$row$)"
                statements.append(f"INSERT INTO {name} SELECT * FROM {values};")
        used = "SELECT sequencename, last_value FROM pg_sequences WHERE last_value IS NOT NULL"
        statements += [f"SELECT setval('{n}', {last});" for n, last in connection.execute(used)]
    return statements


def main():
    DIRECTORY.mkdir(exist_ok=True)
    with kafka_server() as bootstrap, postgres_server() as admin_url:
        postgres = Postgres(admin_url)
        for kind, dump in (("sqlite", _sqlite_dump), ("postgresql", _postgresql_dump)):
            with tempfile.TemporaryDirectory() as directory:
                url = "sqlite:///store.db" if kind == "sqlite" else postgres.database()
                project = Project(Path(directory), bootstrap, url, AUTOMATIONS)
                with closing(project):
                    text = "\n".join(dump(project)) + "\n"
                project.delete_topics()
            text = text.replace(project.namespace, "NAMESPACE").replace(directory, "/project")
            (DIRECTORY / f"store.{kind}.sql").write_text(text)
        postgres.drop_all()


if __name__ == "__main__":
    main()
