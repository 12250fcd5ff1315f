"""The result of a shadow run: its differences, grouped, with a few examples of each."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from tarry.automations import glob_matcher
from tarry.records import event_id_of
from tarry_ops.migration.effects import Difference, Kind

MOST_GROUPS = 100
_EXAMPLES = 3


class Example(Struct):
    source: str
    id: str
    was: Any
    now: Any


class Group(Struct):
    kind: Kind
    effect: str
    field: str
    events: int
    examples: list[Example]


class Outcome(Struct):
    compared: int
    different: int
    # Events that were not run, because the other side has no result for them.
    left_out: int
    groups: list[Group]
    # Whether there were more groups than are listed.
    truncated: bool
    # Effects that the other side has no record of, and fields that are named like credentials.
    not_compared: list[str]


class Findings:
    def __init__(self, ignore: Iterable[str]) -> None:
        """`ignore` has globs of fields and effects. In them, brackets stand for themselves."""
        self._ignored = glob_matcher(tuple(glob.replace("[", "[[]") for glob in ignore))
        self._groups: dict[tuple[str, ...], Group] = {}
        self._not_compared: set[str] = set()
        self._compared = self._different = 0
        self._truncated = False

    def add(self, keys: Sequence[str], differences: Iterable[Difference]) -> None:
        """Count one run, of these events."""
        kept = {
            (found.kind, found.effect, found.field): found
            for found in differences
            if not any(name and self._ignored(name) for name in (found.effect, found.field))
        }
        self._compared += len(keys)
        self._different += len(keys) if kept else 0
        for name, found in kept.items():
            if name not in self._groups and len(self._groups) >= MOST_GROUPS:
                self._truncated = True
                continue
            group = self._groups.setdefault(name, Group(*name, 0, []))
            group.events += len(keys)
            if len(group.examples) < _EXAMPLES:
                source = keys[-1].partition("/")[0]
                group.examples.append(Example(source, event_id_of(keys[-1]), found.was, found.now))

    def note_uncompared(self, name: str) -> None:
        if len(self._not_compared) < MOST_GROUPS:
            self._not_compared.add(name)

    def outcome(self, left_out: int) -> Outcome:
        groups = sorted(self._groups.values(), key=lambda group: -group.events)
        return Outcome(
            self._compared,
            self._different,
            left_out,
            groups,
            self._truncated,
            sorted(self._not_compared),
        )
