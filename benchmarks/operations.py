"""How fast operators get answers:  .venv/bin/python -m benchmarks.operations

A real log and a real store are filled with the same events, as if a worker had run them. Commands
are timed as a user meets them, start-up included, and operations as the console calls them. Then
a real worker takes a redrive of every dead letter.
"""

import argparse
import json
import statistics
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from random import Random

from msgspec import structs
from sqlalchemy import func, select, text

from tarry.kafka.clients import new_producer
from tarry.records import event_record
from tarry_ops import operations
from tarry_ops.operations import Deployment, Selection
from tarry_processors.scheduling.rows import Run
from tarry_processors.store import tables
from tarry_processors.store.dialects import as_json
from tests.support.postgres import Postgres
from tests.support.project import Project, shop_event
from tests.support.servers import kafka_server, postgres_server
from tests.support.waiting import wait_until

AUTOMATIONS = """
from tarry import automation

@automation(source="shop", owner="fulfilment")
async def create_label(event):
    pass
"""
_BATCH = 10_000
_EVENTS_PER_ENTITY = 4
_SPAN = 30 * 86_400
_TRACEBACK = "Traceback (most recent call last):\n" + '  File "app.py", line 1, in call\n' * 25
# Two in three name an ID, so that grouping cannot lean on equal texts.
_ERRORS = [
    ("unavailable", "HttpError: POST carrier.example answered 503"),
    ("rejected", "Reject: {entity} has no address"),
    ("error", "KeyError: '{id}'"),
]


def fill(project, events, dead):
    """Give a project that is set up a month of settled events. Returns one that is dead.

    Each has its record in the log and a row in the first automation. The DLQ topic stays empty.
    """
    random, began = Random(1), time.time() - _SPAN
    dying = set(random.sample(range(events), dead))
    with closing(Deployment(project.settings)) as deployment:
        automation, store = min(deployment.active()), deployment.store
        ends = {partition: kept.stop for partition, kept in deployment.log_ranges().items()}
        producer = new_producer(project.settings, {"linger.ms": 100})
        defaults = {f.name: f.default for f in structs.fields(Run) if not f.required}
        insert = store.dialect.upsert(tables.runs, Run.__struct_fields__, defaults=defaults)
        for start in range(0, events, _BATCH):
            rows, bodies = [], []
            for number in range(start, min(start + _BATCH, events)):
                id = str(uuid.UUID(int=random.getrandbits(128)))
                entity = f"order-{random.randrange(events // _EVENTS_PER_ENTITY + 1)}"
                event, at = shop_event(id, entity=entity), began + _SPAN * number / events
                event.received_micros = event.created_micros = round(at * 1e6)
                record = event_record(event, project.topics.events, len(ends))
                assert record.produce(producer, None) is None
                key, partition = record.key.decode(), record.partition
                row = Run(key, partition, "shop", event.type, entity, "processed", at, at)
                row.log_offset, row.attempts, row.ran_at, row.version = ends[partition], 1, at, "v1"
                ends[partition] += 1
                if number in dying:
                    row.cause, error = random.choice(_ERRORS)
                    row.status, row.error = "dead", error.format(id=id, entity=entity)
                    row.traceback, row.stored, sample = _TRACEBACK, len(record.value), event
                    bodies.append({"key": key, "automation": automation, "record": record.value})
                rows.append(row)
            with store.transaction() as connection:
                connection.execute(insert, {"automation": automation, "batch": as_json(rows)})
                if bodies:
                    connection.execute(tables.bodies.insert(), bodies)
            producer.flush()
        assert ends == {partition: kept.stop for partition, kept in deployment.log_ranges().items()}
        with store.transaction() as connection:
            for partition, end in ends.items():
                read = tables.partitions.update().where(tables.partitions.c.partition == partition)
                connection.execute(read.values(log_offset=end, log_reached=end))
        if store.dialect.is_postgres:
            # Autovacuum would long since have been here.
            with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as session:
                session.execute(text("VACUUM ANALYZE"))
    return sample


@contextmanager
def filled_project(events, dead, store="postgresql"):
    """Yields the project, on servers of its own, and one of its dead events."""
    with ExitStack() as stack:
        bootstrap = stack.enter_context(kafka_server())
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = f"sqlite:///{directory}/store.db"
        if store == "postgresql":
            server = Postgres(stack.enter_context(postgres_server()))
            stack.callback(server.drop, url := server.database())
        project = Project(directory, bootstrap, url, AUTOMATIONS, "kafka.partitions = 4")
        stack.callback(project.delete_topics)
        stack.enter_context(closing(project))
        project.setup()
        yield project, fill(project, events, dead)


def timed(name, call, repeats):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    print(f"{name:<34}{statistics.median(times):8.3f} s", flush=True)
    return result


def time_commands(project, event, dead, repeats):
    def command(*words):
        return timed(f"tarry {' '.join(words[:2])}", lambda: project.run_json(*words), repeats)

    assert command("status")["automations"][0]["dead"] == dead
    assert command("events", "show", event.id)["body"].encode() == event.body
    assert sum(group["count"] for group in command("dlq", "list")) == dead


def time_operations(deployment, event, repeats):
    calls = {
        "overview": lambda: operations.overview(deployment),
        "newest events": lambda: operations.list_runs(deployment, Selection()),
        "search by ID": lambda: operations.search(deployment, event.id),
        "search by entity": lambda: operations.search(deployment, event.entity),
        "timeline": lambda: operations.timeline(deployment, "shop", event.id),
        "dead letters by cause": lambda: operations.dead_groups(deployment),
        "newest dead letters": lambda: operations.list_dead(deployment, Selection()),
        "preview of a full redrive": lambda: operations.plan_redrive(deployment, Selection()),
    }
    for name, call in calls.items():
        assert timed(name, call, repeats)


def time_redrive(project, deployment, dead):
    runs = tables.runs.c
    unsettled = [tables.IS_DEAD, runs.line.is_not(None)]

    def redrive():
        result = project.run(
            "dlq", "redrive", "--include-overtaken", "--yes", "--json", timeout=900
        )
        assert json.loads(result.stdout)["outcome"]["done"] == dead
        counts = [select(func.count()).where(condition) for condition in unsettled]
        wait_until(lambda: not any(deployment.read(count)[0][0] for count in counts), 900)

    project.start("worker")
    timed(f"redrive and run {dead:,}", redrive, 1)
    assert operations.overview(deployment).automations[0].processed == dead


def parse_options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--dead", type=int, default=40_000)
    parser.add_argument("--store", choices=["postgresql", "sqlite"], default="postgresql")
    parser.add_argument("--repeats", type=int, default=5, help="The median of these is printed.")
    return parser.parse_args()


def main():
    options = parse_options(__doc__)
    with (
        filled_project(options.events, options.dead, options.store) as (project, event),
        closing(Deployment(project.settings)) as deployment,
    ):
        time_commands(project, event, options.dead, options.repeats)
        time_operations(deployment, event, options.repeats)
        time_redrive(project, deployment, options.dead)


if __name__ == "__main__":
    main()
