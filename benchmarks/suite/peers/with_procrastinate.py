"""Procrastinate: an async task, with the event ID as its queueing lock."""

import os

import procrastinate
import uvloop

from benchmarks.suite.peers.tuning import TUNING
from benchmarks.suite.system import System
from benchmarks.suite.tally import Tally
from tarry.runtime import tune_garbage_collector

_CONCURRENCY = TUNING["BENCH_PROCRASTINATE_CONCURRENCY"]


class Procrastinate(System):
    backends = ("postgres",)

    def fill(self, events):
        app = procrastinate.App(
            connector=procrastinate.SyncPsycopgConnector(conninfo=self.database)
        )
        with app.open():
            app.schema_manager.apply_schema()
            jobs = [
                app.configure_task("handle", queueing_lock=event.id).make_new_job(
                    id=event.id, body=event.body.decode()
                )
                for event in events
            ]
            app.job_manager.batch_defer_jobs(jobs)
        self.refresh_statistics()

    def work(self):
        self.start_peer("worker", "with_procrastinate")

    def finished(self):
        return self.ask("SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'")


async def _work():
    url = os.environ["BENCH_DATABASE"]
    app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url, min_size=10))
    mark = Tally.of_service().mark

    @app.task(name="handle")
    async def handle(id, body):
        mark(id)

    async with app.open_async():
        tune_garbage_collector()
        await app.run_worker_async(concurrency=_CONCURRENCY)


if __name__ == "__main__":
    uvloop.run(_work())
