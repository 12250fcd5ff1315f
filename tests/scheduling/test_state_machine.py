"""The real scheduler and store, driven through every interleaving that hypothesis can find."""

import itertools
import os
import sys
from random import Random

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from sqlalchemy import URL, func, select

from tarry import automation
from tarry.config import Settings
from tarry.event import Event, micros
from tarry.records import envelope_headers, event_id_of, event_record
from tarry.source_rules import SourceRules
from tarry_processors.scheduling.admission import Batch
from tarry_processors.scheduling.memory import Budget, Limit
from tarry_processors.scheduling.outcomes import Failure
from tarry_processors.scheduling.partitions import Partition
from tarry_processors.scheduling.scheduler import Scheduler
from tarry_processors.store import registry, tables
from tarry_processors.store.database import Store
from tarry_processors.store.exchange import Exchange
from tarry_processors.store.leases import Leases
from tarry_processors.timers import Timer
from tarry_processors.worker.intake import Intake
from tests.scheduling.reference import Reference

MUCH = 1 << 30
TINY = Budget(Limit(3, MUCH), Limit(4, MUCH), Limit(9, MUCH), ready=4, burst=Limit(5, MUCH))
FAILURES = {
    "succeed": None,
    "fail": Failure("error", "failed"),
    "later": Failure("retry_later", "later", wait=30),
    "reject": Failure("rejected", "rejected"),
}
OPTIONS = [{}, {"ordered": False}, {"grace": "1s"}, {"grace": "20s"}, {"quiet": "20s"}]
picks = st.integers(0, 99)

store = Store(URL.create("sqlite"))
store.create(Settings())
names = (f"a{number}" for number in itertools.count())


class Pipeline(RuleBasedStateMachine):
    @initialize(
        options=st.sampled_from(OPTIONS),
        backoff=st.sampled_from(["500ms", "10s"]),
        concurrency=st.sampled_from([1, 3]),
        budget=st.sampled_from([TINY, Budget()]),
    )
    def set_up(self, options, backoff, concurrency, budget):
        self.automation = automation(
            source="s", types="wanted", name=next(names), attempts=3, backoff=backoff,
            concurrency=concurrency, **options,
        )(lambda event: None)  # fmt: skip
        self.now, self.budget = 1_000_000.0, budget
        self.id = registry.add(
            store, self.automation, registry.Origin("", "", {0: 0}, {0: 0}), 0
        ).id
        self.exchange = Exchange(store, self.id, self.automation)
        self.intake = Intake(self.automation, {"s": SourceRules()})
        self.model = Reference(self.automation)
        self.log, self.due, self.timers, self.sent = [], [], [], []
        self.take_over()

    def take_over(self):
        leases = Leases(store, self.id)
        tenancy = leases.tenancy(0)
        watched_until = self.now + 60 if tenancy.holder else 0
        self.partition = Partition(leases.take(0, tenancy, "me").lease, watched_until=watched_until)
        self.scheduler = Scheduler(
            self.automation, patience=1e9, version="1", random=Random(0), budget=self.budget
        )
        self.scheduler.add(self.partition)
        self.running, self.unsent, self.unacknowledged, self.open_turn = [], [], [], None

    @rule(entities=st.text("aab", min_size=1, max_size=7), wanted=st.sampled_from([1, 1, 1, 0]))
    def receive(self, entities, wanted):
        for entity in entities:
            self.sent.append((f"e{len(self.sent)}", entity, "wanted" if wanted else "other"))
            self.append(*self.sent[-1])

    @rule(pick=picks)
    def redeliver(self, pick):
        if self.sent:
            self.append(*self.sent[pick % len(self.sent)])

    def append(self, id, entity, kind):
        event = Event(id, "s", kind, entity, None, micros(self.now), {}, id.encode())
        record = event_record(event, "log", 1)
        self.log.append((record.key, record.value, dict(record.headers)))
        self.model.received(id, entity, self.now, kind == "wanted")

    @rule(size=st.integers(0, 5))
    def half_a_turn(self, size):
        """Commit a transaction, or take in the reply of the one that is committed."""
        scheduler = self.scheduler
        if self.open_turn:
            self.unsent += scheduler.apply(*self.open_turn, self.now)
            self.open_turn = None
            return
        batch, size = Batch(), min(size, scheduler.room())
        for topic, cursor in ((self.due, self.partition.due), (self.log, self.partition.log)):
            end = min(cursor.position + size, len(topic))
            for offset in range(cursor.position, end):
                self.intake.add(batch, self.partition, cursor, offset, *topic[offset])
            batch.positions.append((cursor, end))
        request = scheduler.request(batch, self.now, renew=True)
        self.open_turn = batch, request, self.exchange.run(request)
        self.model.commit(self.model.take_uncommitted())
        if self.automation.quiet:
            self.model.frozen |= {ids[0]: ids for _, ids in self.running}

    @rule()
    def start(self):
        for partition in self.scheduler.needing_end():
            self.scheduler.learn_end(partition, len(self.log), self.now, self.now)
        self.scheduler.memory.buried.clear()
        for start in self.scheduler.starts(self.now):
            ids = [event_id_of(item.row.key) for item in start.items]
            assert [Event.decode(item.value).body.decode() for item in start.items] == ids
            self.model.starting(ids, start.items[0].row.attempts + 1, self.now)
            self.running.append((start, ids))
            if start.noted:
                self.scheduler.note_running(start, self.now)
        for row in self.scheduler.memory.buried:
            head = self.model.events[event_id_of(row.burst or row.key)]
            assert head.deaths_alone >= 2, "an innocent event was blamed for a crash"
            self.model.ended([event_id_of(row.key)], "culprit", self.now)

    @rule(pick=picks, outcome=st.sampled_from(["succeed", "succeed", "fail", *FAILURES]))
    def finish(self, pick, outcome):
        if self.running:
            start, ids = self.running.pop(pick % len(self.running))
            self.scheduler.finish(start, FAILURES[outcome], self.now)
            self.model.ended(ids, outcome, self.now)

    @rule(acknowledge=st.booleans())
    def produce_timers(self, acknowledge):
        for park in self.unsent:
            row = park.item.row
            headers = envelope_headers(row.type, row.entity, micros(row.received_at))
            headers += Timer(park.until, "due", 0).headers()
            self.timers.append((park.until, (row.key.encode(), park.value, dict(headers))))
        self.unacknowledged, self.unsent = self.unacknowledged + self.unsent, []
        while acknowledge and self.unacknowledged:
            self.scheduler.parked(self.unacknowledged.pop())

    @rule(copies=st.sampled_from([1, 1, 2]), early=st.sampled_from([0, 1.5, 1.5, 100]))
    def release_timers(self, copies, early):
        """A delay processor may crash and repeat itself, and its clock may be ahead."""
        self.due += [timer for at, timer in self.timers if at - early <= self.now] * copies
        self.timers = [(at, timer) for at, timer in self.timers if at - early > self.now]

    @rule(seconds=st.sampled_from([0.25, 1, 1, 11, 19, 21, 200]))
    def time_passes(self, seconds):
        self.now += seconds

    @rule(seconds=st.sampled_from([0.5, 30]))
    def clock_jumps_back(self, seconds):
        if not self.automation.quiet:  # where ingest's clock and the worker's must agree
            self.now -= seconds

    @rule()
    def crash(self):
        started = [(start, ids) for start, ids in self.running if start.alone]
        started += [(None, ids) for ids, *_ in self.model.uncommitted]
        for _, ids in started:
            self.model.events[ids[0]].deaths_alone += 1
        self.model.crashed()
        self.take_over()

    @rule(rounds=st.integers(1, 4), outcome=st.sampled_from([None, None, "succeed", "fail"]))
    def work(self, rounds, outcome):
        """Several steps at once, to reach deep states within a short example."""
        for _ in range(rounds):
            if outcome:
                self.finish(0, outcome)
            self.half_a_turn(5)
            self.half_a_turn(5)
            self.produce_timers(acknowledge=True)
            self.release_timers(1, 1.5)
            self.start()

    @invariant()
    def memory_is_accounted_for(self):
        memory = self.scheduler.memory
        assert memory.size == sum(len(item.value or b"") for item in memory.items.values())

    def teardown(self):
        """P2: once faults stop, everything settles and nothing is left over."""
        if not hasattr(self, "model") or sys.exception():
            return
        for _ in range(40 + 30 * len(self.log)):
            if self.is_at_rest():
                break
            self.work(1, "succeed")
            if not (self.running or self.scheduler.has_work or self.scheduler.dispatch.ready):
                self.now += 0.5 if self.partition.awaiting else 15
        assert self.is_at_rest(), "P2: the work never ends"
        runs, bodies = tables.runs, tables.bodies
        with store.transaction() as connection:
            own = select(runs.c.key, runs.c.status).where(runs.c.automation == self.id)
            stored = {event_id_of(key): status for key, status in connection.execute(own)}
            kept = connection.scalar(select(func.count()).where(bodies.c.automation == self.id))
        assert stored == {id: known.status for id, known in self.model.events.items()}
        assert kept == list(stored.values()).count("dead")

    def is_at_rest(self):
        lease, memory = self.partition.committed, self.scheduler.memory
        return (
            all(known.status != "open" for known in self.model.events.values())
            and (lease.log_offset, lease.due_offset) == (len(self.log), len(self.due))
            and not (memory.items or memory.lines or self.timers)
        )


TestPromisesHoldThroughDuplicatesFailuresCrashesAndClockJumps = seed(
    int(os.environ.get("SEED", "1"))
)(Pipeline).TestCase
TestPromisesHoldThroughDuplicatesFailuresCrashesAndClockJumps.settings = settings(
    max_examples=int(os.environ.get("EXAMPLES", "150")),
    stateful_step_count=60,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # shrinking takes minutes; add it when you have a failure to study
    suppress_health_check=list(HealthCheck),
)
