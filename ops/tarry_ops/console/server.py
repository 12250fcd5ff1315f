"""Runs the console until it is told to stop."""

import signal
import socket
import sys
from contextlib import closing

import uvicorn

from tarry.config import Settings
from tarry.errors import TarryError
from tarry.logs import log
from tarry.runtime import tune_garbage_collector
from tarry_ops.console.app import build_app
from tarry_ops.console.site import Site
from tarry_ops.console.token import invitation, load_token
from tarry_ops.operations import Deployment
from tarry_ops.vitals import start_vitals


def serve(settings: Settings) -> None:
    token = load_token(settings)
    with (
        _listen(settings) as listener,
        closing(Deployment(settings)) as deployment,
        closing(start_vitals(settings)) as vitals,
    ):
        config = uvicorn.Config(
            build_app(Site(deployment, vitals), token),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # a sign-in link holds the token
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again after a clean stop, which would read as a crash.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        private = sys.stderr.isatty() and settings.log.format != "json"
        log.info("listening", url=invitation(settings, settings.console.port, private=private))
        tune_garbage_collector()
        server.run([listener])


def _listen(settings: Settings) -> socket.socket:
    host, port = settings.console.host, settings.console.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise TarryError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Stop what uses the port, or set "
            "another console.host or console.port."
        ) from None
