"""The migration commands' results, as text."""

import json
from typing import Any

from rich.table import Column, Table

from tarry_ops.cli.output import console, inert
from tarry_ops.migration.effects import ABSENT, NULL
from tarry_ops.migration.findings import MOST_GROUPS, Example, Outcome
from tarry_ops.migration.importing import Plan
from tarry_ops.migration.report import SourceReport

_MOST_ROUTES = 40
_LONGEST_VALUE = 300


def say(text: str, style: str = "") -> None:
    console.print(inert(text, style), soft_wrap=True)


def show_report(report: SourceReport) -> None:
    say(
        f"{report.source}: {report.deliveries} deliveries of {report.events} events, "
        f"{report.redeliveries} repeated, {report.refused} refused"
    )
    say(
        f"Reply time: p50 {_span(report.p50)}, p99 {_span(report.p99)}, "
        f"slowest {_span(report.slowest)}"
    )
    say(
        f"p99 is {report.p99 / report.window:.0%} of the sender's {report.window:g} s window; "
        f"{report.over_window} deliveries took longer than the window",
        "bold red" if report.over_window else "",
    )
    figures = (Column(name, justify="right") for name in ("calls", "p99", "failed", "repeated"))
    table = Table(
        Column("call", overflow="fold"), "changes state", *figures, box=None, pad_edge=False
    )
    for route in report.routes[:_MOST_ROUTES]:
        table.add_row(
            inert(route.route),
            "yes" if route.changes_state else "no",
            str(route.calls),
            "" if route.p99 is None else _span(route.p99),
            str(route.failed),
            str(route.repeated) if route.changes_state else "",
        )
    console.print(table if report.routes else "It made no HTTP calls that the recorder saw.")
    if len(report.routes) > _MOST_ROUTES:
        say(f"--json lists all {len(report.routes)} kinds of call.")


def describe_plan(plan: Plan, *, run: bool) -> str:
    counts = ", ".join(f"{count} from {source}" for source, count in plan.events.items())
    fate = "RUN by" if run else "marked as processed for"
    lines = [f"Events in the file: {counts}", f"They will be {fate}: {', '.join(plan.automations)}"]
    return "\n".join([*lines, *(f"{count} x {note}" for note, count in plan.notes.items())])


def show_outcome(outcome: Outcome, other: str) -> None:
    say(
        f"{outcome.different} of {outcome.compared} events differ from {other}",
        "bold red" if outcome.different else "bold green",
    )
    for group in outcome.groups:
        subject = ", ".join(filter(None, [group.effect, group.field]))
        say(f"{group.kind}{subject and ': '}{subject} ({group.events} events)", "bold")
        for example in group.examples:
            say(f"  {example.id}  {_change(example)}".rstrip())
    if outcome.truncated:
        say(f"Only the first {MOST_GROUPS} kinds of difference are listed.")
    if outcome.left_out:
        say(f"Left out: {outcome.left_out} events for which {other} has no result")
    if outcome.not_compared:
        say(f"Not compared: {', '.join(outcome.not_compared)}")


def _change(example: Example) -> str:
    sides = {"was": example.was, "now": example.now}
    return ", ".join(f"{side} {_value(v)}" for side, v in sides.items() if v is not None)


def _value(value: Any) -> str:
    text = value if value in (ABSENT, NULL) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _span(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
