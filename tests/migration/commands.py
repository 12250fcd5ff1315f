"""Runs `tarry` in this process, which saves the two seconds that a new one spends on imports."""

import io
import json
import os
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

import structlog

from tarry_ops.cli import main

_PROJECT_MODULES = ("automations", "ledger")


def run(project, *arguments, check=True):
    """Like `project.run`."""
    argv, out, err = ["tarry", *map(str, arguments)], io.StringIO(), io.StringIO()
    logging = structlog.get_config()
    theirs = {name: sys.modules.pop(name) for name in _PROJECT_MODULES if name in sys.modules}
    try:
        with (
            chdir(project.directory),
            patch.dict(os.environ, project.env, clear=True),
            patch.multiple(sys, argv=argv, path=list(sys.path), stdin=io.StringIO()),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            main()
    except SystemExit as ending:
        result = CompletedProcess(argv, ending.code, out.getvalue(), err.getvalue())
    finally:
        structlog.configure(**logging)
        for name in _PROJECT_MODULES:
            sys.modules.pop(name, None)
        sys.modules.update(theirs)
    assert not (check and result.returncode), f"{arguments}:\n{result.stdout}{result.stderr}"
    return result


def run_json(project, *arguments):
    return json.loads(run(project, *arguments, "--json").stdout)
