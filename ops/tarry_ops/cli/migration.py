"""Commands for moving off a synchronous handler."""

import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from tarry_ops.cli.options import ConfigOption, JsonOption

app = typer.Typer()


@app.command()
def recording(
    file: Annotated[Path, typer.Argument(help="What tarry.recorder.Recorder wrote.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report on a recording of a synchronous handler: its reply times and its calls."""
    from tarry.config import load_settings
    from tarry_ops.cli.output import print_json
    from tarry_ops.migration.display import show_report
    from tarry_ops.migration.report import report_on

    reports = report_on(load_settings(config), file)
    if as_json:
        print_json({"sources": reports})
    else:
        for report in reports:
            show_report(report)


@app.command("import")
def import_history(
    file: Annotated[Path, typer.Argument(help="JSON Lines: a recording, or other history.")],
    source: Annotated[str | None, typer.Option(help="For lines that name no source.")] = None,
    bodies: Annotated[bool, typer.Option("--bodies", help="Each line is itself a body.")] = False,
    run: Annotated[
        bool, typer.Option("--run", help="Run the events, instead of marking them as processed.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Load history into the log, marked as processed."""
    from msgspec import structs

    from tarry.config import load_settings
    from tarry.errors import TarryError
    from tarry_ops.cli.output import print_json
    from tarry_ops.migration.display import describe_plan, say
    from tarry_ops.migration.history_file import HistoryFile
    from tarry_ops.migration.importing import Import
    from tarry_ops.operations import Deployment

    with closing(Deployment(load_settings(config))) as deployment:
        history = HistoryFile(deployment.settings, file, source, bodies=bodies)
        work = Import(deployment, history, run=run)
        plan = work.plan()
        if not as_json:
            print(describe_plan(plan, run=run))
        if not yes:
            raise TarryError("Pass --yes.")
        result = work.perform(plan, "me", lambda _: None)
    if as_json:
        print_json({"preview": plan} | structs.asdict(result))
    else:
        say(f"Imported {result.written} events; {result.known} were repeats or already known")


@app.command()
def shadow(
    name: Annotated[str, typer.Argument(help="An automation that is marked shadowable.")],
    against: Annotated[
        Path | None, typer.Option(help="A recording. Default: compare with the live version.")
    ] = None,
    entity: Annotated[list[str] | None, typer.Option()] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Compare only the newest.")] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="A field or an effect to pass over. Can be repeated."),
    ] = None,
    send_queries: Annotated[
        bool, typer.Option("--send-queries", help="Really send POSTs that say remember=False.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run history with effects recorded, not performed. Ends with status 1 if they differ."""
    import logging

    import structlog

    from tarry.config import load_settings
    from tarry_ops.cli.output import print_json
    from tarry_ops.migration.compare import Options, compare
    from tarry_ops.migration.display import show_outcome
    from tarry_ops.operations import Deployment, Selection

    selection = Selection(entities=tuple(entity or ()))
    options = Options(against, selection, limit, ignore or (), send_queries)
    # The worker would speak of a DLQ that these events never reach.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    with closing(Deployment(load_settings(config))) as deployment, redirect_stdout(sys.stderr):
        outcome = compare(deployment, name, options, lambda *_: None)
    if as_json:
        print_json(outcome)
    else:
        show_outcome(outcome, "the live version" if against is None else "the old handler")
    if outcome.different:
        raise typer.Exit(1)
