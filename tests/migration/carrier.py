"""An API on loopback that remembers what it was sent."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tarry_ops.local.ports import LOOPBACK


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        if "Transfer-Encoding" in self.headers:
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls.append((self.command, self.path, body))
        reply = {"id": f"lbl_{len(self.server.calls):04}x", "access_token": "reply-SECRET"}
        content = json.dumps(reply).encode()
        self.send_response(409 if "taken" in self.path else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Connection", "close")
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            self.send_header("Content-Encoding", "gzip")
            content = gzip.compress(content)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in (content[:7], content[7:], b""):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving():
    with _Server((LOOPBACK, 0), _Handler) as server:
        server.calls = []
        server.host = f"{LOOPBACK}:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
