"""`tarry setup`."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from tarry.errors import TarryError
from tarry_ops.cli.operating import YesOption, confirm, operator
from tarry_ops.cli.options import ConfigOption, JsonOption

if TYPE_CHECKING:
    from tarry.config import Settings

app = typer.Typer()


@app.command()
def setup(
    plan: Annotated[
        bool, typer.Option("--plan", help="Only print the topics and ACLs that Tarry needs.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Only check the topics and ACLs.")
    ] = False,
    accept_loss: Annotated[
        bool,
        typer.Option(
            "--accept-loss",
            help="Go on after the store or a topic has lost data. Says first what that costs.",
        ),
    ] = False,
    repeat: Annotated[
        bool,
        typer.Option(
            "--repeat", help="With --accept-loss: run again what the store has forgotten."
        ),
    ] = False,
    yes: YesOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create or verify the topics, migrate the store and register the automations."""
    from tarry.config import load_settings
    from tarry_ops.cli.output import console, print_json
    from tarry_ops.setup import set_up

    if plan + verify + accept_loss > 1:
        raise TarryError("Pass only one of --plan, --verify and --accept-loss.")
    if repeat and not accept_loss:
        raise TarryError("--repeat is a way to accept a loss. Add --accept-loss, or leave it out.")
    if plan or verify:
        (_print_plan if plan else _verify)(load_settings(config), as_json)
        return
    settings = load_settings(config)
    changes = _accept_loss(settings, repeat, yes, as_json) if accept_loss else []
    changes += set_up(settings)
    if as_json:
        print_json({"changes": changes})
    else:
        console.print("\n".join([*changes, "Tarry is set up."]))


def _accept_loss(settings: "Settings", repeat: bool, yes: bool, as_json: bool) -> list[str]:
    from tarry_ops.operations import Deployment
    from tarry_ops.recovery import Recovery

    with closing(Deployment(settings)) as deployment:
        recovery = Recovery(deployment, repeat=repeat)
        if not recovery.reports:
            return ["found nothing to accept: the store and Kafka agree"]
        lines = [line for report in recovery.reports for line in report.lines()]
        confirm(recovery.reports, lines, yes=yes, as_json=as_json)
        recovery.carry_out(operator())
    return [f"accepted the loss for {r.automation or 'the namespace'}" for r in recovery.reports]


def _print_plan(settings: "Settings", as_json: bool) -> None:
    from tarry_ops.cli.output import print_json
    from tarry_ops.kafka_plan import plan, plan_lines

    if as_json:
        print_json(plan(settings))
    else:
        print("\n".join(plan_lines(plan(settings))))


def _verify(settings: "Settings", as_json: bool) -> None:
    from tarry_ops.cli.output import print_json
    from tarry_ops.kafka_plan import verify

    problems = verify(settings)
    if as_json:
        print_json({"problems": problems})
    if problems:
        raise TarryError("\n  ".join(["Kafka differs from `tarry setup --plan`:", *problems]))
    if not as_json:
        print("The topics and ACLs are as Tarry needs them.")
