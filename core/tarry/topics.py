"""The names of a namespace's topics and consumer groups."""

from dataclasses import dataclass

from tarry.buckets import Bucket

# Letters that reached no automation have no row in the store. They get a DLQ partition of their
# own, so that listing them does not read the rest.
STRAY_PARTITION = 0
AUTOMATION_PARTITION = 1
DLQ_PARTITIONS = 2
RETRY_PARTITIONS = 2


@dataclass(frozen=True)
class Topics:
    namespace: str

    @property
    def events(self) -> str:
        return f"{self.namespace}.events"

    @property
    def dlq(self) -> str:
        return f"{self.namespace}.dlq"

    @property
    def vitals(self) -> str:
        return f"{self.namespace}.vitals"

    def retry(self, bucket: Bucket) -> str:
        return f"{self.namespace}.retry.{bucket.name}"

    def due(self, automation: str) -> str:
        return f"{self.namespace}.due.{automation}"

    def group(self, automation: str) -> str:
        return f"{self.namespace}.{automation}"

    def due_group(self, automation: str) -> str:
        return f"{self.namespace}.{automation}.due"

    @property
    def delay_group(self) -> str:
        # An automation's name has no dot, so this cannot be its group.
        return f"{self.namespace}.retry.delay"
