"""The application on the public port."""

from collections.abc import Callable

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from tarry_ingest.hooks import PREFIX, Hooks


def create_app(hooks: Hooks, ready: Callable[[], bool]) -> ASGIApp:
    async def healthz(_request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(_request: Request) -> Response:
        return PlainTextResponse("ready\n") if ready() else PlainTextResponse("not ready\n", 503)

    routed = Starlette(routes=[Route("/healthz", healthz), Route("/readyz", readyz)])

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # Webhooks go around Starlette's middleware and router, which cost as much as they do.
        await (hooks if scope["path"].startswith(PREFIX) else routed)(scope, receive, send)

    return app
