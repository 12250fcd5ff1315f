"""Decides who gets in. Every request passes through `Access.guard`."""

import hmac
import ipaddress
import secrets
import time
from collections.abc import Iterable
from urllib.parse import quote, urlencode

from starlette.datastructures import QueryParams
from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from tarry_ops.console.rendering import problem, render

SESSION_SECONDS = 12 * 3600
_PROBES = ("/healthz", "/readyz")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
}


class Access:
    """Sessions are signed with the token: they outlive a restart, and end when it changes."""

    def __init__(self, token: str, allowed_hosts: Iterable[str]) -> None:
        self._token = token
        self._hosts = {"localhost", *map(_host_name, allowed_hosts)}

    async def guard(self, request: Request, proceed: RequestResponseEndpoint) -> Response:
        static = request.scope["path"].startswith("/static/")
        public = static or request.scope["path"] in _PROBES
        response = (None if public else await self._intercept(request)) or await proceed(request)
        response.headers.update(_HEADERS)
        response.headers["cache-control"] = "no-cache" if static else "no-store"
        return response

    async def sign_out(self, request: Request) -> Response:
        response = RedirectResponse("/", 303)
        response.delete_cookie(_cookie_name(request))
        return response

    async def _intercept(self, request: Request) -> Response | None:
        """The reply to a request that may not go on to its page."""
        if not self._is_own_host(request.headers.get("host", "")):
            remedy = "If this name is yours, add it to console.allowed_hosts."
            return problem(request, 421, "The console does not answer to this name", remedy)
        reads = request.method in ("GET", "HEAD")
        # SameSite is not enough: it takes every port of a host for one site.
        if not reads and request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            return _forged(request)
        form = request.query_params if reads else QueryParams(await request.body())
        if "token" in form:
            return self._sign_in(request, form["token"].strip())
        session = request.cookies.get(_cookie_name(request), "")
        if not self._is_current(session):
            return render(request, "sign_in", status=401, wrong=False, back=_back(request))
        request.state.form, request.state.csrf = form, self._signature("form", session)
        if not reads and not _same(form.get("csrf", ""), request.state.csrf):
            return _forged(request)
        return None

    def _sign_in(self, request: Request, offered: str) -> Response:
        if not _same(offered, self._token):
            return render(request, "sign_in", status=401, wrong=True, back=_back(request))
        claim = f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(8)}"
        response = RedirectResponse(_back(request), 303)
        response.set_cookie(
            _cookie_name(request),
            f"{claim}.{self._signature('session', claim)}",
            max_age=SESSION_SECONDS,
            httponly=True,
            # With "strict", a link from an alert would ask for the token again.
            samesite="lax",
            secure=request.headers.get("x-forwarded-proto", "").startswith("https"),
        )
        return response

    def _is_current(self, session: str) -> bool:
        claim, _, signature = session.rpartition(".")
        signed = _same(signature, self._signature("session", claim))
        return signed and int(claim.partition(".")[0]) > time.time()

    def _is_own_host(self, host: str) -> bool:
        """DNS rebinding needs a name, so any address will do."""
        name = _host_name(host)
        try:
            ipaddress.ip_address(name.strip("[]"))
        except ValueError:
            return name in self._hosts
        return True

    def _signature(self, purpose: str, text: str) -> str:
        return hmac.new(self._token.encode(), f"{purpose} {text}".encode(), "sha256").hexdigest()


def _same(offered: str, expected: str) -> bool:
    return hmac.compare_digest(offered.encode(), expected.encode())


def _host_name(host: str) -> str:
    name, _, port = host.lower().rpartition(":")
    return name if name and port.isdecimal() else host.lower()


def _cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two consoles must not sign each other out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"tarry_{port}" if port.isdecimal() else "tarry"


def _back(request: Request) -> str:
    """This page without the token. One slash, because two would name another host."""
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    path = "" if request.scope["path"] == "/sign-out" else request.scope["path"]
    return f"/{quote(path.lstrip('/'))}?{query}".rstrip("?")


def _forged(request: Request) -> Response:
    remedy = "It did not come from a current page of this console. Reload the page and try again."
    return problem(request, 403, "Nothing was changed", remedy)
