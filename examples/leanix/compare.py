"""Runs three set-ups through three stories on real Kafka, and prints what was counted."""

import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from threading import Event

from rich.table import Table
from simulator.api import serving
from simulator.stories import STORIES
from simulator.trial import Trial

from tarry.errors import TarryError
from tarry_ops.cli.output import console, print_error
from tarry_ops.local.artifacts import kafka_jars
from tarry_ops.local.child import Child
from tarry_ops.local.ports import LOOPBACK, free_port

SET_UPS = {"instant": "Instant", "deferral": "503 deferral", "quiet": "quiet"}
SPEED = 60  # a minute takes a second
PATIENCE = 180
AUTHORIZATION, API_TOKEN = f"Bearer {secrets.token_urlsafe()}", secrets.token_urlsafe()


def status_of(port: int, method: str, path: str, body: bytes | None = None) -> int:
    """0 if there was no reply."""
    headers = {"authorization": AUTHORIZATION, "content-type": "application/json"}
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=10)) as connection:
            connection.request(method, path, body, headers)
            return connection.getresponse().status
    except (OSError, HTTPException):
        return 0


@contextmanager
def tarry_dev(directory: Path, port: int, api_urls: dict[str, str]) -> Iterator[None]:
    here, log = Path(__file__).parent, directory / "dev.log"
    shutil.copy(here / "set_ups.toml", directory / "tarry.toml")
    for name in ("fact_sheets.py", "set_ups.py"):
        shutil.copy(here / name, directory)
    # Settings meant for a real deployment must not point the simulator at it.
    env = {name: value for name, value in os.environ.items() if not name.startswith("TARRY_")}
    env |= {f"TARRY_SOURCES__{name.upper()}__API_URL": url for name, url in api_urls.items()}
    env |= {
        "LEANIX_AUTHORIZATION": AUTHORIZATION,
        "LEANIX_API_TOKEN": API_TOKEN,
        "SIMULATOR_SPEED": str(SPEED),
        "TARRY_SOURCES__DEFERRAL__DEFER": f"{600 / SPEED}s",
    }
    command = [sys.executable, "-m", "tarry_ops.cli", "dev", "--port", str(port)]
    dev = Child.logging_to(log, command, cwd=directory, env=env)
    try:
        deadline = time.monotonic() + PATIENCE
        while status_of(port, "GET", "/readyz") != 200:
            if not dev.running or time.monotonic() > deadline:
                raise TarryError(f"`tarry dev` did not start. Its log:\n{log.read_text()}")
            time.sleep(0.2)
        yield
    finally:
        dev.stop()


def play(trial: Trial, stop: Event) -> None:
    trial.begin()
    while trial.tick() and not stop.wait(0.02):
        pass


def report(trials: list[Trial]) -> None:
    table = Table("", *SET_UPS.values(), box=None)
    counts = {"conflicts": "Version conflicts", "wrongly_removed": "Wrongly removed owners"}
    for count, heading in counts.items():
        table.add_row(heading, style="bold")
        for story in STORIES:
            table.add_row(f"  {story}", *(str(getattr(t.people[story], count)) for t in trials))
    table.add_row("Minutes until", style="bold")
    waits = {
        "enriched_after": "a new Application is enriched",
        "rule_enforced_after": "a real second owner is removed",
    }
    for wait, what in waits.items():
        times = [getattr(trial, wait) for trial in trials]
        table.add_row(f"  {what}", *("never" if t is None else f"{t:.1f}" for t in times))
    table.add_row("Deliveries refused", *(str(trial.webhook.refusals) for trial in trials))
    console.print("", table)


def main() -> None:
    kafka_jars()  # here, where the download can show its progress
    port, stop = free_port(), Event()
    trials = {
        name: Trial(time.time, API_TOKEN, partial(status_of, port, "POST", f"/hooks/{name}"), SPEED)
        for name in SET_UPS
    }
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tarry-leanix-")))
        urls = {name: stack.enter_context(serving(trial.api)) for name, trial in trials.items()}
        console.print("Starting Apache Kafka and Tarry")
        stack.enter_context(tarry_dev(directory, port, urls))
        console.print("Playing half an hour in three simulated workspaces, a minute each second")
        threads = stack.enter_context(ThreadPoolExecutor())
        stack.callback(stop.set)
        list(threads.map(partial(play, stop=stop), trials.values()))
    report(list(trials.values()))


if __name__ == "__main__":
    try:
        main()
    except TarryError as error:
        print_error(error)
        sys.exit(1)
