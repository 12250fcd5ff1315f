"""The peers' settings whose best value depends on the machine. The environment overrides them."""

import os

DEFAULTS = {
    "BENCH_ASYNCPG_POOL": 32,
    "BENCH_FASTSTREAM_LINGER_MS": 1,
    "BENCH_PGQUEUER_BATCH": 1000,
    "BENCH_CELERY_PREFETCH": 128,
    "BENCH_PROCRASTINATE_CONCURRENCY": 30,
    "BENCH_DBOS_CONCURRENCY": 500,
}
OVERRIDES = {name: int(os.environ[name]) for name in DEFAULTS if name in os.environ}
TUNING = DEFAULTS | OVERRIDES
