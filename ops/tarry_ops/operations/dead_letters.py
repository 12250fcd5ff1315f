"""Looks into the DLQ."""

import re
from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct, structs
from sqlalchemy import func, select

from tarry.records import DeadLetter
from tarry_ops.operations.deployment import Deployment, moment
from tarry_ops.operations.events import Run, list_runs
from tarry_ops.operations.selection import Selection
from tarry_processors.store import tables

_runs = tables.runs.c
_TELLING_LENGTH = 120
# A word with a digit in it is mostly an ID or an amount. An HTTP status is worth keeping apart.
_PARTICULAR = re.compile(r"(?<![\w-])(?![45]\d\d\b(?!-))[a-zA-Z_-]*+\d[\w-]*+")
_MOST_GROUPS = 10


class DeadGroup(Struct):
    automation: str | None
    owner: str | None
    cause: str
    # Their error, with * for what differs. None for the many rare errors of one cause.
    error: str | None
    count: int
    first_at: datetime
    last_at: datetime
    # Finds these letters. It may find a few more, and all of the cause where `error` is None.
    selection: Selection


def dead_groups(deployment: Deployment, selection: Selection | None = None) -> list[DeadGroup]:
    """By automation, cause and error, the largest first."""
    selection = (selection or Selection()).within("dead")
    owners = {a.name: a.owner for a in deployment.automations().values()}
    causes: dict[tuple[str | None, str], dict[str, list[float]]] = {}
    for name, cause, error, count, first, last in _tallies(deployment, selection):
        pattern = _PARTICULAR.sub("*", error) + "*" * (len(error) == _TELLING_LENGTH)
        tally = causes.setdefault((name, cause), {}).setdefault(pattern, [0, first, last])
        tally[:] = tally[0] + count, min(tally[1], first), max(tally[2], last)

    groups = []
    for (name, cause), tallies in causes.items():
        ranked: list[tuple[str | None, list[float]]] = [*tallies.items()]
        ranked.sort(key=lambda entry: -entry[1][0])
        if len(ranked) > _MOST_GROUPS:
            counts, firsts, lasts = zip(*(t for _, t in ranked[_MOST_GROUPS - 1 :]), strict=True)
            ranked[_MOST_GROUPS - 1 :] = [(None, [sum(counts), min(firsts), max(lasts)])]
        for text, (total, first, last) in ranked:
            own = structs.replace(
                selection,
                automations=(name,) if name else (),
                causes=(cause,),
                error=selection.error or text or None,
            )
            owner, times = owners.get(name or ""), (moment(first), moment(last))
            groups.append(DeadGroup(name, owner, cause, text, int(total), *times, own))
    return sorted(groups, key=lambda group: -group.count)


def list_dead(
    deployment: Deployment, selection: Selection, *, limit: int = 50, offset: int = 0
) -> list[Run]:
    """Newest first, with the letters that reached no automation."""
    selection = selection.within("dead")
    found = list_runs(deployment, selection, limit=offset + limit)
    found += map(stray_run, selected_strays(deployment, selection).values())
    return sorted(found, key=lambda run: run.received_at, reverse=True)[offset : offset + limit]


def selected_strays(deployment: Deployment, selection: Selection) -> dict[int, DeadLetter]:
    letters = {} if selection.automations else deployment.strays.letters()
    return {offset: letter for offset, letter in letters.items() if selection.has_stray(letter)}


def stray_run(letter: DeadLetter) -> Run:
    return Run(
        automation=None,
        source=letter.source,
        id=letter.id,
        type="",
        entity="",
        status="dead",
        received_at=moment(letter.died_at),
        cause=letter.cause,
        error=letter.error,
    )


def _tallies(
    deployment: Deployment, selection: Selection
) -> Iterator[tuple[str | None, str, str, int, float, float]]:
    error = func.substr(_runs.error, 1, _TELLING_LENGTH).label("start")
    died_at = func.coalesce(_runs.ran_at, _runs.received_at)
    group = _runs.automation, _runs.cause, error
    query = select(*group, func.count(), func.min(died_at), func.max(died_at))
    rows = deployment.read(query.where(*selection.conditions(deployment)).group_by(*group))
    automations = deployment.automations()
    for id, cause, text, count, first, last in rows:
        yield automations[id].name, cause or "error", text or "", count, first, last
    for letter in selected_strays(deployment, selection).values():
        yield None, letter.cause, letter.error[:_TELLING_LENGTH], 1, letter.died_at, letter.died_at
