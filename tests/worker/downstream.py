"""An outside API on loopback, which a test scripts path by path."""

import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG_UP = 0


class Call(NamedTuple):
    method: str
    key: str | None
    body: bytes
    at: float


class Downstream(ThreadingHTTPServer):
    """`script[path]` lists the statuses of its next replies. After those it gives `status`."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = defaultdict(list)
        self.script = defaultdict(list)
        self.status = 200

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        api = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        calls, script = api.calls[self.path], api.script[self.path]
        calls.append(Call(self.command, self.headers["idempotency-key"], body, time.time()))
        status = script.pop(0) if script else api.status
        if status != HANG_UP:
            self.send_response(status)
            if status == 429:
                self.send_header("Retry-After", "2")
            self.end_headers()
            self.wfile.write(b'{"call": %d}' % len(calls))

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass
