"""Commands that steer an automation."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from tarry.errors import TarryError
from tarry_ops.cli.operating import (
    AllOption,
    IdsArgument,
    LimitOption,
    RateOption,
    WaitOption,
    YesOption,
    conclude,
    confirm,
    operation,
    operator,
    perform,
    with_ids,
)
from tarry_ops.cli.options import JsonOption

if TYPE_CHECKING:
    from tarry_ops.operations import Deployment, Selection

app = typer.Typer()

NameArgument = Annotated[str, typer.Argument(help="The automation.")]
ReasonOption = Annotated[str, typer.Option(help="Why, for the audit.", show_default=False)]
_LAST_OFFSET = 2**63 - 1


@app.command()
@operation(without=("automations",))
def replay(
    deployment: "Deployment",
    selection: "Selection",
    name: NameArgument,
    start: Annotated[
        str | None, typer.Option("--from", metavar="PLACE", help="earliest, a time or an offset.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="PLACE", help="Stop before this time or offset.")
    ] = None,
    partition: Annotated[list[int] | None, typer.Option(help="Only this partition.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Rerun settled events too.")] = False,
    keep_keys: Annotated[
        bool, typer.Option("--keep-keys", help="Rerun with the same idempotency keys.")
    ] = False,
    wake: Annotated[
        bool, typer.Option("--wake", help="Only wake overdue events whose timers are lost.")
    ] = False,
    stop: Annotated[bool, typer.Option("--stop", help="Stop the replays under way.")] = False,
    rate: RateOption = None,
    limit: LimitOption = None,
    wait: WaitOption = True,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run an automation on events from the log, beside its live work."""
    from tarry_ops import operations

    if (stop or wake) and (start or until or force or (stop and wake)):
        raise TarryError("--stop and --wake each go alone, without --from, --until or --force.")
    if stop:
        preview = {"action": "stop replays", "automation": deployment.automation(name).name}
        confirm(preview, [f"To stop: every replay of {name}"], yes=yes, as_json=as_json)
        stopped = operations.stop_replays(deployment, name, who=operator())
        lines = ["Stopped." if stopped else "None was under way."]
        conclude(preview, {"changed": stopped}, lines, as_json=as_json)
        return
    if wake:
        plan = operations.plan_wake(deployment, name, selection)
        plan.limit(limit)
    elif start is None and selection == operations.Selection():
        raise TarryError("Say where to start: --from earliest, a time or an offset.")
    else:
        selection, offsets = _bounded(selection, start, until)
        plan = operations.plan_replay(
            deployment,
            name,
            selection,
            offsets=offsets,
            partitions=partition or (),
            force=force,
            keep_keys=keep_keys,
            limit=limit,
        )
    perform(plan, yes=yes, as_json=as_json, rate=rate, wait=wait)


@app.command()
@operation()
def pause(
    deployment: "Deployment",
    name: NameArgument,
    reason: ReasonOption = "",
    wait: Annotated[bool, typer.Option(help="Wait until its attempts have finished.")] = True,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Start no more attempts of an automation. Its events are kept."""
    from tarry_ops import operations

    preview = {"action": "pause", "automation": deployment.automation(name).name}
    lines = [f"To pause: {name}. Attempts under way finish, and its events wait."]
    confirm(preview, lines, yes=yes, as_json=as_json)
    changed = operations.pause(deployment, name, who=operator(), reason=reason)
    if wait:
        operations.await_drained(deployment, name)
    told = ("Paused." if changed else "It was paused already.") + " No attempt is running." * wait
    conclude(preview, {"changed": changed, "drained": wait}, [told], as_json=as_json)


@app.command()
@operation()
def resume(
    deployment: "Deployment",
    name: NameArgument,
    reason: ReasonOption = "",
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Let a paused automation go on where it stopped."""
    from tarry_ops import operations

    preview = {"action": "resume", "automation": deployment.automation(name).name}
    lines = [f"To resume: {name}. What came due during the pause runs now."]
    confirm(preview, lines, yes=yes, as_json=as_json)
    changed = operations.resume(deployment, name, who=operator(), reason=reason)
    lines = ["Resumed." if changed else "It was not paused."]
    conclude(preview, {"changed": changed}, lines, as_json=as_json)


@app.command()
@operation()
def cancel(
    deployment: "Deployment",
    selection: "Selection",
    events: IdsArgument = None,
    everything: AllOption = False,
    limit: LimitOption = None,
    wait: WaitOption = True,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Keep events from running: unread, waiting or due for a retry."""
    from tarry_ops.operations import plan_cancel

    plan = plan_cancel(deployment, with_ids(selection, events, everything=everything), limit=limit)
    perform(plan, yes=yes, as_json=as_json, wait=wait)


@app.command()
@operation()
def retire(
    deployment: "Deployment",
    name: NameArgument,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Give up an automation that is gone from the code."""
    from tarry_ops import operations
    from tarry_ops.cli.display import count_of

    preview = operations.preview_retirement(deployment, name)
    lines = [
        f"To retire: {name}",
        f"  {count_of(preview.open, 'open event')} will be cancelled",
        f"  {count_of(preview.dead, 'dead letter')} will be discarded",
        f"  {count_of(preview.lag or 0, 'record')} of the log will stay unread",
    ]
    confirm(preview, lines, yes=yes, as_json=as_json)
    operations.retire(deployment, name, who=operator())
    conclude(preview, {"changed": True}, ["Retired."], as_json=as_json)


def _bounded(selection: "Selection", start: str | None, until: str | None) -> tuple[Any, Any]:
    """A whole number is an offset. A time narrows the selection, which compaction cannot move."""
    from msgspec import structs

    from tarry_ops.operations import read_time

    offsets, times = [0, _LAST_OFFSET], {}
    for end, (field, place) in enumerate(
        {"received_after": start, "received_before": until}.items()
    ):
        if place is None or place.strip().lower() == ("earliest", "latest")[end]:
            continue
        if place.strip().isdecimal():
            offsets[end] = min(int(place), _LAST_OFFSET)
        elif getattr(selection, field) is not None:
            raise TarryError(f"{place!r} and --{field.replace('_', '-')} say the same. Keep one.")
        else:
            times[field] = read_time(place)
    bounded = None if offsets == [0, _LAST_OFFSET] else range(*offsets)
    return structs.replace(selection, **times), bounded
