"""The worker process: starts its automations, and stops or restarts them cleanly."""

import asyncio
import faulthandler
import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import AsyncExitStack
from functools import partial

import uvloop

from tarry.config import Settings
from tarry.effects.transport import PooledTransport
from tarry.errors import ConfigError, TarryError
from tarry.kafka.clients import FORWARDING
from tarry.kafka.cluster import Cluster
from tarry.kafka.producer import LoopProducer
from tarry.logs import log
from tarry.modules import UserCode, load_user_code
from tarry.monitor import start_monitor
from tarry.runtime import tune_garbage_collector
from tarry_processors.registration import register
from tarry_processors.store.database import open_store
from tarry_processors.worker.meter import worker_metrics
from tarry_processors.worker.runner import Runner
from tarry_processors.worker.shared import Shared
from tarry_processors.worker.watchdog import Watchdog

# On top of `worker.drain`, for the last writes. Together they fit Kubernetes' default 30 s.
_STOP_MARGIN = 8.0
# The store's thread needs the GIL many times in one transaction, and waits this long each time.
_GIL_SWITCH = 0.001


class Worker:
    def __init__(self, settings: Settings, code: UserCode) -> None:
        self._settings = settings
        self._code = code
        self._cluster = Cluster(settings)
        self._transport = PooledTransport()
        self._shared = Shared(settings, open_store(settings), self._transport, self._restart)
        self._stop = asyncio.Event()
        self._started = False
        self.runners: list[Runner] = []
        self.restarting = False

    def live(self) -> bool:
        """Waiting for Kafka or the store counts as progress: a restart would not help."""
        last = min((runner.progress_at for runner in self.runners), default=time.monotonic())
        last = min([max(last, self._shared.outage_at), *(r.polled_at for r in self.runners)])
        return time.monotonic() - last < self._settings.monitor.stuck_after

    def ready(self) -> bool:
        return self._started and not self._stop.is_set() and all(r.ready for r in self.runners)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        start_monitor(
            self._settings,
            live=self.live,
            ready=self.ready,
            metrics=lambda: worker_metrics([runner.engine for runner in self.runners]),
        )
        async with AsyncExitStack() as stack:
            if url := self._settings.monitor.traces_url:
                self._trace(url, stack)
            stack.push_async_callback(self._transport.close)
            for resource in self._code.resources:
                await resource.open(stack)
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, self._stop.set)
            try:
                await self._run_automations()
            except* TarryError as errors:
                raise errors.exceptions[0] from None

    def _trace(self, url: str, stack: AsyncExitStack) -> None:
        from tarry.tracing import Tracing
        from tarry_processors.worker.tracing import TracedMeter

        tracing = Tracing(url, "tarry-worker")
        stack.callback(tracing.close)
        self._shared.transport = tracing.around(self._transport)
        self._shared.new_meter = partial(TracedMeter, tracing)

    async def _run_automations(self) -> None:
        watchdog = Watchdog(max((a.timeout for a in self._code.automations), default=0.0))
        async with asyncio.TaskGroup() as tasks:
            helpers = [tasks.create_task(self._start(tasks)), tasks.create_task(watchdog.run())]
            await self._stop.wait()
            log.info("worker stopping")
            helpers[0].cancel()
            stops = [asyncio.create_task(runner.stop()) for runner in self.runners]
            if stops:
                await asyncio.wait(stops, timeout=self._settings.worker.drain + _STOP_MARGIN)
            for task in (*helpers, *stops):
                task.cancel()
            for runner in self.runners:
                runner.cancel()

    async def _start(self, tasks: asyncio.TaskGroup) -> None:
        settings, shared, cluster = self._settings, self._shared, self._cluster
        await shared.persist(shared.store.verify, settings)
        await shared.persist(cluster.require, cluster.topics.events)
        producer = LoopProducer(settings, FORWARDING)
        for automation in self._code.automations:
            registered = await shared.persist(register, settings, cluster, shared.store, automation)
            self.runners.append(Runner(automation, registered, shared, cluster, producer, tasks))
        tune_garbage_collector()
        self._started = True
        log.info("worker started", automations=[a.name for a in self._code.automations])

    def _restart(self) -> None:
        self.restarting = not self._stop.is_set() or self.restarting
        self._stop.set()


def serve(settings: Settings, only: Collection[str] = (), but: Collection[str] = ()) -> None:
    code = load_user_code(settings)
    names = [automation.name for automation in code.automations]
    if unknown := {*only, *but}.difference(names):
        raise ConfigError(f"There is no automation {min(unknown)!r}. There are: {names}.")
    if not names:
        log.warning("no automations found; list their modules under `automations` in tarry.toml")
    chosen = set(only or names).difference(but)
    code = UserCode([a for a in code.automations if a.name in chosen], code.resources)
    faulthandler.enable()
    sys.setswitchinterval(_GIL_SWITCH)
    worker = Worker(settings, code)
    status = 0
    try:
        uvloop.new_event_loop().run_until_complete(worker.run())
    except TarryError as error:
        log.error("worker cannot go on", error=str(error))
        status = 1
    except BaseException:
        log.exception("worker failed")
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    if worker.restarting and not status:
        os.execv(sys.executable, sys.orig_argv)
    # A normal exit would wait for handlers' threads, which must not outlive their leases.
    os._exit(status)
