"""The web console."""

from typing import Annotated

import typer

from tarry_ops.cli.options import ConfigOption
from tarry_ops.cli.services import service_settings

app = typer.Typer()


@app.command()
def console(
    host: Annotated[str | None, typer.Option(help="Overrides console.host.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Overrides console.port.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Serve the web console, and the queue and DLQ gauges."""
    from tarry_ops.console.server import serve

    settings = service_settings(config)
    address = {"host": host or settings.console.host, "port": port or settings.console.port}
    serve(settings.model_copy(update={"console": settings.console.model_copy(update=address)}))
