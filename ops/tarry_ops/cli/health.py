"""Commands that tell how a deployment is doing, and what was done to it."""

from typing import TYPE_CHECKING, Annotated

import typer

from tarry_ops.cli.events import ShownOption
from tarry_ops.cli.operating import operation
from tarry_ops.cli.options import ConfigOption, JsonOption

if TYPE_CHECKING:
    from tarry_ops.operations import Deployment

app = typer.Typer()


@app.command()
@operation()
def status(deployment: "Deployment", as_json: JsonOption = False) -> None:
    """Show each automation's queue age, backlog and dead letters."""
    from tarry_ops.cli.display import say, status_lines
    from tarry_ops.cli.output import print_json
    from tarry_ops.operations import overview

    found = overview(deployment)
    print_json(found) if as_json else say(*status_lines(found))
    if found.kafka_error:
        raise typer.Exit(1)


@app.command()
def doctor(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Check the deployment, and say how to mend it. Exits with 1 on a problem."""
    from tarry.config import load_settings
    from tarry_ops.cli.display import say
    from tarry_ops.cli.output import print_json
    from tarry_ops.operations.doctor import examine

    findings = examine(load_settings(config))
    if as_json:
        print_json(findings)
    else:
        say(*(f"{f.level:<8} {f.check:<9} {f.message}".rstrip() for f in findings))
    if any(finding.level == "problem" for finding in findings):
        raise typer.Exit(1)


@app.command()
@operation()
def audit(
    deployment: "Deployment",
    automation: Annotated[str | None, typer.Option(help="Only changes to this one.")] = None,
    limit: ShownOption = 50,
    as_json: JsonOption = False,
) -> None:
    """List who changed what, newest first."""
    from tarry_ops.cli.display import say, table
    from tarry_ops.cli.output import print_json
    from tarry_ops.operations import changes

    found = changes(deployment, automation, limit=limit)
    rows = [(c.at, c.who, c.action, ", ".join(c.automations), c.detail) for c in found]
    print_json(found) if as_json else say(*table("WHEN,WHO,WHAT,AUTOMATION,DETAIL", rows))
