"""Celery: late acks on a Redis that flushes each write. It has no dedupe, and pays for none."""

import os
import shutil

import redis
from celery import Celery as App
from celery.signals import worker_ready

from benchmarks.suite.peers.tuning import TUNING
from benchmarks.suite.system import System
from benchmarks.suite.tally import Tally
from tarry.runtime import tune_garbage_collector
from tarry_ops.local.ports import LOOPBACK, free_port, is_free
from tests.support.programs import from_conda_forge


class Celery(System):
    def prepare(self):
        port = free_port()
        flags = ["--bind", LOOPBACK, "--port", str(port), "--save", ""]
        flags += ["--appendonly", "yes", "--appendfsync", "always"]
        name = "redis-server"
        program = shutil.which(name) or from_conda_forge(name, 8) / name
        self.start("redis", [program, *flags], helper=True)
        self.wait(lambda: not is_free(port), what="Redis")
        self._redis = self.enter_context(redis.Redis(LOOPBACK, port))
        self.env["BENCH_REDIS"] = f"redis://{LOOPBACK}:{port}"

    def fill(self, events):
        with _app(self.env["BENCH_REDIS"]) as app:
            for event in events:
                app.send_task("handle", (event.id, event.body.decode()))
        self._queued = self._redis.llen("celery")

    def work(self):
        self.start_peer("worker", "with_celery")

    def finished(self):
        return self._queued - self._redis.llen("celery") - self._redis.hlen("unacked")


def _app(url):
    app = App(broker=url, set_as_current=False)
    app.conf.update(
        task_acks_late=True,
        task_ignore_result=True,
        worker_prefetch_multiplier=TUNING["BENCH_CELERY_PREFETCH"],
        worker_disable_rate_limits=True,
        worker_enable_remote_control=False,
    )
    return app


def _work():
    app = _app(os.environ["BENCH_REDIS"])
    mark = Tally.of_service().mark

    @app.task(name="handle")
    def handle(event_id, body):
        mark(event_id)

    worker_ready.connect(lambda **_: tune_garbage_collector(), weak=False)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=WARNING"]
    app.worker_main(["worker", "--pool=solo", *quiet])


if __name__ == "__main__":
    _work()
