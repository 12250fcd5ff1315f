"""Sends the same orders to a synchronous handler and to Tarry, and walks the move between them."""

import argparse
import asyncio
import base64
import math
import os
import secrets
import sys
import tempfile
import textwrap
from collections.abc import Callable
from contextlib import AsyncExitStack, chdir
from pathlib import Path

import old_handler
from aiohttp import web
from outside import FAST, SLOW, WINDOW, Books, Carrier, Shop
from rich.table import Column, Table
from servers import PATIENCE, OldServer, Service, tarry, until

from tarry.config import load_settings
from tarry.errors import TarryError
from tarry.recorder import Recorder
from tarry.senders.signing import Signer
from tarry_ops.cli.output import console, print_error
from tarry_ops.local.kafka import LocalKafka
from tarry_ops.local.ports import LOOPBACK, free_port

HERE = Path(__file__).resolve().parent
RIGHT, WRONG = 'order["grams"] / 1000', 'order["grams"] // 1000'


class Show:
    def __init__(self, count: int, scale: float) -> None:
        self.carrier = Carrier(scale)
        self.results: dict[str, dict[str, str]] = {}
        self._count = count
        self._scale = scale

    async def synchronous(self) -> None:
        heading("A synchronous handler gets the orders, with the recorder around it")
        recorder = Recorder("recording.jsonl", source="shop", path="/webhooks/shop", bodies=True)
        server = OldServer(recorder.wsgi(old_handler.app))
        shop, books = self._begin()
        await shop.send(f"http://{LOOPBACK}:{server.server_port}/webhooks/shop", self._orders(1))
        await asyncio.to_thread(server.drain)
        self._measure("synchronous", shop, books)
        await command("recording recording.jsonl")

    async def rehearse(self) -> None:
        heading("Its history goes into Tarry, and the new automation runs on it in shadow")
        await tarry("setup")
        await command("import recording.jsonl --yes")
        await command("shadow create_label --against recording.jsonl")

        heading(f"A planted regression: {WRONG}")
        code = Path("automations.py")
        code.write_text(code.read_text().replace(RIGHT, WRONG))
        await command("shadow create_label --against recording.jsonl", status=1)
        code.write_text(code.read_text().replace(WRONG, RIGHT))

    async def cut_over(self, url: str, worker: Service) -> None:
        heading("The shop moves to Tarry, and first resends the old orders")
        shop, books = self._begin()
        await shop.send(url, self._orders(1))
        await until(lambda: worker.logged("duplicate dropped") >= self._count, "the duplicates")
        console.print(f"  {self._count} orders resent, {books.sold} labels bought")

    async def through_tarry(self, url: str, run: int, victim: Service | None = None) -> None:
        heading(f"Tarry gets the same orders under new IDs{', and a kill -9' if victim else ''}")
        shop, books = self._begin()
        sending = asyncio.create_task(shop.send(url, self._orders(run)))
        if victim:
            await asyncio.wait_for(books.half_asked_for.wait(), PATIENCE)
            console.print(f"  Killed the worker in the middle of {books.printing} calls")
            victim.kill()
            victim.start()
        await sending
        await until(lambda: len(books.pickups) == self._count and not books.printing, "the labels")
        console.print(f"  {books.sold} labels bought, {books.lookups} lookups by `recover`")
        self._measure("Tarry, killed" if victim else "Tarry", shop, books)

    def _orders(self, run: int) -> range:
        return range(run * 10_000, run * 10_000 + self._count)

    def _begin(self) -> tuple[Shop, Books]:
        self.carrier.books = Books(self._count)
        return Shop(Signer(load_settings(), "shop"), self._scale), self.carrier.books

    def _measure(self, name: str, shop: Shop, books: Books) -> None:
        p99 = sorted(shop.waits)[math.ceil(0.99 * len(shop.waits)) - 1]
        timed_out = f"over {WINDOW * self._scale:g} s"
        self.results[name] = {
            "deliveries": str(len(shop.waits)),
            "orders with a label": str(len(books.labels)),
            "duplicate labels": str(books.sold - len(books.labels)),
            "ack p99": timed_out if math.isinf(p99) else f"{p99 * 1000:.0f} ms",
            "drained after the last order": f"{books.last_call_at - shop.last_order_at:.1f} s",
        }


def heading(text: str) -> None:
    console.print(f"\n{text}", style="bold", soft_wrap=True)


async def command(text: str, status: int = 0) -> None:
    print(textwrap.indent(f"$ tarry {text}\n{await tarry(text, status)}", "  "), end="", flush=True)


def prepare(scale: float, bootstrap: str, carrier_port: int) -> None:
    """Make the current directory a project."""
    Path("automations.py").write_text((HERE / "automations.py").read_text())
    Path("tarry.toml").write_text((HERE / "tarry.toml").read_text())
    # Settings meant for a real deployment must not point the example at it.
    for name in [name for name in os.environ if name.startswith("TARRY_")]:
        del os.environ[name]
    os.environ.update(
        SHOP_SECRET=f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}",
        CARRIER_URL=f"http://{LOOPBACK}:{carrier_port}",
        TARRY_KAFKA__BOOTSTRAP=bootstrap,
        TARRY_STORE__URL="sqlite:///store.db",
        TARRY_SOURCES__SHOP__WINDOW=f"{WINDOW * scale:.3f}s",
    )


async def main(count: int, scale: float) -> None:
    show, port = Show(count, scale), free_port()
    console.print(
        f"{count} orders. The shop waits {WINDOW * scale:g} s for a reply, and tries three times.\n"
        f"After {count // 4} labels, the carrier slows from {FAST * scale * 1000:g} ms to "
        f"{SLOW * scale:g} s.\nStarting Apache Kafka"
    )
    async with AsyncExitStack() as stack:
        prepare(scale, stack.enter_context(LocalKafka(Path("kafka"))).bootstrap, port)
        carrier = web.AppRunner(show.carrier.app)
        await carrier.setup()
        stack.push_async_callback(carrier.cleanup)
        await web.TCPSite(carrier, LOOPBACK, port).start()

        await show.synchronous()
        await show.rehearse()

        services = [Service(name, dict(os.environ)) for name in ("ingest", "delay", "worker")]
        for service in services:
            stack.callback(service.kill)
        await until(lambda: all(service.is_ready() for service in services), "Tarry to start")
        ingest, _, worker = services
        url = f"http://{LOOPBACK}:{ingest.port}/hooks/shop"
        await show.cut_over(url, worker)
        await show.through_tarry(url, 2)
        await show.through_tarry(url, 3, victim=worker)

    table = Table("", *(Column(name, justify="right") for name in show.results), box=None)
    for figure in show.results["Tarry"]:
        table.add_row(figure, *(result[figure] for result in show.results.values()))
    console.print("", table, "\nThe code is in examples/shipping, the guide in docs/migration.md.")


def between(low: float, high: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"choose a number from {low} to {high}")
        return value

    return number


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=between(8, 200, int), default=60)
    parser.add_argument("--scale", type=between(0.05, 1, float), default=0.2, help="1 is real time")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="tarry-shipping-") as scratch, chdir(scratch):
            asyncio.run(main(options.orders, options.scale))
    except TarryError as error:
        print_error(error)
        sys.exit(1)
