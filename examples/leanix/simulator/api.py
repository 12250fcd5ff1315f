"""The token and GraphQL endpoints, as a function and as a server on this machine."""

import json
import secrets
import threading
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .workspace import Json, Workspace

TECHNICAL_USER = "technical-user"
_LIFETIME = 3599
_CALLS_A_MINUTE = 1800


class Api:
    def __init__(self, workspace: Workspace, api_token: str) -> None:
        self.workspace = workspace
        self.api_token = api_token
        # When each access token expires.
        self.tokens: dict[str, float] = {}
        self.call_times: list[float] = []

    def answer(self, path: str, headers: Mapping[str, str], body: bytes) -> tuple[int, Json]:
        now, offered = self.workspace.clock(), headers.get("authorization", "")
        if path == "/services/mtm/v1/oauth2/token":
            if offered != f"Basic {b64encode(f'apitoken:{self.api_token}'.encode()).decode()}":
                return 401, {}
            return (
                (200, self._grant(now)) if body == b"grant_type=client_credentials" else (400, {})
            )
        if path != "/services/pathfinder/v1/graphql":
            return 404, {}
        if self.tokens.get(offered.removeprefix("Bearer "), 0) <= now:
            return 401, {}
        if sum(time > now - 60 for time in self.call_times) >= _CALLS_A_MINUTE:
            return 429, {"message": "USER_INTERVAL_REQUEST_LIMIT_EXCEEDED"}
        self.call_times.append(now)
        return 200, self.workspace.execute(TECHNICAL_USER, **json.loads(body))

    def _grant(self, now: float) -> Json:
        claims = urlsafe_b64encode(json.dumps({"principal": {"id": TECHNICAL_USER}}).encode())
        token = f"e30.{claims.decode().rstrip('=')}.{secrets.token_urlsafe()}"
        self.tokens[token] = now + _LIFETIME
        return {"access_token": token, "token_type": "bearer", "expires_in": _LIFETIME}


@contextmanager
def serving(api: Api) -> Iterator[str]:
    """Gives its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = self.rfile.read(int(headers["content-length"]))
            status, reply = api.answer(self.path, headers, body)
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
