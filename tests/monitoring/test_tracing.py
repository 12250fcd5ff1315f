"""Traces, as a receiver of OTLP over HTTP gets them."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tarry.config import load_settings
from tarry.errors import ConfigError
from tests.support.project import shop_event, signed_headers
from tests.support.waiting import wait_until

AUTOMATIONS = """
import os
from opentelemetry import trace
from ledger import record
from tarry import automation

@automation(source="shop", types=["order.paid"], grace="3s", backoff="100ms")
async def ship(event, ctx):
    path = "/fail" if ctx.attempt == 1 else "/labels"
    await ctx.http.put(os.environ["API"] + path + "?token=hunter2", json={"card": "hunter2"})

@automation(source="shop", types=["order.mailed"])
def mail(event, ctx):
    with trace.get_tracer("mine").start_as_current_span("render"):
        ctx.http.get(os.environ["API"])

@automation(source="shop", types=["order.edited"], quiet="1s")
async def review(event, ctx):
    pass

@automation(source="shop", types=["order.closed"])
async def close(event):
    record(event)
"""
ERROR = 2


class Outside(BaseHTTPRequestHandler):
    """Both the collector and the API that handlers call."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path == "/v1/traces":
            self.server.exports.append(body)
        else:
            self.server.parents.append(self.headers["traceparent"])
        self.send_response(400 if self.path.startswith("/fail") else 200)
        self.send_header("content-length", "0")
        self.end_headers()

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def outside():
    with ThreadingHTTPServer(("127.0.0.1", 0), Outside) as server:
        server.exports, server.parents = [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def project(make_module_project, outside):
    url = f"http://127.0.0.1:{outside.server_port}"
    project = make_module_project(AUTOMATIONS, f'monitor.traces_url = "{url}/v1/traces"')
    project.env |= {"API": url, "OTEL_BSP_SCHEDULE_DELAY": "100"}
    project.up()
    return project


def received(outside):
    return [
        SimpleNamespace(
            name=span.name,
            service=values(resource.resource.attributes)["service.name"],
            trace=span.trace_id.hex(),
            id=span.span_id.hex(),
            parent=span.parent_span_id.hex(),
            start=span.start_time_unix_nano / 1e9,
            end=span.end_time_unix_nano / 1e9,
            failed=span.status.code == ERROR,
            links=[link.span_id.hex() for link in span.links],
            attributes=values(span.attributes),
        )
        for export in outside.exports.copy()
        for resource in ExportTraceServiceRequest.FromString(export).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def values(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}


def trace_of(outside, event_id, count):
    """The trace's spans in the order of their start, once that many have come."""

    def whole():
        spans = received(outside)
        traces = {s.trace for s in spans if s.attributes.get("tarry.event.id") == event_id}
        found = sorted((s for s in spans if s.trace in traces), key=lambda span: span.start)
        return found if len(found) >= count and len(traces) == 1 else None

    return wait_until(whole, 60)


def test_one_trace_runs_from_the_sender_through_waits_to_the_api(project, outside):
    event, trace, caller = shop_event("paid"), "ab" * 16, "cd" * 8
    headers = signed_headers(event.id, event.body) | {"traceparent": f"00-{trace}-{caller}-01"}
    assert project.post_raw(event.body, headers).status == 200

    spans = trace_of(outside, "paid", 7)

    assert [s.name for s in spans] == ["receive shop", *["wait ship", "run ship", "PUT"] * 2]
    receive, grace, first, refused, backoff, second, call = spans
    assert (receive.trace, receive.parent, receive.service) == (trace, caller, "tarry-ingest")
    assert receive.attributes["http.response.status_code"] == 200
    assert {s.parent for s in (grace, first, backoff, second)} == {receive.id}
    assert (refused.parent, call.parent, call.service) == (first.id, second.id, "tarry-worker")
    assert grace.end >= event.created_micros / 1e6 + 3
    assert backoff.end - backoff.start >= 0.1
    assert [s for s in spans if s.failed] == [first, refused]
    assert [s.attributes["tarry.outcome"] for s in (first, second)] == ["error", "processed"]
    assert any(parent.startswith(f"00-{trace}-{call.id}-") for parent in outside.parents)
    assert not any(b"hunter2" in export for export in outside.exports)


def test_a_threads_own_spans_and_calls_join_the_trace(project, outside):
    project.post("mailed", type="order.mailed")

    receive, _, run, own, call = trace_of(outside, "mailed", 5)

    assert (receive.parent, own.name, own.parent, call.parent) == ("", "render", run.id, own.id)


def test_a_burst_links_to_its_earlier_events(project, outside):
    worker = project.services[2]
    worker.stop()
    for id in ("edit-1", "edit-2"):
        project.post(id, type="order.edited", entity="order-1")
    worker.start()

    receive, _, run = trace_of(outside, "edit-2", 3)

    [earlier] = trace_of(outside, "edit-1", 1)
    assert (run.parent, run.links, run.attributes["tarry.events"]) == (receive.id, [earlier.id], 2)


def test_a_stranger_makes_no_span(project, outside):
    assert project.post_raw(b"{}", {"traceparent": f"00-{'ef' * 16}-{'cd' * 8}-01"}).status == 401
    project.post("after", type="order.other")

    trace_of(outside, "after", 1)

    assert "ef" * 16 not in {span.trace for span in received(outside)}


def test_the_last_spans_are_exported_at_a_stop(project, outside):
    project.services[2].stop()
    worker = project.start("worker", env={"OTEL_BSP_SCHEDULE_DELAY": "3600000"})
    project.post("closed", type="order.closed")
    project.wait_for_ledger(id="closed")

    assert worker.stop() == 0

    assert trace_of(outside, "closed", 3)[-1].name == "run close"


@pytest.mark.parametrize("url", ["http://c/v1/traces?key=hunter2", "http://me:hunter2@c/v1/traces"])
def test_an_address_with_a_secret_is_refused(workspace, url):
    config = workspace.write("tarry.toml", f'monitor.traces_url = "{url}"')
    with pytest.raises(ConfigError, match="OTEL_EXPORTER_OTLP_HEADERS") as refusal:
        load_settings(config)
    assert "hunter2" not in str(refusal.value)


def test_services_need_the_extra_only_when_tracing_is_on(project):
    script = (
        "import sys; sys.modules['opentelemetry'] = None\n"
        "import tarry_processors.worker, tarry_processors.delay, tarry_ingest.server\n"
        "from tarry_ops.cli import main; sys.argv[1:] = ['ingest']; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=project.directory,
        env=project.env,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "`tracing` extra" in result.stderr
    assert "Traceback" not in result.stderr
