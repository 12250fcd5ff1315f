"""A real worker, and the simulator over HTTP."""

from examples.leanix.simulator.api import TECHNICAL_USER, serving
from tarry.senders import read_events
from tests.leanix.wiring import API_TOKEN, SETTINGS
from tests.support.waiting import wait_until

AUTOMATIONS = """
    from ledger import record
    from tarry import automation, leanix

    @automation(source="leanix")
    def name_it(event, ctx):
        found = leanix.client(ctx).query('{ factSheet(id: "sheet-1") { name } }')
        record(event, name=found["factSheet"]["name"])
"""


def test_a_worker_reads_nothing_until_it_can_tell_its_own_writes(make_project, api):
    api.workspace.add("CRM")
    api.api_token = "another"
    with serving(api) as url:
        toml = SETTINGS.replace("https://example.leanix.net", url)
        project = make_project(AUTOMATIONS, toml, store="sqlite")
        project.setup()
        for number, user in enumerate([TECHNICAL_USER, "editor"]):
            body = f'{{"id": {number}, "workspaceId": "w", "userId": "{user}", "factSheetId": "f"}}'
            project.publish(*read_events(project.settings, "leanix", {}, body.encode()))
        worker = project.start("worker", wait=False)
        wait_until(lambda: "LeanIX refused the API token" in worker.output, 60)
        assert not worker.ready()

        api.api_token = API_TOKEN
        runs = project.wait_for_ledger(timeout=60)
    assert [(run["id"], run["name"]) for run in runs] == [("w:1", "CRM")]
    assert len(api.tokens) == 1
    assert not any(secret in worker.output for secret in (API_TOKEN, *api.tokens))
