"""One running ingest, with neither a worker nor a store behind it."""

import json
import re
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tarry.event import Event
from tarry.senders import sign
from tarry_ingest.connection import MAX_HEAD
from tests.ingest.topics import dead_letters, kept
from tests.ingest.wire import connect, head, status_after, status_of
from tests.support.project import signed_headers
from tests.support.services import request
from tests.support.waiting import wait_until

MIB = 2**20
MANUAL = Path(__file__).parents[2] / "docs/senders.md"
SETTINGS = """
    max_body = "1MiB"
    verdicts = ["moderation", "judges"]
    [ingest]
    in_flight = "3MiB"
    [sources.shop]
    window = "60s"
    keep_headers = ["x-*"]
    [sources.hasty]
    provider = "standard"
    secret_file = "shop.secret"
    window = "500ms"
    [sources.unvisited]
    provider = "standard"
    secret_file = "shop.secret"
    [sources.batched]
    provider = "hmac"
    secret_file = "rotating.secret"
    batch = "@"
    id = "id"
"""
JUDGES = """
    import asyncio, pathlib, time
    from tarry import verdict

    def block(name):
        pathlib.Path(name).touch()
        while pathlib.Path(name).exists():
            time.sleep(0.01)

    @verdict("shop", "blocking.plain", timeout="40s")
    def plain(event):
        block("plain")
        return "plain done"

    @verdict("shop", "blocking.coroutine", timeout="40s")
    async def coroutine(event):
        block("coroutine")
        return "coroutine done"

    @verdict("shop", "hanging", timeout="50ms", fallback="too slow")
    async def hanging(event):
        await asyncio.sleep(3600)

    @verdict("shop", "stuck", timeout="50ms", fallback="too slow")
    def stuck(event):
        time.sleep(3600)

    @verdict("shop", "failing", timeout="40s", fallback="failed")
    def failing(event):
        raise KeyError("missing")

    @verdict("shop", "undecided", timeout="40s", fallback="unused")
    def undecided(event):
        return None
"""


@pytest.fixture(scope="module")
def project(make_module_project):
    project = make_module_project(toml=SETTINGS, store="sqlite")
    project.write("rotating.secret", "old")
    project.write("judges.py", JUDGES)
    project.write("moderation.py", re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.S)[1])
    project.setup()
    project.configure('[store]\nurl = "sqlite:////nowhere/store.db"')
    project.ingest = project.start("ingest")
    return project


def post(project, id, body=b"{}", source="shop", **headers):
    return project.post_raw(body, signed_headers(id, body) | headers, source)


def signed_head(id, body, **more):
    headers = {name.replace("_", "-"): value for name, value in more.items()}
    return head(signed_headers(id, body) | headers)


def test_an_acknowledged_event_is_in_the_log(project):
    assert project.post("plain", entity="order-1").status == 200
    [event] = kept(project, "plain")
    assert (event.source, event.type, event.entity) == ("shop", "order.paid", "order-1")


def test_the_signature_is_checked_on_raw_bytes_and_no_body_gives_500(project):
    emoji, broken = '{"type": "🎉"}\r\n'.encode(), b'{"type": "\xff\xfe"}'
    assert post(project, "emoji", emoji).status == 200
    assert post(project, "binary", broken, **{"content-type": "image/png"}).status == 200
    assert post(project, "broken", broken).status == 400
    for body in (emoji, broken):
        assert project.post_raw(body, signed_headers("forged", b"{}")).status == 401
    found = kept(project, "emoji", "binary", "broken", "forged")
    assert {event.id: event.body for event in found} == {"emoji": emoji, "binary": broken}
    [letter] = dead_letters(project)
    assert (letter.cause, Event.decode(letter.record).body) == ("unparseable", broken)


def test_a_batch_is_acknowledged_once_all_its_events_are_kept(project):
    ids = [f"item-{n}" for n in range(300)]
    body = json.dumps([{"id": id} for id in ids]).encode()
    assert project.post_raw(body, sign(project.settings, "batched", body), "batched").status == 200
    assert len(kept(project, *ids)) == 300


def test_a_secret_file_is_reread_while_running(project):
    def status(secret):
        headers = sign(project.settings, "batched", b"[]", secret=secret)
        return project.post_raw(b"[]", headers, "batched").status

    project.write("rotating.secret", "")
    wait_until(lambda: project.ingest.logged("keeping the old secrets"))
    assert (status("old"), status("new")) == (200, 401)
    project.write("rotating.secret", "new")
    wait_until(lambda: status("new") == 200)
    assert status("old") == 401


def test_refusals_are_explained_in_the_log_at_a_bounded_rate(project):
    replies = [project.post_raw(b"{}", {}, "unvisited") for _ in range(20)]
    assert {(reply.status, reply.body) for reply in replies} == {(401, b"Not authenticated.\n")}
    lines = project.ingest.logged("rejected", source="unvisited", reason="missing")
    assert lines[0]["detail"] == "The header webhook-signature is missing."
    assert len(lines) < 5


def test_only_hooks_and_health_are_served(project):
    paths = {"/healthz": 200, "/readyz": 200, "/hooks/shop": 405, "/hooks/x": 404, "/": 404}
    assert {path: request(project.port, "GET", path).status for path in paths} == paths
    assert request(project.port, "HEAD", "/healthz").status == 200
    assert post(project, "lost", bytes(MIB), "nobody").status == 404
    assert request(project.ingest.monitor_port, "GET", "/readyz").status == 200


def test_the_largest_body_fits_beside_the_largest_headers(project):
    body = json.dumps("x" * (MIB - 2)).encode()
    assert post(project, "largest", body, **{"x-pad": "é" * (MAX_HEAD - 1000)}).status == 200
    assert kept(project, "largest")[0].body == body


def test_an_oversized_body_is_refused_before_it_is_sent(project):
    assert status_after(project.port, head({"content-length": MIB + 1})) == 413
    assert post(project, "huge", bytes(8 * MIB)).status == 413


def test_an_endless_body_is_refused_at_the_limit(project):
    chunks = b"10000\r\n%s\r\n" % bytes(0x10000) * 17
    assert status_after(project.port, head({"transfer-encoding": "chunked"}) + chunks) == 413


@pytest.mark.parametrize(
    "data",
    [
        head({"x-pad": "x" * MAX_HEAD}),
        b"POST /hooks/shop HTTP/1.1\r\nx-endless: " + b"x" * MIB,
        b"POST /" + b"x" * MIB,
        head({"transfer-encoding": "chunked"}) + b"0\r\nx-trailer: " + b"x" * MIB,
    ],
    ids=["large", "endless header", "endless URL", "endless trailer"],
)
def test_an_oversized_head_is_refused(project, data):
    assert status_after(project.port, data) == 431


def test_a_stalled_body_is_refused_inside_the_window(project):
    assert status_after(project.port, head({"content-length": 9}, "/hooks/hasty") + b"{") == 408


@pytest.mark.parametrize(
    "data",
    [
        b"\x16\x03\x01 not HTTP",
        head({"content-length": 2, "transfer-encoding": "chunked"}),
        head({"transfer-encoding": "chunked"}) + b"nonsense\r\n",
        head({}, "example.com:80", "CONNECT"),
    ],
    ids=["noise", "two lengths", "bad chunk", "tunnel"],
)
def test_broken_http_gets_400(project, data):
    assert status_after(project.port, data) == 400


def test_large_bodies_past_the_budget_get_503_while_small_ones_pass(project):
    body = json.dumps("x" * (MIB - 2)).encode()
    with ExitStack() as stack:
        unfinished = head({"content-length": MIB}) + body[:-1]
        callers = [stack.enter_context(connect(project.port, unfinished)) for _ in range(4)]
        answered, _, _ = select.select(callers, [], [], 30)
        assert status_of(answered[0]) == 503
        assert post(project, "small").status == 200
    wait_until(lambda: post(project, "roomy", body).status == 200)


def test_stalled_uploads_that_fill_the_budget_give_way_to_a_much_smaller_body(project):
    # Two of these leave a quarter of a MiB for other arriving bodies.
    stalled = head({"content-length": MIB}) + b"x" * (MIB - 1)
    body = json.dumps("x" * (MIB // 3)).encode()
    with ExitStack() as stack:
        callers = [stack.enter_context(connect(project.port, stalled)) for _ in range(2)]

        def displaced():
            assert post(project, "middling", body).status == 200
            return select.select(callers, [], [], 0)[0]

        assert status_of(wait_until(displaced)[0]) == 503


def test_one_connection_serves_every_way_of_sending_a_body(project):
    upgrade = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "content_length": 2}
    chunks = b"1\r\n{\r\n1\r\n}\r\n0\r\nwebhook-id: trailer\r\n\r\n"
    with connect(project.port) as connection:
        connection.sendall(signed_head("chunked", b"{}", transfer_encoding="chunked") + chunks)
        assert status_of(connection) == 200
        connection.sendall(head({"content-length": 2}) + b"{}")
        assert status_of(connection) == 401
        connection.sendall(signed_head("java", b"{}", **upgrade) + b"{}")
        assert status_of(connection) == 200
        connection.sendall(signed_head("asking", b"{}", content_length=2, expect="100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"{}")
        connection.shutdown(socket.SHUT_WR)
        assert status_of(connection) == 200
    assert [event.body for event in kept(project, "chunked", "java", "asking")] == [b"{}"] * 3


def test_a_pipelined_request_never_takes_the_reply_of_another(project):
    good = signed_head("first", b"{}", content_length=2) + b"{}"
    with connect(project.port, good + head({"content-length": 2}) + b"{}") as connection:
        assert status_of(connection) == 200
        assert connection.recv(100) == b""


@pytest.mark.parametrize(("text", "status"), [("fine", 200), ("casino", 403)])
def test_the_manuals_verdict_decides_the_reply_and_the_event_is_kept(project, text, status):
    reply = project.post(f"review-{text}", type="review.posted", text=text)
    assert (reply.status, reply.json()) == (status, {"allow": status == 200})
    assert len(kept(project, f"review-{text}")) == 1


@pytest.mark.parametrize(
    ("kind", "answer"),
    [("hanging", b"too slow"), ("stuck", b"too slow"), ("failing", b"failed"), ("undecided", b"")],
)
def test_a_verdict_without_an_answer_falls_back(project, kind, answer):
    reply = project.post(type=kind)
    assert (reply.status, reply.body) == (200, answer)


@pytest.mark.parametrize("kind", ["plain", "coroutine"])
def test_a_blocked_verdict_holds_up_no_other_request(project, kind):
    with ThreadPoolExecutor() as pool:
        judged = pool.submit(project.post, type=f"blocking.{kind}")
        wait_until((project.directory / kind).exists)
        assert project.post().status == 200
        assert not judged.done()
        (project.directory / kind).unlink()
        assert judged.result().body == f"{kind} done".encode()


def test_ingest_loads_no_database_library(project):
    files = " ".join(region.path for region in psutil.Process(project.ingest.pid).memory_maps())
    assert "confluent_kafka" in files
    assert not re.search("sqlalchemy|psycopg", files)
