"""Apache Kafka in KRaft mode, as child processes that listen on loopback only."""

import base64
import os
import socket
import struct
import subprocess
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from tarry.errors import TarryError
from tarry_ops.local.artifacts import kafka_jars
from tarry_ops.local.child import Child, stop_together
from tarry_ops.local.java import find_java
from tarry_ops.local.ports import LOOPBACK, free_port

_TOOLS = {
    "configs": "org.apache.kafka.tools.ConfigCommand",
    "consumer-groups": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "get-offsets": "org.apache.kafka.tools.GetOffsetShell",
    "storage": "kafka.tools.StorageTool",
    "topics": "org.apache.kafka.tools.TopicCommand",
}
_QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
_START_TIMEOUT = 120
# Length, API key, version, correlation ID and a null client ID.
_API_VERSIONS_REQUEST = struct.pack(">ihhih", 10, 18, 0, 0, -1)


class Node:
    """One broker, which is also a controller. Its data and ports outlast `stop` and `kill`."""

    def __init__(self, node_id: int, directory: Path, java: list[str]) -> None:
        self.id = node_id
        self.directory = directory
        self.address = f"{LOOPBACK}:{free_port()}"
        self.controller_address = f"{LOOPBACK}:{free_port()}"
        self.properties_file = directory / "server.properties"
        self.data = directory / "data"
        self.log = directory / "kafka.log"
        self.child: Child | None = None
        self._java = java

    @property
    def running(self) -> bool:
        return self.child is not None and self.child.running

    def launch(self) -> None:
        self.kill()
        if self.log.exists():
            self.log.replace(self.log.with_suffix(".previous.log"))
        command = [*self._java, "kafka.Kafka", self.properties_file.name]
        self.child = Child.logging_to(self.log, command, cwd=self.directory)

    def stop(self, timeout: float = 30) -> None:
        if self.child:
            self.child.stop(timeout)

    def kill(self) -> None:
        if self.child:
            self.child.kill()


class LocalKafka:
    """A cluster that keeps its data under `directory`.

    `start` brings up whichever nodes are down, so it also restarts after `stop`, `kill` or
    `nodes[n].kill()`. `properties` override the broker's settings; in their values `{address}`
    and `{controller_address}` stand for each node's own. `full_jit` trades a slower start for
    Kafka's real throughput.
    """

    def __init__(
        self,
        directory: Path,
        *,
        nodes: int = 1,
        heap: str = "768m",
        full_jit: bool = False,
        properties: Mapping[str, object] | None = None,
        java: Path | None = None,
    ) -> None:
        self._directory = directory.resolve()
        self._properties = properties or {}
        self._java = java or find_java()
        command = _java_command(self._java, heap, ["-XX:+UseG1GC"] if full_jit else _QUICK_START)
        self.nodes = [
            Node(number, self._directory / f"node-{number}", command)
            for number in range(1, nodes + 1)
        ]

    @property
    def bootstrap(self) -> str:
        return ",".join(node.address for node in self.nodes)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start the nodes that are not running, and return when all of them serve clients."""
        stopped = [node for node in self.nodes if not node.running]
        try:
            for node in stopped:
                self._prepare(node)
            for node in stopped:
                node.launch()
            self._wait_until_ready()
        except BaseException:
            for node in stopped:
                node.kill()
            raise

    def stop(self) -> None:
        """Shut down in good order, keeping the data."""
        # The last nodes of a cluster would wait for a quorum that has already left.
        timeout = 30 if len(self.nodes) == 1 else 5
        stop_together([node.child for node in self.nodes if node.child], timeout)

    def kill(self) -> None:
        """`kill -9` every node, keeping the data."""
        for node in self.nodes:
            node.kill()

    def _prepare(self, node: Node) -> None:
        node.directory.mkdir(parents=True, exist_ok=True)
        lines = [f"{key}={value}\n" for key, value in self._node_properties(node).items()]
        node.properties_file.write_text("".join(lines))
        if not (node.data / "meta.properties").exists():
            arguments = ["format", f"--cluster-id={self._cluster_id()}", "-c", "server.properties"]
            run_tool("storage", *arguments, java=self._java, cwd=node.directory)

    def _cluster_id(self) -> str:
        path = self._directory / "cluster-id"
        if not path.exists():
            path.write_bytes(base64.urlsafe_b64encode(uuid.uuid4().bytes).rstrip(b"="))
        return path.read_text()

    def _node_properties(self, node: Node) -> dict[str, object]:
        replicas = min(len(self.nodes), 3)
        in_sync = replicas // 2 + 1
        overrides = {
            key: str(value)
            .replace("{address}", node.address)
            .replace("{controller_address}", node.controller_address)
            for key, value in self._properties.items()
        }
        return {
            "process.roles": "broker,controller",
            "node.id": node.id,
            # Relative, because Kafka would split a path at its commas and misread its accents.
            "log.dirs": node.data.name,
            "controller.quorum.voters": ",".join(
                f"{voter.id}@{voter.controller_address}" for voter in self.nodes
            ),
            "listeners": f"BROKER://{node.address},CONTROLLER://{node.controller_address}",
            "listener.security.protocol.map": "BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "BROKER",
            "controller.listener.names": "CONTROLLER",
            "auto.create.topics.enable": "false",
            "default.replication.factor": replicas,
            "min.insync.replicas": in_sync,
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": in_sync,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 16 * 2**20,
            # A start takes several heartbeats, and a killed broker must sit out its old session.
            "broker.heartbeat.interval.ms": 250,
            "broker.session.timeout.ms": 5000,
            **overrides,
        }

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        waiting = list(self.nodes)
        while waiting := [node for node in waiting if not answers(node.address)]:
            for node in self.nodes:
                if not node.running:
                    raise _failure(node, "stopped while starting")
            if time.monotonic() > deadline:
                raise _failure(waiting[0], f"was not ready after {_START_TIMEOUT} s")
            time.sleep(0.05)


def answers(address: str) -> bool:
    """Whether a broker serves clients. It answers nothing until the controller has admitted it.

    ApiVersions is the one request that needs no credentials, so this holds under SASL too.
    """
    host, port = address.split(":")
    try:
        with socket.create_connection((host, int(port)), timeout=1) as connection:
            connection.sendall(_API_VERSIONS_REQUEST)
            return bool(connection.recv(4096))
    except OSError:
        return False


def run_tool(name: str, *arguments: str, java: Path | None = None, cwd: Path | None = None) -> str:
    """Run one of Kafka's own tools, such as "consumer-groups", and return what it printed."""
    command = [*_java_command(java or find_java(), "256m", _QUICK_START), _TOOLS[name], *arguments]
    child = Child(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        output = child.process.communicate()[0].decode(errors="replace")
    finally:
        status = child.kill()
    if status:
        raise TarryError(f"Kafka's {name} tool failed:\n{output}")
    return output


def _java_command(java: Path, heap: str, flags: list[str]) -> list[str]:
    return [
        str(java),
        "-cp",
        os.pathsep.join(map(str, kafka_jars())),
        f"-Xmx{heap}",
        "-XX:+ExitOnOutOfMemoryError",
        f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}",
        *flags,
    ]


def _failure(node: Node, what: str) -> TarryError:
    lines = node.log.read_text(errors="replace").splitlines()
    causes = "\n".join([line for line in lines if not line.startswith("\t")][-8:])
    return TarryError(f"Kafka {what}. The end of {node.log}:\n{causes}")
