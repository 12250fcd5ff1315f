"""Remembers what a module declares, even where no top-level name holds it, as in a loop."""

import gc
import inspect
from collections.abc import Iterable
from types import ModuleType
from typing import TypeVar

from tarry.errors import ConfigError

Declared = TypeVar("Declared")

_NOTES = "__tarry_declared__"


def note(declared: Declared) -> Declared:
    """Credit it to the module whose import is running."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is not None:
        frame.f_globals.setdefault(_NOTES, []).append(declared)
    return declared


def declared_in(modules: Iterable[ModuleType], kind: type[Declared]) -> list[Declared]:
    """What the modules declare or import, each once however often it was imported."""
    found: dict[int, Declared] = {}
    for module in modules:
        names = vars(module)
        found |= {id(value): value for value in names.values() if isinstance(value, kind)}
        for declared in names.get(_NOTES, ()):
            if isinstance(declared, kind) and id(declared) not in found:
                if any(_wraps(value, declared) for value in names.values()):
                    raise ConfigError(
                        f"In {module.__name__}, a decorator above @{kind.__name__.lower()} would "
                        "never run. Put it below."
                    )
                found[id(declared)] = declared
    return list(found.values())


def _wraps(value: object, declared: object) -> bool:
    if (inner := inspect.getattr_static(value, "__wrapped__", None)) is not None:
        return inner is declared or _wraps(inner, declared)
    cells = value.__closure__ if inspect.isfunction(value) else None
    return any(held is declared for held in gc.get_referents(*cells or ()))
