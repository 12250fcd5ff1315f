"""`@resource`: something that handlers share, opened and closed with the worker."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any, Generic, TypeVar

from tarry.errors import ConfigError

Value = TypeVar("Value")


class Resource(Generic[Value]):
    """Call it to get the open value."""

    def __init__(self, opener: Callable[[], Any]) -> None:
        self.name = opener.__name__
        self._opener = opener
        self._open: list[Value] = []

    def __call__(self) -> Value:
        if not self._open:
            raise ConfigError(
                f"The resource {self.name!r} is not open. Call it inside a handler, and define "
                "or import it in a module that `automations` lists. In a test, first call "
                f"pipeline.provide({self.name}, value) or pipeline.open({self.name})."
            )
        return self._open[-1]

    async def open(self, stack: AsyncExitStack) -> None:
        if inspect.isasyncgenfunction(self._opener):
            value = await stack.enter_async_context(asynccontextmanager(self._opener)())
        else:
            value = stack.enter_context(contextmanager(self._opener)())
        self.hold(stack, value)

    def hold(self, stack: AsyncExitStack, value: Value) -> None:
        """Give out this value until the stack closes."""
        self._open.append(value)
        stack.callback(self._open.pop)


def resource(opener: Callable[[], AsyncIterator[Value] | Iterator[Value]]) -> Resource[Value]:
    """Run a generator to its `yield` before the first event, and to its end after the last."""
    if not (inspect.isasyncgenfunction(opener) or inspect.isgeneratorfunction(opener)):
        raise ConfigError(f"The resource {opener.__name__!r} must yield its value, not return it.")
    return Resource(opener)
