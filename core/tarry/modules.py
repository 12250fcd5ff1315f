"""Finds the user's modules, and what they declare."""

import importlib
import pkgutil
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from tarry.automations import Automation, glob_matcher
from tarry.config import Settings
from tarry.declarations import declared_in
from tarry.errors import ConfigError
from tarry.resources import Resource
from tarry.verdicts import Verdict

ENTRY_POINTS = "tarry.automations"


@dataclass(frozen=True)
class UserCode:
    automations: list[Automation]
    resources: list[Resource[Any]]


def load_user_code(settings: Settings) -> UserCode:
    """The automations of the configured modules and of installed entry points."""
    installed = [entry.module for entry in entry_points(group=ENTRY_POINTS)]
    modules = import_all(settings.directory, [*settings.automations, *installed])
    automations = declared_in(modules, Automation)
    names: dict[str, Automation] = {}
    for found in automations:
        for name in (found.name, *found.renamed_from):
            if (other := names.setdefault(name, found)) is not found:
                raise ConfigError(
                    f"Two automations use the name {name!r}, in {other.handler.__module__} and "
                    f"{found.handler.__module__}. Give one of them another name=."
                )
        if unknown := found.sources - settings.sources.keys():
            raise ConfigError(
                f"Automation {found.name!r} reads the source {min(unknown)!r}, which "
                f"{settings.path} does not have. Add [sources.{min(unknown)}], or fix the name."
            )
        _require_fields(found, settings)
    if not settings.verdicts and (unheard := declared_in(modules, Verdict)):
        raise ConfigError(
            f"Ingest would never ask the verdict {unheard[0].name!r}. Add its module to "
            f"`verdicts` in {settings.path}."
        )
    return UserCode(automations, declared_in(modules, Resource))


def import_all(directory: Path, names: Iterable[str]) -> list[ModuleType]:
    """Import modules and whole packages, from the directory or from what is installed."""
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
    modules = []
    for name in names:
        module = _import(name, directory)
        children = pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}.")
        inner = [child.name for child in children if not _is_script_or_test(child.name)]
        modules += [module, *import_all(directory, inner)]
    return modules


def _require_fields(found: Automation, settings: Settings) -> None:
    senders = {source: settings.sources[source].sender for source in sorted(found.sources)}
    for source, sender in senders.items():
        if found.quiet and not sender.entity:
            raise ConfigError(
                f"Automation {found.name!r} waits for an entity to go quiet, but the source "
                f"{source!r} reads none. Set sources.{source}.entity, or use grace=."
            )
        if not sender.type and not glob_matcher(found.types)(""):
            raise ConfigError(
                f"Automation {found.name!r} chooses by type, but the source {source!r} reads "
                f"none. Set sources.{source}.type, or leave out types=."
            )


def _is_script_or_test(module: str) -> bool:
    name = module.rpartition(".")[2]
    return name in ("__main__", "conftest", "tests") or name.startswith("test_")


def _import(name: str, directory: Path) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ConfigError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigError(
                f"There is no module {name!r} in {directory} or among the installed packages. "
                "Name it as you would import it, without '.py'."
            ) from None
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack[1:] if "importlib" not in frame.filename]
        raise ConfigError(
            f"Importing {name!r} failed. Fix this error:\n{''.join(report.format()).rstrip()}"
        ) from None
