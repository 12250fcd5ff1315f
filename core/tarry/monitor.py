"""A service's private port: /healthz and /readyz."""

import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tarry.config import Settings
from tarry.errors import TarryError

Check = Callable[[], bool]


def start_monitor(settings: Settings, *, live: Check, ready: Check) -> None:
    """Serve the checks from a thread, so that they answer while the service is stuck."""
    host, port = settings.monitor.host, settings.monitor.port
    if port is None:
        return
    checks = {"/healthz": live, "/readyz": ready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status = HTTPStatus.NOT_FOUND
            if check := checks.get(self.path):
                status = HTTPStatus.OK if check() else HTTPStatus.SERVICE_UNAVAILABLE
            self.send_response(status)
            self.end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            """Probes would flood the log."""

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise TarryError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Give this service its own "
            "monitor.port, for example with TARRY_MONITOR__PORT."
        ) from None
    threading.Thread(target=server.serve_forever, name="monitor", daemon=True).start()
