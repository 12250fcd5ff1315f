"""Gives a project's commands in this process, which spares each one a second of imports."""

import json
from contextlib import closing
from dataclasses import dataclass

from typer.testing import CliRunner

from tarry.errors import TarryError
from tarry_ops.cli import build_app
from tarry_ops.operations import Deployment
from tarry_ops.setup import set_up

_APP = build_app()


@dataclass
class Operator:
    project: object

    def __call__(self, *arguments, status=0):
        """What the command prints."""
        result = self._invoke(arguments)
        assert result.exit_code == status, result.output
        return result.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def do(self, *arguments):
        """Go ahead with a change. Returns its preview and its outcome."""
        result = self.json(*arguments, "--yes")
        return result["preview"], result["outcome"]

    def refused(self, *arguments):
        """What the command prints, and then its error."""
        result = self._invoke(arguments, expected=TarryError)
        assert isinstance(result.exception, TarryError), result.output
        return result.stdout + str(result.exception)

    def state(self, name):
        [found] = [state for state in self.json("status")["automations"] if state["name"] == name]
        return found

    def deployment(self):
        return closing(Deployment(self.project.settings))

    def _invoke(self, arguments, expected=()):
        words = [*map(str, arguments), "--config", str(self.project.config)]
        result = CliRunner().invoke(_APP, words, env={"TARRY_OPERATOR": "on-call"})
        if not isinstance(result.exception, (type(None), SystemExit, expected)):
            raise result.exception
        return result


def set_up_bare(project):
    """Topics and tables. A worker registers its automations itself."""
    set_up(project.settings.model_copy(update={"automations": []}))
    return project


def ids(entries):
    return [entry["id"] for entry in entries]
