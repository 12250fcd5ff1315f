"""An automation's three supplies of records: the log, its due topic and replays of the log."""

from collections.abc import Callable, Iterator
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from tarry.logs import log
from tarry_processors.scheduling.admission import Batch
from tarry_processors.scheduling.partitions import Cursor, Partition
from tarry_processors.scheduling.rows import Replay
from tarry_processors.worker.consumers import Chunk, Reader
from tarry_processors.worker.engine import Engine
from tarry_processors.worker.intake import Intake

_CHUNK = 500
_REPLAY_CHUNK = 200


class Feeds:
    def __init__(
        self,
        engine: Engine,
        intake: Intake,
        started: Callable[[Reader], None],
        out_of_range: Callable[[Partition], None],
    ) -> None:
        self._engine = engine
        self._intake = intake
        self._started = started
        self._out_of_range = out_of_range
        self._topics = engine.topics
        self.log = self._reader(self._topics.events, _CHUNK)
        self.due = self._reader(self._topics.due(engine.registered.first_name), _CHUNK)
        self._replay: Reader | None = None
        self._replaying: dict[int, Cursor] = {}

    def follow(self, partition: Partition) -> None:
        self.log.follow(partition, partition.log)
        self.due.follow(partition, partition.due)

    def leave(self, partition: Partition) -> None:
        self.log.leave(partition.number)
        self.due.leave(partition.number)
        self._stop_replay(partition.number)

    def take(self) -> Batch:
        """As many records as the scheduler has room for. A replay gets what is left over."""
        scheduler, batch = self._engine.scheduler, Batch()
        room = scheduler.room()
        taken = self._read(batch, self._timers(min(room, room // 2 + 1)))
        self._read(batch, self.log.take(room and max(room - taken, 1)))
        if self._replay is not None and room:
            self._read(batch, self._replay.take(scheduler.replay_room()))
        return batch

    def follow_replays(self, replays: list[Replay]) -> None:
        """Read each partition's oldest replay. One that is gone from the store is over."""
        oldest = {replay.partition: replay for replay in reversed(replays)}
        for number, partition in self._engine.scheduler.partitions.items():
            wanted = None if partition.draining else oldest.get(number)
            if partition.replay is not None and wanted and partition.replay[0].id == wanted.id:
                continue
            partition.replay = None
            self._stop_replay(number)
            if wanted is not None:
                self._replay = self._replay or self._reader(self._topics.events, _REPLAY_CHUNK)
                self._replaying[number] = partition.start_replay(wanted)
                self._replay.follow(partition, self._replaying[number])
        if self._replay is not None and not replays:
            self._replay.close()
            self._replay = None

    def _timers(self, count: int) -> Iterator[Chunk]:
        shared = self._engine.shared
        for chunk in self.due.take(count):
            latest = max(message.timestamp()[1] for message in chunk.messages)
            shared.skew.observe(latest / 1000, shared.clock())
            yield chunk

    def _reader(self, topic: str, chunk: int) -> Reader:
        engine = self._engine
        group = self._topics.due_group(engine.registered.first_name)
        reader = Reader(engine.shared.settings, group, topic, engine.wake.set, chunk)
        self._started(reader)
        return reader

    def _stop_replay(self, number: int) -> None:
        if self._replaying.pop(number, None) is not None and self._replay is not None:
            self._replay.leave(number)

    def _read(self, batch: Batch, chunks: Iterator[Chunk]) -> int:
        count, add = 0, self._intake.add
        positions: dict[Cursor, int] = {}
        for chunk in chunks:
            count += len(chunk.messages)
            limits = {n: self._limit(*spell) for n, spell in chunk.cursors.items()}
            message: Any
            for message in chunk.messages:
                number, offset = message.partition(), message.offset()
                if (error := message.error()) is not None:
                    self._note(error, chunk.cursors.get(number), offset, positions)
                    continue
                partition, cursor = chunk.cursors[number]
                positions[cursor] = offset + 1
                if offset < limits[number] and (value := message.value()) is not None:
                    headers = dict(message.headers() or ())
                    add(batch, partition, cursor, offset, message.key(), value, headers)
            for number, (_, cursor) in chunk.cursors.items():
                if not limits[number]:
                    positions.pop(cursor, None)
        batch.positions += positions.items()
        return count

    def _limit(self, partition: Partition, cursor: Cursor) -> float:
        """The offset at which this cursor's records stop counting: 0 if none do any more."""
        if partition.draining:
            return 0
        if cursor is partition.log or cursor is partition.due:
            return float("inf")
        replay = partition.replay
        return replay[0].until_offset if replay is not None and replay[1] is cursor else 0

    def _note(
        self,
        error: KafkaError,
        spell: tuple[Partition, Cursor] | None,
        offset: int,
        positions: dict[Cursor, int],
    ) -> None:
        if error.fatal():
            raise KafkaException(error)
        if spell is not None and error.code() == KafkaError._PARTITION_EOF:
            positions[spell[1]] = offset
        elif spell is not None and error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._out_of_range(spell[0])
        else:
            log.warning("Kafka consumer error", error=error.str())
