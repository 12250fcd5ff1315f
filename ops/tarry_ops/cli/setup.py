"""`tarry setup`."""

import typer

from tarry_ops.cli.options import ConfigOption, JsonOption

app = typer.Typer()


@app.command()
def setup(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Create or verify the topics, migrate the store and register the automations."""
    from tarry.config import load_settings
    from tarry_ops.cli.output import console, print_json
    from tarry_ops.setup import set_up

    changes = set_up(load_settings(config))
    if as_json:
        print_json({"changes": changes})
    else:
        console.print("\n".join([*changes, "Tarry is set up."]))
