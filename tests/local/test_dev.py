"""One `tarry dev` with a Kafka of its own, taken through a working day."""

import re
import socket

import psutil
import pytest

from tarry_ops.local.ports import LOOPBACK, free_port
from tests.support.services import request
from tests.support.waiting import wait_until

AUTOMATIONS = """
from ledger import record
from tarry import automation

@automation(source="shop")
async def live(event):
    record(event, version={version})

@automation(source="shop", types="slow", grace="3s")
async def later(event):
    record(event, waited=True)
"""
QUICK_HANDOVER = '\n[kafka]\n"session.timeout.ms" = 1500\n"heartbeat.interval.ms" = 300\n'


@pytest.fixture(scope="module")
def home(module_workspace):
    module_workspace.run("init")
    with (module_workspace.directory / "tarry.toml").open("a") as config:
        config.write(QUICK_HANDOVER)
    module_workspace.write_automations(AUTOMATIONS.format(version=1))
    return module_workspace


@pytest.fixture(scope="module")
def dev(home):
    service = home.start("dev")
    wait_until(lambda: "Console: " in service.output, 60)
    return service


def processes(dev):
    return psutil.Process(dev.pid).children(recursive=True)


def child(dev, argument):
    [found] = [each for each in processes(dev) if argument in arguments_of(each)]
    return found


def arguments_of(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:  # a zombie too, such as the child that a test has just killed
        return []


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def deliver(home, id):
    home.run("send", "shop", "--id", id)
    [run] = home.wait_for_ledger(id=id)
    return run


def save(dev, write):
    """Make an edit, and wait until it is in effect."""
    before = dev.output.count("Ready in")
    write()
    wait_until(lambda: dev.output.count("Ready in") > before, what="the reload")


def test_an_event_sent_once_ready_reaches_its_handler(home, dev):
    assert deliver(home, "first")["type"] == "sample"


def test_the_printed_link_opens_the_console(dev):
    port, path = re.search(r"Console: http://127.0.0.1:(\d+)(\S+)", dev.output).groups()
    cookie = request(int(port), "GET", path).headers["set-cookie"].partition(";")[0]
    assert b"later" in request(int(port), "GET", "/", headers={"cookie": cookie}).body
    assert request(int(port), "GET", "/").status == 401


def test_everything_listens_on_loopback_only(dev):
    sockets = [each for process in processes(dev) for each in process.net_connections()]
    listening = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
    assert {ip.removeprefix("::ffff:") for ip in listening} == {LOOPBACK}


def test_a_second_copy_is_refused_and_harms_nothing(home, dev):
    supplied = (home.directory / ".tarry/dev.toml").read_text()
    result = home.run("dev", "--port", free_port(), check=False)
    assert result.returncode == 1
    assert "already running" in result.stderr
    assert (home.directory / ".tarry/dev.toml").read_text() == supplied


def test_a_broken_edit_keeps_the_old_code_and_its_fix_is_loaded(home, dev):
    home.write_automations("def broken(:\n")
    wait_until(lambda: "SyntaxError" in dev.output)
    assert deliver(home, "while-broken")["version"] == 1
    save(dev, lambda: home.write_automations(AUTOMATIONS.format(version=2)))
    assert deliver(home, "after-fix")["version"] == 2


def test_an_edited_secret_is_loaded(home, dev):
    save(dev, lambda: home.write(".env", f"SHOP_SECRET=whsec_{'A' * 32}\n"))
    assert deliver(home, "new-secret")
    stale = home.run("send", "shop", env={"SHOP_SECRET": f"whsec_{'B' * 32}"}, check=False)
    assert (stale.returncode, "401" in stale.stderr) == (1, True)


def test_a_crashed_worker_and_a_crashed_broker_are_restarted(home, dev):
    worker = child(dev, "worker")
    worker.kill()
    wait_until(lambda: not dev.ready(), what="/readyz to notice")
    child(dev, "kafka.Kafka").kill()
    wait_until(lambda: "Kafka ended" in dev.output)
    dev.wait_ready()
    assert deliver(home, "after-crash")["pid"] != worker.pid


def test_kill_9_leaves_no_process_and_loses_no_waiting_event(home, dev):
    started = processes(dev)
    home.run("send", "shop", "--id", "waiting", "--type", "slow")
    psutil.Process(dev.pid).kill()
    wait_until(lambda: all(map(has_ended, started)), what="the children to end")
    dev.start()
    home.wait_for_ledger(id="waiting", waited=True)
    home.run("send", "shop", "--id", "first", "--entity", "sample")
    deliver(home, "behind-the-duplicate")
    assert len(home.ledger(id="first")) == 1


def test_sigterm_stops_everything_cleanly(home, dev):
    started = processes(dev)
    assert dev.stop() == 0
    assert all(map(has_ended, started))
    assert "Start `tarry dev`" in home.run("send", "shop", check=False).stderr


def test_a_busy_port_is_refused(workspace):
    workspace.run("init")
    with socket.create_server((LOOPBACK, workspace.port)):
        result = workspace.run("dev", "--port", workspace.port, check=False)
    assert result.returncode == 1
    assert f":{workspace.port}" in result.stderr
    assert "--port" in result.stderr


def test_a_missing_secret_stops_the_start(workspace):
    workspace.run("init")
    (workspace.directory / ".env").unlink()
    result = workspace.run("dev", "--port", workspace.port, check=False)
    assert result.returncode == 1
    assert "SHOP_SECRET" in result.stderr


def test_configured_servers_are_used(project):
    project.write_automations(AUTOMATIONS.format(version=1))
    dev = project.start("dev", env={"TARRY_LOG__FORMAT": "json"})
    assert project.post("posted").status == 200
    project.wait_for_ledger(id="posted")
    supplied = {path.name for path in (project.directory / ".tarry").iterdir()}
    assert not supplied & {"kafka", "store.db"}
    wait_until(lambda: "Console: " in dev.output)
    assert (project.directory / ".tarry/console.token").read_text().strip() not in dev.output
