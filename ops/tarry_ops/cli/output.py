"""Printing. Import this inside a command: it loads rich."""

import json
from typing import Any

import msgspec
from rich.console import Console
from rich.text import Text

from tarry.logs import printable

console = Console(markup=False, emoji=False, highlight=False)


def inert(value: object, style: str = "", *, multiline: bool = False) -> Text:
    """Event text for a terminal: controls are spelled out and markup is not interpreted."""
    lines = str(value).split("\n") if multiline else [str(value)]
    return Text("\n".join(map(printable, lines)), style)


def print_json(value: Any) -> None:
    """Print structs, dataclasses, times and plain values, in ASCII so no control gets through."""
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def print_error(error: Exception) -> None:
    message = Text.assemble(("Error: ", "bold red"), inert(error, multiline=True))
    Console(stderr=True).print(message, soft_wrap=True)
