"""The load generator: ready-made requests over kept-alive loopback connections."""

import asyncio
import math
import re
import time
from collections import deque
from dataclasses import dataclass

import uvloop

from tarry_ops.local.ports import LOOPBACK

CONNECTIONS = 64
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_SILENCE = 30.0


class LoadError(Exception):
    pass


@dataclass
class Sent:
    """For each request, when it should have left and when its 2xx came, in epoch seconds."""

    left: list[float]
    acked: list[float]

    @property
    def count(self):
        return len(self.left)

    @property
    def seconds(self):
        return max(self.acked) - self.left[0]

    @property
    def latencies(self):
        return [acked - left for left, acked in zip(self.left, self.acked, strict=True)]


def flood(port, requests, *, seconds=math.inf, connections=CONNECTIONS):
    """Each connection sends again as soon as it is answered, until requests or time run out."""
    return uvloop.run(_Load(requests, None, seconds).run(port, connections))


def pace(port, requests, schedule, *, connections=CONNECTIONS):
    """Send each request at its time.

    Latency counts from that time, even if every connection was busy then. So a stall shows in
    all the requests that it held up, and not just in those that were on the wire.
    """
    return uvloop.run(_Load(requests, schedule, math.inf).run(port, connections))


def steady(count, rate, lead=0.3):
    """A schedule that starts `lead` seconds from now."""
    start = time.time() + lead
    return [start + n / rate for n in range(count)]


class _Load:
    def __init__(self, requests, schedule, seconds):
        self._requests = requests
        self._schedule = schedule
        self._seconds = seconds
        self._left = []
        self._acked = [0.0] * len(requests)
        self._answered = 0
        # How many requests may have left by now.
        self._released = 0 if schedule else len(requests)
        self._total = len(requests)
        # In rotation, so that none is idle for long enough to be closed.
        self._idle = deque()

    async def run(self, port, connections):
        self._loop = asyncio.get_running_loop()
        self._done = self._loop.create_future()
        opened = [
            await self._loop.create_connection(lambda: _Connection(self), LOOPBACK, port)
            for _ in range(connections)
        ]
        self._idle.extend(connection for _, connection in opened)
        if self._schedule:
            self._release()
        else:
            self._send(time.time())
        if self._seconds < math.inf:
            self._loop.call_later(self._seconds, self._stop_sending)
        try:
            while not self._done.done():
                before = self._answered
                await asyncio.wait([self._done], timeout=_SILENCE)
                if self._answered == before:
                    self.fail(f"No reply for {_SILENCE:g} s.")
            self._done.result()
        finally:
            for transport, _ in opened:
                transport.abort()
        return Sent(self._left, self._acked[: self._total])

    def answered(self, connection):
        self._acked[connection.number] = now = time.time()
        self._answered += 1
        self._idle.append(connection)
        self._send(now)
        if self._answered == self._total and not self._done.done():
            self._done.set_result(None)

    def fail(self, why):
        if not self._done.done():
            self._done.set_exception(LoadError(why))

    def _send(self, now):
        while self._idle and (number := len(self._left)) < self._released:
            connection = self._idle.popleft()
            connection.number = number
            self._left.append(self._schedule[number] if self._schedule else now)
            connection.write(self._requests[number])

    def _release(self):
        now = time.time()
        while self._released < self._total and self._schedule[self._released] <= now:
            self._released += 1
        self._send(now)
        if self._released < self._total:
            # The loop's timers count in milliseconds, and a shorter one would spin.
            self._loop.call_later(max(self._schedule[self._released] - now, 0.001), self._release)

    def _stop_sending(self):
        self._released = self._total = len(self._left)


class _Connection(asyncio.Protocol):
    def __init__(self, load):
        self._load = load
        self._partial = b""
        self._known_good = None

    def connection_made(self, transport):
        self.write = transport.write

    def data_received(self, data):
        if self._partial or data != self._known_good:
            data = self._partial = self._partial + data
            head, complete, body = data.partition(b"\r\n\r\n")
            length = _LENGTH.search(head)
            if not complete or (length and len(body) < int(length[1])):
                return
            if not data.startswith(b"HTTP/1.1 2"):
                self._load.fail(f"A request was refused: {data[:400]!r}")
                return
            self._partial, self._known_good = b"", data
        self._load.answered(self)

    def connection_lost(self, error):
        self._load.fail(f"The server closed a connection ({error}).")
