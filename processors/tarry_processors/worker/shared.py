"""What the automations of one process have in common."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from tarry.automations import Automation
from tarry.config import Settings
from tarry.effects.host import Shadow
from tarry.effects.transport import Transport
from tarry.event import Event
from tarry.kafka.cluster import KafkaUnavailable
from tarry.logs import log
from tarry_processors.scheduling.outcomes import Failure
from tarry_processors.store.database import Store, StoreUnavailable
from tarry_processors.timers import Skew
from tarry_processors.worker.gate import Gate
from tarry_processors.worker.meter import Meter

Result = TypeVar("Result")
# Told of each attempt's end: the automation, its events, its number and how it failed.
Observer = Callable[[str, list[Event], int, Failure | None], None]

_RETRY_WAIT = 0.5
_COMPLAIN_EVERY = 10.0


@dataclass
class Shared:
    settings: Settings
    store: Store
    transport: Transport
    # Called when only a new process can end a hung attempt.
    restart: Callable[[], None]
    clock: Callable[[], float] = time.time
    shadow: Shadow | None = None
    observe: Observer | None = None
    new_meter: Callable[[Automation], Meter] = Meter
    skew: Skew = field(default_factory=Skew)
    gate: Gate = field(default_factory=Gate)
    # Not the loop's own pool, which handlers can fill.
    threads: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(64, "io"))
    outage_at: float = float("-inf")
    _complained_at: float = float("-inf")

    async def persist(self, call: Callable[..., Result], *args: Any) -> Result:
        """Make a blocking call to the store or Kafka, again and again while it is away."""
        loop = asyncio.get_running_loop()
        while True:
            try:
                return await loop.run_in_executor(self.threads, partial(call, *args))
            except (StoreUnavailable, KafkaUnavailable) as error:
                self.complain(str(error))
            await asyncio.sleep(_RETRY_WAIT)

    def complain(self, error: str) -> None:
        self.outage_at = now = time.monotonic()
        if now - self._complained_at >= _COMPLAIN_EVERY:
            self._complained_at = now
            log.warning("trying again", error=error)
