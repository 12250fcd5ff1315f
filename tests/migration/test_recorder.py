import asyncio
import json
import stat
import time
import urllib.request
from contextlib import suppress

import aiohttp
import httpx
import pytest
import requests
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from tarry.config import load_settings
from tarry.errors import ConfigError, TarryError
from tarry.recorder import Recorder
from tarry.recorder.calls import HIDDEN, Describer, digest
from tarry_ops.local.ports import LOOPBACK, free_port
from tarry_ops.migration.report import report_on
from tests.migration.deliveries import deliver, wsgi
from tests.support.project import shop_event, signed_headers
from tests.support.services import read_json_lines

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "recording.jsonl"


@pytest.fixture
def recorder(file, config):
    return Recorder(file, source="shop", path="/hook", bodies=True, config=config)


def with_urllib(url, data):
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(data).encode(), JSON)) as r:
        return json.load(r)


def with_requests(url, data):
    return requests.post(url, json=data).json()


def with_requests_in_chunks(url, data):
    body = json.dumps(data).encode()
    return requests.post(url, data=iter([body[:5], body[5:]]), headers=JSON).json()


def with_httpx(url, data):
    return httpx.post(url, json=data).json()


async def with_async_httpx(url, data):
    async with httpx.AsyncClient() as client:
        return (await client.post(url, json=data)).json()


async def with_aiohttp(url, data):
    async with aiohttp.ClientSession() as session, session.post(url, json=data) as reply:
        return await reply.json()


def post_to(app, *events):
    """Deliver them to an ASGI application, all at once."""

    async def send(event):
        headers = signed_headers(event.id, event.body).items()
        scope = {"type": "http", "method": "POST", "path": "/hook", "query_string": b""}
        scope["headers"] = [(name.encode(), value.encode()) for name, value in headers]
        parts = [{"body": event.body[:9], "more_body": True}, {"body": event.body[9:]}]
        sent = []

        async def receive():
            return {"type": "http.request"} | parts.pop(0)

        async def keep(message):
            sent.append(message)

        await app(scope, receive, keep)
        return sent[0]["status"], sent[1]["body"]

    async def send_all():
        return await asyncio.gather(*map(send, events))

    return asyncio.run(send_all())


@pytest.mark.parametrize(
    "post",
    [
        with_urllib,
        with_requests,
        with_requests_in_chunks,
        with_httpx,
        with_async_httpx,
        with_aiohttp,
    ],
)
def test_each_clients_calls_go_to_the_delivery_that_made_them(recorder, file, carrier, post):
    async def hook(request):
        order = (await request.json())["data"]["order_id"]
        arguments = f"{carrier.url}/labels?mode=test", {"order": order, "kg": 2.5}
        is_async = asyncio.iscoroutinefunction(post)
        label = await (post(*arguments) if is_async else run_in_threadpool(post, *arguments))
        return PlainTextResponse(label["id"], 202)

    app = Starlette(routes=[Route("/hook", hook, methods=["POST"])])
    app.add_middleware(recorder.asgi)
    events = [shop_event(f"e{n}", entity=f"order-{n}") for n in range(3)]
    replies = post_to(app, *events)

    lines = {line["ids"][0]: line for line in read_json_lines(file)}
    for event, (status, label) in zip(events, replies, strict=True):
        line = lines[event.id]
        [call] = line["calls"]
        assert (status, line["status"], line["body"]) == (202, 202, event.body.decode())
        assert 0 < call.pop("seconds") <= line["seconds"]
        assert call == {
            "method": "POST",
            "host": carrier.host,
            "path": "/labels",
            "query": {"mode": "test"},
            "body": {"order": event.entity, "kg": 2.5},
            "status": 200,
            "reply": {"id": digest(label.decode()), "access_token": HIDDEN},
        }


def test_no_credential_reaches_the_file(recorder, file, carrier):
    def handle(_body):
        url = f"http://user:url-SECRET@{carrier.host}/services/T01/SECRETb4se64/send"
        requests.post(
            f"{url}?api_key=query-SECRET&x=0SECRET1&pin=4711",
            json={"login": {"password": "hunter", "n": ["list-SECRET1"]}, "to": "SECRET_in_event"},
            headers={"Authorization": "Bearer header-SECRET"},
        )
        requests.post(url, data={"clientSecret": "hunter", "grant": "form-SECRET"})
        requests.post(url, data=b"opaque SECRET")

    event = shop_event("e1")
    app = recorder.wsgi(wsgi(handle))
    assert deliver(app, event, authorization="in-SECRET", cookie="SECRET") == (200, b"thanks")
    [line] = read_json_lines(file)
    assert len(line["calls"]) == 3
    text = file.read_text()
    assert not any(secret in text for secret in ("SECRET", "hunter", '"4711"', "v1,"))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_secret_in_the_event_is_not_shown_for_being_in_the_event():
    describer = Describer({"token": "xoxb-1234", "url": "https://h/t/abc1", "id": "ord-77"})
    body = b'{"a": "xoxb-1234", "b": "https://h/t/abc1", "c": "ord-77", "author": "Ann"}'
    assert describer.call("POST", "https://h:443", body, "").body == {
        "a": digest("xoxb-1234"),
        "b": digest("https://h/t/abc1"),
        "c": "ord-77",
        "author": "Ann",
    }


@pytest.mark.parametrize(
    "text",
    ["<Password>Tr0ub4dor-3x!</Password>", "3f2b8c1e-9d4a-4c7b-8e21-0a5f6d7c8b9a", "a@b.example"],
)
def test_text_that_arrives_as_the_name_of_a_field_is_not_shown(text):
    form = "application/x-www-form-urlencoded"
    call = Describer(None).call("POST", f"https://h/?{text}", text.encode(), form)
    assert list(call.query) == list(call.body) == [digest(text)]


def test_a_numeric_id_from_a_reply_is_described_as_a_shadow_run_will_describe_it():
    recording, shadow = Describer(None), Describer(None)
    recording.reply(b'{"id": 450789469}')
    call = "PUT", "https://h/labels/450789469.json", b"", ""
    assert recording.call(*call) == shadow.call(*call)


def test_bodies_are_kept_only_if_asked_for_and_accepted(recorder, file, config):
    deliver(recorder.wsgi(wsgi(lambda _: 401)), shop_event("forged"))
    plain = Recorder(file, source="shop", path="/hook", config=config)
    deliver(plain.wsgi(wsgi(lambda _: 200)), shop_event("e1"))
    lines = read_json_lines(file)
    assert [(line["ids"], line["status"]) for line in lines] == [(["forged"], 401), (["e1"], 200)]
    assert not any("body" in line or "headers" in line for line in lines)


def test_other_requests_and_calls_outside_a_request_are_not_recorded(recorder, file, carrier):
    app = recorder.wsgi(wsgi(lambda _: with_urllib(carrier.url, {}) and None))
    assert deliver(app, shop_event(), path="/login") == (200, b"thanks")
    assert deliver(app, shop_event(), method="PUT") == (200, b"thanks")
    assert file.read_text() == ""
    deliver(app, shop_event(), path="/hook/")
    with_urllib(carrier.url, {})
    assert [len(line["calls"]) for line in read_json_lines(file)] == [1]


def test_a_handler_that_raises_is_recorded_with_its_unanswered_call(recorder, file):
    app = recorder.wsgi(wsgi(lambda _: with_urllib(f"http://{LOOPBACK}:{free_port()}/x", {})))
    with pytest.raises(OSError, match="refused"):
        deliver(app, shop_event("e1"))
    [line] = read_json_lines(file)
    assert line["status"] == 500
    assert [call.get("status") for call in line["calls"]] == [None]


def test_work_after_the_reply_is_recorded_but_not_timed(recorder, file, carrier):
    replied_by = []

    def later():
        replied_by.append(time.monotonic())
        time.sleep(0.05)
        with_urllib(carrier.url, {})

    async def hook(request):
        await request.body()
        return PlainTextResponse("", background=BackgroundTask(later))

    def streaming(environ, start_response):
        start_response("200 OK", [])
        yield from environ["wsgi.input"]
        with_urllib(carrier.url, {})

    began = time.monotonic()
    post_to(recorder.asgi(Starlette(routes=[Route("/hook", hook, methods=["POST"])])), shop_event())
    event = shop_event("e2")
    assert deliver(recorder.wsgi(streaming), event) == (200, event.body)
    first, second = read_json_lines(file)
    assert first["seconds"] <= replied_by[0] - began + 0.001
    assert (len(first["calls"]), len(second["calls"]), second["ids"]) == (1, 1, ["e2"])


def test_a_file_that_cannot_be_written_stops_the_start_but_never_a_request(
    recorder, file, config, caplog
):
    file.unlink()
    file.mkdir()
    assert deliver(recorder.wsgi(wsgi(lambda _: 200)), shop_event()) == (200, b"thanks")
    assert "was not recorded" in caplog.text
    with pytest.raises(ConfigError, match="Cannot write to"):
        Recorder(file, source="shop", path="/hook", config=config)


def test_the_report_sets_p99_against_the_window_and_counts_repeated_writes(
    recorder, file, config, carrier
):
    def handle(body):
        order = json.loads(body)["data"]["order_id"]
        requests.get(f"{carrier.url}/orders/{order}")
        for _ in range(2):
            requests.post(f"{carrier.url}/orders/{order}/labels")
        with suppress(OSError):
            with_urllib(f"{carrier.url}/taken", {})

    with pytest.raises(TarryError, match="check the Recorder's path="):
        report_on(load_settings(config), file)
    for number in (1, 2, 1):
        deliver(recorder.wsgi(wsgi(handle)), shop_event(f"e{number}", entity=f"order-{number}"))
    lines = read_json_lines(file)
    idle = {"ids": [], "calls": [], "status": 401}
    lines += [lines[0] | idle for _ in range(197)]
    timed = (json.dumps(line | {"seconds": n / 16}) for n, line in enumerate(lines, 1))
    file.write_text("\n".join(timed))

    [report] = report_on(load_settings(config), file)
    assert (report.deliveries, report.events, report.redeliveries, report.refused) == (
        200,
        2,
        1,
        197,
    )
    assert (report.p50, report.p99, report.slowest) == (100 / 16, 198 / 16, 200 / 16)
    assert (report.window, report.over_window) == (10, 40)
    assert [(r.route, r.changes_state, r.calls, r.failed, r.repeated) for r in report.routes] == [
        (f"POST {carrier.host}/orders/*/labels", True, 6, 0, 2),
        (f"GET {carrier.host}/orders/*", False, 3, 0, 0),
        (f"POST {carrier.host}/taken", True, 3, 3, 0),
    ]
