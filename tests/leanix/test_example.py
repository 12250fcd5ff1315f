"""examples/leanix and docs/leanix.md."""

import re
import runpy
import subprocess
import sys
from functools import partial

import pytest

from examples.leanix import fact_sheets
from examples.leanix.simulator.stories import STORIES
from examples.leanix.simulator.trial import Trial
from examples.leanix.simulator.workspace import owners_of
from tarry.config import load_settings
from tarry.senders.messages import Request
from tarry_ingest.gate import Gate
from tarry_ingest.outcomes import Outcomes
from tarry_ops.testing import Pipeline
from tests.leanix.wiring import API_TOKEN, EXAMPLE, ROOT, answer_from, edit

MANUAL = (ROOT / "docs/leanix.md").read_text()
SET_UPS = ["instant", "deferral", "quiet"]


def play(source):
    """The stories at their real length, through ingest's gate and the worker's logic."""
    config = EXAMPLE / "set_ups.toml"
    gate = Gate(load_settings(config), source, Outcomes())

    def post(body):
        request = Request({"authorization": "Bearer abc"}, body)
        outcome, _, events = gate.admit(request, pipeline.now.timestamp())
        for event in events:
            pipeline.send(source, event.body)
        return outcome.reply.status

    with Pipeline(config) as pipeline:
        trial = Trial(lambda: pipeline.now.timestamp(), API_TOKEN, post)
        pipeline.http.route("POST", f"https://{source}.example/*", answer_from(trial.api))
        trial.begin()
        while trial.tick():
            pipeline.advance("10s")
        assert {run.error for run in pipeline.runs} == {None}
    return trial


@pytest.mark.parametrize("source", SET_UPS)
def test_the_manual_has_what_each_set_up_counts(source):
    trial = play(source)
    people = [trial.people[story] for story in STORIES]
    counted = [person.conflicts for person in people]
    counted.append(sum(person.wrongly_removed for person in people))
    counted += [round(trial.enriched_after), round(trial.rule_enforced_after)]
    table = re.findall(r"^\| [^|]+ \| (\d+) \| (\d+) \| (\d+) \|$", MANUAL, re.MULTILINE)
    assert counted == [int(row[SET_UPS.index(source)]) for row in table]
    classes = [person.sheet.get("lxTimeClassification") for person in people]
    assert classes == ["migrate", "invest", None]
    assert owners_of(people[-1].sheet) == ([] if source == "instant" else ["new-owner"])


def test_the_command_counts_no_harm_with_quiet_on_real_kafka():
    shown = subprocess.check_output([sys.executable, EXAMPLE / "compare.py"], text=True)
    rows = re.findall(r"^ .+?  +([\d.]+) +([\d.]+) +([\d.]+) *$", shown, re.MULTILINE)
    instant, deferral, quiet = (
        [float(cell) for cell in column] for column in zip(*rows, strict=True)
    )
    *harm, _enriched, removed, _refused = quiet
    assert harm == [0] * 6, shown
    assert removed >= 10
    assert sum(instant[:6]) > 0
    assert deferral[-1] > 0


def test_an_extra_owner_loses_only_that_role(start, api):
    workspace = api.workspace
    sheet_id = workspace.add("CRM", owner="first")
    subscribe = partial(
        workspace.execute,
        "editor",
        """mutation($id: ID!, $user: ID, $roles: [ID]) { createSubscription(
          factSheetId: $id, user: {id: $user}, type: RESPONSIBLE, roleIds: $roles) { id } }""",
    )
    for user, roles in {"b": ["owner", "steward"], "c": ["owner"], "d": ["steward"]}.items():
        subscribe({"id": sheet_id, "user": user, "roles": roles})
    pipeline = start(fact_sheets.single_owner, toml=settings_in(EXAMPLE / "tarry.toml"))
    edit(pipeline, sheet_id, "SubscriptionCreatedEvent")
    pipeline.advance("10m")
    people = workspace.sheets[sheet_id]["people"]
    roles = {each["user"]["id"]: [role["id"] for role in each["roles"]] for each in people}
    assert roles == {"first": ["owner"], "b": ["steward"], "d": ["steward"]}


def settings_in(path):
    return path.read_text().partition("\n")[2]


def test_the_manuals_test_passes_on_its_automation_and_settings(start, tmp_path, monkeypatch):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        (tmp_path / "block.py").write_text(block)
        names |= runpy.run_path(str(tmp_path / "block.py"))
    toml = re.search(r"```toml\nautomations.*?\n(.*?)```", MANUAL, re.DOTALL)[1]
    [test] = [value for name, value in names.items() if name.startswith("test_")]
    test(start(names["tidy_description"], toml=toml), monkeypatch)
