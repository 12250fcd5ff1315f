"""The `tarry` command. Modules here import what they need inside their commands, to start fast."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

from tarry.errors import TarryError
from tarry.runtime import tune_garbage_collector

# Each of these modules has a Typer called `app`. Help lists their commands in this order.
_COMMAND_MODULES = [
    "develop",
    "setup",
    "services",
    "console",
    "health",
    "events",
    "dlq",
    "control",
    "migration",
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("tarry", version("tarry"))
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None: ...


def build_app() -> typer.Typer:
    app = typer.Typer(
        name="tarry",
        help="Acknowledge webhooks now; run automations on them later, once and in order.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        # Python's own traceback shows no local variables, which may hold secrets.
        pretty_exceptions_enable=False,
    )
    app.callback()(_global_options)
    for name in _COMMAND_MODULES:
        app.add_typer(import_module(f"{__name__}.{name}").app)
    return app


def main() -> None:
    # A short command would spend a fifth of its time collecting among its imports and at exit.
    tune_garbage_collector()
    atexit.register(gc.freeze)
    try:
        build_app()(prog_name="tarry")
    except TarryError as error:
        from tarry_ops.cli.output import print_error

        print_error(error)
        sys.exit(1)
