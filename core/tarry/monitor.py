"""A service's private port: /healthz, /readyz and /metrics."""

import threading
from collections.abc import Callable, Iterable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    REGISTRY,
    Metric,
    generate_latest,
)

from tarry.config import Settings
from tarry.errors import TarryError
from tarry.metrics import gauge

Check = Callable[[], bool]
Metrics = Callable[[], Iterable[Metric]]


class _Collector:
    def __init__(self, metrics: Metrics, live: Check, ready: Check) -> None:
        self._metrics, self._live, self._ready = metrics, live, ready

    def collect(self) -> Iterable[Metric]:
        yield gauge("tarry_live", "1 while /healthz passes.", [], {(): self._live()})
        yield gauge("tarry_ready", "1 while /readyz passes.", [], {(): self._ready()})
        yield from self._metrics()
        # The process's own figures, and any metrics that handlers define.
        yield from REGISTRY.collect()


def start_monitor(
    settings: Settings, *, live: Check, ready: Check, metrics: Metrics = list
) -> None:
    """Serve the checks from a thread, so that they answer while the service is stuck."""
    host, port = settings.monitor.host, settings.monitor.port
    if port is None:
        return
    checks = {"/healthz": live, "/readyz": ready}
    collector = _Collector(metrics, live, ready)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = HTTPStatus.NOT_FOUND, b""
            path = self.path.partition("?")[0]
            if check := checks.get(path):
                status = HTTPStatus.OK if check() else HTTPStatus.SERVICE_UNAVAILABLE
            elif path == "/metrics":
                status, body = HTTPStatus.OK, generate_latest(collector)
            self.send_response(status)
            self.send_header("content-type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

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
