"""What a LeanIX source does without being asked, and its settings."""

import json

import pytest

from examples.leanix.simulator.api import TECHNICAL_USER
from tarry import automation, leanix
from tarry.config import load_settings
from tarry.errors import ConfigError
from tarry.senders import read_events
from tests.leanix.wiring import ROOT, SETTINGS, edit

RECEIVING = SETTINGS.partition("api_url")[0]
SAMPLES = ROOT.parent / "shared/data/leanix"


def watcher(name="watch", **options):
    async def nothing(event):
        pass

    return automation(source="leanix", name=name, **options)(nothing)


def test_an_automations_own_write_does_not_trigger_it_again(start, api):
    @automation(source="leanix", types="FactSheetUpdatedEvent")
    async def stamp(event, ctx):
        await leanix.client(ctx).update(
            "stamp", event.entity, "", lambda _: leanix.patch("/description", event.id)
        )

    pipeline = start(stamp, watcher(types="FactSheetUpdatedEvent", own_writes=True))
    edit(pipeline, api.workspace.add("CRM"))
    for echo in api.workspace.events_from(0):
        pipeline.send("leanix", echo)
    assert sorted(run.automation for run in pipeline.runs) == ["stamp", "watch", "watch"]


def test_own_writes_are_known_before_the_first_call_and_inside_an_envelope(start):
    pipeline = start(watcher())
    edit(pipeline, by=TECHNICAL_USER)
    pipeline.send("leanix", {"userId": None, "payload": {"userId": TECHNICAL_USER}})
    assert pipeline.runs == []
    for body in ({"userId": None}, {"payload": "text"}, [], {"userId": "editor"}):
        pipeline.send("leanix", body)
    assert [run.error for run in pipeline.runs] == [None] * 4


def test_a_given_user_id_needs_no_api(start):
    pipeline = start(watcher(), toml=f'{RECEIVING}api_user_id = " 5E-AB "')
    edit(pipeline, by="5e-ab")
    edit(pipeline)
    assert (len(pipeline.runs), pipeline.http.calls) == (1, [])


def test_nothing_runs_while_the_own_user_is_unknown(start):
    pipeline = start(watcher())
    pipeline.http.reply("POST", "*/token", json={"access_token": "opaque", "expires_in": 3599})
    with pytest.raises(ConfigError, match=r"Set sources\.leanix\.api_user_id"):
        edit(pipeline)
    assert pipeline.runs == []


@pytest.mark.parametrize(
    ("kind", "options", "minutes"),
    [
        ("FactSheetViewedEvent", {}, 10),
        ("FACT_SHEET_VIEWED", {}, 10),
        ("FactSheetViewedEvent", {"types": "*Updated*"}, 10),
        ("FactSheetViewedEvent", {"quiet_on": "*Viewed*"}, 16),
        ("FactSheetTagAddedEvent", {"types": "*Updated*"}, 16),
    ],
)
def test_editing_extends_a_quiet_period_and_viewing_does_not(start, kind, options, minutes):
    pipeline = start(watcher(quiet="10m", **options), toml=RECEIVING)
    began = pipeline.now
    edit(pipeline)
    pipeline.advance("6m")
    edit(pipeline, type=kind)
    pipeline.advance("1h")
    assert [(run.at - began).total_seconds() for run in pipeline.runs] == [minutes * 60]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (SETTINGS.replace("https", "http"), "api_url: the API token would travel unencrypted"),
        (SETTINGS.replace("https://", ""), "api_url: write the whole address"),
        (SETTINGS.replace("//", "//apitoken:hush@"), "remove the user and password"),
        (SETTINGS.replace('"LEANIX_API_TOKEN"', '"LXT_hush"'), "not the secret itself"),
        (SETTINGS.replace('"leanix"', '"github"'), "has no meaning for 'github'"),
        (SETTINGS.partition("api_token")[0], "either api_token_env or api_token_file"),
        (f'{RECEIVING}api_token_env = "TOKEN"', "needs api_url"),
        (f'{SETTINGS}api_rate = "fast"', "api_rate: 'fast' is not a rate"),
    ],
    ids=range(8),
)
def test_a_wrong_setting_is_refused_with_its_remedy(tmp_path, toml, message):
    (tmp_path / "tarry.toml").write_text(toml)
    with pytest.raises(ConfigError, match=message) as refusal:
        load_settings(tmp_path / "tarry.toml")
    assert "hush" not in str(refusal.value)


if found := [path for path in sorted(SAMPLES.glob("*.json")) if "graphql" not in path.name]:

    @pytest.mark.parametrize("path", found, ids=lambda path: path.stem)
    def test_a_sample_of_each_documented_shape_names_its_fact_sheet(tmp_path, path):
        (tmp_path / "tarry.toml").write_text(RECEIVING)
        body = json.loads(path.read_bytes())
        settings = load_settings(tmp_path / "tarry.toml")
        [event] = read_events(settings, "leanix", {}, path.read_bytes())
        assert event.id == f"{body['workspaceId']}:{body['id']}"
        assert event.type == body.get("payload", body)["type"]
        assert event.entity == "4f660473-c22b-4858-a484-cd314a37e778"
        assert event.created_at.date().isoformat() == "2026-03-09"
