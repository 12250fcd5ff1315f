"""The two outside services: a shop that sends orders, and a carrier that sells labels."""

import asyncio
import json
import math
import secrets
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector, web

from tarry.senders.signing import Signer

# In seconds, before scaling.
WINDOW = 10.0
RETRY_WAITS = (1.0, 2.0)
BETWEEN_ORDERS = 0.25
FAST, SLOW = 0.4, 11.0


@dataclass
class Books:
    """What the carrier has seen of one run."""

    orders: int = 0
    labels: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    pickups: set[str] = field(default_factory=set)
    printing: int = 0
    lookups: int = 0
    last_call_at: float = 0.0
    half_asked_for: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def sold(self) -> int:
        return sum(map(len, self.labels.values()))


class Carrier:
    """Ignores Idempotency-Key, and finishes a label even if the caller has gone."""

    def __init__(self, scale: float) -> None:
        self.books = Books()
        self.app = web.Application()
        self.app.router.add_get("/services/{country}", self._choose_service)
        self.app.router.add_post("/labels", self._sell_label)
        self.app.router.add_get("/labels", self._find_labels)
        self.app.router.add_put("/pickups/{order}", self._book_pickup)
        self._scale = scale

    async def _choose_service(self, request: web.Request) -> web.Response:
        return web.json_response(
            {"service": "road" if request.match_info["country"] == "DE" else "air"}
        )

    async def _sell_label(self, request: web.Request) -> web.Response:
        books, parcel = self.books, await request.json()
        books.printing += 1
        number = books.sold + books.printing
        if number > books.orders // 2:
            books.half_asked_for.set()
        await asyncio.sleep((FAST if number <= books.orders // 4 else SLOW) * self._scale)
        label = {"id": f"lbl_{secrets.token_hex(6)}", **parcel}
        books.labels[parcel["order"]].append(label)
        books.printing -= 1
        return web.json_response(label, status=201)

    async def _find_labels(self, request: web.Request) -> web.Response:
        self.books.lookups += 1
        return web.json_response(self.books.labels.get(request.query["order"], []))

    async def _book_pickup(self, request: web.Request) -> web.Response:
        self.books.pickups.add(request.match_info["order"])
        self.books.last_call_at = time.monotonic()
        return web.json_response({})


class Shop:
    """Delivers each order until it gets a 2xx inside its window, three times at most."""

    def __init__(self, signer: Signer, scale: float) -> None:
        # How long it waited for each reply. Infinite where it gave up.
        self.waits: list[float] = []
        self.last_order_at = 0.0
        self._signer = signer
        self._scale = scale

    async def send(self, url: str, orders: range) -> None:
        # aiohttp rounds a timeout above the threshold up to whole seconds.
        window = ClientTimeout(WINDOW * self._scale, ceil_threshold=math.inf)
        session = ClientSession(connector=TCPConnector(limit=0), timeout=window)
        async with session, asyncio.TaskGroup() as deliveries:
            for order in orders:
                self.last_order_at = time.monotonic()
                deliveries.create_task(self._deliver(session, url, order))
                await asyncio.sleep(BETWEEN_ORDERS * self._scale)

    async def _deliver(self, session: ClientSession, url: str, order: int) -> None:
        data = {
            "order_id": str(order),
            "country": "DE" if order % 3 else "CA",
            "grams": 2000 if order % 4 else 1250,
        }
        body = json.dumps({"type": "order.paid", "data": data}).encode()
        for wait in (0.0, *RETRY_WAITS):
            await asyncio.sleep(wait * self._scale)
            headers = self._signer.request(body, id=f"evt_{order}").headers
            began = time.monotonic()
            with suppress(TimeoutError, ClientError):
                async with session.post(url, data=body, headers=headers, raise_for_status=True):
                    self.waits.append(time.monotonic() - began)
                    return
            self.waits.append(math.inf)
