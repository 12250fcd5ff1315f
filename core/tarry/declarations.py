"""Remembers what a module declares, even where no top-level name holds it, as in a loop."""

import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeVar

from tarry.errors import ConfigError

Declared = TypeVar("Declared")

_NOTES = "__tarry_declared__"


def note(declared: Declared, function: Callable[..., Any]) -> Declared:
    """Credit it to the module whose import is running."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is not None:
        frame.f_globals.setdefault(_NOTES, []).append((declared, function))
    return declared


def declared_in(modules: Iterable[ModuleType], kind: type[Declared]) -> list[Declared]:
    """What the modules declare or import, each once however often it was imported."""
    found: dict[int, Declared] = {}
    for module in modules:
        names = vars(module)
        found |= {id(value): value for value in names.values() if isinstance(value, kind)}
        for declared, function in names.get(_NOTES, ()):
            if isinstance(declared, kind) and id(declared) not in found:
                name = getattr(function, "__qualname__", "")
                holder = names.get(name, function)
                if function.__module__ == module.__name__ and not (
                    holder is function or isinstance(holder, kind)
                ):
                    raise ConfigError(
                        f"In {module.__name__}, something wraps or replaces {name!r}, and Tarry "
                        f"would pass it by. Make @{kind.__name__.lower()} the topmost decorator."
                    )
                found[id(declared)] = declared
    return list(found.values())
