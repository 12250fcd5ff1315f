"""What `tarry dev` supplies where the settings leave it out: a broker and a store."""

from pathlib import Path
from urllib.parse import quote

import tomli_w

from tarry.config import DEV_SETTINGS, Settings
from tarry_ops.dev.output import say
from tarry_ops.local.kafka import LocalKafka

# After a kill -9, the broker cannot start again until its old session has run out.
_BROKER_PROPERTIES = {"broker.session.timeout.ms": 2000}


class Supplies:
    """Publishes itself in a file that every command in the project reads, below tarry.toml."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._kafka: LocalKafka | None = None
        self._values: dict[str, dict[str, object]] = {}
        self._publish()

    def complete(self, settings: Settings) -> None:
        if settings.kafka.bootstrap is None:
            self._kafka = LocalKafka(self._directory / "kafka", properties=_BROKER_PROPERTIES)
            say(f"Starting Kafka on {self._kafka.bootstrap}")
            self._kafka.start()
            self._values["kafka"] = {"bootstrap": self._kafka.bootstrap}
        if settings.store.url is None:
            self._values["store"] = {"url": f"sqlite:///{quote(str(self._directory))}/store.db"}
        self._values["ingest"] = {"port": settings.ingest.port}
        self._publish()

    def restart_if_crashed(self) -> None:
        if self._kafka and not self._kafka.nodes[0].running:
            say(f"Kafka ended; restarting it. Its logs are in {self._directory}/kafka", "yellow")
            self._kafka.start()

    def withdraw(self) -> None:
        """The store can still be read. The ports may go to another program."""
        self._values.pop("kafka", None)
        self._values.pop("ingest", None)
        self._publish()
        if self._kafka:
            self._kafka.stop()

    def _publish(self) -> None:
        draft = self._directory / f"{DEV_SETTINGS}.new"
        draft.write_text(f"# Written by `tarry dev`.\n{tomli_w.dumps(self._values)}", "utf-8")
        draft.replace(self._directory / DEV_SETTINGS)
