"""From a signed request to a handler, through every service."""

import hashlib
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.project import SECRET, shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import rows, wait_for_status

REAL_GITHUB_PAYLOADS = Path(__file__).parents[3] / "shared" / "data" / "github"

AUTOMATIONS = """
import hashlib
from ledger import record
from tarry import automation

@automation(source="shop", types="order.paid")
async def ship(event):
    record(event, by="ship")

@automation(source="shop", types="order.paid")
def bill(event):
    record(event, by="bill")

@automation(source="shop", types="cart.left", grace="8s")
async def remind(event):
    record(event, by="remind", created=event.created_at.timestamp())

@automation(source="code")
async def build(event):
    record(event, digest=hashlib.sha256(event.body).hexdigest(), keys=sorted(event.data))
"""
GITHUB = """
[sources.code]
provider = "github"
secret_file = "shop.secret"
"""


@pytest.fixture(scope="module")
def running(make_module_project):
    project = make_module_project(AUTOMATIONS, GITHUB)
    project.by_name = dict(zip(("ingest", "delay", "worker"), project.up(), strict=True))
    return project


def test_fifty_simultaneous_copies_all_get_2xx_and_each_group_handles_the_event_once(running):
    event = shop_event()
    with ThreadPoolExecutor(50) as senders:
        replies = list(senders.map(running.post, [event] * 50))

    assert {reply.status for reply in replies} == {200}
    for name in ("ship", "bill"):
        wait_for_status(running, name, [event], "processed")
        wait_until(lambda name=name: rows(running, name)[event.id].duplicates == 49)
    assert sorted(run["by"] for run in running.ledger(id=event.id)) == ["bill", "ship"]


def test_github_payloads_reach_a_handler_byte_for_byte(running):
    payloads = {path.stem: path.read_bytes() for path in REAL_GITHUB_PAYLOADS.glob("*.json")}
    payloads["ping.own"] = '{\r\n  "zen" :"Größe 🚚\\u0000",\t"hook_id": 1.50 }\n\n'.encode()
    for name, body in payloads.items():
        headers = {
            "content-type": "application/json",
            "x-github-delivery": name,
            "x-github-event": name.partition(".")[0],
            "x-hub-signature-256": f"sha256={hmac.digest(SECRET.encode(), body, 'sha256').hex()}",
        }
        assert running.post_raw(body, headers, "code").status == 200

    for name, body in payloads.items():
        [run] = running.wait_for_ledger(id=name)
        assert run["digest"] == hashlib.sha256(body).hexdigest()
        assert run["keys"] == sorted(json.loads(body))


def test_a_grace_period_is_never_early_and_survives_kill_9_of_each_service(running):
    events = []
    # The worker first, while nothing is due: a kill in mid-attempt may rerun a handler.
    for service in reversed(running.by_name.values()):
        events.append(event := shop_event(type="cart.left"))
        assert running.post(event).status == 200
        wait_until(lambda event=event: event.id in rows(running, "remind"))
        service.kill()
        service.start()

    wait_for_status(running, "remind", events, "processed", timeout=60)
    for event in events:
        [run] = running.ledger(id=event.id)
        assert run["at"] >= run["created"] + 8


def test_ingest_acknowledges_while_the_store_and_the_workers_are_down(running):
    for service in running.by_name.values():
        assert service.stop() == 0
    nowhere = {"TARRY_STORE__URL": "postgresql://nobody@127.0.0.1:1/none"}
    running.start("ingest", env=nowhere)
    event = shop_event(created_at=time.time())

    assert running.post(event).status == 200
    assert running.ledger(id=event.id) == []
    running.by_name["worker"].start()
    running.wait_for_ledger(2, id=event.id)
