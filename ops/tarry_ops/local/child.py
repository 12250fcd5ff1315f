"""Child processes that never outlive this one."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

# `read` returns when the pipe from the parent closes, which the kernel does however the parent
# ends. Unlike prctl, that works on macOS, and it takes the child's own children too.
_WATCHDOG = "trap '' HUP INT TERM; read _; kill -s KILL 0"


class Child:
    """A process in a group of its own, with a watchdog that kills the group when we are gone.

    Ctrl-C does not reach it, so its owner chooses the order of shutdown. `options` go to `Popen`.
    """

    def __init__(self, command: Sequence[str | Path], **options: Any) -> None:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, process_group=self._watchdog.pid, **options
            )
        except BaseException:
            self._watchdog.communicate()
            raise

    @classmethod
    def logging_to(cls, log: Path, command: Sequence[str | Path], **options: Any) -> "Child":
        """Start a child whose output is appended to a file."""
        with log.open("ab") as output:
            return cls(command, stdout=output, stderr=subprocess.STDOUT, **options)

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def signal_group(self, number: signal.Signals) -> None:
        """Signal the child and its descendants: SIGSTOP freezes them and SIGCONT thaws them."""
        os.killpg(self._watchdog.pid, number)
        self._watchdog.send_signal(signal.SIGCONT)

    def ask_to_stop(self, using: signal.Signals = signal.SIGTERM) -> None:
        if self.running:
            self.process.send_signal(using)
            self.signal_group(signal.SIGCONT)

    def wait(self, timeout: float | None = None) -> int:
        """Wait for the child to end, kill it after `timeout` seconds, and return its status."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout)
        return self.kill()

    def stop(self, timeout: float = 30, *, using: signal.Signals = signal.SIGTERM) -> int:
        self.ask_to_stop(using)
        return self.wait(timeout)

    def kill(self) -> int:
        """`kill -9` the child and its descendants, and return its exit status."""
        if self._watchdog.returncode is None:
            self._watchdog.communicate()
        self.process.kill()
        return self.process.wait()


def stop_together(children: Sequence[Child], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.wait(max(deadline - time.monotonic(), 0))
