"""Runs the user's verdicts off the event loop, so that a slow one delays only its own requests."""

import asyncio
import inspect
import threading
import time
from concurrent.futures import Future
from typing import Any

from tarry.config import Settings
from tarry.errors import ConfigError
from tarry.event import Event
from tarry.senders.messages import Reply
from tarry.verdicts import Verdict
from tarry_ingest.gate import Gate
from tarry_ingest.outcomes import Outcome

# Calls of one verdict that may be unfinished. Further events get the fallback at once.
MAX_RUNNING = 200
# A verdict ends this long before its request's deadline, so that the fallback can still be sent.
_MARGIN = 0.1


class _Runner:
    """A plain function gets a thread for each call; a coroutine function, a loop of its own."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.places = threading.Semaphore(MAX_RUNNING)
        self._loop = None
        if inspect.iscoroutinefunction(verdict.function):
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._loop.run_forever, name=verdict.name, daemon=True).start()

    def start(self, event: Event, until: float) -> Future[Any]:
        if self._loop:
            return asyncio.run_coroutine_threadsafe(self._await(event, until), self._loop)
        answer: Future[Any] = Future()
        # Not a pool: its threads would keep the process from ending while a call hangs.
        threading.Thread(target=self._call, args=(event, answer), daemon=True).start()
        return answer

    async def _await(self, event: Event, until: float) -> Any:
        try:
            if until <= time.monotonic():
                raise TimeoutError
            async with asyncio.timeout(until - time.monotonic()):
                return await self.verdict(event)
        except SystemExit as error:  # it would stop the loop
            raise RuntimeError("sys.exit was called") from error
        finally:
            self.places.release()

    def _call(self, event: Event, answer: Future[Any]) -> None:
        try:
            answer.set_result(self.verdict(event))
        except Exception as error:
            answer.set_exception(error)
        finally:
            self.places.release()


class Verdicts:
    def __init__(self, verdicts: list[Verdict], gates: dict[str, Gate]) -> None:
        self.sources: dict[str, list[_Runner]] = {}
        for verdict in verdicts:
            runner = _Runner(verdict)
            for source in verdict.sources:
                _check(verdict, source, gates.get(source))
                self.sources.setdefault(source, []).append(runner)

    async def decide(self, event: Event, usual: Outcome, deadline: float) -> Outcome:
        """The outcome that the first matching verdict gives."""
        runner = next((r for r in self.sources[event.source] if r.verdict.matches(event)), None)
        if runner is None:
            return usual
        verdict = runner.verdict

        def fall_back(reason: str, what: str) -> Outcome:
            detail = f"The verdict {verdict.name} {what}, so its fallback was sent."
            return Outcome("accepted", verdict.fallback or usual.reply, reason, detail)

        if not runner.places.acquire(blocking=False):
            return fall_back("verdict_busy", f"has {MAX_RUNNING} calls unfinished")
        until = min(time.monotonic() + verdict.timeout, deadline - _MARGIN)
        try:
            call = asyncio.wrap_future(runner.start(event, until))
            # Marks a late failure as seen.
            call.add_done_callback(lambda late: late.cancelled() or late.exception())
            await asyncio.wait([call], timeout=until - time.monotonic())
            if not call.done() or call.cancelled():
                raise TimeoutError
            answer = call.result()
            return usual if answer is None else Outcome("accepted", Reply.of(answer), "verdict")
        except TimeoutError:
            return fall_back("verdict_timeout", f"took over {verdict.timeout:g} s")
        except Exception as error:
            return fall_back("verdict_failed", f"raised {error!r:.300}")


def load_verdicts(settings: Settings) -> list[Verdict]:
    if not settings.verdicts:
        return []
    from tarry.declarations import declared_in
    from tarry.modules import import_all

    found = declared_in(import_all(settings.directory, settings.verdicts), Verdict)
    if not found:
        raise ConfigError("verdicts: those modules have no @verdict. Add one, or remove the key.")
    return found


def _check(verdict: Verdict, source: str, gate: Gate | None) -> None:
    if gate is None:
        problem = f"there is no source {source!r}. Add [sources.{source}], or fix the name."
    elif gate.sender.split is not None:
        problem = f"{source!r} sends batches, which have one reply. Use an automation."
    elif verdict.timeout > gate.patience:
        problem = (
            f"its timeout does not fit the sender's window of {gate.sender.window:g} s. Use at "
            f"most {gate.patience:g}s."
        )
    else:
        return
    raise ConfigError(f"The verdict {verdict.name}: {problem}")
