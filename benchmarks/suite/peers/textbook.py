"""The usual advice: verify, insert into PostgreSQL, answer."""

import os

import asyncpg
import uvloop

from benchmarks.suite.peers.tuning import TUNING
from benchmarks.suite.peers.web import serve_webhooks
from benchmarks.suite.system import System

_POOL = TUNING["BENCH_ASYNCPG_POOL"]
_TABLE = """
    CREATE TABLE events (
        id text COLLATE "C" PRIMARY KEY,
        type text NOT NULL,
        entity text NOT NULL,
        received_at timestamptz NOT NULL DEFAULT now(),
        body bytea NOT NULL
    )
"""
_INSERT = (
    "INSERT INTO events (id, type, entity, body) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"
)


class Textbook(System):
    backends = ("postgres",)

    def prepare(self):
        self.connection.execute(_TABLE)

    def receive(self):
        return self.start_receiver("textbook")

    def kept(self):
        return self.ask("SELECT count(*) FROM events")


def open_pool():
    async def leave_as_it_is(_connection):
        """By default asyncpg spends a second round trip on resetting each connection."""

    url = os.environ["BENCH_DATABASE"]
    return asyncpg.create_pool(url, min_size=_POOL, max_size=_POOL, reset=leave_as_it_is)


async def _receive():
    pool = await open_pool()

    def keep(event_id, data, body):
        return pool.execute(_INSERT, event_id, data["type"], data["data"]["order_id"], body)

    await serve_webhooks(keep)


if __name__ == "__main__":
    uvloop.run(_receive())
