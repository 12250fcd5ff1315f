"""One readable log from many processes."""

import os
import re
import signal
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from tarry.logs import printable


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would end only the printing thread, and its service would block on a full pipe."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        os.kill(os.getpid(), signal.SIGTERM)


_console = _Console(soft_wrap=True)
_LEVELS = {
    re.compile(r"^\S+ \[warning *\]"): "yellow",
    re.compile(r"^\S+ \[(error|critical) *\]|^Error:"): "bold red",
}


def show(name: str, line: str, style: str = "") -> None:
    text = Text(printable(line), style)
    for pattern, colour in _LEVELS.items():
        text.highlight_regex(pattern, colour)
    _console.print(Text.assemble((f"{name:>7} | ", "dim"), text))


def say(message: str, style: str = "bold") -> None:
    for line in message.splitlines():
        show("dev", line, style)


def relay(name: str, lines: Iterable[bytes]) -> None:
    for line in lines:
        show(name, line.decode(errors="replace").rstrip().expandtabs())
