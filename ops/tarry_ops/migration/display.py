"""The migration commands' results, as text."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import Progress

from tarry_ops.cli.display import count_of, table
from tarry_ops.migration.effects import ABSENT, NULL
from tarry_ops.migration.findings import MOST_GROUPS, Outcome
from tarry_ops.migration.importing import Plan
from tarry_ops.migration.report import SourceReport

_MOST_ROUTES = 40
_LONGEST_VALUE = 300


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that takes how many more events are done, and of how many."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=None)
        yield lambda more, total: bar.update(task, advance=more, total=total)


def report_lines(report: SourceReport) -> Iterator[str]:
    yield (
        f"{report.source}: {count_of(report.events, 'event')}. Deliveries: {report.deliveries:,}, "
        f"of which {report.redeliveries:,} repeated and {report.refused:,} refused"
    )
    times = {"p50": report.p50, "p99": report.p99, "slowest": report.slowest}
    yield f"Reply time: {', '.join(f'{name} {_span(value)}' for name, value in times.items())}"
    yield (
        f"p99 is {report.p99 / report.window:.0%} of the sender's {report.window:g} s window. "
        f"Replies that missed it: {report.over_window:,}"
    )
    rows = [
        (r.route, "yes" if r.changes_state else "no", r.calls, _span(r.p99), r.failed, r.repeated)
        for r in report.routes[:_MOST_ROUTES]
    ]
    if rows:
        yield from table("CALL,CHANGES STATE,CALLS,P99,FAILED,REPEATED", rows)
    else:
        yield "It made no HTTP calls that the recorder saw."
    if len(report.routes) > _MOST_ROUTES:
        yield f"--json lists all {len(report.routes):,} kinds of call."


def plan_lines(plan: Plan, *, run: bool) -> Iterator[str]:
    counts = ", ".join(f"{count_of(n, 'event')} from {name}" for name, n in plan.events.items())
    yield f"To import, counting repeats: {counts or 'nothing'}"
    if plan.total:
        fate = "RUN by" if run else "marked as processed for"
        yield f"  They will be {fate}: {', '.join(plan.automations)}"
    yield from (f"  {count:,} {note}" for note, count in plan.notes.items())


def outcome_lines(outcome: Outcome, other: str) -> Iterator[str]:
    yield f"{outcome.different:,} of {count_of(outcome.compared, 'event')} differed from {other}"
    for group in outcome.groups:
        subject = ", ".join(filter(None, [group.effect, group.field]))
        yield f"{group.kind}{subject and ': '}{subject} ({count_of(group.events, 'event')})"
        for example in group.examples:
            sides = {"was": example.was, "now": example.now}
            change = ", ".join(f"{side} {_value(v)}" for side, v in sides.items() if v is not None)
            yield f"  {example.id}  {change}".rstrip()
    if outcome.truncated:
        yield f"Only the first {MOST_GROUPS} kinds of difference are listed."
    if outcome.left_out:
        yield f"Left out: {count_of(outcome.left_out, 'event')} for which {other} has no result"
    if outcome.not_compared:
        yield f"Not compared: {', '.join(outcome.not_compared)}"


def _value(value: Any) -> str:
    text = value if value in (ABSENT, NULL) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _span(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
