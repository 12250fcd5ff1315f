"""Watches, from threads, what ingest depends on."""

import threading
import time
from collections.abc import Callable, Iterable
from http.client import HTTPException
from urllib.request import ProxyHandler, build_opener

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource  # type: ignore[attr-defined]

from tarry.config import Settings
from tarry.errors import TarryError
from tarry.kafka.cluster import Cluster, KafkaUnavailable
from tarry.logs import log

_INTERVAL = 0.5
_TIMEOUT = 2.0
# After this long without a word from Kafka, requests no longer wait for it.
_GIVE_UP = 5.0


class Health:
    def __init__(self, settings: Settings) -> None:
        self._cluster = Cluster(settings)
        self._urls = settings.ingest.ready_urls
        self._min_in_sync: int | None = None
        self._heard_at: float | None = None
        self._neighbours_ready = not self._urls
        self._checked = threading.Event()
        self._stopped = threading.Event()
        self.problem: TarryError | None = KafkaUnavailable("Kafka has not answered yet.")
        self.worth_trying = False

    def start(self) -> None:
        """Wait briefly for the first answer. Kafka may be away, but may not be set up wrongly."""
        self.repeat(self._check_kafka)
        if self._urls:
            self.repeat(self._check_neighbours)
        self._checked.wait(_TIMEOUT)
        if self.problem and not isinstance(self.problem, KafkaUnavailable):
            self.stop()
            raise self.problem

    def stop(self) -> None:
        self._stopped.set()

    def ready(self) -> bool:
        return self.problem is None and self._neighbours_ready and not self._stopped.is_set()

    def repeat(self, check: Callable[[], None]) -> None:
        def run() -> None:
            while not self._stopped.is_set():
                try:
                    check()
                except Exception:
                    log.exception("health check failed")
                self._stopped.wait(_INTERVAL)

        threading.Thread(target=run, name="health", daemon=True).start()

    def _check_kafka(self) -> None:
        problem = None
        try:
            self._require_writable()
        except TarryError as error:
            problem = error
        if problem and (self.problem is None or not self._checked.is_set()):
            log.warning("Kafka is not writable", detail=str(problem))
        elif self.problem and not problem and self._checked.is_set():
            log.info("Kafka is writable")
        self.worth_trying = bool(self._heard_at and time.monotonic() - self._heard_at < _GIVE_UP)
        self.problem = problem
        self._checked.set()

    def _require_writable(self) -> None:
        cluster, topic = self._cluster, self._cluster.topics.events
        with cluster.asking(f"find the leaders of {topic}"):
            found = cluster.admin.list_topics(topic, timeout=_TIMEOUT).topics[topic]
            if self._min_in_sync is None or found.error:
                self._min_in_sync = self._heard_at = None
                cluster.require(topic)
                self._min_in_sync = self._read_min_in_sync(topic)
        self._heard_at = time.monotonic()
        for partition in found.partitions.values():
            needed = min(self._min_in_sync, len(partition.replicas))
            if partition.leader < 0 or len(partition.isrs) < needed:
                raise KafkaUnavailable(
                    f"Partition {partition.id} of {topic} has too few brokers in sync. Bring the "
                    "missing ones back."
                )

    def _read_min_in_sync(self, topic: str) -> int:
        resource = ConfigResource(ConfigResource.Type.TOPIC, topic)
        asked = self._cluster.admin.describe_configs([resource], request_timeout=_TIMEOUT)
        try:
            entry = asked[resource].result().get("min.insync.replicas")
            return int(entry.value) if entry and entry.value else 1  # a managed service may hide it
        except KafkaException as error:
            # The right to write does not include this one. The broker enforces the minimum anyway.
            if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise
            return 1

    def _check_neighbours(self) -> None:
        self._neighbours_ready = _all_answer(self._urls)


def _all_answer(urls: Iterable[str]) -> bool:
    direct = build_opener(ProxyHandler({}))
    try:
        for url in urls:
            with direct.open(url, timeout=_TIMEOUT) as response:
                if response.status != 200:
                    return False
    except (OSError, HTTPException):
        return False
    return True
