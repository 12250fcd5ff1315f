"""Tarry's services as real subprocesses, and plain HTTP to them."""

import http.client
import json
import signal
import sys
from dataclasses import dataclass

from tarry_ops.local.child import Child
from tarry_ops.local.ports import LOOPBACK
from tests.support.waiting import wait_until

TARRY = [sys.executable, "-P", "-m", "tarry_ops.cli"]


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


def request(port, method, path, body=None, headers=None, timeout=30):
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=timeout)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


def is_ready(port):
    try:
        return request(port, "GET", "/readyz", timeout=5).status == 200
    except (OSError, http.client.HTTPException):
        return False


def read_json_lines(path):
    """The JSON objects in a file that may still be growing."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line.startswith(b"{")]


class Service:
    """A `tarry` command that runs until stopped. `port` is where its /readyz answers."""

    def __init__(self, command, *, directory, env, port, log_path):
        self.port = port
        self.log_path = log_path
        self._launch = lambda: Child.logging_to(log_path, command, cwd=directory, env=env)
        self._child = None

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.running

    @property
    def output(self):
        """Everything it has printed, across restarts."""
        return self.log_path.read_text(errors="replace")

    def logged(self, text="", **fields):
        """The JSON log entries whose message contains `text` and that have these fields."""
        return [
            entry
            for entry in read_json_lines(self.log_path)
            if text in entry.get("event", "") and fields.items() <= entry.items()
        ]

    def start(self, wait=True):
        """Start it, or start it again after it has ended."""
        assert not self.running, "It is already running."
        if self._child:
            self._child.kill()
        self._child = self._launch()
        return self.wait_ready() if wait else self

    def ready(self):
        return is_ready(self.port)

    def wait_ready(self, timeout=150):
        wait_until(lambda: self.ready() or not self.running, timeout, self.log_path.stem)
        assert self.running, f"{self.log_path.stem} ended:\n{self.output}"
        return self

    def wait_exit(self, timeout=30):
        """Wait for it to end by itself, and return its exit status."""
        return self._child.process.wait(timeout)

    def signal(self, number):
        """Signal the main process only."""
        self._child.process.send_signal(number)

    def stop(self, timeout=30):
        """SIGTERM. Returns the exit status."""
        return self._child.stop(timeout)

    def kill(self):
        """kill -9."""
        self._child.kill()

    def freeze(self):
        """SIGSTOP."""
        self._child.signal_group(signal.SIGSTOP)

    def thaw(self):
        self._child.signal_group(signal.SIGCONT)
