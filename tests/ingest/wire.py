"""HTTP by hand, for requests that a client library would not send."""

import http.client
import socket

from tarry_ops.local.ports import LOOPBACK


def head(headers, path="/hooks/shop", method="POST"):
    lines = [f"{method} {path} HTTP/1.1", "host: tarry", *(f"{k}: {v}" for k, v in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def connect(port, data=b""):
    connection = socket.create_connection((LOOPBACK, port), timeout=30)
    connection.sendall(data)
    return connection


def status_of(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        response.read()
        return response.status


def status_after(port, data):
    with connect(port, data) as connection:
        return status_of(connection)
