"""Frees the event loop from an async handler that blocks it."""

import asyncio
import faulthandler
import signal
import threading
import time

from tarry.logs import log
from tarry_processors.worker.attempt import Attempt, BlockedTheLoop, current_attempt

_STALL = 1.0
_LAST_RESORT_EVERY = 5.0


class Watchdog:
    """A thread notices the stall. Its signal then runs inside the code that causes it."""

    def __init__(self, longest_timeout: float) -> None:
        self._beat_at = time.monotonic()
        self._reported_at = 0.0
        self._suspect: Attempt | None = None
        self._longest_stall = 2 * longest_timeout + 4 * _LAST_RESORT_EVERY

    async def run(self) -> None:
        signal.signal(signal.SIGUSR1, self._interrupt)
        stopped = threading.Event()
        threading.Thread(target=self._watch, args=(stopped,), name="watchdog", daemon=True).start()
        armed_at = float("-inf")
        try:
            while True:
                self._beat_at = time.monotonic()
                if self._beat_at - armed_at >= _LAST_RESORT_EVERY:
                    # Native code that never returns sees no signal. Die, and be traced as a crash.
                    faulthandler.dump_traceback_later(self._longest_stall, exit=True)
                    armed_at = self._beat_at
                await asyncio.sleep(_STALL / 2)
        finally:
            stopped.set()
            faulthandler.cancel_dump_traceback_later()

    def _watch(self, stopped: threading.Event) -> None:
        main = threading.main_thread().ident
        while main is not None and not stopped.wait(_STALL / 2):
            if time.monotonic() - self._beat_at > _STALL:
                signal.pthread_kill(main, signal.SIGUSR1)

    def _interrupt(self, _signal: int, _frame: object) -> None:
        attempt = current_attempt.get()
        # Twice in one stall: a handler that merely runs in a busy loop's turn is not to blame.
        if attempt is None or attempt is not self._suspect:
            self._suspect = attempt
            return
        if time.monotonic() > attempt.deadline:
            raise BlockedTheLoop
        if self._reported_at != self._beat_at:
            self._reported_at = self._beat_at
            log.warning("handler blocks the event loop; await the call, or use a plain def")
