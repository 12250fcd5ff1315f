"""Turns selections into addresses and back. Event text is never part of a path."""

import re
from typing import Any
from urllib.parse import urlencode

import msgspec
from starlette.datastructures import QueryParams

from tarry.errors import TarryError
from tarry_ops import operations as ops

_LISTS = ("automations", "sources", "types", "entities", "ids", "statuses", "causes", "versions")
_TIMES = ("received_after", "received_before", "ran_after", "ran_before")


def selection_in(query: QueryParams) -> ops.Selection:
    """A field that was left blank selects anything."""
    given: dict[str, Any] = {name: tuple(filter(None, query.getlist(name))) for name in _LISTS}
    given |= {name: ops.read_time(text) for name in _TIMES if (text := query.get(name, "").strip())}
    return ops.Selection(**given, error=query.get("error") or None)


def count_in(query: QueryParams, name: str, *, least: int = 1) -> int | None:
    if not (text := query.get(name, "").strip()):
        return None
    if not re.fullmatch("[0-9]{1,15}", text) or int(text) < least:
        raise TarryError(f"The {name} must be a whole number from {least}, not {text!r}.")
    return int(text)


def pairs_of(selection: ops.Selection | None = None, **more: Any) -> list[tuple[str, str]]:
    fields = (msgspec.to_builtins(selection) if selection else {}) | more
    return [
        (name, str(value))
        for name, values in fields.items()
        for value in (values if isinstance(values, list | tuple) else [values])
        if value
    ]


def link(path: str, selection: ops.Selection | None = None, **more: Any) -> str:
    return f"{path}?{urlencode(pairs_of(selection, **more))}".rstrip("?")
