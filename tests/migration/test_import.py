import json
import time
from contextlib import closing

import pytest

from tarry.kafka.cluster import KafkaUnavailable
from tarry_ops.migration.history_file import HistoryFile
from tarry_ops.migration.importing import Import
from tarry_ops.operations.deployment import Deployment
from tests.migration.commands import run, run_json
from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import records, rows, wait_for_no_lag, wait_for_status

AUTOMATIONS = """
from ledger import record
from tarry import automation

@automation(source="shop", types=["order.paid"])
async def ship(event):
    record(event, by="ship")

@automation(source="shop", grace="1h")
async def thank(event):
    record(event, by="thank")
"""
OTHER_SOURCE = '[sources.crm]\nprovider = "standard"\nsecret_file = "shop.secret"'


@pytest.fixture(scope="module")
def project(make_module_project):
    project = make_module_project(AUTOMATIONS, OTHER_SOURCE)
    run(project, "setup")
    project.start("worker")
    return project


def history(project, name, count):
    events = [shop_event(f"{name}{n}", created_at=1_700_000_000 + n) for n in range(count)]
    lines = ({"source": "shop", "id": e.id, "body": e.body.decode()} for e in events)
    project.write(f"{name}.jsonl", "\n".join(map(json.dumps, lines)))
    return events


def in_log(project, name):
    found = records(project, project.topics.events)
    return [record for record in found if record.key().startswith(f"shop/{name}".encode())]


def ran(project, name):
    for automation in ("ship", "thank"):
        wait_for_no_lag(project, automation, timeout=90)
    return [(e["id"], e["by"]) for e in project.ledger() if e["id"].startswith(name)]


def test_history_that_is_imported_beside_a_worker_never_runs(project):
    events = history(project, "old", 2500)
    assert run_json(project, "import", "old.jsonl", "--yes")["outcome"]["written"] == 2500
    offsets = {record.key().decode(): record.offset() for record in in_log(project, "old")}
    assert len(offsets) == 2500
    for automation in ("ship", "thank"):
        found = [rows(project, automation)[event.id] for event in events[::500]]
        assert {(row.status, row.version, row.duplicates) for row in found} == {
            ("processed", "import", 0)
        }
        assert all(row.log_offset == offsets[row.key] for row in found)

    again = run_json(project, "import", "old.jsonl", "--yes", "--run")
    assert again["outcome"] == {"written": 0, "known": 2500}
    project.publish(events[0])
    wait_until(lambda: rows(project, "ship")["old0"].duplicates == 1)
    assert ran(project, "old") == []

    replay = ("replay", "ship", "--from", "earliest", "--id", "old7", "--yes")
    assert run_json(project, *replay)["preview"]["count"] == 0
    run(project, *replay, "--force", "--code-version", "import")
    project.wait_for_ledger(id="old7")
    assert ran(project, "old") == [("old7", "ship")]


def test_with_run_each_event_runs_once_and_no_grace_period_starts_again(project):
    events = history(project, "missed", 3)
    path = project.directory / "missed.jsonl"
    path.write_text(f"{path.read_text()}\n{path.read_text()}")
    printed = run(project, "import", path, "--run", "--yes").stdout
    assert "RUN by: ship, thank" in printed
    wait_for_status(project, "thank", events, "processed")
    assert sorted(ran(project, "missed")) == [
        (e.id, by) for e in events for by in ("ship", "thank")
    ]


def test_a_preview_a_bad_line_and_an_unread_source_write_nothing(project):
    history(project, "never", 1200)
    preview = run(project, "import", "never.jsonl", check=False)
    assert preview.returncode != 0
    assert "1,200 events from shop" in preview.stdout
    assert "--yes" in preview.stderr

    path = project.directory / "never.jsonl"
    good = path.read_text()
    for line, cause in [
        ('{"source": "shop", "body": {}}', "line 1201: It has no event ID"),
        ('{"source": "crm", "id": "c", "body": {}}', "No registered automation reads the source"),
    ]:
        path.write_text(f"{good}\n{line}")
        assert cause in run(project, "import", path, "--yes", check=False).stderr
    assert not in_log(project, "never")
    assert "never0" not in rows(project, "ship")


def test_an_import_that_is_cut_off_is_finished_by_the_next_and_spares_live_events(project):
    events = history(project, "cut", 5)
    live = shop_event("cut0", note="the real one")
    project.publish(live)
    wait_for_status(project, "ship", [live], "processed")
    wait_for_status(project, "thank", [live], "waiting")

    class CutOff(Import):
        def _produce(self, events):
            raise KafkaUnavailable("gone")

    settings = project.settings
    file = HistoryFile(settings, project.directory / "cut.jsonl", None, bodies=False)
    with closing(Deployment(settings)) as deployment:
        first, second = (kind(deployment, file, run=False) for kind in (CutOff, Import))
        with pytest.raises(KafkaUnavailable):
            first.perform(first.plan(), "a test", lambda _: None)
        # The rows come first, so no moment is left in which a worker could run the events.
        wait_for_status(project, "ship", events, "processed", timeout=0)
        assert (
            "without --run"
            in run(project, "import", "cut.jsonl", "--yes", "--run", check=False).stderr
        )
        result = second.perform(second.plan(), "a test", lambda _: None)

    assert (result.written, result.known, len(in_log(project, "cut"))) == (4, 1, 5)
    assert ran(project, "cut") == [("cut0", "ship")]
    assert rows(project, "thank")["cut0"].status == "waiting"


def test_imported_history_is_neither_the_newest_nor_a_sign_of_clocks_that_differ(project):
    project.publish(*(live := [shop_event(entity=f"live-{n}") for n in range(3)]))
    events = [shop_event(f"recent{n}", created_at=time.time() - 600) for n in range(1500)]
    lines = ({"source": "shop", "id": e.id, "body": e.body.decode()} for e in events)
    project.write("recent.jsonl", "\n".join(map(json.dumps, lines)))
    run(project, "import", "recent.jsonl", "--yes")

    newest = run_json(project, "events", "list", "--log", "--limit", 3)
    assert {event["id"] for event in newest} == {event.id for event in live}
    assert "Kafka's clock" not in run(project, "doctor", check=False).stdout
