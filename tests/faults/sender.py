"""A webhook sender that retries until it gets a 200, and delivers some events again later.

It sends an entity's next event only once the last is acknowledged. So the order that Tarry must
keep is known without asking Kafka. It runs until SIGTERM, then finishes what it has begun.
"""

import asyncio
import itertools
import signal
import sys
import time
from collections import deque
from pathlib import Path
from random import Random

import uvloop

from tarry_ops.local.ports import LOOPBACK
from tests.faults import workload
from tests.support.project import signed_headers

_WINDOW = 10.0
_TICK = 0.5
_REDELIVERED = 0.05
_CONNECTIONS = 200
_LENGTHS = (1, 2, 3, 5, 8)
_HOT_LENGTH = 100
_CATCH_UP = 30.0


class Sender:
    def __init__(self, seed, rate, ports, history):
        self._random = Random(seed)
        self._rate = rate
        self._ports = ports
        self._history = history
        self._entities = itertools.count()
        # Each delivery is (event ID, how many of its entity follow, body if it is a redelivery).
        self._queue = asyncio.Queue()
        self._following = deque()
        self._stopping = False

    async def run(self):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._stop)
        async with asyncio.TaskGroup() as tasks:
            count = min(_CONNECTIONS, max(8, int(self._rate / 4)))
            lines = [tasks.create_task(self._deliver_all(n)) for n in range(count)]
            await self._pace()
            await self._queue.join()
            for line in lines:
                line.cancel()

    def _stop(self):
        self._stopping = True

    async def _pace(self):
        """In bursts, which cost the pipeline less than a trickle. An outage is made up for."""
        owed, last = 0.0, time.monotonic()
        while not self._stopping:
            await asyncio.sleep(_TICK)
            now = time.monotonic()
            owed, last = min(owed + (now - last) * self._rate, _CATCH_UP * self._rate), now
            count = int(min(owed, 2 * self._rate - self._queue.qsize()))
            for _ in range(count):
                following = self._following
                self._queue.put_nowait(following.popleft() if following else self._new_entity())
                owed -= 1
            self._history.flush()

    def _new_entity(self):
        random = self._random
        [kind] = random.choices(list(workload.SHARES), list(workload.SHARES.values()))
        hot = kind in ("live", "grace") and random.random() < 0.002
        length = _HOT_LENGTH if hot else random.choice(_LENGTHS)
        return f"{kind}-{next(self._entities)}-0", length - 1, None

    async def _deliver_all(self, number):
        ports = itertools.islice(itertools.cycle(self._ports), number % len(self._ports), None)
        connection = None
        while True:
            event_id, left, earlier = await self._queue.get()
            sent_at = time.time()
            body = earlier or _body(event_id, sent_at)
            while True:
                try:
                    async with asyncio.timeout(_WINDOW):
                        connection = connection or await asyncio.open_connection(
                            LOOPBACK, next(ports)
                        )
                        status = await _post(*connection, event_id, body)
                except (OSError, asyncio.IncompleteReadError):
                    status = 0
                if status == 200:
                    break
                if connection:
                    self._history.write(f"{event_id} {status} {sent_at:.4f} {time.time():.4f}\n")
                    connection[1].close()
                connection = None
                await asyncio.sleep(0.5)
            self._history.write(f"{event_id} 200 {sent_at:.4f} {time.time():.4f}\n")
            if not earlier:
                self._follow_up(event_id, left, body)
            self._queue.task_done()

    def _follow_up(self, event_id, left, body):
        random, later = self._random, asyncio.get_running_loop().call_later
        if random.random() < _REDELIVERED:
            later(random.uniform(0, 15), self._following.append, (event_id, 0, body))
        if left:
            successor = f"{workload.entity_of(event_id)}-{workload.position_of(event_id) + 1}"
            pause = random.choice((0, 0, 2, 4)) if event_id.startswith("quiet") else 0
            later(pause, self._following.append, (successor, left - 1, None))


def _body(event_id, created_at):
    kind, entity = workload.type_of(event_id), workload.entity_of(event_id)
    fields = f'"type":"{kind}","timestamp":{created_at:.4f},"data":{{"order_id":"{entity}"}}'
    return f"{{{fields}}}".encode()


async def _post(reader, writer, event_id, body):
    headers = "".join(f"{k}: {v}\r\n" for k, v in signed_headers(event_id, body).items())
    head = f"POST /hooks/shop HTTP/1.1\r\nhost: tarry\r\ncontent-length: {len(body)}\r\n"
    writer.write(f"{head}{headers}\r\n".encode() + body)
    reply = await reader.readuntil(b"\r\n\r\n")
    length = reply.lower().partition(b"content-length:")[2].partition(b"\r")[0]
    await reader.readexactly(int(length or 0))
    return int(reply[9:12])


if __name__ == "__main__":
    seed, rate, *ports = map(int, sys.argv[1:])
    with Path("sent.txt").open("a") as sent:
        uvloop.run(Sender(seed, rate, ports, sent).run())
