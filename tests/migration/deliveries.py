"""Calls a WSGI application as a server would, with a delivery from the shop."""

import io
from contextlib import closing

from tests.support.project import signed_headers


def deliver(app, event, path="/hook", method="POST", **headers):
    """Returns the status and the body of the reply."""
    environ = {
        "REQUEST_METHOD": method,
        "PATH_INFO": path,
        "CONTENT_LENGTH": str(len(event.body)),
        "wsgi.input": io.BytesIO(event.body),
    }
    for name, value in (signed_headers(event.id, event.body) | headers).items():
        key = name.upper().replace("-", "_")
        environ[key if key == "CONTENT_TYPE" else f"HTTP_{key}"] = value
    statuses = []
    chunks = app(environ, lambda status, _headers: statuses.append(status))
    with closing(chunks if hasattr(chunks, "close") else io.BytesIO()):
        body = b"".join(chunks)
    return int(statuses[-1][:3]), body


def wsgi(handle):
    """An application that passes the body to `handle`, which may return a status."""

    def app(environ, start_response):
        status = handle(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
        start_response(f"{status or 200} Whatever", [])
        return [b"thanks"]

    return app
