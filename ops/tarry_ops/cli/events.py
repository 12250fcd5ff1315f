"""`tarry events`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tarry.errors import TarryError
from tarry_ops.cli.operating import IdsArgument, YesOption, conclude, confirm, operation, operator
from tarry_ops.cli.options import JsonOption

if TYPE_CHECKING:
    from tarry_ops.operations import Deployment, Selection, Timeline

app = typer.Typer()
events = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(events, name="events", help="Find, show and erase events.")

SourceOption = Annotated[str | None, typer.Option(help="Needed if several sources use the ID.")]
ShownOption = Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to show.")]


@events.command("list")
@operation()
def list_events(
    deployment: "Deployment",
    selection: "Selection",
    log: Annotated[
        bool,
        typer.Option("--log", help="Read the log instead: also what no automation has taken."),
    ] = False,
    limit: ShownOption = 50,
    as_json: JsonOption = False,
) -> None:
    """List the newest events, one line for each automation that has taken them."""
    from tarry_ops.cli.display import run_lines, say
    from tarry_ops.cli.output import print_json
    from tarry_ops.operations import list_logged, list_runs

    if log and (selection.needs_row or selection.automations):
        raise TarryError("With --log, select only by source, type, entity, ID and time received.")
    runs = (list_logged if log else list_runs)(deployment, selection, limit=limit)
    if as_json:
        print_json(runs)
    else:
        say(*run_lines(runs, limit))
        if not runs and not log:
            say("For events that no automation has taken, add --log.")


@events.command()
@operation()
def show(
    deployment: "Deployment",
    id: str,
    source: SourceOption = None,
    body: Annotated[bool, typer.Option("--body", help="Print only its body, as sent.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show an event's payload, and its history in every automation."""
    from tarry_ops.cli.display import say
    from tarry_ops.operations import timeline

    found = timeline(deployment, source, id, depth=None)
    if not body:
        print_timeline(found, tracebacks=False, as_json=as_json)
    elif found.body is None:
        raise TarryError(f"No copy of {id!r} is left. Leave out --body to see what is known of it.")
    elif sys.stdout.isatty():
        say(*found.body.decode(errors="backslashreplace").splitlines())
    else:
        sys.stdout.buffer.write(found.body)


@events.command()
@operation()
def forget(
    deployment: "Deployment",
    ids: IdsArgument = None,
    entity: Annotated[list[str] | None, typer.Option(help="All of this entity's events.")] = None,
    source: Annotated[list[str] | None, typer.Option(help="Only from this source.")] = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Erase events, or an entity, from the store and from Kafka."""
    from tarry_ops import operations
    from tarry_ops.cli.display import count_of, local

    selection = operations.Selection(
        ids=tuple(ids or ()), entities=tuple(entity or ()), sources=tuple(source or ())
    )
    plan = operations.ForgetPlan(deployment, selection)
    preview = plan.preview
    if not preview.events:
        raise TarryError(f"No event matches {selection}. Check it with `tarry events list --log`.")
    lines = [f"To erase for good: {count_of(preview.events, 'event')}, selected by {selection}"]
    if preview.cancelled:
        lines.append(
            f"  {count_of(preview.cancelled, 'run')} still to come or dead will be cancelled"
        )
    confirm(preview, lines, yes=yes, as_json=as_json)
    waiting = operations.forget(deployment, plan, who=operator())

    lines = ["Forgotten."]
    if waiting:
        lines.append(
            f"The rows of {count_of(waiting, 'event')} will be erased once a worker has cancelled "
            "them, and no open or dead event of their burst needs their steps."
        )
    if preview.gone_by is None:
        lines.append("Kafka may keep its copies for ever: set max.compaction.lag.ms on the topics.")
    else:
        lines.append(f"Kafka's last copy will be gone by {local(preview.gone_by)}.")
    conclude(preview, {"awaiting_worker": waiting}, lines, as_json=as_json)


def print_timeline(timeline: "Timeline", *, tracebacks: bool, as_json: bool) -> None:
    from msgspec import structs

    from tarry_ops.cli.display import say, timeline_lines
    from tarry_ops.cli.output import print_json

    if not as_json:
        say(*timeline_lines(timeline, tracebacks=tracebacks))
        return
    fields: dict[str, Any] = structs.asdict(timeline)
    try:
        fields["body"] = None if timeline.body is None else timeline.body.decode()
    except UnicodeDecodeError:
        fields |= {"body": None, "body_base64": timeline.body}
    print_json(fields)
