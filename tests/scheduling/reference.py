"""What promises P2-P5 allow, with no batching, memory limit, timer or offset."""

from dataclasses import dataclass, field


@dataclass
class Known:
    entity: str
    not_before: float
    received_at: float
    failures: int = 0
    status: str = "open"
    deaths_alone: int = 0


@dataclass
class Reference:
    automation: object
    events: dict = field(default_factory=dict)
    activity: dict = field(default_factory=dict)
    running: set = field(default_factory=set)
    # A crash forgets outcomes that no transaction has carried yet.
    uncommitted: list = field(default_factory=list)
    frozen: dict = field(default_factory=dict)

    def received(self, id, entity, now, matches):
        self.activity.setdefault(entity, []).append(now)
        if matches and id not in self.events:
            self.events[id] = Known(entity, now + self.automation.grace, now)

    def starting(self, ids, attempt, now):
        automation, first = self.automation, self.events[ids[0]]
        assert all(self.events[id].status == "open" for id in ids), "P3: it had settled"
        assert not self.running & set(ids), "P3: it is already running"
        assert not any(set(ids) & set(done) for done, *_ in self.uncommitted), "P3: too soon"
        assert now >= first.not_before, "P4: early"
        assert attempt == first.failures + 1, "the count of attempts is wrong"
        assert len(self.running) < automation.concurrency or automation.quiet
        if automation.ordered:
            queue = [i for i, e in self.events.items() if e.entity == first.entity]
            queue = [id for id in queue if self.events[id].status == "open"]
            assert ids == queue[: len(ids)], "P5: out of order"
        if automation.quiet:
            self._require_quiet(first, now)
            assert self.frozen.get(ids[0], ids) == ids, "a frozen burst changed"
        self.running |= set(ids)

    def ended(self, ids, outcome, now):
        self.running -= set(ids)
        self.uncommitted.append((ids, outcome, now))

    def take_uncommitted(self):
        outcomes, self.uncommitted = self.uncommitted, []
        return outcomes

    def commit(self, outcomes):
        for ids, outcome, now in outcomes:
            first = self.events[ids[0]]
            first.failures += outcome == "fail"
            if outcome == "fail":
                first.not_before = now + self.automation.backoff
            elif outcome == "later":
                first.not_before = now + 30
            spent = first.failures >= self.automation.attempts
            for id in ids:
                if outcome == "succeed":
                    self.events[id].status = "processed"
                elif outcome in ("reject", "culprit") or spent:
                    self.events[id].status = "dead"

    def crashed(self):
        self.running, self.uncommitted = set(), []

    def _require_quiet(self, first, now):
        """Some quiet period must have ended by now, or at most one second ago."""
        quiet, longest = self.automation.quiet, self.automation.max_wait
        if now < first.received_at + longest:
            stirred = [at for at in self.activity[first.entity] if at > now - quiet]
            assert all(at >= now - 1 for at in stirred), "P4: the entity was not quiet"
            assert now >= first.received_at + quiet, "P4: early"
