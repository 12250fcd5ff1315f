"""`tarry shadow`: runs history through an automation, with stand-ins for its effects."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import replace
from typing import Any

import msgspec

from tarry.automations import Automation
from tarry.config import Settings
from tarry.effects.http import request_digest
from tarry.effects.journal import arguments_json, digest_of
from tarry.effects.transport import HttpError, PooledTransport, Request, Response
from tarry.errors import NotDone, TarryError, Unavailable
from tarry.event import Event
from tarry.modules import UserCode
from tarry.payload import PayloadError
from tarry.recorder.calls import Describer
from tarry.records import event_key
from tarry.source_rules import rules_for
from tarry_ops.migration.effects import (
    CONTENT,
    Baseline,
    Difference,
    Effect,
    differences,
    hidden_fields,
    label_of,
    of_call,
    take_partner,
)
from tarry_ops.migration.findings import Findings
from tarry_ops.migration.history import Chapter
from tarry_ops.rehearsal import Rehearsal
from tarry_processors.scheduling.outcomes import Failure
from tarry_processors.worker.attempt import current_attempt

_EMPTY_REPLY = Response(200, {}, b"{}")
_STRIDE = 500
_STRIDE_BYTES = 8 * 1024 * 1024


class _Run:
    """The shadow's run of one event or burst."""

    def __init__(self, events: list[Event], baselines: list[Baseline | None]) -> None:
        self.comparable = all(baselines) and any(b and b.selected for b in baselines)
        runs = {baseline.run: baseline.effects for baseline in baselines if baseline}
        self.before = [effect for effects in runs.values() for effect in effects]
        self.unanswered = list(self.before)
        self.after: list[Effect] = []
        self.has_read = False
        data = None
        with suppress(PayloadError):
            data = [event.data for event in events]
        self.describer = Describer(data)


class ShadowRun:
    """Reads are real. A write gets the answer that the run it is compared with got."""

    def __init__(
        self,
        settings: Settings,
        automation: Automation,
        findings: Findings,
        *,
        live: bool,
        send_queries: bool,
    ) -> None:
        # One attempt at each event, even if it asks to wait.
        impatient = settings.worker.model_copy(update={"patience": 0.0})
        self._settings = settings.model_copy(update={"worker": impatient})
        # The clock is virtual, so reads keep to the rate by themselves.
        self._interval = automation.interval
        concurrency = 1 if automation.interval else automation.concurrency
        self._automation = replace(
            automation, attempts=1, grace=0.0, interval=0.0, concurrency=concurrency
        )
        self._rules = {source: rules_for(settings, source) for source in automation.sources}
        self._findings = findings
        self._live = live
        self._send_queries = send_queries
        self._pool = PooledTransport()
        self._pending: dict[str, Baseline | None] = {}
        self._runs: dict[str, _Run] = {}
        self._next_read_at = 0.0
        self._hung = False

    async def play(
        self, code: UserCode, chapters: Iterable[Chapter], advance: Callable[[int], None]
    ) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._pool.close)
            for resource in code.resources:
                await resource.open(stack)
            for chapter in chapters:
                # Each has a store of its own, so that memory does not grow with the history.
                with closing(self._new_rehearsal()) as rehearsal:
                    await self._play_chapter(rehearsal, chapter, advance)
                for key, baseline in self._pending.items():
                    if baseline is not None and baseline.selected and baseline.run:
                        ran = self._live or baseline.effects
                        self._findings.add([key], [Difference("not run")] if ran else [])
                self._pending.clear()

    def _new_rehearsal(self) -> Rehearsal:
        return Rehearsal(
            self._settings,
            [self._automation],
            now=0.0,
            rules=self._rules,
            transport=self,
            observe=self._observe,
            hung=lambda: setattr(self, "_hung", True),
            shadow=self._stand_in,
        )

    async def _play_chapter(
        self, rehearsal: Rehearsal, chapter: Chapter, advance: Callable[[int], None]
    ) -> None:
        """Moves the clock in strides, inside which no quiet period can end."""
        quiet, max_wait = self._automation.quiet, self._automation.max_wait
        shortest = min(quiet, quiet if max_wait is None else max_wait) if quiet else float("inf")
        count = size = 0
        latest = stride_ends = 0.0
        for event, baseline in chapter:
            received = event.received_micros / 1e6
            if received >= stride_ends or count >= _STRIDE or size >= _STRIDE_BYTES:
                rehearsal.now = max(rehearsal.now, latest)
                await self._advance(rehearsal, received)
                advance(count)
                count = size = 0
                stride_ends = min(rehearsal.next_due or float("inf"), received + shortest)
            self._pending[event_key(event.source, event.id)] = baseline
            rehearsal.append(event)
            count, size, latest = count + 1, size + len(event.body), received
        rehearsal.now = due = max(rehearsal.now, latest)
        while due:
            await self._advance(rehearsal, due)
            due = rehearsal.next_due or 0.0
        advance(count)

    async def _advance(self, rehearsal: Rehearsal, to: float) -> None:
        try:
            await rehearsal.advance_to(to)
        except (HttpError, NotDone, Unavailable) as error:
            raise TarryError(f"The sender's API is needed, and failed: {error}") from None
        if self._hung:
            raise TarryError("The handler outlived twice its timeout. Find what it waits for.")

    async def __call__(self, request: Request) -> Response:
        """Sends a read."""
        if (attempt := current_attempt.get()) and not (
            run := self._run_of(attempt.events)
        ).has_read:
            run.has_read = True
            await asyncio.sleep(self._next_read_at - time.monotonic())
            self._next_read_at = time.monotonic() + self._interval
        return await self._pool(request)

    def _run_of(self, events: list[Event]) -> _Run:
        keys = [event_key(event.source, event.id) for event in events]
        if keys[0] not in self._runs:
            self._runs[keys[0]] = _Run(events, [self._pending.pop(key, None) for key in keys])
        return self._runs[keys[0]]

    def _stand_in(self, kind: str, name: str, args: tuple[Any, ...]) -> Any:
        attempt = current_attempt.get()
        assert attempt is not None
        run = self._run_of(attempt.events)
        is_http = kind in ("http", "unremembered")
        if is_http:
            effect = self._of_request(run, name, args[0])
        else:
            arguments = arguments_json(args)
            shown = run.describer.conceal(msgspec.json.decode(arguments))
            effect = Effect(name, {CONTENT: digest_of(arguments)}, shown=shown)
        # A recording has HTTP calls alone. The store has no trace of an unremembered call, or of
        # a transaction in the user's own database.
        effect.optional = kind in ("unremembered", "transaction") if self._live else not is_http
        partner = take_partner(effect, run.unanswered)
        run.after.append(effect)
        if effect.optional and partner is None:
            self._findings.note_uncompared(effect.label)
        if not is_http:
            return partner and partner.result
        if kind == "unremembered" and self._send_queries and args[0].method == "POST":
            return None
        reply = _EMPTY_REPLY
        if partner is not None and partner.result is not None:
            with suppress(msgspec.ValidationError):  # a step of the same name
                reply = msgspec.convert(partner.result, Response)
        if reply.status >= 400:
            raise HttpError(f"{args[0].label} answered {reply.status}", reply)
        return reply

    def _of_request(self, run: _Run, name: str, request: Request) -> Effect:
        kind = request.headers.get("content-type", "")
        effect = of_call(run.describer.call(request.method, request.url, request.body, kind))
        if not self._live:
            return effect
        return Effect(label_of(name), {CONTENT: request_digest(request)}, shown=effect.fields)

    def _observe(self, _name: str, events: list[Event], _n: int, failure: Failure | None) -> None:
        keys = [event_key(event.source, event.id) for event in events]
        run = self._run_of(events)
        del self._runs[keys[0]]
        if not run.comparable:
            return
        found = list(differences(run.before, run.after))
        if failure is not None:
            # The calls that it never came to are no news.
            found = [difference for difference in found if difference.kind != "missing"]
            found.append(Difference("failed", failure.error.partition(":")[0], now=failure.error))
        for name in hidden_fields(run.after):
            self._findings.note_uncompared(name)
        self._findings.add(keys, found)
