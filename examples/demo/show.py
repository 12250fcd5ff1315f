"""Runs this project under `tarry dev`, sends it four webhooks, and tells what the worker did."""

import base64
import json
import os
import queue
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from tarry.config import Settings, load_settings
from tarry.errors import TarryError
from tarry_ops.cli.output import console, print_error
from tarry_ops.local.artifacts import kafka_jars
from tarry_ops.local.child import Child
from tarry_ops.local.ports import free_port
from tarry_ops.send import compose, ingest_url, post

PATIENCE = 120

# A heading, the event to send, and the log messages that end the scene.
SCENES = [
    (
        "One automation runs at once; another waits three seconds",
        {"id": "evt_1", "type": "order.paid", "entity": "1042"},
        ["label created", "customer thanked"],
    ),
    (
        "The sender delivers the same event again",
        {"id": "evt_1", "type": "order.paid", "entity": "1042"},
        ["duplicate dropped", "duplicate dropped"],
    ),
    (
        "A call fails, and its retry succeeds",
        {"id": "evt_2", "type": "order.shipped", "entity": "1042"},
        ["CRM updated"],
    ),
    (
        "A refund without an amount can never succeed",
        {"id": "evt_3", "type": "order.refunded", "entity": "1043"},
        ["event sent to the DLQ"],
    ),
]


class DevLog:
    """The merged log of `tarry dev`, whose lines are `service | text`."""

    def __init__(self, dev: Child) -> None:
        self._seen: list[str] = []
        self._lines: queue.Queue[str] = queue.Queue()
        threading.Thread(target=self._read, args=[dev], daemon=True).start()

    def next_text(self) -> str:
        try:
            self._seen.append(self._lines.get(timeout=PATIENCE))
        except queue.Empty:
            self._seen.append("")
        if not self._seen[-1]:
            raise TarryError(f"`tarry dev` ended or fell silent. Its log:\n{''.join(self._seen)}")
        return self._seen[-1].partition(" | ")[2]

    def next_about(self, event_id: str) -> dict[str, Any]:
        while True:
            text = self.next_text()
            if text.startswith("{") and (entry := json.loads(text)).get("event_id") == event_id:
                return dict(entry)

    def _read(self, dev: Child) -> None:
        for line in dev.process.stdout or []:
            self._lines.put(line.decode())
        self._lines.put("")


def play(settings: Settings, log: DevLog, labels: dict[str, Any], ending: list[str]) -> None:
    sent_at = time.monotonic()

    def tell(who: str, what: str) -> None:
        console.print(f"  {time.monotonic() - sent_at:5.2f} s  {who:<15} {what}", soft_wrap=True)

    request, _ = compose(settings, "shop", **labels)
    answer = post(request, f"{ingest_url(settings)}/hooks/shop", window=10)
    tell("ingest", f"{answer.status} for {labels['type']} {labels['id']}")
    while ending:
        entry = log.next_about(labels["id"])
        cause = f": {entry['error']}" if "error" in entry else ""
        tell(entry["automation"], entry["event"] + cause)
        if entry["event"] in ending:
            ending.remove(entry["event"])


def main(directory: Path) -> None:
    for name in ("tarry.toml", "automations.py"):
        shutil.copy(Path(__file__).with_name(name), directory)
    # Settings meant for a real deployment must not point the demo at it.
    for name in [name for name in os.environ if name.startswith("TARRY_")]:
        del os.environ[name]
    os.environ["SHOP_SECRET"] = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    kafka_jars()  # here, where the download can show its progress

    console.print("Starting Apache Kafka and Tarry")
    dev = Child(
        [sys.executable, "-m", "tarry_ops.cli", "dev", "--port", str(free_port())],
        cwd=directory,
        env=os.environ | {"TARRY_LOG__FORMAT": "json", "NO_COLOR": "1", "FORCE_COLOR": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        log = DevLog(dev)
        while not log.next_text().startswith("Ready"):
            pass
        settings = load_settings(directory / "tarry.toml")
        for heading, labels, ending in SCENES:
            console.print(f"\n{heading}", style="bold")
            play(settings, log, labels, list(ending))
    finally:
        dev.stop()
    console.print("\nThe code is in examples/demo. To write your own, see docs/quickstart.md.")


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory(prefix="tarry-demo-") as scratch:
            main(Path(scratch))
    except TarryError as error:
        print_error(error)
        sys.exit(1)
