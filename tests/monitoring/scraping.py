"""Reads a service's monitor port."""

from contextlib import closing, contextmanager
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from tarry_ops.local.ports import free_port
from tarry_ops.vitals import start_vitals
from tests.support.services import request
from tests.support.waiting import wait_until


@contextmanager
def console_of(project):
    """The part of the console that gathers figures and serves them, in this process."""
    settings = project.settings
    settings.monitor = settings.monitor.model_copy(update={"port": free_port()})
    with closing(start_vitals(settings)) as vitals:
        wait_until(lambda: vitals.backlog.latest, 60)
        yield SimpleNamespace(monitor_port=settings.monitor.port, vitals=vitals)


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
