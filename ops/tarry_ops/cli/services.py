"""The long-running services."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tarry_ops.cli.options import ConfigOption

if TYPE_CHECKING:
    from tarry.config import Settings

app = typer.Typer()


def service_settings(config: Path | None) -> "Settings":
    """Load the settings and start logging as they ask."""
    from tarry.config import load_settings
    from tarry.logs import configure_logging

    settings = load_settings(config)
    configure_logging(settings)
    return settings


@app.command()
def ingest(
    host: Annotated[str | None, typer.Option(help="Overrides ingest.host.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Overrides ingest.port.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Receive webhooks and keep them in Kafka."""
    from tarry_ingest.server import serve

    settings = service_settings(config)
    address = {"host": host or settings.ingest.host, "port": port or settings.ingest.port}
    serve(settings.model_copy(update={"ingest": settings.ingest.model_copy(update=address)}))


@app.command()
def delay(config: ConfigOption = None) -> None:
    """Hold waiting events until they are due."""
    from tarry_processors.delay import serve

    serve(service_settings(config))


@app.command()
def worker(
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run just this automation. Repeat it for several."),
    ] = None,
    but: Annotated[
        list[str] | None,
        typer.Option("--except", metavar="NAME", help="Leave this one to other workers."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Run the automations."""
    from tarry_ops.operations.housekeeping import start_housekeeping
    from tarry_processors.worker import serve

    settings = service_settings(config)
    start_housekeeping(settings)
    serve(settings, only or [], but or [])
