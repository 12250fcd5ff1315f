"""Steps, once-calls and transactions: when to perform one, and when to recall it."""

import hashlib
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar

import msgspec

from tarry.automations import accepts
from tarry.effects.host import Host, Step
from tarry.effects.transport import HttpError
from tarry.errors import NotDone, Reject, RetryLater, Unavailable, Uncertain
from tarry.logs import printable

Function = Callable[..., Any]
Action = Callable[[], Awaitable[Any]]
Effect = TypeVar("Effect", bound=Coroutine[Any, Any, Any])

MAX_NAME = 400
MAX_RESULT = 8 * 1024 * 1024

# An effect inside another is named under it. Skipping the outer one then shifts no numbering.
scope: ContextVar[str] = ContextVar("scope", default="")
# Set by a `def` handler, whose own thread calls the functions that it passes.
home_thread: ContextVar[Callable[..., Awaitable[Any]] | None] = ContextVar("home", default=None)


class Journal:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.claimed: set[str] = set()
        # The names of this attempt's HTTP writes, by what was sent, and of those that raised.
        self.written: dict[str, str] = {}
        self.failing: set[str] = set()
        self._expected: dict[str, list[Coroutine[Any, Any, Any]]] = {}

    def expect(self, effect: Effect) -> Effect:
        """Note an effect that the handler has yet to await."""
        self._expected.setdefault(scope.get(), []).append(effect)
        return effect

    def refuse_unawaited(self, inside: str | None = None) -> None:
        """Python would drop such an effect with a mere warning, and the event count as done."""
        for name in list(self._expected) if inside is None else [inside]:
            for effect in self._expected.pop(name, ()):
                if inspect.getcoroutinestate(effect) == inspect.CORO_CREATED:
                    effect.close()
                    raise Reject(
                        "An effect was never awaited, so it did not happen. In an async handler, "
                        "put `await` before each ctx.http, step, once, transaction or LeanIX call, "
                        "and make a function that holds one `async def`."
                    )

    def claim(self, name: str) -> str:
        """The full name of an effect that is about to be used."""
        full = scope.get() + printable(str(name))
        if len(full) > MAX_NAME:
            raise Reject(f"The step name {full[:40]!r}... is over {MAX_NAME} characters long.")
        if full in self.claimed:
            raise Reject(
                f"The step name {full!r} is used twice, so the second use would be skipped. "
                "Give each its own name; in a loop, add the item's ID."
            )
        self.claimed.add(full)
        return full

    async def step(self, name: str, function: Function, args: tuple[Any, ...]) -> Any:
        name = self.claim(name)
        if self.host.shadow is not None:
            return self.host.shadow("step", name, args)
        digest = digest_of(arguments_json(args))
        return await self.until_done(name, lambda: self.call(function, *args), digest)

    async def once(
        self, name: str, function: Function, args: tuple[Any, ...], recover: Function | None
    ) -> Any:
        name = self.claim(name)
        if not callable(function):
            raise Reject(f"The call {name!r} needs the function itself: ctx.once(name, fn, *args).")
        if self.host.shadow is not None:
            return self.host.shadow("once", name, args)
        look_up = None
        if recover is not None:
            given = args if accepts(recover, len(args)) else ()
            look_up = lambda: self.call(recover, *given)  # noqa: E731
        digest = digest_of(arguments_json(args))
        return await self.at_most_once(name, lambda: self.call(function, *args), look_up, digest)

    async def transaction(self, name: str, function: Function, db: Any) -> Any:
        name = self.claim(name)
        if self.host.shadow is not None:
            return self.host.shadow("transaction", name, ())

        def work(connection: Any) -> str:
            result = function(connection)
            if inspect.iscoroutine(result):
                result.close()
                raise Reject(
                    f"The transaction {name!r} has an async function but a blocking connection. "
                    "Use a plain function, or pass an AsyncEngine as db=."
                )
            return _to_json(name, result)

        async def async_work(connection: Any) -> str:
            return _to_json(name, await function(connection))

        await self.host.confirm()
        if db is None:
            result = await self.host.transact(name, work)
        else:
            chosen = async_work if hasattr(db, "sync_engine") else work
            result = await self.host.transact_in(db, name, chosen)
        return msgspec.json.decode(result)

    async def until_done(self, name: str, action: Action, digest: str = "") -> Any:
        known = (await self.host.steps()).get(name)
        if known is not None and known.state == "done":
            return msgspec.json.decode(known.result)
        await self.host.confirm()
        with _inside(name):
            result = await action()
        self.refuse_unawaited(f"{name}/")
        return await self._finish(name, result, digest)

    async def at_most_once(
        self, name: str, action: Action, look_up: Action | None, digest: str = ""
    ) -> Any:
        known = (await self.host.steps()).get(name)
        if known is not None and known.state == "done":
            return msgspec.json.decode(known.result)
        in_doubt = ("started", "cleared") if look_up else ("started",)
        if known is not None and known.state in in_doubt:
            found = await self._recover(name, known, look_up)
            if found is not None:
                return await self._finish(name, found, digest)
        await self.host.confirm()
        await self.host.record(name, Step("started", self.host.now(), request_digest=digest))
        try:
            with _inside(name):
                result = await action()
        except Exception as error:
            if _did_nothing(error):
                await self.host.record(name, Step("failed", self.host.now(), request_digest=digest))
            elif look_up is None:
                raise _uncertain(name) from error
            elif isinstance(error, Uncertain):
                raise Unavailable(f"{name!r} was cut off; its recover will be asked") from error
            raise
        self.refuse_unawaited(f"{name}/")
        return await self._finish(name, result, digest)

    async def call(self, function: Function, *args: Any) -> Any:
        """Call a user's function, of either kind, without blocking the loop."""
        if inspect.iscoroutinefunction(function):
            return await function(*args)
        result = await (home_thread.get() or self.host.in_thread)(function, *args)
        return await result if inspect.isawaitable(result) else result

    async def _recover(self, name: str, known: Step, look_up: Action | None) -> Any:
        if look_up is None:
            raise _uncertain(name)
        with _inside(f"{name}/recover"):
            found = await look_up()
        if found is not None:
            return found
        # The other side may still be working on the call, so "not found" proves nothing yet.
        if (unsettled := known.at + self.host.timeout - self.host.now()) > 0:
            raise RetryLater(timedelta(seconds=min(unsettled, self.host.timeout / 4) + 0.001))
        for inner, step in list((await self.host.steps()).items()):
            if inner.startswith(f"{name}/") and step.state == "started":
                await self.host.record(inner, step._replace(state="failed"))
        return None

    async def _finish(self, name: str, result: Any, digest: str) -> Any:
        text = "null"
        try:
            text = _to_json(name, result)
        finally:
            # The effect has happened, even if its result cannot be kept.
            await self.host.record(name, Step("done", self.host.now(), text, digest))
        # The first attempt sees just what a later one would: a list, say, never a tuple.
        return msgspec.json.decode(text)


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def arguments_json(args: tuple[Any, ...]) -> bytes:
    """For a shadow run to compare. An argument that is not plain data counts as null."""
    plain = [arg if isinstance(arg, str | int | float | dict | list) else None for arg in args]
    try:
        return msgspec.json.encode(plain, enc_hook=lambda _: None, order="deterministic")
    except (TypeError, ValueError, RecursionError):
        return b"null"


@contextmanager
def _inside(name: str) -> Iterator[None]:
    token = scope.set(f"{name}/")
    try:
        yield
    finally:
        scope.reset(token)


def _to_json(name: str, result: Any) -> str:
    try:
        encoded = msgspec.json.encode(result)
    except (TypeError, ValueError, RecursionError) as error:
        raise Reject(
            f"The result of {name!r} cannot be remembered ({error}). Return JSON data or None."
        ) from None
    if len(encoded) > MAX_RESULT:
        raise Reject(
            f"The result of {name!r} is over {MAX_RESULT >> 20} MiB. Keep it elsewhere and return "
            "a reference, or for an HTTP call that only reads, pass remember=False."
        )
    return encoded.decode()


def _did_nothing(error: Exception) -> bool:
    if isinstance(error, HttpError):
        # A read is never the effect, which may have come before it.
        return not (error.outcome_unknown or error.of_a_read)
    return isinstance(error, NotDone | Reject | RetryLater | ConnectionRefusedError)


def _uncertain(name: str) -> Uncertain:
    return Uncertain(
        f"{name!r} may or may not have taken effect, so it is not repeated. Check the other "
        "system before you redrive the event. A recover= function would check for you."
    )
