import signal
import socket
import subprocess
import sys

import pytest

from tarry_ops.local.child import Child
from tarry_ops.local.ports import LOOPBACK, free_port, is_free
from tests.support.waiting import wait_until

LISTEN = """
import signal, socket, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("listening", flush=True)
time.sleep(120)
"""
PARENT = """
import signal, sys, time
from tarry_ops.local.child import Child
child = Child(["/bin/sh", "-c", '"$@" & wait', "sh", *sys.argv[2:]], stdout=-1)
child.process.stdout.readline()
child.signal_group(signal.Signals[sys.argv[1]])
print("started", flush=True)
time.sleep(120)
"""


@pytest.mark.parametrize("state", ["SIGCONT", "SIGSTOP"], ids=["running", "frozen"])
def test_a_grandchild_ends_when_the_parent_is_killed(state):
    port = free_port()
    command = [sys.executable, "-c", PARENT, state, sys.executable, "-c", LISTEN, str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"started\n"
        assert not is_free(port)
        parent.kill()
    wait_until(lambda: is_free(port))


def test_a_child_that_ignores_sigterm_is_killed():
    child = Child([sys.executable, "-c", LISTEN, str(free_port())], stdout=subprocess.PIPE)
    child.process.stdout.readline()
    assert child.stop(timeout=0.1) == -signal.SIGKILL


def test_a_port_in_use_is_not_free():
    with socket.create_server((LOOPBACK, 0)) as server:
        assert not is_free(server.getsockname()[1])
