"""What the operators' commands share: the selectors, the deployment and the question."""

import functools
import getpass
import inspect
import os
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Annotated, Any

import typer

from tarry.errors import TarryError
from tarry_ops.cli.options import ConfigOption

Command = Callable[..., None]

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]
LimitOption = Annotated[int | None, typer.Option(min=1, help="At most this many, oldest first.")]
RateOption = Annotated[
    str | None, typer.Option("--rate", metavar="RATE", help="No faster than this, such as 300/m.")
]
WaitOption = Annotated[bool, typer.Option(help="Wait until the workers have done it.")]
AllOption = Annotated[bool, typer.Option("--all", help="Needed if nothing else selects.")]
IdsArgument = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", show_default=False)]

# Each field of `Selection`: its option, and what that takes.
_LISTS = {
    "automations": ("--automation", "NAME", "Only this automation."),
    "sources": ("--source", "NAME", "Only events from this source."),
    "types": ("--type", "GLOB", "Only events of this type, such as 'order.*'."),
    "entities": ("--entity", "ENTITY", "Only this entity's events."),
    "ids": ("--id", "ID", "Only this event."),
    "statuses": ("--status", "STATUS", "received, waiting, failed, processed, dead or cancelled."),
    "causes": ("--cause", "CAUSE", "Why it failed, as `tarry dlq list` shows it."),
    "versions": ("--code-version", "VERSION", "The version of the code that last ran it."),
}
_TIMES = {
    "received_after": ("--received-after", "TIME", "2h (ago), 01:30 or 2026-03-31T01:30:00Z."),
    "received_before": ("--received-before", "TIME", "Received before this time."),
    "ran_after": ("--ran-after", "TIME", "Last run at or after this time."),
    "ran_before": ("--ran-before", "TIME", "Last run before this time."),
}
_SINGLES = {"error": ("--error", "TEXT", "A part of its error; * stands for any text."), **_TIMES}


def operation(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command `deployment` for --config, and `selection` for the selectors."""

    def decorate(command: Command) -> Command:
        own = dict(inspect.signature(command).parameters)
        del own["deployment"]
        selectors = _selectors(without) if own.pop("selection", None) else {}
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in {**selectors, "config": ConfigOption}.items()
        ]

        @functools.wraps(command)
        def run(**given: Any) -> None:
            from tarry.config import load_settings
            from tarry_ops.operations import Deployment

            if selectors:
                given["selection"] = _selection({name: given.pop(name) for name in selectors})
            with closing(Deployment(load_settings(given.pop("config")))) as deployment:
                command(deployment=deployment, **given)

        signature = inspect.Signature([*own.values(), *added])
        run.__signature__ = signature  # type: ignore[attr-defined]
        run.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
        return run

    return decorate


def operator() -> str:
    """Who the audit names."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = f"uid {os.getuid()}"
    return os.environ.get("TARRY_OPERATOR") or f"{user}@{socket.gethostname()}"


def confirm(preview: Any, lines: list[str], *, yes: bool, as_json: bool) -> None:
    """Show what will happen, and return only if it may. JSON keeps standard output to itself."""
    from tarry_ops.cli.display import say
    from tarry_ops.cli.output import print_json

    if not (as_json and yes):
        say(*lines, stderr=as_json)
    if yes or (sys.stdin.isatty() and typer.confirm("Go ahead?", err=True)):
        return
    if as_json:
        print_json({"preview": preview, "outcome": None})
    raise TarryError("Nothing was changed." + " To go ahead, add --yes." * (not sys.stdin.isatty()))


def conclude(preview: Any, outcome: Any, lines: list[str], *, as_json: bool) -> None:
    from tarry_ops.cli.display import say
    from tarry_ops.cli.output import print_json

    if as_json:
        print_json({"preview": preview, "outcome": outcome})
    else:
        say(*lines)


def perform(
    plan: Any, *, yes: bool, as_json: bool, rate: str | None = None, wait: bool = True
) -> None:
    """Preview a plan, ask, and carry it out with a progress bar."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from tarry_ops.cli.display import outcome_lines, preview_lines
    from tarry_ops.operations import Outcome, carry_out

    preview = plan.preview
    if not preview.count:
        conclude(preview, Outcome(), preview_lines(preview), as_json=as_json)
        return
    confirm(preview, preview_lines(preview), yes=yes, as_json=as_json)
    columns, terminal = (*Progress.get_default_columns(), MofNCompleteColumn()), sys.stderr.isatty()
    with Progress(*columns, console=Console(stderr=True), disable=not terminal) as bar:
        task = bar.add_task(preview.action, total=preview.count)
        progress = (lambda done: bar.update(task, completed=done)) if wait else None
        outcome = carry_out(plan.deployment, plan, who=operator(), rate=rate, progress=progress)
    conclude(preview, outcome, outcome_lines(preview, outcome), as_json=as_json)
    if outcome.interrupted or outcome.not_done:
        raise typer.Exit(130 if outcome.interrupted else 1)


def with_ids(selection: Any, ids: list[str] | None, *, everything: bool = True) -> Any:
    """A command that destroys must not select everything by omission."""
    from msgspec import structs

    selection = structs.replace(selection, ids=(*selection.ids, *(ids or ())))
    if not everything and selection == type(selection)():
        raise TarryError("Say which events: give IDs or selectors such as --automation, or --all.")
    return selection


def _selectors(without: tuple[str, ...]) -> dict[str, Any]:
    return {
        field: Annotated[
            (list[str] if field in _LISTS else str) | None,
            typer.Option(name, metavar=takes, help=text),
        ]
        for field, (name, takes, text) in (_LISTS | _SINGLES).items()
        if field not in without
    }


def _selection(given: dict[str, Any]) -> Any:
    from tarry_ops.operations import Selection, read_time

    values: dict[str, Any] = {
        field: tuple(value) if field in _LISTS else read_time(value) if field in _TIMES else value
        for field, value in given.items()
        if value is not None
    }
    return Selection(**values)
