"""How events, timers and dead letters are laid out as Kafka records."""

from collections.abc import Callable
from typing import NamedTuple, Self

from confluent_kafka import KafkaError, KafkaException, Message, Producer, murmur2
from msgspec import Struct, structs

from tarry.event import Event, micros
from tarry.topics import AUTOMATION_PARTITION, STRAY_PARTITION, Topics
from tarry_schemas import DEAD_LETTER, DecodeError

# The longest event ID, type or entity, in UTF-8 bytes. The store indexes them.
MAX_LABEL = 512
_MAX_KEY = MAX_LABEL + 65
_LAST_MICROSECOND = 253_402_300_799_999_999  # of the year 9999, where datetime ends
# Marks a record that reached the log long after its time of receipt.
IMPORT_HEADER = "imported"

Headers = list[tuple[str, bytes]]
Report = Callable[[KafkaError | None, Message | None], None]


class Record(NamedTuple):
    """Something to produce. A partition of -1 leaves the choice to the client."""

    topic: str
    partition: int
    key: bytes
    value: bytes | None
    headers: Headers

    def produce(self, producer: Producer, report: Report) -> KafkaError | None:
        """Queue it, for `poll` to call `report`. If the client refuses it, returns why."""
        try:
            producer.produce(
                self.topic,
                self.value,
                self.key,
                self.partition,
                on_delivery=report,
                headers=self.headers,  # type: ignore[arg-type]
            )
        except BufferError:
            return KafkaError(KafkaError._QUEUE_FULL)
        except KafkaException as error:
            refusal: KafkaError = error.args[0]
            return refusal
        return None


class Envelope(Struct, gc=False):
    """What a consumer filters and schedules on. It travels outside the Avro value."""

    key: str
    source: str
    type: str
    entity: str
    received_at: float
    created_at: float | None = None

    @classmethod
    def read(cls, key: bytes | None, headers: dict[str, bytes]) -> Self:
        try:
            kind, entity, created = headers["type"], headers["entity"], headers.get("created")
            if key is None or max(len(key), len(kind), len(entity)) > _MAX_KEY:
                raise ValueError("a label is missing or too long")
            if 0 in key or 0 in kind or 0 in entity:
                raise ValueError("a label holds a NUL")
            text = key.decode()
            return cls(
                text,
                text[: text.index("/")],
                kind.decode(),
                entity.decode(),
                read_time(headers["received"]),
                None if created is None else int(created) / 1e6,
            )
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise DecodeError(
                f"The record lacks the key or headers of a Tarry event ({error!r}). Something "
                "other than Tarry writes to this topic."
            ) from error


def read_time(header: bytes) -> float:
    if not 0 <= (value := int(header)) <= _LAST_MICROSECOND:
        raise ValueError("a time is out of range")
    return value / 1e6


def event_key(source: str, event_id: str) -> str:
    return f"{source}/{event_id}"


def event_id_of(key: str) -> str:
    return key.partition("/")[2]


def partition_of(source: str, entity: str, partitions: int) -> int:
    return murmur2(f"{source}/{entity}".encode(), partitions)


def envelope_headers(kind: str, entity: str, received_micros: int) -> Headers:
    return [
        ("type", kind.encode()),
        ("entity", entity.encode()),
        ("received", b"%d" % received_micros),
    ]


def event_record(event: Event, topic: str, partitions: int) -> Record:
    """Keyed by ID for compaction, and partitioned by entity for order."""
    headers = envelope_headers(event.type, event.entity, event.received_micros)
    if event.created_micros is not None:
        headers.append(("created", b"%d" % event.created_micros))
    partition = partition_of(event.source, event.entity, partitions)
    key = event_key(event.source, event.id).encode()
    return Record(topic, partition, key, event.encode(), headers)


class DeadLetter(Struct, kw_only=True):
    source: str
    id: str
    cause: str
    error: str
    died_at: float
    record: bytes
    automation: str | None = None
    owner: str | None = None
    traceback: str = ""
    attempts: int = 0

    def to_record(self, topics: Topics, first_name: str | None = None) -> Record:
        value = DEAD_LETTER.encode(structs.asdict(self) | {"died_at": micros(self.died_at)})
        key = event_key(self.source, self.id)
        return dlq_record(topics, first_name or self.automation, key, value)

    @classmethod
    def decode(cls, value: bytes) -> Self:
        fields = DEAD_LETTER.decode(value)
        return cls(**fields | {"died_at": fields["died_at"] / 1e6})


def dlq_record(topics: Topics, automation: str | None, key: str, value: bytes | None) -> Record:
    """A letter's record, or with no value the tombstone that resolves it.

    The automation goes by its first name, so that a tombstone finds a letter from before a rename.
    """
    partition = STRAY_PARTITION if automation is None else AUTOMATION_PARTITION
    return Record(topics.dlq, partition, f"{automation or ''}/{key}".encode(), value, [])
