"""The peers, imported when first used so that a run of Tarry alone does not wait for them."""

from importlib import import_module

from benchmarks.suite.system import System


def _peer(module, name):
    return lambda run: getattr(import_module(f"benchmarks.suite.peers.{module}"), name)(run)


Celery = _peer("with_celery", "Celery")
Dbos = _peer("with_dbos", "Dbos")
FastStream = _peer("with_faststream", "FastStream")
PgQueuer = _peer("with_pgqueuer", "PgQueuer")
Procrastinate = _peer("with_procrastinate", "Procrastinate")
Textbook = _peer("textbook", "Textbook")


class NoOp(System):
    """Starlette reads the body and answers. It checks nothing and keeps nothing."""

    kept = None

    def receive(self):
        return self.start_receiver("web")
