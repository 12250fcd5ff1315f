"""Puts a shadow run together: the history, what it is compared with, and the run itself."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tarry.automations import Automation
from tarry.errors import TarryError
from tarry.modules import UserCode, load_user_code
from tarry_ops.migration.baselines import LiveVersion, Recording
from tarry_ops.migration.findings import Findings, Outcome
from tarry_ops.migration.history import History
from tarry_ops.migration.shadow import ShadowRun
from tarry_ops.operations.deployment import Deployment
from tarry_ops.operations.selection import Selection


@dataclass(frozen=True)
class Options:
    # A recording, or None for the live version.
    against: Path | None
    selection: Selection
    limit: int | None
    ignore: Sequence[str]
    send_queries: bool


def compare(
    deployment: Deployment, name: str, options: Options, progress: Callable[[int, int], None]
) -> Outcome:
    """`progress` hears how many more events have been played, and of how many."""
    settings = deployment.settings
    code = load_user_code(settings)
    automation = _shadowable(code, name)
    deployment.store.verify(settings)
    # With no name, SQLite spills to a private file that is gone when the process is.
    with closing(sqlite3.connect("")) as scratch:
        against: Recording | LiveVersion
        if options.against is None:
            against = LiveVersion(deployment, automation)
        else:
            against = Recording(settings, automation, code.automations, options.against, scratch)
        history = History(automation, scratch, against, options.selection)
        history.load(deployment, options.limit)
        findings = Findings(options.ignore)
        run = ShadowRun(
            settings,
            automation,
            findings,
            live=options.against is None,
            send_queries=options.send_queries,
        )
        asyncio.run(run.play(code, history.chapters(), lambda n: progress(n, history.size)))
    outcome = findings.outcome(history.without_baseline)
    if not outcome.compared:
        raise TarryError(_why_nothing(name, options.against, history.without_baseline))
    return outcome


def _shadowable(code: UserCode, name: str) -> Automation:
    found = {automation.name: automation for automation in code.automations}
    if name not in found:
        raise TarryError(f"There is no automation {name!r}. There are: {', '.join(found)}.")
    if not found[name].shadowable:
        raise TarryError(
            f"{name!r} is not marked shadowable. A shadow run holds back only what goes through "
            "ctx: anything else that the handler does would happen again, for real. Check that it "
            "changes nothing in another way, then add shadowable=True to its @automation."
        )
    return found[name]


def _why_nothing(name: str, against: Path | None, events: int) -> str:
    if not events:
        return (
            f"Nothing to compare: {name!r} runs on none of the selected events in the log. Widen "
            "the selection, or load history with `tarry import`."
        )
    if against is None:
        return (
            f"Nothing to compare: the live version has processed none of the {events} selected "
            "events. For imported ones, pass --against with the old handler's recording."
        )
    return (
        f"Nothing to compare: {against} has an accepted delivery of none of the {events} selected "
        "events, other than in a batch. Load the recorded events with `tarry import`."
    )
