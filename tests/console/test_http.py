"""Who gets in, what a confirmation does, and what bad input and outages get."""

import html
import re
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tarry.config import ConsoleSettings, load_settings
from tarry.errors import ConfigError
from tarry_ops import operations as ops
from tarry_ops.console.access import SESSION_SECONDS, Access
from tarry_ops.console.token import invitation, load_token
from tarry_ops.local.ports import LOOPBACK, free_port
from tests.console.visiting import TOKEN, Visitor, field_of, start_console, text_of
from tests.support.project import shop_event, signed_headers
from tests.support.services import request
from tests.support.waiting import wait_until

AUTOMATIONS = """
from tarry import Reject, automation

@automation(source="shop", types="order.paid", owner="fulfilment")
async def ship(event):
    raise Reject("no address")

@automation(source="shop", types="order.rated", when=lambda event: event.entity != "unwanted")
async def thank(event): ...
"""
MANUAL = (Path(__file__).parents[2] / "docs/console.md").read_text()
PAGES = ["/", "/events", "/dlq", "/letters", "/rejections", "/changes", "/automation?name=ship"]
CHANGES = ["/automation?name=ship", "/redrive", "/discard", "/cancel", "/replay", "/sign-out"]


@pytest.fixture(scope="module")
def shop(make_module_project):
    project = make_module_project(AUTOMATIONS, '[console]\nallowed_hosts = ["Tarry.example"]')
    project.up("ingest", "worker")
    return project


@pytest.fixture(scope="module")
def console(shop):
    return start_console(shop, TARRY_LOG__LEVEL="debug")


@pytest.fixture(scope="module")
def visitor(console):
    return Visitor(console)


@pytest.fixture(scope="module")
def deployment(shop):
    with closing(ops.Deployment(shop.settings)) as deployment:
        yield deployment


def status_of(deployment, id):
    return [run.status for run in ops.search(deployment, id)]


def make_dead(shop, deployment, id, **fields):
    shop.publish(shop_event(id, **fields))
    wait_until(lambda: status_of(deployment, id) == ["dead"])


def test_every_page_works_before_the_first_event(visitor):
    assert {visitor.get(path).status for path in PAGES} == {200}
    assert "Nothing needs attention" in visitor.read("/")


def test_without_a_session_only_probes_and_styles_answer(shop, console):
    for path in [*PAGES, "/event?id=1", "/payload?id=1", "/search?q=1", "/redrive", "/absent"]:
        reply = request(console.port, "GET", path)
        assert (reply.status, shop.namespace in text_of(reply)) == (401, False), path
    assert {request(console.port, "POST", path, "pause=").status for path in CHANGES} == {401}
    for path in ("/healthz", "/readyz", "/static/console.css"):
        assert request(console.port, "GET", path).status == 200
    assert request(console.port, "GET", "/static/../access.py").status == 404
    assert b"tarry_overview_up" in request(console.monitor_port, "GET", "/metrics").body


@pytest.mark.parametrize("token", ["", "wrong", TOKEN[:-1], TOKEN.upper(), "é\0"])
def test_a_wrong_token_gets_no_cookie(console, token):
    reply = request(console.port, "GET", f"/?{urlencode({'token': token})}")
    assert (reply.status, reply.headers["set-cookie"]) == (401, None)


def test_the_token_is_exchanged_for_a_cookie_and_goes_nowhere_else(console, visitor):
    reply = request(console.port, "GET", f"/events?token={TOKEN}&ids=1")
    assert (reply.status, reply.headers["location"]) == (303, "/events?ids=1")
    assert re.search("HttpOnly.*SameSite=lax$", reply.headers["set-cookie"])
    assert TOKEN not in str(reply.headers) + visitor.get("/").body.decode() + console.output
    proxied = request(console.port, "GET", f"/?token={TOKEN}", None, {"x-forwarded-proto": "https"})
    assert "Secure" in proxied.headers["set-cookie"]


@pytest.mark.parametrize("path", ["//other.example/", "/%5Cother.example/", "/%09/other.example"])
def test_signing_in_never_leads_to_another_site(console, path):
    location = request(console.port, "GET", f"{path}?token={TOKEN}").headers["location"]
    assert re.match(r"/[\w%]", location)


def test_an_altered_or_expired_session_is_refused(console, visitor):
    name, _, session = visitor.cookie.partition("=")

    def signed(until, token=TOKEN):
        claim = f"{int(until)}.0"
        return f"{claim}.{Access(token, ())._signature('session', claim)}"

    def status(session):
        return request(console.port, "GET", "/", headers={"cookie": f"{name}={session}"}).status

    later = time.time() + SESSION_SECONDS
    assert status(signed(later)) == 200
    for bad in (
        f"9{session}",
        session[:-1],
        TOKEN,
        "é",
        signed(time.time() - 1),
        signed(later, "x"),
    ):
        assert status(bad) == 401


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost", 303),
        ("[::1]:8001", 303),
        ("192.0.2.7:8001", 303),
        ("tarry.EXAMPLE:443", 303),
        ("rebound.example:8001", 421),
        ("127.0.0.1.rebound.example", 421),
        ("localhost.rebound.example", 421),
        ("", 421),
    ],
)
def test_only_its_own_names_are_answered(console, host, status):
    assert request(console.port, "GET", f"/?token={TOKEN}", headers={"host": host}).status == status


def test_a_change_needs_this_sessions_form_from_this_origin(console, visitor, deployment):
    own, others = visitor.csrf, Visitor(console).csrf
    for path in CHANGES:
        assert visitor.post(path, pause="").status == 403
        assert visitor.post(path, pause="", csrf=others).status == 403
        assert visitor.post(path, {"sec-fetch-site": "same-site"}, pause="", csrf=own).status == 403
    assert visitor.get("/automation", name="ship", pause="", csrf=own).status == 200
    assert not deployment.automation("ship").paused
    for change, paused in (("pause", True), ("resume", False)):
        assert visitor.post("/automation?name=ship", csrf=own, **{change: ""}).status == 303
        assert deployment.automation("ship").paused is paused


def test_pages_forbid_foreign_content_framing_and_caching(console, visitor):
    for reply in (visitor.get("/"), visitor.get("/absent"), request(console.port, "GET", "/")):
        policy = reply.headers["content-security-policy"]
        assert set(re.findall(r" (\S+?)(?:;|$)", policy)) == {"'none'", "'self'"}
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert reply.headers["cache-control"] == "no-store"


def test_a_confirmation_does_what_was_previewed_and_only_once(shop, visitor, deployment):
    make_dead(shop, deployment, "seen", entity="order-1")
    preview = visitor.get("/discard", entities="order-1")
    assert "Discard 1 dead letter?" in text_of(preview)
    make_dead(shop, deployment, "unseen", entity="order-1")
    form = {"csrf": field_of(preview, "csrf"), "plan": field_of(preview, "plan")}
    assert [visitor.post("/discard", **form).status for _ in range(2)] == [200, 409]
    wait_until(lambda: status_of(deployment, "seen") == ["cancelled"])
    assert status_of(deployment, "unseen") == ["dead"]
    [change] = [change for change in ops.changes(deployment) if change.action == "discard"]
    assert change.who == f"console from {LOOPBACK}"


@pytest.mark.parametrize(("entity", "status"), [("wanted", "processed"), ("unwanted", "skipped")])
def test_an_events_page_offers_to_replay_just_that_event(shop, visitor, entity, status):
    shop.publish(*(shop_event(f"{entity}-{n}", type="order.rated", entity=entity) for n in "12"))
    wait_until(lambda: f"thank {status}" in visitor.read("/event", id=f"{entity}-1"))
    page = visitor.get("/event", id=f"{entity}-1").body.decode()
    [address] = re.findall(r'href="(/replay[^"]*)"', page)
    wait_until(lambda: "Replay 1 event?" in visitor.read(html.unescape(address)))


def test_a_long_list_is_paged_without_gaps(shop, visitor):
    ids = {f"many-{n}" for n in range(60)}
    shop.publish(*(shop_event(id, entity="many") for id in ids))
    wait_until(lambda: "60 dead letters" in visitor.read("/dlq", entities="many"))
    for path in ("/events", "/letters"):
        first, second = (visitor.read(path, entities="many", page=page) for page in (1, 2))
        assert ("Older" in first, "Older" in second) == (True, False)
        assert set(re.findall(r"many-\d+", first + second)) == ids


def test_the_largest_payload_makes_a_small_page_and_a_whole_download(shop, visitor):
    event = shop_event("large", type="unwanted", filler="<" * 25_000_000)
    shop.publish(event)
    page = visitor.get(visitor.get("/search", q="large").headers["location"])
    assert len(page.body) < 400_000
    assert "This is the first 64.0 KiB" in text_of(page)
    download = visitor.get("/payload", source="shop", id="large")
    assert download.body == event.body
    assert download.headers["content-type"] == "application/octet-stream"


def test_a_forgotten_event_shows_no_payload(shop, visitor, deployment):
    make_dead(shop, deployment, "erased", name="a private matter")
    assert "a private matter" in visitor.read("/event", id="erased")
    ops.forget(deployment, ops.ForgetPlan(deployment, ops.Selection(ids=("erased",))), who="test")
    page = visitor.read("/event", id="erased")
    assert ("Forgotten" in page, "a private matter" in page) == (True, False)
    assert visitor.get("/payload", id="erased").status == 404


def test_an_unparseable_body_is_shown_with_its_odd_bytes_spelled_out(shop, visitor, deployment):
    body = b'{"a": \xff\x00' + "\u202e".encode()
    assert shop.post_raw(body, signed_headers("broken", body)).status == 400
    [letter] = ops.list_dead(deployment, ops.Selection(causes=("unparseable",)))
    assert r'{"a": \xff\x00\u202e' in visitor.read("/event", id=letter.id)
    assert "1 dead letter reached no automation" in visitor.read("/")
    assert "left out: still unreadable" in visitor.read("/redrive", causes="unparseable")


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/automation?name=absent", "There is no automation"),
        ("/event?id=absent", "There is no event 'absent'"),
        ("/events?statuses=gone", "There is no status 'gone'"),
        ("/events?page=-1", "whole number"),
        ("/redrive?limit=1e9", "whole number"),
        ("/replay?automations=ship&received_after=soon", "is not a time"),
        ("/search?q=%00", "NUL"),
    ],
)
def test_bad_input_is_explained(visitor, path, words):
    reply = visitor.get(path)
    assert (reply.status, words in text_of(reply)) == (400, True)


def test_without_the_store_it_says_what_still_works(shop):
    url = f"postgresql://tarry:hunter2@{LOOPBACK}:{free_port()}/tarry"
    visitor = Visitor(start_console(shop, TARRY_STORE__URL=url))
    for path in ("/", "/events", "/dlq", "/search?q=1"):
        reply = visitor.get(path)
        assert (reply.status, b"hunter2" in reply.body) == (503, False)
        assert "The store does not answer" in text_of(reply)
    assert visitor.get("/rejections").status == visitor.get("/readyz").status == 200


def test_without_kafka_the_stores_pages_still_work(shop, deployment):
    make_dead(shop, deployment, "stranded")
    visitor = Visitor(start_console(shop, TARRY_KAFKA__BOOTSTRAP=f"{LOOPBACK}:{free_port()}"))
    reply = visitor.get("/event", id="stranded")
    assert (reply.status, "Kafka does not answer" in text_of(reply)) == (503, True)
    assert re.search(r"Kafka does not answer .* ship has \d+ dead letter", visitor.read("/"))
    assert "no address" in visitor.read("/dlq")


def test_a_token_is_generated_once_kept_private_and_left_out_of_logs(workspace):
    settings = load_settings(workspace.write("tarry.toml", ""))
    token = load_token(settings)
    assert load_token(settings) == token
    assert (workspace.directory / ".tarry/console.token").stat().st_mode & 0o077 == 0
    assert invitation(settings, 8001, private=True) == f"http://{LOOPBACK}:8001/?token={token}"
    assert token not in invitation(settings, 8001, private=False)


def test_the_manuals_settings_take_a_token_from_a_file_as_people_save_it(workspace):
    [toml] = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    settings = load_settings(workspace.write("tarry.toml", toml))
    file = workspace.directory / settings.console.token_file
    file.write_bytes(f"\ufeff{TOKEN} \r\n\r\n".encode())
    assert load_token(settings) == TOKEN
    assert TOKEN not in invitation(settings, 8001, private=True)
    assert all(f"| `{key}`" in MANUAL for key in ConsoleSettings.model_fields)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('token_file = "short"', "could be guessed"),
        ('token_file = "absent"', "console.token_file"),
        ('token_env = "NOT_SET_ANYWHERE"', "NOT_SET_ANYWHERE is not set"),
        ('token_env = "A"\ntoken_file = "short"', "both set"),
    ],
)
def test_a_weak_or_missing_token_stops_the_start(workspace, keys, words):
    workspace.write("short", "1234")
    with pytest.raises(ConfigError, match=words):
        load_token(load_settings(workspace.write("tarry.toml", f"[console]\n{keys}")))
