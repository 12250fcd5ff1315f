"""Reads a service's monitor port."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.services import request


def samples(service):
    reply = request(service.monitor_port, "GET", "/metrics")
    assert reply.status == 200
    families = text_string_to_metric_families(reply.body.decode())
    return [sample for family in families for sample in family.samples]


def total(service, name, **labels):
    """The sum of the series that have these labels, or None if there are none."""
    values = [
        sample.value
        for sample in samples(service)
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


def is_live(service):
    return request(service.monitor_port, "GET", "/healthz").status == 200
