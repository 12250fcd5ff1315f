"""Operations' results as text. Import this inside a command: it loads rich and the store."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from rich.cells import cell_len

from tarry.logs import printable
from tarry.units import spoken
from tarry_ops.operations import DeadGroup, Outcome, Overview, Preview, Run, Timeline
from tarry_ops.operations.timeline import Journey

_WIDEST_ERROR = 100
_LONGEST_BODY = 20_000

_REMARKS = {
    "overtaken": "a later event of their entity has run or is waiting to",
    "uncertain": "a call of theirs may or may not have taken effect",
    "unreadable": "they reached no automation, and today's settings cannot read them either",
    "already ordered": "a worker has yet to carry out an earlier order",
    "unread": "the automation has not read them yet",
    "not read yet": "give the command again once a worker has got past them",
    "new": "they have not run before; `when` may still pass over them",
    "processed": "they will run again",
    "dead": "they will run again from the start, which a redrive would not",
    "overdue": "they are open, and will be woken",
}
_TO_INCLUDE = {
    "overtaken": "--include-overtaken",
    "uncertain": "--include-uncertain",
    "cancelled": "--status cancelled",
}


def say(*lines: str, stderr: bool = False) -> None:
    """Event text stays text: controls are spelled out."""
    for line in lines:
        print(printable(line), file=sys.stderr if stderr else sys.stdout, flush=True)


def table(headings: str, rows: Iterable[Sequence[object]]) -> list[str]:
    """Never wrapped or cut, so that an ID can be copied and a line can be searched for."""
    cells = [headings.split(","), *([printable(_cell(value)) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (
        (c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)) for row in cells
    )
    return ["  ".join(row).rstrip() for row in padded]


def local(at: datetime) -> str:
    """In this machine's zone, in which selectors read a time too."""
    return at.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def status_lines(overview: Overview) -> list[str]:
    rows, notes = [], []
    for a in overview.automations:
        flags = {"paused": a.paused, "no worker": a.unattended, "probing": a.halted}
        flags |= {"replaying": a.replaying}
        state = ", ".join(flag for flag, raised in flags.items() if raised) or "running"
        age = spoken(a.queue_age) if a.queue_age >= 1 else 0
        counts = a.lag, a.running, a.queued, a.waiting, a.retrying, a.dead, a.processed
        rows.append((a.name, state, age, *counts, a.duplicates, a.owner))
        if a.orders:
            notes.append(f"{a.name} has {count_of(a.orders, 'order')} to carry out.")
        if a.lost:
            notes.append(f"{a.name} lost {count_of(a.lost, 'unread record')}: see `tarry doctor`.")
    if overview.strays:
        strays = count_of(overview.strays, "dead letter")
        notes.append(f"{strays} reached no automation: see `tarry dlq list`.")
    if overview.kafka_error:
        notes.append(f"Lag is unknown, and queue age may be greater. {overview.kafka_error}")
    headings = "AUTOMATION,STATE,QUEUE AGE,LAG,RUNNING,QUEUED,WAITING,RETRYING,DEAD,PROCESSED"
    lines = table(f"{headings},DUPLICATES,OWNER", rows) if rows else ["There are no automations."]
    return [*lines, *[""] * bool(notes), *notes]


def run_lines(runs: Sequence[Run], limit: int) -> list[str]:
    if not runs:
        return ["No event matches."]
    rows = [
        (r.received_at, r.source, r.id, r.type, r.entity, r.automation, _status(r), _short(r.error))
        for r in runs
    ]
    more = [f"These are the newest {limit:,}. For more, raise --limit."] * (len(runs) == limit)
    return table("RECEIVED,SOURCE,ID,TYPE,ENTITY,AUTOMATION,STATUS,ERROR", rows) + more


def group_lines(groups: Sequence[DeadGroup]) -> list[str]:
    if not groups:
        return ["There are no dead letters."]
    rows = [
        (g.count, g.automation, g.owner, g.cause, g.first_at, g.last_at, g.error or "(others)")
        for g in groups
    ]
    lines = table("COUNT,AUTOMATION,OWNER,CAUSE,FIRST,LAST,ERROR", rows)
    return [*lines, "", "For their IDs, add --each."]


def timeline_lines(timeline: Timeline, *, tracebacks: bool) -> list[str]:
    t = timeline
    place = None if t.offset is None else f"partition {t.partition}, offset {t.offset}"
    facts = {"event": t.id, "source": t.source, "type": t.type, "entity": t.entity}
    times = {"created": t.created_at, "received": t.received_at, "log": place}
    lines = [f"{name:<9} {_cell(value)}" for name, value in (facts | times).items() if value]
    lines += [f"{'header':<9} {name}: {value}" for name, value in t.headers.items()]
    if t.body is not None:
        lines += ["", *_body_lines(t.body)]
    else:
        lines += ["", "It was forgotten." if t.forgotten else "No readable copy of it is left."]
    for journey in t.journeys:
        lines += ["", *_journey_lines(journey, tracebacks)]
    return lines if t.journeys else [*lines, "", "No automation takes events of this type."]


def preview_lines(preview: Preview) -> list[str]:
    shares = (f"{n:,} in {name or 'no automation'}" for name, n in preview.by_automation.items())
    lines = [f"Selected: {preview.selection}"]
    if preview.count:
        lines.append(
            f"To {preview.action}: {count_of(preview.count, 'event')} ({', '.join(shares)})"
        )
    else:
        lines.append(f"There is nothing to {preview.action}.")
    for reason, count in preview.included.items():
        lines.append(f"  including {count:,} {_remark(reason)}")
    for reason, count in preview.left_out.items():
        option = f" ({_TO_INCLUDE[reason]})" if reason in _TO_INCLUDE else ""
        lines.append(f"  leaving out {count:,} {_remark(reason)}{option}")
    return lines


def outcome_lines(preview: Preview, outcome: Outcome) -> list[str]:
    lines = ["Interrupted."] * outcome.interrupted
    lines.append(f"Done: {outcome.done:,} of {preview.count:,}.")
    if outcome.missed:
        lines.append(f"{outcome.missed:,} had already started, and were processed.")
    if outcome.pending:
        lines.append(f"{outcome.pending:,} are ordered, and wait for a worker: see `tarry status`.")
    if outcome.not_done and not outcome.interrupted:
        lines.append("The rest was not ordered: the automation is paused, or has no worker.")
    if outcome.not_done or "past the limit" in preview.left_out:
        # What has run since the preview must not be selected a second time.
        ran = preview.action == "redrive" or {"processed", "dead"} & preview.included.keys()
        before = min(preview.at, preview.selection.ran_before or preview.at)
        option = f" with --ran-before {before.isoformat()}" if ran else ""
        lines.append(f"To go on, give the command again{option}.")
        if preview.selection.received_after or preview.selection.ran_after:
            lines.append("In place of a time such as 6h, give the one shown after `Selected`.")
        if ran and "new" in preview.included:
            lines.append("For the events that have never run, give it without that and --force.")
    return lines


def _journey_lines(journey: Journey, tracebacks: bool) -> list[str]:
    run = journey.run
    heading = f"{run.automation or 'No automation'}: {_status(run)}"
    if run.status == "skipped":
        heading += " (by `when`, by an offset reset, or as older than the automation)"
    lines = [heading + (f" ({run.cause})" if run.status == "dead" else "")]
    if journey.waiting_for:
        lines.append(f"  why: {journey.waiting_for}")
    if until := journey.waiting_until:
        left = spoken(max(0.0, (until - datetime.now(UTC)).total_seconds()))
        lines.append(f"  until: {local(until)}, in {left}")
    lines += [f"  {local(m.at)}  {m.what}  {m.detail}".rstrip() for m in journey.history]
    lines += [f"  step {step.name}: {step.state}" for step in journey.steps]
    if run.duplicates:
        lines.append(f"  {count_of(run.duplicates, 'duplicate')} dropped")
    if tracebacks and journey.traceback:
        lines += [f"  | {line}" for line in journey.traceback.rstrip("\n").split("\n")]
    elif run.error and run.error not in (moment.detail for moment in journey.history):
        lines.append(f"  {run.error}")
    return lines


def _body_lines(body: bytes) -> list[str]:
    text = body[:_LONGEST_BODY].decode(errors="backslashreplace")
    if len(body) > _LONGEST_BODY:
        return [*text.splitlines(), f"... {len(body):,} bytes in all. --body prints them."]
    with suppress(ValueError, RecursionError):
        text = msgspec.json.format(body).decode()
    return text.splitlines()


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return local(value)
    return f"{value:,}" if isinstance(value, int) else str(value or "-")


def _status(run: Run) -> str:
    return "running" if run.running else run.status


def _short(error: str | None) -> str | None:
    return error if error is None or len(error) <= _WIDEST_ERROR else f"{error[:_WIDEST_ERROR]}..."


def _remark(reason: str) -> str:
    return f"{reason}: {_REMARKS[reason]}" if reason in _REMARKS else reason
