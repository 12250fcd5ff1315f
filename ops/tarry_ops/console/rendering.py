"""Templates. Every value is escaped, and has its invisible characters spelled out."""

import time
from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from tarry.logs import printable
from tarry.units import spoken
from tarry_ops.console.queries import link, pairs_of


def render(request: Request, name: str, /, *, status: int = 200, **values: Any) -> HTMLResponse:
    page = _templates.get_template(f"{name}.html").render(
        values,
        site=request.app.state.site,
        query=request.query_params,
        # Only a signed-in request has one.
        csrf=getattr(request.state, "csrf", None),
        now=time.time(),
    )
    return HTMLResponse(page, status)


def problem(request: Request, status: int, title: str, message: str) -> HTMLResponse:
    return render(request, "problem", status=status, title=title, message=message)


def number(count: int) -> str:
    return f"{count:,}"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def duration(seconds: float) -> str:
    """Finer than `spoken` for latencies, where 1.4 s is not 1 s."""
    if 0 < seconds < 0.01:
        return f"{seconds * 1000:.2g}ms"
    return f"{round(seconds, 1):g}s" if not seconds or 1 <= seconds < 10 else spoken(seconds)


def _as_time(at: datetime | float) -> datetime:
    return at if isinstance(at, datetime) else datetime.fromtimestamp(at, UTC)


def _relative(at: datetime, past: str) -> str:
    ahead = at.timestamp() - time.time()
    return ("in {}" if ahead > 0 else past).format(spoken(max(1.0, abs(ahead))))


def _visible(value: object) -> object:
    """A right-to-left override or a zero-width space could pass one ID off as another."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(printable, value.split("\n")))
    return value


_templates = Environment(
    loader=PackageLoader("tarry_ops.console"),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(link=link, pairs_of=pairs_of)
_templates.filters.update(
    number=number, counted=counted, duration=duration, as_time=_as_time, relative=_relative
)
