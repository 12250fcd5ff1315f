"""The guide's own examples, and the example that it describes."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from tests.migration.commands import run
from tests.migration.deliveries import deliver, wsgi
from tests.support.project import shop_event
from tests.worker.looking import rows, wait_for_status

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/migration.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_guide_moves_a_handler_without_a_second_label(make_project, carrier, monkeypatch):
    wrapping, automation = blocks("python")
    report, load, shadow_old, shadow_live = blocks("sh")
    project = make_project(automation, store="sqlite")
    project.env["CARRIER_URL"] = carrier.url

    def shell(script):
        return "".join(run(project, *shlex.split(line)[1:]).stdout for line in script.splitlines())

    def old_handler(body):
        order = json.loads(body)["data"]
        parcel = {"order": order["order_id"], "kg": order["grams"] / 1000}
        label = requests.post(f"{carrier.url}/labels", json=parcel).json()
        requests.put(f"{carrier.url}/pickups/{order['order_id']}", json={"label": label["id"]})

    monkeypatch.chdir(project.directory)
    names = {"application": wsgi(old_handler)}
    exec(wrapping, names)
    first, late, new = (shop_event(entity=str(order), grams=1250) for order in (1, 2, 3))
    deliver(names["application"], first, "/webhooks/shop")
    assert re.search(r"POST \S+/labels +yes +1 ", shell(report))
    shell(load)
    assert "0 of 1 event differed" in shell(shadow_old)

    # The cut-over: the sender resends an event that the old handler finished too late.
    deliver(names["application"], late, "/webhooks/shop")
    project.publish(late, new)
    shell(load.splitlines()[1])
    project.start("worker")
    wait_for_status(project, "create_label", [new], "processed")
    assert "0 of 1 event differed" in shell(shadow_live)

    project.write("elsewhere.jsonl", blocks("json")[0])
    run(project, "import", "elsewhere.jsonl", "--yes")
    found = rows(project, "create_label")
    assert (found["evt_1"].entity, found["evt_2"].type) == ("1042", "order.refunded")
    labels = [json.loads(body)["order"] for _, path, body in carrier.calls if path == "/labels"]
    assert labels == ["1", "2", "3"]


@pytest.mark.timeout(600)
def test_the_example_ships_each_order_once_and_its_shadow_run_finds_the_regression():
    command = [sys.executable, ROOT / "examples/shipping/show.py", "--orders=24", "--scale=0.1"]
    shown = subprocess.check_output(command, text=True)

    def figures(name):
        return [int(n) for n in re.search(rf"{name} +(\d+) +(\d+) +(\d+)", shown).groups()]

    assert figures("orders with a label") == [24, 24, 24]
    synchronous, *tarry = figures("duplicate labels")
    assert (synchronous >= 18, tarry) == (True, [0, 0])
    assert re.findall(r"(\d+) of 24 events differed", shown) == ["0", "6"]
    assert "was 1.25, now 1" in shown
    assert "24 orders resent, 0 labels bought" in shown
    undisturbed, killed = re.findall(r"(\d+) lookups", shown)
    assert (undisturbed, int(killed) > 0) == ("0", True)
