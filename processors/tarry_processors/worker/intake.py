"""Decides which Kafka records concern an automation."""

from collections.abc import Callable, Mapping

from tarry.automations import Automation, glob_matcher
from tarry.event import Event
from tarry.records import Envelope, event_key
from tarry.source_rules import SourceRules
from tarry_processors.scheduling.admission import Batch, Copy, line_of
from tarry_processors.scheduling.outcomes import Failure
from tarry_processors.scheduling.partitions import Cursor, Partition
from tarry_processors.scheduling.rows import Replay
from tarry_processors.timers import HAS_STEPS, Timer
from tarry_processors.worker.failures import format_traceback, summary
from tarry_schemas import DecodeError

_STEPS_LOST = Failure(
    "uncertain",
    "The store has lost the record of this event's effects. Check them before you redrive it.",
)


class Intake:
    def __init__(self, automation: Automation, rules: Mapping[str, SourceRules]) -> None:
        self._automation = automation
        self._rules = rules
        self._wanted = glob_matcher(automation.types)
        self._stirs = {source: self._activity_test(rules[source]) for source in automation.sources}
        self._echoing = {
            source
            for source in automation.sources
            if rules[source].reports_own_writes and not automation.own_writes
        }
        # An undecodable member would take its whole burst to the DLQ, so `quiet` looks early.
        self._decodes = automation.when is not None or bool(automation.quiet or self._echoing)

    def add(
        self,
        batch: Batch,
        partition: Partition,
        cursor: Cursor,
        offset: int,
        key: bytes | None,
        value: bytes,
        headers: dict[str, bytes],
    ) -> None:
        try:
            envelope = Envelope.read(key, headers)
            if cursor is partition.due:
                due_at = Timer.read(headers).due
                if_rowless = _STEPS_LOST if HAS_STEPS in headers else None
                copy = Copy(envelope, value, partition, cursor, offset, due_at, if_rowless)
                batch.copies.append(copy)
                return
        except DecodeError as error:
            batch.copies.append(_garbage(partition, cursor, offset, value, error))
            return
        if envelope.source not in self._automation.sources:
            matches = False
        else:
            matches = self._wanted(envelope.type)
            if self._automation.quiet and self._stirs[envelope.source](envelope.type):
                line = line_of(envelope, ordered=True)
                _, known = batch.activity.get(line, (partition, 0.0))
                batch.activity[line] = partition, max(known, envelope.received_at)

        copy = Copy(envelope, value, partition, cursor, offset, None)
        copy.wanted = matches and (not self._decodes or self._passes(copy))
        replay = None if cursor is partition.log else partition.replay
        # What the live cursor has yet to read is its to admit, behind the earlier events.
        if copy.wanted and (
            replay is None or (offset < partition.log.position and _selected(replay[0], envelope))
        ):
            copy.due_at = self._due(envelope)
        # A record that is read again may have a row from when the filters were different.
        if copy.due_at is not None or offset < partition.lease.log_reached:
            batch.copies.append(copy)

    def _due(self, envelope: Envelope) -> float:
        automation, received_at = self._automation, envelope.received_at
        if automation.grace:
            return min(envelope.created_at or received_at, received_at) + automation.grace
        if automation.quiet:
            longest = automation.quiet if automation.max_wait is None else automation.max_wait
            return received_at + min(automation.quiet, longest)
        return received_at

    def _passes(self, copy: Copy) -> bool:
        """True also where the event is bound for the DLQ, with the failure set."""
        source, when = copy.envelope.source, self._automation.when
        try:
            event = Event.decode(copy.value)
            if source in self._echoing and self._rules[source].is_own_write(event):
                return False
            return when is None or bool(when(event))
        except DecodeError as error:
            copy.failure = Failure("undecodable", summary(error))
        except (Exception, SystemExit) as error:
            copy.failure = Failure(
                "filter", f"when= raised {summary(error)}", format_traceback(error)
            )
        return True

    def _activity_test(self, rules: SourceRules) -> Callable[[str], bool]:
        passive = glob_matcher(rules.passive_types)
        if self._automation.quiet_on is None:
            return lambda kind: not passive(kind)
        named = glob_matcher(self._automation.quiet_on)
        return lambda kind: named(kind) or (self._wanted(kind) and not passive(kind))


def _selected(replay: Replay, envelope: Envelope) -> bool:
    return (
        replay.admits
        and (not replay.sources or envelope.source in replay.sources)
        and (not replay.entities or envelope.entity in replay.entities)
        and (not replay.types or glob_matcher(tuple(replay.types))(envelope.type))
    )


def _garbage(
    partition: Partition, cursor: Cursor, offset: int, value: bytes, error: DecodeError
) -> Copy:
    place = f"{'due' if cursor is partition.due else 'log'}-{partition.number}-{offset}"
    envelope = Envelope(event_key("unknown", place), "unknown", "unknown", place, 0.0)
    failure = Failure("undecodable", summary(error))
    return Copy(envelope, value, partition, cursor, offset, 0.0, failure)
