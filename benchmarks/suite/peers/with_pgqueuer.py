"""PgQueuer: durable tables, asyncpg, large batches, and the event ID as its dedupe key."""

import sys
from datetime import UTC, datetime, timedelta

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager

from benchmarks.suite.peers.textbook import open_pool
from benchmarks.suite.peers.tuning import TUNING
from benchmarks.suite.peers.web import serve_webhooks
from benchmarks.suite.system import System
from benchmarks.suite.tally import Tally
from tarry.runtime import tune_garbage_collector

_BATCH = TUNING["BENCH_PGQUEUER_BATCH"]
# A job does not know its dedupe key, so the ID also leads the payload.
_ID_LENGTH = 32


class PgQueuer(System):
    backends = ("postgres",)

    def prepare(self):
        async def install(queries):
            await queries.install()
            await queries.optimize_autovacuum()

        self._with_queries(install)

    def receive(self):
        return self.start_receiver("with_pgqueuer")

    def work(self):
        self.start_peer("worker", "with_pgqueuer", "work")

    def fill(self, events):
        async def enqueue(queries):
            for start in range(0, len(events), _BATCH):
                batch = events[start : start + _BATCH]
                payloads = [event.id.encode() + event.body for event in batch]
                await queries.enqueue(
                    ["handle"] * len(batch),
                    payloads,
                    [0] * len(batch),
                    dedupe_key=[event.id for event in batch],
                    on_conflict="skip",
                )

        self._with_queries(enqueue)
        self.refresh_statistics()

    def finished(self):
        return self.ask("SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'")

    def wait_parked(self, count):
        """A job is waiting as soon as its request is answered."""

    def waiting(self):
        return self.ask("SELECT count(*) FROM pgqueuer WHERE status = 'queued'")

    def release(self):
        self.refresh_statistics()
        self.work()

    def _with_queries(self, action):
        async def connected():
            connection = await asyncpg.connect(self.database)
            await action(Queries(AsyncpgDriver(connection)))
            await connection.close()

        uvloop.run(connected())


async def _receive():
    queries = Queries(AsyncpgPoolDriver(await open_pool()))

    def keep(event_id, data, body):
        after = None
        kind, _, seconds = data["type"].partition(".")
        if kind == "wait":
            age = datetime.now(UTC) - datetime.fromisoformat(data["timestamp"])
            after = timedelta(seconds=int(seconds)) - age
        payload = event_id.encode() + body
        return queries.enqueue("handle", payload, 0, after, event_id, on_conflict="skip")

    await serve_webhooks(keep)


async def _work():
    driver = AsyncpgPoolDriver(await open_pool())
    manager = QueueManager(Queries(driver))
    mark = Tally.of_service().mark

    @manager.entrypoint("handle")
    async def handle(job):
        mark(job.payload[:_ID_LENGTH])

    tune_garbage_collector()
    await manager.run(batch_size=_BATCH)


if __name__ == "__main__":
    uvloop.run({"receive": _receive, "work": _work}[sys.argv[1]]())
