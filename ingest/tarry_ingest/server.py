"""Runs ingest, in one process or several."""

import asyncio
import math
import multiprocessing
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection as Pipe
from typing import cast

import uvicorn
import uvloop

from tarry.config import Settings
from tarry.errors import ConfigError, TarryError
from tarry.logs import configure_logging, log
from tarry.monitor import start_monitor
from tarry.runtime import tune_garbage_collector
from tarry.senders.secrets import load_keys
from tarry_ingest.app import App
from tarry_ingest.connection import Connection
from tarry_ingest.gate import Gate
from tarry_ingest.health import Health
from tarry_ingest.hooks import Delivery, Hooks
from tarry_ingest.outcomes import Outcomes
from tarry_ingest.reporting import Reporter, Standing
from tarry_ingest.verdicts import Verdicts, load_verdicts

_BACKLOG = 4096
_SWEEP = 0.025
_IDLE_SWEEP = 0.2


def serve(settings: Settings) -> None:
    """Accept webhooks until SIGTERM or SIGINT, then answer those in progress and return."""
    configure_logging(settings)
    service = _Service(settings)
    count = settings.ingest.processes
    listener = _listen(settings, shared=False)
    if count > 1:
        # That bind showed that no other program has the port, which a shared one would not.
        listener.close()
        listener = _listen(settings, shared=True)
    reporter = Reporter(settings, service.standing)
    start_monitor(
        settings, live=reporter.live, ready=service.health.ready, metrics=reporter.metrics
    )
    spawn = multiprocessing.get_context("spawn")
    others = []
    for _ in range(count - 1):
        receiving, sending = spawn.Pipe(duplex=False)
        reporter.follow(receiving)
        others.append(spawn.Process(target=_serve_beside, args=(settings, sending)))
    service.health.start()
    for process in others:
        process.start()
    address = f"{settings.ingest.host}:{settings.ingest.port}"
    log.info("ingest listening", address=address, sources=list(settings.sources), processes=count)

    async def run() -> None:
        publishing = asyncio.create_task(reporter.publish(service.health, service.outcomes))
        await service.run(listener, [process.sentinel for process in others])
        publishing.cancel()

    try:
        uvloop.run(run())
    finally:
        for process in others:
            process.terminate()
        for process in others:
            process.join()
    if failed := [p.exitcode for p in others if p.exitcode not in (0, -signal.SIGTERM)]:
        raise TarryError(f"An ingest process ended with status {failed[0]}. Start ingest again.")


def _serve_beside(settings: Settings, reporter: Pipe) -> None:
    configure_logging(settings)
    service = _Service(settings)
    service.health.start()
    service.health.repeat(partial(service.standing.send, reporter))
    parent = multiprocessing.parent_process()
    assert parent is not None
    uvloop.run(service.run(_listen(settings, shared=True), [parent.sentinel]))


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again after a clean stop, which reads as a crash."""
        yield


class _Service:
    """One process's share of ingest."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.outcomes = Outcomes(settings.sources)
        self._gates = {name: Gate(settings, name, self.outcomes) for name in settings.sources}
        self._verdicts = Verdicts(load_verdicts(settings), self._gates)
        self.standing = Standing(self.outcomes.tally, time.monotonic())
        self._cleanup = ExitStack()
        self._delivery: Callable[..., Delivery] = Delivery
        if url := settings.monitor.traces_url:
            self._trace(url)
        self.health = Health(settings)
        # With no connection open, no deadline can come sooner than the shortest patience.
        self._idle_sweep = min([_IDLE_SWEEP, *(gate.patience for gate in self._gates.values())])

    async def run(self, listener: socket.socket, sentinels: Sequence[int]) -> None:
        """Serve until a signal comes, or until one of the sentinels' processes ends."""
        hooks = Hooks(self._settings, self._gates, self._verdicts, self.health, self.outcomes)
        app = App(hooks, self._delivery)
        config = uvicorn.Config(
            app.starlette,
            http=cast("type[asyncio.Protocol]", partial(Connection, app)),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            backlog=_BACKLOG,
            timeout_graceful_shutdown=math.ceil(hooks.longest_wait) + 1,
        )
        server = _Server(config)
        loop = asyncio.get_running_loop()

        def stop() -> None:
            for sentinel in sentinels:
                loop.remove_reader(sentinel)
            self.health.stop()
            server.should_exit = True

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop)
        for sentinel in sentinels:
            loop.add_reader(sentinel, stop)
        for name, gate in self._gates.items():
            if self._settings.sources[name].secret_file:
                self.health.repeat(partial(self._reread_secrets, gate))
        tune_garbage_collector()
        self._sweep(cast("set[Connection]", server.server_state.connections))
        with self._cleanup:
            self._cleanup.callback(hooks.producer.close)
            await server.serve([listener])

    def _trace(self, url: str) -> None:
        from tarry.tracing import Tracing
        from tarry_ingest.tracing import TracedDelivery

        tracing = Tracing(url, "tarry-ingest")
        self._cleanup.callback(tracing.close)
        self._delivery = partial(TracedDelivery, tracing)

    def _sweep(self, connections: set[Connection]) -> None:
        """One timer serves every connection's deadline."""
        wait = _SWEEP if connections else self._idle_sweep
        asyncio.get_running_loop().call_later(wait, self._sweep, connections)
        self.standing.turned_at = now = time.monotonic()
        for connection in tuple(connections):
            connection.check_deadline(now)

    def _reread_secrets(self, gate: Gate) -> None:
        """A secret in a file can be rotated without a restart."""
        try:
            gate.keys = load_keys(self._settings, gate.source)
        except ConfigError as error:
            self.outcomes.warn("keeping the old secrets", gate.source, "secret_file", str(error))


def _listen(settings: Settings, *, shared: bool) -> socket.socket:
    host, port = settings.ingest.host, settings.ingest.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, reuse_port=shared
        )
    except OSError as error:
        raise TarryError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Stop what uses the port, or set "
            "another ingest.host or ingest.port."
        ) from None
