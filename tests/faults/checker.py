"""Reads a history, and says which promises it breaks."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.faults import workload
from tests.faults.workload import ailment_of, entity_of, position_of, type_of

# The history's times have four decimals.
_ROUNDING = 0.001
# A finished attempt is committed at once, unless the store is away.
_COMMITTED_WITHIN = 10.0
_LONGEST_OUTAGE = 90.0
_WAKING = 3.0
_CAUSES = {"rejected": "rejected", "failing": "error"}


class Violation(NamedTuple):
    kind: str
    detail: str


class Checker:
    def __init__(self, history):
        self._history = history
        self._done = defaultdict(list)
        for entry in history.ledger:
            if entry.what == "done":
                self._done[entry.automation, entry.id].append(entry)
        # How often each stated edge of a promise was met.
        self.edges = Counter()

    def violations(self):
        checks = {
            "lost": self._lost,
            "repeated": self._repeated,
            "effect twice": self._effects_twice,
            "effect missing": self._effects_missing,
            "early": self._early,
            "out of order": self._out_of_order,
            "wrongly dead": self._wrongly_dead,
            "DLQ differs": self._dlq_differs,
            "not replayed": self._not_replayed,
            "stuck": self._stuck,
            "wrong reply": self._wrong_replies,
            "leak": self._leaks,
        }
        return [Violation(kind, detail) for kind, check in checks.items() for detail in check()]

    def _lost(self):
        for event_id in self._history.sent:
            for name in workload.HANDLED_BY[type_of(event_id)]:
                if (name, event_id) not in self._done and (
                    name,
                    event_id,
                ) not in self._history.dead:
                    yield f"{name} never finished {event_id}"

    def _repeated(self):
        for (name, event_id), runs in self._done.items():
            for index in range(1, len(runs)):
                before, run = runs[index - 1 : index + 1]
                if name == "audit" and run.note != before.note and self._was_forced(run):
                    continue
                if self._was_interrupted(before) or self._is_zombie(run):
                    self.edges["reruns of an interrupted attempt"] += 1
                else:
                    yield f"{name} finished {event_id} at {before.at} and again at {run.at}"

    def _effects_twice(self):
        effects = Counter(self._history.calls) + Counter(self._history.bookings)
        yield from (f"{effect} took effect {n} times" for effect, n in effects.items() if n > 1)

    def _effects_missing(self):
        calls, bookings = set(self._history.calls), set(self._history.bookings)
        for name, event_id in self._done:
            if name == "flaky" and not (event_id in calls and (name, event_id) in bookings):
                yield f"flaky finished {event_id} without its call or its transaction"

    def _early(self):
        tried_at = {}
        for entry in self._history.ledger:
            if entry.automation == "grace":
                since, wait = self._history.sent[entry.id].at, workload.GRACE
            elif entry.automation == "quiet":
                since, wait = self._last_activity(entry), workload.QUIET
            elif entry.automation == "flaky" and entry.what == "try":
                attempt = int(entry.note)
                tried_at.setdefault((entry.id, attempt), entry.at)
                since = tried_at.get((entry.id, attempt - 1), 0.0)
                wait = workload.BACKOFF * 2 ** (attempt - 2)
            else:
                continue
            early = since + wait - entry.at - _ROUNDING
            if early > 0 and early > self._skew_between(since - wait, entry.at):
                yield f"{entry.automation} ran {entry.id} {early:.3f} s early"

    def _out_of_order(self):
        reached, seen = {}, set()
        for entry in self._history.ledger:
            name, line = entry.automation, (entry.automation, entity_of(entry.id))
            first = (name, entry.id) not in seen
            seen.add((name, entry.id))
            # Redriven and forced runs join the back of the queue.
            rejoins = name == "audit" or (name == "poisonous" and ailment_of(entry.id))
            if rejoins and not first:
                continue
            last = reached.get(line)
            if last is None or position_of(entry.id) >= position_of(last.id):
                reached[line] = entry
            elif name == "quiet" and entry.note == last.note and not first:
                reached[line] = entry  # a burst runs again as a whole
            elif self._is_zombie(entry):
                self.edges["late finishes by a frozen worker"] += 1
            elif self._may_have_moved(entry):
                self.edges["runs moved by compaction"] += 1
            else:
                yield f"{name} ran {entry.id} at {entry.at}, after {last.id}"

    def _wrongly_dead(self):
        for (name, event_id), cause in self._history.dead.items():
            if name == "flaky" and cause == "uncertain" and not workload.can_recover(event_id):
                self.edges["uncertain events"] += 1
            elif name != "poisonous" or cause != _CAUSES.get(ailment_of(event_id)):
                yield f"{name} gave up on {event_id}: {cause}"

    def _dlq_differs(self):
        for key in self._history.dead.keys() ^ self._history.letters:
            yield f"{key} is dead in only one of the store and the DLQ topic"

    def _not_replayed(self):
        for ordered_at, event_ids in self._history.forced:
            for event_id in event_ids:
                if not any(run.at > ordered_at for run in self._done.get(("audit", event_id), ())):
                    yield f"the forced replay at {ordered_at} did not run {event_id}"

    def _stuck(self):
        yield from (f"{count} {what} left" for what, count in self._history.backlog.items())
        yield from (f"{name} ended by itself" for name in self._history.exits)

    def _wrong_replies(self):
        for status in self._history.refusals.keys() - {0, 503}:
            yield f"ingest answered {status}"

    def _leaks(self):
        for name, text in self._history.logs.items():
            if any(secret in text for secret in self._history.secrets):
                yield f"{name} holds a secret"

    def _last_activity(self, run):
        """When the last event was sent that was surely in the log before the entity fell quiet."""
        sent, entity = self._history.sent, entity_of(run.note)
        position, at = position_of(run.note), sent[run.note].at
        # A clock that is ahead ends the period sooner, before events that would have extended it.
        period = workload.QUIET - self._skew_between(at - workload.QUIET, run.at)
        while (following := sent.get(f"{entity}-{(position := position + 1)}")) is not None:
            if following.acknowledged_at >= at + period:
                break
            at = following.at
        return at

    def _skew_between(self, start, end):
        faults = self._history.faults
        return sum(abs(f.skew) for f in faults if f.start <= end and start <= f.end + abs(f.skew))

    def _was_forced(self, run):
        return any(ordered_at < run.at for ordered_at, _ in self._history.forced)

    def _was_interrupted(self, run):
        """Whether its worker was killed or lost a lease before it could commit the run."""
        faults = self._history.faults
        away = any(
            f.start - _COMMITTED_WITHIN <= run.at <= f.end
            for f in faults
            if "store" in f.name or f.name == "freeze worker"
        )
        latest = run.at + (_LONGEST_OUTAGE if away else _COMMITTED_WITHIN)
        # A worker with a full disk cannot log the loss of a lease.
        ends = ("kill worker", "roll worker", "scale worker", "fill worker disk")
        return any(
            run.worker in f.parts and f.name in ends and f.start <= latest and run.at <= f.end
            for f in faults
        ) or any(w == run.worker and run.at <= at <= latest for w, at in self._history.lost_leases)

    def _is_zombie(self, entry):
        """Whether its worker was frozen, and may have been inside the handler then."""
        return any(
            f.name == "freeze worker"
            and entry.worker in f.parts
            and f.start <= entry.at <= f.end + _WAKING
            for f in self._history.faults
        )

    def _may_have_moved(self, entry):
        """Compaction keeps an event's last copy, which a worker that lags then meets first."""
        sent = self._history.sent[entry.id]
        return sent.copies > 1 and entry.at > sent.at + workload.COMPACTION_LAG
