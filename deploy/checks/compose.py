"""The image and the compose files, on the Docker engine that the environment names."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from tarry_ops.local.ports import free_port
from tests.support.services import TARRY, request
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
GRACE = 45

AUTOMATION = f"""

from sqlalchemy import text


@automation(source="shop", types=["order.checked"], grace="{GRACE}s")
async def keep_ledger(event: Event, ctx: Context) -> None:
    row = {{"id": event.id, "received": event.received_at}}
    insert = text("INSERT INTO ledger VALUES (:id, :received, now())")
    await ctx.transaction("note", lambda connection: connection.execute(insert, row).rowcount)
"""


def run(*command, check=True, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


class Stack:
    def __init__(self, directory):
        self.directory = directory
        names = ("INGEST", "CONSOLE", "PROMETHEUS")
        self.ports = {name.lower(): free_port() for name in names}
        self.env = os.environ | {f"{name}_PORT": str(self.ports[name.lower()]) for name in names}
        self.env["COMPOSE_PROJECT_NAME"] = f"check{uuid.uuid4().hex[:8]}"

    def sh(self, script, check=True):
        return run("sh", "-ec", script, cwd=self.directory, env=self.env, check=check)

    def compose(self, arguments, check=True):
        return self.sh(f"docker compose {arguments}", check)

    def sql(self, query):
        return self.compose(f'exec -T postgres psql -U tarry -Atc "{query}"').stdout.split()

    def send(self, *ids):
        """Events signed with the generated secret, by a sender's own library."""

        signer = Webhook(self.compose("exec -T ingest cat /secrets/shop").stdout.strip())
        for id in ids:
            now = datetime.now(UTC)
            body = json.dumps({"type": "order.checked", "data": {"order_id": id}})
            headers = {
                "webhook-id": id,
                "webhook-timestamp": str(int(now.timestamp())),
                "webhook-signature": signer.sign(id, now, body),
            }
            assert request(self.ports["ingest"], "POST", "/hooks/shop", body, headers).status == 200

    def await_ledger(self, *ids):
        def complete():
            time.sleep(1)  # Each look starts several processes.
            return set(ids) <= set(self.sql("SELECT id FROM ledger"))

        wait_until(complete, GRACE + 180, f"{len(ids)} events in the ledger")


@contextmanager
def stack_in(directory):
    stack = Stack(directory)
    try:
        yield stack
    finally:
        print(stack.compose("logs --tail 30", check=False).stdout)
        stack.compose("--profile monitoring down --volumes")
        stack.sh('docker rmi "$COMPOSE_PROJECT_NAME-app"', check=False)


def documented(first_words):
    """The shell block of the manual that starts so."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)
    [block] = [block for block in blocks if block.startswith(first_words)]
    return block


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The tracked files, with one more automation in the demo."""
    clone = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", cwd=ROOT).stdout.splitlines():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name, follow_symlinks=False)
    with (clone / "examples/demo/automations.py").open("a") as automations:
        automations.write(AUTOMATION)
    return clone


class TestTheRepositorysFile:
    @pytest.fixture(scope="class")
    @staticmethod
    def stack(clone):
        with stack_in(clone) as stack:
            stack.compose("up --wait --scale worker=3")
            stack.sql("CREATE TABLE ledger (id text, received timestamptz, ran timestamptz)")
            yield stack

    def test_only_ingest_listens_beyond_loopback(self, stack):
        config = json.loads(stack.compose("--profile monitoring config --format json").stdout)
        services = config["services"].items()
        ports = {name: port.get("host_ip") for name, s in services for port in s.get("ports", [])}
        private = dict.fromkeys(("console", "prometheus", "grafana"), "127.0.0.1")
        assert ports == {"ingest": None, **private}
        assert request(stack.ports["ingest"], "POST", "/hooks/shop", b"{}").status == 401
        assert request(stack.ports["ingest"], "GET", "/metrics").status == 404

    def test_the_image_runs_without_root_java_or_a_writable_root(self, stack):
        assert stack.compose("exec -T worker id -u").stdout.strip() == "10001"
        assert stack.compose("exec -T worker sh -c 'command -v java'", check=False).stdout == ""
        assert "Read-only" in stack.compose("exec -T worker touch /var/tmp/x", check=False).stderr

    def test_the_console_takes_the_generated_token(self, stack):
        token = stack.sh(documented("docker compose exec console cat")).stdout.strip()
        port = stack.ports["console"]
        assert request(port, "GET", f"/?token={token}").headers["set-cookie"]
        assert not request(port, "GET", "/?token=wrong").headers["set-cookie"]

    def test_prometheus_scrapes_every_replica_and_has_the_rules(self, stack):
        def ask(path):
            return request(stack.ports["prometheus"], "GET", f"/api/v1/{path}").json()["data"]

        def healthy():
            try:
                targets = ask("targets")["activeTargets"]
            except (OSError, ValueError):
                return False
            jobs = sorted(target["labels"]["job"] for target in targets if target["health"] == "up")
            return jobs == ["tarry-console", "tarry-delay", "tarry-ingest", *["tarry-worker"] * 3]

        stack.compose("up --detach prometheus")
        wait_until(healthy, 120)
        assert ask("rules")["groups"]
        stack.compose("rm --stop --force prometheus")

    def test_events_wait_their_grace_and_none_is_lost_across_down_and_up(self, stack):
        before, across = ([f"{name}{n}" for n in range(50)] for name in ("before", "across"))
        stack.send(*before)
        stack.await_ledger(*before)
        stack.send(*across)
        stack.compose("down")
        down_at = time.time()
        stack.compose("up --wait")
        stack.send(*before, "last")
        stack.await_ledger(*across, "last")

        assert sorted(stack.sql("SELECT id FROM ledger")) == sorted([*before, *across, "last"])
        assert stack.sql(f"SELECT id FROM ledger WHERE ran < received + '{GRACE}s'") == []
        after_up = stack.sql(f"SELECT id FROM ledger WHERE ran > to_timestamp({down_at})")
        assert set(after_up) == {*across, "last"}

    def test_the_manuals_backup_and_restore(self, stack):
        stack.send("waiting")
        stack.sh(documented("docker compose exec -T postgres pg_dump"))
        stack.await_ledger("waiting")
        stack.sh(documented("docker compose stop worker"))
        stack.send("restored")
        stack.await_ledger("restored")


def test_a_project_from_tarry_init(clone, tmp_path):
    Stack(clone).sh(documented("docker build"))
    run(*TARRY, "init", "--docker", tmp_path)
    with stack_in(tmp_path) as stack:
        stack.compose("up --wait")
        stack.sh(documented("docker compose exec ingest tarry send"))
        wait_until(lambda: "five seconds have passed" in stack.compose("logs worker").stdout, 60)

        automations = tmp_path / "automations.py"
        working = automations.read_text()
        automations.write_text(working.replace("def greet", "def renamed"))
        refused = stack.sh(documented("docker compose build"), check=False)
        assert "add renamed_from='greet'" in refused.stdout + refused.stderr
        assert request(stack.ports["ingest"], "GET", "/readyz").status == 200
        automations.write_text(working.replace("hello from", "good day from"))
        stack.sh(documented("docker compose build"))
        stack.compose("up --wait")
        stack.sh(documented("docker compose exec ingest tarry send"))
        wait_until(lambda: "good day from" in stack.compose("logs worker").stdout, 60)

        assert stack.compose("exec -T worker ls -A").stdout.split() == [
            ".dockerignore",
            ".gitignore",
            "Dockerfile",
            "automations.py",
            "docker-compose.yml",
            "tarry.toml",
        ]
        # The image's Tarry came from a wheel, which must hold the compose file itself.
        stack.compose("exec -T worker tarry init --docker /tmp/new")
        written = stack.compose("exec -T worker cat /tmp/new/docker-compose.yml").stdout
        assert written == (tmp_path / "docker-compose.yml").read_text()


def test_the_fixtures_take_their_servers_from_testcontainers():
    env = {key: value for key, value in os.environ.items() if not key.startswith("TARRY_TEST_")}
    since = time.time()
    tests = ["tests/worker/test_basics.py", "-k", "each_matching_automation or grace_runs_from"]
    run(sys.executable, "-m", "pytest", *tests, cwd=ROOT, env=env)
    span = [f"--since={since}", f"--until={time.time()}"]
    started = run("docker", "events", *span, "--filter=event=start", "--format={{.From}}").stdout
    assert "apache/kafka:" in started
    assert "postgres:" in started
