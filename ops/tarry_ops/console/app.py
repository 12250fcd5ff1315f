"""The console's routes, and its pages for errors."""

from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tarry.errors import TarryError
from tarry.kafka.cluster import KafkaUnavailable
from tarry_ops.console import actions, overview, pages
from tarry_ops.console.access import Access
from tarry_ops.console.rendering import problem, render
from tarry_ops.console.site import Site
from tarry_processors.store.database import StoreUnavailable


def build_app(site: Site, token: str) -> Starlette:
    access = Access(token, site.settings.console.allowed_hosts)
    app = Starlette(
        routes=[
            Route("/", overview.overview),
            Route("/automation", overview.automation),
            Route("/automation", actions.pause_or_resume, methods=["POST"]),
            Route("/events", pages.events),
            Route("/search", pages.search),
            Route("/event", pages.event),
            Route("/payload", pages.payload),
            Route("/entity", pages.entity),
            Route("/dlq", pages.dlq),
            Route("/letters", pages.letters),
            Route("/rejections", pages.rejections),
            Route("/changes", pages.changes),
            *(Route(f"/{name}", preview) for name, preview in actions.PREVIEWS.items()),
            *(Route(f"/{name}", actions.confirm, methods=["POST"]) for name in actions.PREVIEWS),
            Route("/sign-out", access.sign_out, methods=["POST"]),
            Route("/healthz", _probe),
            Route("/readyz", _probe),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=access.guard)],
        exception_handlers={
            StoreUnavailable: _outage,
            KafkaUnavailable: _outage,
            TarryError: _refusal,
            HTTPException: _no_such_page,
        },
        max_body_size=64 * 1024,
    )
    app.state.site = site
    return app


async def _probe(request: Request) -> Response:
    """An outage fails neither probe: that is when the console is needed."""
    alive = Site.of(request).vitals.alive()
    return PlainTextResponse("ok" if alive else "stuck", 200 if alive else 503)


def _outage(request: Request, error: Exception) -> Response:
    store, reads = isinstance(error, StoreUnavailable), request.method == "GET"
    return render(request, "outage", status=503, store=store, reads=reads, error=str(error))


def _refusal(request: Request, error: Exception) -> Response:
    return problem(request, 400, "That did not work", str(error))


def _no_such_page(request: Request, error: Any) -> Response:
    return problem(request, error.status_code, error.detail, "Check the address.")
