"""Starts the pipeline, keeps it running, and reloads it when the project changes."""

import json
import os
import signal
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock, Timeout

from tarry.config import DEV_DIRECTORY, Settings, load_settings
from tarry.errors import TarryError
from tarry.senders.secrets import load_keys
from tarry_ops.console.token import invitation, load_token
from tarry_ops.dev.edits import Edits, watch
from tarry_ops.dev.output import say, show
from tarry_ops.dev.services import Service, all_services, start_tarry
from tarry_ops.dev.supplies import Supplies
from tarry_ops.local.child import stop_together
from tarry_ops.local.ports import free_port, is_free
from tarry_ops.send import ingest_url

_SETUP_RETRY_WAIT = 5.0
_STOP_MARGIN = 5.0


def run(config: Path | None, port: int | None) -> None:
    """Run until Ctrl-C or SIGTERM. A second one kills whatever has not stopped yet."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    environment = dict(os.environ)
    settings = load_settings(config)
    with suppress(KeyboardInterrupt), _only_copy(settings.directory / DEV_DIRECTORY):
        stack = Stack(settings, environment, port)
        try:
            stack.prepare()
            for edits in watch(settings.path):
                stack.tend(edits)
        finally:
            stack.stop()


class Stack:
    def __init__(self, settings: Settings, environment: dict[str, str], port: int | None) -> None:
        self._settings = settings
        self._environment = environment | ({"TARRY_INGEST__PORT": str(port)} if port else {})
        self._supplies = Supplies(settings.directory / DEV_DIRECTORY)
        self._services = all_services()
        # Another port for webhooks suggests a second copy, which must not race for the console's.
        usual = settings.console.port
        taken = port or usual == settings.ingest.port or not is_free(usual)
        self._spare_port = free_port() if taken else usual
        # Edits that are not in effect yet. At the start, that is the whole project.
        self._pending = Edits(code=True, settings=True)
        self._retry_at: float | None = 0.0
        self._last_problem = ""
        self._unready_since: float | None = time.monotonic()

    def prepare(self) -> None:
        """Fail at once on what is wrong with the settings. Later mistakes only hold up a reload."""
        self._settings = self._load()
        ingest, console = self._settings.ingest, self._settings.console
        for host, port, choice in (
            (ingest.host, ingest.port, "--port"),
            (console.host, self._console_port(self._settings), "console.port"),
        ):
            if not is_free(port, host):
                raise TarryError(
                    f"Cannot listen on {host}:{port}: the port is in use or the address is not "
                    f"this machine's. Stop what is using it, or choose another with {choice}."
                )

    def tend(self, edits: Edits) -> None:
        now = time.monotonic()
        if edits.code or edits.settings:
            say("Reloading")
            self._pending = Edits(code=True, settings=edits.settings or self._pending.settings)
            self._retry_at, self._last_problem, self._unready_since = now, "", now
        self._supplies.restart_if_crashed()
        if self._retry_at is not None and now >= self._retry_at:
            self._apply_pending()
        for service in self._services:
            service.restart_if_crashed(time.monotonic())
        if self._retry_at is None and self._unready_since is not None and self._is_ready():
            self._announce(time.monotonic() - self._unready_since)
            self._unready_since = None

    def stop(self) -> None:
        if any(service.child for service in self._services):
            say("Stopping")
        self._stop(self._services)
        self._supplies.withdraw()

    def _apply_pending(self) -> None:
        try:
            settings = self._load()
        except TarryError as error:
            return self._hold(f"Error: {error}")
        self._supplies.complete(settings)
        environment = self._service_environment(settings)
        setup = start_tarry("setup", environment)
        report = setup.process.communicate()[0].decode(errors="replace")
        if setup.wait():
            return self._hold(report)
        stale = [s for s in self._services if self._pending.settings or s.runs_user_code(settings)]
        self._stop(stale)
        self._settings, self._pending, self._retry_at = settings, Edits(), None
        for service in stale:
            service.start(environment)
        return None

    def _hold(self, problem: str) -> None:
        """Stay up: the remedy may be an edit, or a command such as `tarry retire` that needs us."""
        if problem != self._last_problem:
            for line in problem.splitlines():
                show("setup", line)
            running = any(service.child for service in self._services)
            state = "The last working version keeps running" if running else "Nothing starts"
            say(f"{state} until this is fixed", "yellow")
        self._last_problem, self._retry_at = problem, time.monotonic() + _SETUP_RETRY_WAIT

    def _load(self) -> Settings:
        # The last load put .env into the environment, where it would hide an edit to that file.
        for name in os.environ.keys() - self._environment.keys():
            del os.environ[name]
        os.environ.update(self._environment)
        settings = load_settings(self._settings.path)
        for source in settings.sources:
            load_keys(settings, source)
        load_token(settings)
        return settings

    def _console_port(self, settings: Settings) -> int:
        chosen = "port" in settings.console.model_fields_set
        return settings.console.port if chosen else self._spare_port

    def _service_environment(self, settings: Settings) -> dict[str, str]:
        behind_ingest = [s.ready_url for s in self._services if s.name in ("delay", "worker")]
        return self._environment | {
            "PYTHONUNBUFFERED": "1",
            "TARRY_CONFIG": str(settings.path),
            "TARRY_CONSOLE__PORT": str(self._console_port(settings)),
            "TARRY_LOG__FORMAT": "json" if settings.log.format == "json" else "text",
            "TARRY_INGEST__READY_URLS": json.dumps([*settings.ingest.ready_urls, *behind_ingest]),
        }

    def _stop(self, services: list[Service]) -> None:
        children = [service.child for service in services if service.child]
        stop_together(children, self._settings.worker.drain + _STOP_MARGIN)
        for service in services:
            service.drain_output()

    def _is_ready(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        urls = [service.ready_url for service in self._services]
        try:
            for url in [*urls, f"{ingest_url(self._settings)}/readyz"]:
                direct.open(url, timeout=1).close()
        except (OSError, HTTPException):
            return False
        return True

    def _announce(self, seconds: float) -> None:
        say(f"Ready in {seconds:.1f} s", "bold green")
        for source in self._settings.sources:
            say(f"  POST {ingest_url(self._settings)}/hooks/{source}", "")
        # JSON is for a log collector, which must not get the token.
        private = self._settings.log.format != "json"
        link = invitation(self._settings, self._console_port(self._settings), private=private)
        say(f"  Console: {link}", "")


@contextmanager
def _only_copy(directory: Path) -> Iterator[None]:
    directory.mkdir(mode=0o700, exist_ok=True)
    (directory / ".gitignore").write_text("*\n")
    lock = FileLock(directory / "dev.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise TarryError(
            f"`tarry dev` is already running in {directory.parent}. Use that one, or stop it first."
        ) from None
    try:
        yield
    finally:
        lock.release()
