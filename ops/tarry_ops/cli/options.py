"""Options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", help="The settings file. Default: $TARRY_CONFIG or ./tarry.toml."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
