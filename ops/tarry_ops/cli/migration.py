"""Commands for moving off a synchronous handler."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tarry_ops.cli.operating import YesOption, conclude, confirm, operation, operator
from tarry_ops.cli.options import ConfigOption, JsonOption

if TYPE_CHECKING:
    from tarry_ops.operations import Deployment, Selection

app = typer.Typer()

# An event in the log has none of these.
_OF_A_RUN = ("automations", "statuses", "causes", "versions", "error", "ran_after", "ran_before")


@app.command()
def recording(
    file: Annotated[Path, typer.Argument(help="What tarry.recorder.Recorder wrote.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report on a synchronous handler's reply times and calls."""
    from tarry.config import load_settings
    from tarry_ops.cli.display import say
    from tarry_ops.cli.output import print_json
    from tarry_ops.migration.display import report_lines
    from tarry_ops.migration.report import report_on

    reports = report_on(load_settings(config), file)
    if as_json:
        print_json({"sources": reports})
    else:
        say(*(line for report in reports for line in report_lines(report)))


@app.command("import")
@operation()
def import_history(
    deployment: "Deployment",
    file: Annotated[Path, typer.Argument(help="JSON Lines: a recording, or other history.")],
    source: Annotated[str | None, typer.Option(help="For lines that name no source.")] = None,
    bodies: Annotated[bool, typer.Option("--bodies", help="Each line is itself a body.")] = False,
    run: Annotated[
        bool, typer.Option("--run", help="Run the events, instead of marking them as processed.")
    ] = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Load history into the log, marked as processed."""
    from tarry_ops.migration.display import plan_lines, progress_bar
    from tarry_ops.migration.history_file import HistoryFile
    from tarry_ops.migration.importing import Import, Imported

    history = HistoryFile(deployment.settings, file, source, bodies=bodies)
    work = Import(deployment, history, run=run)
    plan = work.plan()
    lines = list(plan_lines(plan, run=run))
    if not plan.total:
        conclude(plan, Imported(), lines, as_json=as_json)
        return
    confirm(plan, lines, yes=yes, as_json=as_json)
    with progress_bar("import") as advance:
        done = work.perform(plan, operator(), lambda more: advance(more, plan.total))
    summary = f"Imported: {done.written:,}. Repeated or already known: {done.known:,}."
    conclude(plan, done, [summary], as_json=as_json)


@app.command()
@operation(without=_OF_A_RUN)
def shadow(
    deployment: "Deployment",
    selection: "Selection",
    name: Annotated[str, typer.Argument(help="An automation that is marked shadowable.")],
    against: Annotated[
        Path | None, typer.Option(help="A recording. Default: compare with the live version.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only this many, newest first.")] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="A field or an effect to pass over. Can be repeated."),
    ] = None,
    send_queries: Annotated[
        bool, typer.Option("--send-queries", help="Really send POSTs that say remember=False.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run history with effects only recorded, and show how they differ.

    Ends with status 1 if any do.
    """
    import logging

    import structlog

    from tarry_ops.cli.display import say
    from tarry_ops.cli.output import print_json
    from tarry_ops.migration.compare import Options, compare
    from tarry_ops.migration.display import outcome_lines, progress_bar

    options = Options(against, selection, limit, ignore or (), send_queries)
    # The worker would speak of a DLQ that these events never reach.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    with progress_bar("shadow") as advance, redirect_stdout(sys.stderr):
        outcome = compare(deployment, name, options, advance)
    if as_json:
        print_json(outcome)
    else:
        say(*outcome_lines(outcome, "the live version" if against is None else "the old handler"))
    if outcome.different:
        raise typer.Exit(1)
