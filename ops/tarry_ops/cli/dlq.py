"""`tarry dlq`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tarry.errors import TarryError
from tarry_ops.cli.events import ShownOption, SourceOption, print_timeline
from tarry_ops.cli.operating import (
    AllOption,
    IdsArgument,
    LimitOption,
    RateOption,
    WaitOption,
    YesOption,
    operation,
    perform,
    with_ids,
)
from tarry_ops.cli.options import JsonOption

if TYPE_CHECKING:
    from tarry_ops.operations import Deployment, Selection

app = typer.Typer()
dlq = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(dlq, name="dlq", help="Look at dead letters, and redrive or discard them.")


@dlq.command("list")
@operation()
def list_letters(
    deployment: "Deployment",
    selection: "Selection",
    each: Annotated[bool, typer.Option("--each", help="One line for each letter.")] = False,
    limit: ShownOption = 50,
    as_json: JsonOption = False,
) -> None:
    """Count the dead letters by automation, cause and error."""
    from tarry_ops.cli.display import group_lines, run_lines, say
    from tarry_ops.cli.output import print_json
    from tarry_ops.operations import dead_groups, list_dead

    if each:
        runs = list_dead(deployment, selection, limit=limit)
        print_json(runs) if as_json else say(*run_lines(runs, limit))
    else:
        groups = dead_groups(deployment, selection)
        print_json(groups) if as_json else say(*group_lines(groups))


@dlq.command()
@operation()
def show(
    deployment: "Deployment",
    id: str,
    source: SourceOption = None,
    automation: Annotated[str | None, typer.Option(help="Only its letter in this one.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a dead letter: its payload, attempts, steps and traceback."""
    from tarry_ops.operations import timeline

    found = timeline(deployment, source, id)
    found.journeys = [
        journey
        for journey in found.journeys
        if journey.run.status == "dead" and automation in (None, journey.run.automation)
    ]
    if not found.journeys:
        raise TarryError(f"{id!r} is not dead there. `tarry events show` tells what became of it.")
    print_timeline(found, tracebacks=True, as_json=as_json)


@dlq.command()
@operation()
def redrive(
    deployment: "Deployment",
    selection: "Selection",
    events: IdsArgument = None,
    include_overtaken: Annotated[
        bool,
        typer.Option("--include-overtaken", help="Also those that a later event has overtaken."),
    ] = False,
    include_uncertain: Annotated[
        bool,
        typer.Option("--include-uncertain", help="Also those whose call may then be made twice."),
    ] = False,
    redo_step: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Forget that this step finished.")
    ] = None,
    rate: RateOption = None,
    limit: LimitOption = None,
    wait: WaitOption = True,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run dead letters again, with their keys, skipping the steps that finished."""
    from tarry_ops.operations import plan_redrive

    plan = plan_redrive(
        deployment,
        with_ids(selection, events),
        overtaken=include_overtaken,
        uncertain=include_uncertain,
        redo_steps=redo_step or (),
        limit=limit,
    )
    perform(plan, yes=yes, as_json=as_json, rate=rate, wait=wait)


@dlq.command()
@operation()
def discard(
    deployment: "Deployment",
    selection: "Selection",
    events: IdsArgument = None,
    everything: AllOption = False,
    rate: RateOption = None,
    limit: LimitOption = None,
    wait: WaitOption = True,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Take dead letters out of the DLQ without running them."""
    from tarry_ops.operations import plan_discard

    plan = plan_discard(deployment, with_ids(selection, events, everything=everything), limit=limit)
    perform(plan, yes=yes, as_json=as_json, rate=rate, wait=wait)
