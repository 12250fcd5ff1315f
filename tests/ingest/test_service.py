import signal
import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from tarry.errors import ConfigError
from tarry.verdicts import Reply, verdict
from tarry_ingest.gate import Gate
from tarry_ingest.outcomes import Outcomes
from tarry_ingest.verdicts import Verdicts
from tarry_ops.local.kafka import LocalKafka
from tarry_ops.local.ports import LOOPBACK
from tests.ingest.topics import kept
from tests.ingest.wire import connect, head, status_of
from tests.support.project import shop_event, signed_headers
from tests.support.servers import BROKER_PROPERTIES
from tests.support.services import request
from tests.support.waiting import wait_until

RECORDING = """
    from ledger import record
    from tarry import automation

    @automation(source="shop")
    async def handle(event):
        record(event)
"""


@pytest.fixture(scope="module")
def project(make_module_project):
    project = make_module_project(store="sqlite")
    project.setup()
    return project


def refusal(project, **env):
    result = project.run("ingest", check=False, env=env)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def test_with_kafka_down_the_answer_is_503_and_the_redelivery_is_handled(make_project, tmp_path):
    with LocalKafka(tmp_path, properties=BROKER_PROPERTIES) as broker:
        toml = '[sources.shop]\nwindow = "1s"'
        project = make_project(RECORDING, toml, store="sqlite", bootstrap=broker.bootstrap)
        [ingest] = project.up("ingest")
        wait_until(lambda: project.post("before").status == 200)
        broker.kill()

        event = shop_event("during")
        reply = project.post(event)
        assert (reply.status, reply.headers["retry-after"]) == (503, "5")
        wait_until(lambda: not ingest.ready())
        assert ingest.stop() == 0

        ingest.start(wait=False)
        wait_until(lambda: listens(project.port))
        assert (project.post(event).status, ingest.ready()) == (503, False)
        assert request(project.port, "GET", "/healthz").status == 200
        wait_until(lambda: ingest.logged(reason="kafka_away"))

        broker.start()
        ingest.wait_ready()
        assert [event.id for event in kept(project, "during")] == []
        wait_until(lambda: project.post(event).status == 200)
        project.start("worker")
        assert sorted(run["id"] for run in project.wait_for_ledger(2)) == ["before", "during"]
        broker.kill()


def test_retries_under_changing_ids_are_handled_once_by_an_id_of_chosen_fields(make_project):
    toml = '[sources.shop]\nid = ["data.order_id", "type"]'
    project = make_project(RECORDING, toml, store="sqlite")
    project.up("ingest", "worker")
    deliveries = {"try-1": "paid", "try-2": "paid", "try-3": "paid", "next": "shipped"}
    for id, kind in deliveries.items():
        assert project.post(id, type=kind, entity="7").status == 200
    # One order's events run in order, so any repeat would have run by now.
    project.wait_for_ledger(type="shipped")
    assert [run["id"] for run in project.ledger()] == ["7:paid", "7:shipped"]


def test_a_request_in_progress_is_answered_before_a_clean_stop(project):
    ingest = project.start("ingest")
    asking = signed_headers("last", b"{}") | {"content-length": 2, "expect": "100-continue"}
    with connect(project.port) as idle, connect(project.port, head(asking)) as busy:
        assert b"100 Continue" in busy.recv(100)
        ingest.signal(signal.SIGTERM)
        assert idle.recv(1) == b""
        busy.sendall(b"{}")
        assert status_of(busy) == 200
    assert ingest.wait_exit() == 0
    assert len(kept(project, "last")) == 1


@pytest.mark.parametrize("victim", ["parent", "child"])
def test_several_processes_share_the_port_and_end_together(project, victim):
    ingest = project.start("ingest", env={"TARRY_INGEST__PROCESSES": "2"})
    parent = psutil.Process(ingest.pid)

    def other_listener():
        for child in parent.children(recursive=True):
            if any(each.laddr.port == project.port for each in child.net_connections()):
                return child
        return None

    child = wait_until(other_listener)
    assert {project.post().status for _ in range(20)} == {200}
    (parent if victim == "parent" else child).kill()
    assert ingest.wait_exit() == (-signal.SIGKILL if victim == "parent" else 1)
    wait_until(lambda: not listens(project.port))


def test_ready_waits_for_the_other_services(project):
    class Neighbour(BaseHTTPRequestHandler):
        status = 200

        def do_GET(self):
            self.send_response(self.status)
            self.end_headers()

    with HTTPServer((LOOPBACK, 0), Neighbour) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        urls = f'["http://{LOOPBACK}:{server.server_port}/readyz"]'
        ingest = project.start("ingest", env={"TARRY_INGEST__READY_URLS": urls})
        Neighbour.status = 503
        wait_until(lambda: not ingest.ready())
        assert project.post().status == 200
        ingest.kill()
        server.shutdown()


def test_a_missing_secret_stops_start_up(project):
    assert "sources.shop.secret_env" in refusal(project, TARRY_SOURCES__SHOP__SECRET_ENV="UNSET")


def test_a_missing_topic_is_reported_with_its_remedy(project):
    ingest = project.start("ingest", env={"TARRY_KAFKA__NAMESPACE": "never-set-up"}, wait=False)
    wait_until(lambda: "Run `tarry setup`" in ingest.output)
    assert not ingest.ready()
    ingest.kill()


def test_a_port_in_use_stops_start_up_even_where_ports_are_shared(project):
    with closing(socket.create_server((LOOPBACK, project.port), reuse_port=True)):
        assert "Cannot listen" in refusal(project, TARRY_INGEST__PROCESSES="2")


@pytest.mark.parametrize(
    ("source", "timeout", "message"),
    [("shpo", "1s", "no source 'shpo'"), ("shop", "13s", "at most 12s"), ("shop", 1, "duration")],
)
def test_a_verdict_that_cannot_work_is_refused(project, source, timeout, message):
    gates = {"shop": Gate(project.settings, "shop", Outcomes())}
    with pytest.raises(ConfigError, match=message):
        Verdicts([verdict(source, timeout=timeout)(print)], gates)


def test_event_text_cannot_break_out_of_a_reply_header():
    with pytest.raises(ValueError, match="line break"):
        Reply(headers={"x-reason": "a\r\nset-cookie: b"})
