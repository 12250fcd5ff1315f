"""Puts the figures into words: what is wrong, whose it is and what to do.

The thresholds are those of deploy/prometheus/alerts.yml.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tarry_ops import operations as ops
from tarry_ops.console.queries import link
from tarry_ops.console.rendering import counted, duration
from tarry_ops.traffic import Problem, Traffic

Level = Literal["critical", "warning"]

_OLD_QUEUE = 300.0
_FEWEST_REFUSALS = 3
# An idle ingest reports every 10 s.
_INGEST_SILENT = 35.0
# Anyone can cause these, so they say nothing about the sender.
_STRANGERS = ("method", "unknown_source")


@dataclass(frozen=True)
class Finding:
    level: Level
    title: str
    advice: str
    owner: str | None = None
    # An error's own words.
    quote: str | None = None
    # A button's label and address.
    action: tuple[str, str] | None = None


def ack_level(p99: float, window: float) -> Level | None:
    return "critical" if p99 > window / 2 else None


def age_level(age: float) -> Level | None:
    return "critical" if age > _OLD_QUEUE else None


def about_servers(overview: ops.Overview, ingest_heard_at: float) -> Iterator[Finding]:
    if overview.kafka_error:
        advice = "While it is away, ingest answers 503 and automations wait. Run `tarry doctor`."
        yield Finding("critical", "Kafka does not answer", advice, quote=overview.kafka_error)
    elif (silence := time.time() - ingest_heard_at) > _INGEST_SILENT:
        advice = "Senders may be getting no reply. Start `tarry ingest`, or read its log."
        yield Finding("critical", f"No word from ingest for {duration(silence)}", advice)


def about_source(
    name: str, window: float, traffic: Traffic, problems: Sequence[Problem]
) -> Iterator[Finding]:
    own = [p for p in problems if p.source == name and p.reason not in _STRANGERS]
    explain = "See why", "/rejections"
    if unkept := [p for p in own if p.outcome == "unavailable"]:
        title = f"{counted(sum(p.count for p in unkept), 'delivery', 'deliveries')} from {name}"
        advice = "Run `tarry doctor`. If the sender does not retry, have it deliver them again."
        yield Finding("critical", f"{title} got a 503", advice, None, unkept[0].detail, explain)
    if traffic.ack_p99 is not None and ack_level(traffic.ack_p99, window):
        title = f"Replies to {name} take {duration(traffic.ack_p99)} of the {duration(window)}"
        advice = "Look at the brokers' disks, at ingest's CPU, and at this source's verdict."
        yield Finding("critical", f"{title} that it waits", advice)
    refused = [p for p in own if p.outcome in ("rejected", "unparseable")]
    if sum(p.count for p in refused) >= _FEWEST_REFUSALS and not traffic.accepted:
        title = f"Every recent request to {name} was refused"
        advice = "Compare its secret and provider with the sender's, and check both clocks."
        yield Finding("warning", title, advice, None, refused[0].detail, explain)


def about_automations(
    states: Sequence[ops.AutomationState],
    groups: Sequence[ops.DeadGroup],
    why: Callable[[ops.AutomationState], str | None] = lambda state: None,
) -> Iterator[Finding]:
    """`why` is asked about each automation that has stalled."""
    # One stopped worker is one problem, however many automations it ran.
    together = len(states) > 1 and not any(state.workers for state in states)
    if together:
        advice = "Events wait in Kafka meanwhile. Start `tarry worker`, or read its log."
        yield Finding("critical", "No worker is running", advice)
    for state in states:
        if stalled := _stalled(state, explained=together):
            level, title, advice = stalled
            action = "Open", link("/automation", name=state.name)
            yield Finding(level, f"{state.name} {title}", advice, state.owner, why(state), action)
        if state.lost:
            title = f"{counted(state.lost, 'record')} left the log before {state.name} read them"
            advice = "Check the topic's retention, and have the sender deliver that period again."
            yield Finding("critical", title, advice, state.owner)
    for name in dict.fromkeys(group.automation for group in groups):
        yield _dead_letters([group for group in groups if group.automation == name])


def _stalled(state: ops.AutomationState, *, explained: bool) -> tuple[Level, str, str] | None:
    """Only the likeliest cause: the rest follow from it."""
    late = (
        f"Its oldest event is {duration(int(state.queue_age))} overdue. "
        if state.queue_age >= 1
        else ""
    )
    if state.paused:
        return "warning", "is paused", f"{late}Its events wait until someone resumes it."
    if explained:
        return None
    if state.unattended:
        where = f" for {counted(state.unattended, 'partition')}" if state.workers else ""
        return "critical", f"has no worker{where}", f"{late}Start `tarry worker`, or read its log."
    if state.halted:
        advice = f"{late}Bring that service back. Tarry keeps probing, and resumes by itself."
        return age_level(state.queue_age) or "warning", "cannot reach what it calls", advice
    if age_level(state.queue_age):
        advice = (
            "Raise its `concurrency` or add workers."
            if state.running
            else "Nothing is running: check `tarry delay` and the worker's log."
        )
        return "critical", "is falling behind", late + advice
    return None


def _dead_letters(groups: Sequence[ops.DeadGroup]) -> Finding:
    largest, total = groups[0], sum(group.count for group in groups)
    letters = counted(total, "dead letter")
    title = f"{largest.automation} has {letters}"
    share = f"{largest.count:,} of them failed this way. " if len(groups) > 1 else ""
    page = link("/dlq", automations=largest.automation)
    if len(groups) == 1:
        page = link("/letters", largest.selection)
    return Finding(
        "warning",
        title if largest.automation else f"{letters} reached no automation",
        share + advice_for(largest.cause),
        largest.owner,
        largest.error,
        ("Review", page),
    )


def advice_for(cause: str) -> str:
    return {
        "uncertain": "A call may or may not have taken effect. Find out before you redrive.",
        "rejected": "The handler refused these. Redrive them once it accepts them, or discard.",
        "timeout": "Speed up the handler or raise its `timeout`, then redrive.",
        "unavailable": "What it calls stayed unavailable. Redrive once that is back.",
        "crash": "These killed the worker's process. Fix that before you redrive.",
        "filter": "Its `when` raised. Fix that, then redrive.",
        "unparseable": "Fix the source's settings and redrive, or discard.",
        "undecodable": "These records are damaged, or not Tarry's. Discard them.",
    }.get(cause, "Fix the cause, then redrive.")
