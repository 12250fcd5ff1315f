"""OpenTelemetry spans. Only a service with `monitor.traces_url` set imports this module.

An event's `traceparent` header carries the trace through Kafka and the store. Spans hold no body,
header, URL path or error text, since any of those can hold a secret.
"""

import dataclasses
import os
import threading
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

from tarry.effects.transport import Request, Response, Transport
from tarry.errors import ConfigError
from tarry.event import Event

try:
    from opentelemetry import context, trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace import Link, SpanKind, StatusCode
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError:
    raise ConfigError(
        "monitor.traces_url needs OpenTelemetry. Install Tarry with its `tracing` extra, or "
        "remove the key."
    ) from None

Span = trace.Span
Attributes = Mapping[str, str | int]

_LAST_EXPORT = 1.5
# The SDK's own limit on a span's links.
_LINKS = 128
_W3C = TraceContextTextMapPropagator()


class Tracing:
    def __init__(self, url: str, service: str) -> None:
        resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", service)})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url)))
        # So that handlers' own spans are exported too.
        trace.set_tracer_provider(self._provider)
        self._tracer = self._provider.get_tracer("tarry")

    def receive(self, events: list[Event], since: float) -> Span:
        """Start a request's span, and make it the parent of what happens to its events."""
        first = events[0]
        span = self._tracer.start_span(
            f"receive {first.source}",
            _W3C.extract(first.headers),
            SpanKind.SERVER,
            _describe(events),
            start_time=_nanoseconds(since),
        )
        for event in events:
            event.headers = _leading_to(span, event.headers)
        return span

    def attempt(self, automation: str, number: int, events: list[Event], since: float) -> Span:
        """Record the wait that ends now, and start an attempt's span as the task's current one."""
        *earlier, parent = (_W3C.extract(event.headers) for event in events[-_LINKS:])
        attributes = {**_describe(events), "tarry.automation": automation, "tarry.attempt": number}
        now = time.time()
        self._tracer.start_span(
            f"wait {automation}",
            parent,
            attributes=attributes,
            start_time=_nanoseconds(min(since, now)),
        ).end(_nanoseconds(now))
        links = [Link(trace.get_current_span(member).get_span_context()) for member in earlier]
        span = self._tracer.start_span(
            f"run {automation}", parent, SpanKind.CONSUMER, attributes, links
        )
        context.attach(trace.set_span_in_context(span))
        return span

    def around(self, transport: Transport) -> Transport:
        async def send(request: Request) -> Response:
            attributes = {
                "http.request.method": request.method,
                "server.address": urlsplit(request.url).hostname or "",
            }
            span = self._tracer.start_span(request.method, None, SpanKind.CLIENT, attributes)
            headers = _leading_to(span, request.headers)
            try:
                response = await transport(dataclasses.replace(request, headers=headers))
            except BaseException as error:
                finish(span, {}, type(error).__name__)
                raise
            status = response.status
            finish(
                span, {"http.response.status_code": status}, str(status) if status >= 400 else ""
            )
            return response

        return send

    def close(self) -> None:
        """Export what is left, but do not let an absent collector hold up the exit."""
        export = threading.Thread(target=self._provider.shutdown, daemon=True)
        export.start()
        export.join(_LAST_EXPORT)


def finish(span: Span, attributes: Attributes, error_type: str) -> None:
    span.set_attributes(attributes)
    if error_type:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)
    span.end()


def _describe(events: list[Event]) -> Attributes:
    last = events[-1]
    return {
        "tarry.source": last.source,
        "tarry.event.id": last.id,
        "tarry.event.type": last.type,
        "tarry.entity": last.entity,
        "tarry.events": len(events),
    }


def _leading_to(span: Span, headers: Mapping[str, str]) -> dict[str, str]:
    carrier = dict(headers)
    _W3C.inject(carrier, trace.set_span_in_context(span))
    return carrier


def _nanoseconds(epoch_seconds: float) -> int:
    return round(epoch_seconds * 1e9)
