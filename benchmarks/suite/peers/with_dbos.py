"""DBOS: a queued workflow with no steps, and the event ID as the workflow's."""

import asyncio
import os

import sqlalchemy
import uvloop
from dbos import DBOS, DBOSClient, run_dbos_database_migrations

from benchmarks.suite.peers.tuning import TUNING
from benchmarks.suite.system import System
from benchmarks.suite.tally import Tally
from tarry.runtime import tune_garbage_collector

_CONCURRENCY = TUNING["BENCH_DBOS_CONCURRENCY"]
_POLLING = 0.01


class Dbos(System):
    backends = ("postgres",)

    def fill(self, events):
        run_dbos_database_migrations(self.database)
        url = sqlalchemy.make_url(self.database).set(drivername="postgresql+psycopg")
        engine = sqlalchemy.create_engine(url)
        client = DBOSClient(system_database_engine=engine)
        options = {"workflow_name": "handle", "queue_name": "events"}
        with engine.begin() as connection:
            for event in events:
                identified = options | {"workflow_id": event.id}
                client.enqueue_in_transaction(connection, identified, event.id, event.body)
        client.destroy()
        engine.dispose()
        self.refresh_statistics()

    def work(self):
        self.start_peer("worker", "with_dbos")

    def finished(self):
        return self.ask("SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'")


async def _work():
    url = os.environ["BENCH_DATABASE"]
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})
    mark = Tally.of_service().mark

    @DBOS.workflow(name="handle")
    def handle(event_id, body):
        mark(event_id)

    DBOS.launch()
    tune_garbage_collector()
    await DBOS.register_queue_async(
        "events", worker_concurrency=_CONCURRENCY, polling_interval_sec=_POLLING
    )
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_work())
