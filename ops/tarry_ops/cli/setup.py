"""`tarry setup`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tarry.errors import TarryError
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
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create or verify the topics, migrate the store and register the automations."""
    from tarry.config import load_settings
    from tarry_ops.cli.output import console, print_json
    from tarry_ops.setup import set_up

    if plan and verify:
        raise TarryError("Pass --plan or --verify, not both.")
    if plan or verify:
        (_print_plan if plan else _verify)(load_settings(config), as_json)
        return
    changes = set_up(load_settings(config))
    if as_json:
        print_json({"changes": changes})
    else:
        console.print("\n".join([*changes, "Tarry is set up."]))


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
