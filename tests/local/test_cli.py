import json
import subprocess
import sys
from importlib.metadata import version

from rich.console import Console

from tarry_ops.cli.output import inert, print_json

HEAVY = {"aiohttp", "confluent_kafka", "pydantic", "sqlalchemy", "starlette", "structlog"}


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "tarry_ops.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & HEAVY
    assert "ingest" in result.stdout


def test_the_version_is_the_installed_one(workspace):
    assert workspace.run("--version").stdout == f"tarry {version('tarry')}\n"


def test_init_can_list_what_it_wrote_as_json(workspace):
    written = json.loads(workspace.run("init", "fresh", "--json").stdout)["wrote"]
    assert any(name.endswith("tarry.toml") for name in written)


def test_a_mistake_is_one_message_without_a_traceback(workspace):
    workspace.write("tarry.toml", "[ingest]\nprot = 1")
    result = workspace.run("send", "shop", check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: ")
    assert "ingest.prot" in result.stderr
    assert "Traceback" not in result.stderr


def test_event_text_cannot_steer_a_terminal(capsys):
    hostile = "[red]a[/nothing]:smile:\x1b[2J\x9b\r\n\u202e"
    Console(force_terminal=True, width=200).print(inert(hostile))
    assert capsys.readouterr().out == "[red]a[/nothing]:smile:\\x1b[2J\\x9b\\r\\n\\u202e\n"
    print_json(hostile)
    assert capsys.readouterr().out.rstrip("\n").isprintable()
