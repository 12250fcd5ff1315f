"""A real Prometheus on loopback."""

import json
import shutil
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

from tarry_ops.local.child import Child
from tarry_ops.local.ports import LOOPBACK, free_port
from tests.support.programs import from_apt
from tests.support.services import request
from tests.support.waiting import wait_until


def program(name):
    """`prometheus` or `promtool`. conda-forge's package lacks the second."""
    return shutil.which(name) or from_apt("prometheus", "promtool") / name


class Prometheus:
    def __init__(self):
        self.port = free_port()

    def api(self, path, **parameters):
        reply = request(self.port, "GET", f"/api/v1/{path}?{urlencode(parameters)}")
        assert reply.status == 200, (parameters, reply.body)
        return reply.json()["data"]

    def query(self, expression):
        """The labels and value of each series."""
        result = self.api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def rules(self):
        return [rule for group in self.api("rules")["groups"] for rule in group["rules"]]

    def ready(self):
        with suppress(OSError):
            return request(self.port, "GET", "/-/ready").status == 200
        return False


@contextmanager
def scraping(directory, jobs, rules):
    """Scrape each job's port, and evaluate the file of rules, once a second."""
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(rules)],
        "scrape_configs": [
            {"job_name": job, "static_configs": [{"targets": [f"{LOOPBACK}:{port}"]}]}
            for job, port in jobs.items()
        ],
    }
    (directory / "prometheus.yml").write_text(json.dumps(config))
    server, log = Prometheus(), directory / "prometheus.log"
    command = [program("prometheus"), f"--web.listen-address={LOOPBACK}:{server.port}"]
    command += ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    child = Child.logging_to(log, command, cwd=directory)
    try:
        wait_until(lambda: server.ready() or not child.running, 60, "Prometheus")
        assert child.running, log.read_text()
        yield server
    finally:
        child.kill()
