"""Runs the old handler and Tarry's services."""

import asyncio
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from tarry.errors import TarryError
from tarry_ops.local.child import Child
from tarry_ops.local.ports import LOOPBACK, free_port

THREADS = 32
PATIENCE = 300
_TARRY = [sys.executable, "-P", "-m", "tarry_ops.cli"]


class _Silent(WSGIRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


class OldServer(WSGIServer):
    """A fixed number of threads with a queue in front, as in gunicorn or uWSGI."""

    request_queue_size = 1024

    def __init__(self, app: Any) -> None:
        super().__init__((LOOPBACK, 0), _Silent)
        self.set_app(app)
        self._threads = ThreadPoolExecutor(THREADS)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._threads.submit(self.finish_request, request, client_address).add_done_callback(
            lambda _: self.shutdown_request(request)
        )

    def drain(self) -> None:
        """Stop, once it has worked off every request, even those whose sender has gone."""
        self.shutdown()
        self._threads.shutdown()
        self.server_close()


class Service:
    """`tarry ingest`, `tarry delay` or `tarry worker`."""

    def __init__(self, name: str, environment: dict[str, str]) -> None:
        self.port = free_port()
        self._name = name
        key = "TARRY_INGEST__PORT" if name == "ingest" else "TARRY_MONITOR__PORT"
        self._environment = environment | {key: str(self.port)}
        self._log = Path(f"{name}.log")
        self.start()

    def start(self) -> None:
        self._child = Child.logging_to(self._log, [*_TARRY, self._name], env=self._environment)

    def kill(self) -> None:
        self._child.kill()

    def logged(self, text: str) -> int:
        return self._log.read_text().count(text)

    def is_ready(self) -> bool:
        if not self._child.running:
            raise TarryError(f"`tarry {self._name}` ended. Its log:\n{self._log.read_text()}")
        with suppress(OSError, HTTPException):
            connection = HTTPConnection(LOOPBACK, self.port, timeout=1)
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        return False


async def tarry(command: str, status: int = 0) -> str:
    """Run a command that should end with this status, and return what it printed."""
    run = await asyncio.to_thread(
        subprocess.run,
        [*_TARRY, *shlex.split(command)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if run.returncode != status:
        raise TarryError(f"`tarry {command}` ended with status {run.returncode}:\n{run.stdout}")
    return str(run.stdout)


async def until(condition: Callable[[], object], what: str) -> None:
    try:
        async with asyncio.timeout(PATIENCE):
            while not condition():
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise TarryError(f"Gave up after waiting {PATIENCE} s for {what}.") from None
