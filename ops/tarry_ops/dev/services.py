"""The services that `tarry dev` runs, each as a `tarry` command of its own."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tarry.config import Settings
from tarry_ops.dev.output import relay, say
from tarry_ops.local.child import Child
from tarry_ops.local.ports import LOOPBACK, free_port

_FIRST_RESTART_WAIT = 0.25
_LONGEST_RESTART_WAIT = 15.0


def start_tarry(command: str, environment: Mapping[str, str]) -> Child:
    # -P keeps the project's own files from shadowing the modules that Tarry imports.
    return Child(
        [sys.executable, "-P", "-m", "tarry_ops.cli", command],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


@dataclass
class Service:
    name: str
    runs_user_code: Callable[[Settings], bool] = lambda settings: False
    monitor_port: int = field(default_factory=free_port)
    child: Child | None = None
    _environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    _relay: threading.Thread | None = None
    _started_at: float = 0.0
    _restart_at: float | None = None
    _restart_wait: float = _FIRST_RESTART_WAIT

    @property
    def ready_url(self) -> str:
        return f"http://{LOOPBACK}:{self.monitor_port}/readyz"

    def start(self, environment: Mapping[str, str]) -> None:
        self._environment = {
            **environment,
            "TARRY_MONITOR__HOST": LOOPBACK,
            "TARRY_MONITOR__PORT": str(self.monitor_port),
        }
        self._restart_wait = _FIRST_RESTART_WAIT
        self._launch()

    def restart_if_crashed(self, now: float) -> None:
        """Waits longer after each crash that follows soon on a start."""
        if self.child is None or self.child.running:
            return
        if self._restart_at is None:
            status = self.child.kill()
            self.drain_output()
            if now - self._started_at > _LONGEST_RESTART_WAIT:
                self._restart_wait = _FIRST_RESTART_WAIT
            say(f"{self.name} ended with status {status}; restarting it", "yellow")
            self._restart_at = now + self._restart_wait
            self._restart_wait = min(self._restart_wait * 2, _LONGEST_RESTART_WAIT)
        elif now >= self._restart_at:
            self._launch()

    def drain_output(self) -> None:
        if self._relay:
            self._relay.join(1)

    def _launch(self) -> None:
        self.child = start_tarry(self.name, self._environment)
        self._started_at, self._restart_at = time.monotonic(), None
        arguments = (self.name, self.child.process.stdout)
        self._relay = threading.Thread(target=relay, args=arguments, daemon=True)
        self._relay.start()


def all_services() -> list[Service]:
    """Add a service here: `tarry NAME` must serve /readyz on its monitor port."""
    return [
        Service("ingest", runs_user_code=lambda settings: bool(settings.verdicts)),
        Service("delay"),
        Service("worker", runs_user_code=lambda settings: True),
        Service("console"),
    ]
