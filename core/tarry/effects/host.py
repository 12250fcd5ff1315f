"""What a handler's context needs from the worker that runs it."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol

from tarry.config import Settings
from tarry.effects.transport import Transport
from tarry.event import Event

# "cleared" is "started", after an operator has allowed the effect to be repeated.
StepState = Literal["started", "cleared", "failed", "done"]


class Step(NamedTuple):
    """What is known of one effect. "started" means that its outcome is unknown."""

    state: StepState
    at: float
    result: str = "null"
    request_digest: str = ""


# Takes the place of an effect in a shadow run: (kind, name, arguments) -> result.
Shadow = Callable[[str, str, tuple[Any, ...]], Any]


class Host(Protocol):
    """One attempt at one event or burst."""

    @property
    def number(self) -> int: ...

    @property
    def events(self) -> list[Event]: ...

    @property
    def idempotency_key(self) -> str: ...

    @property
    def timeout(self) -> float: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def transport(self) -> Transport: ...

    @property
    def shadow(self) -> Shadow | None: ...

    def now(self) -> float: ...

    async def confirm(self) -> None:
        """Return only if this attempt still has the right to act."""

    async def steps(self) -> Mapping[str, Step]:
        """What this attempt and earlier ones have recorded."""

    async def record(self, name: str, step: Step) -> None:
        """Return once the step is durable."""

    async def transact(self, name: str, work: Callable[[Any], str]) -> str:
        """Commit `work(connection)` with its marker in the store, unless that has been done."""

    async def transact_in(self, db: Any, name: str, work: Callable[[Any], Any]) -> str:
        """The same in the user's engine. `work` is async if the engine is."""

    async def in_thread(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call it in one of the automation's threads. No retry starts before it has ended."""
