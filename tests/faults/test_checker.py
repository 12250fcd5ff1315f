"""The checker passes a sound history, and finds each kind of violation that is planted in it."""

import itertools

import pytest

from tests.faults import workload
from tests.faults.checker import Checker
from tests.faults.figures import Usage, resumptions
from tests.faults.history import Entry, Fault, History, Sent


def first(kind, condition):
    return next(filter(condition, (f"{kind}-{number}-0" for number in itertools.count())))


FLAKY = first("flaky", workload.can_recover)
DOUBTFUL = first("flaky", lambda id: not workload.can_recover(id))
POISON = first("poisonous", lambda id: workload.ailment_of(id) == "rejected")
HEALTHY = first("poisonous", lambda id: workload.ailment_of(id) is None)


@pytest.fixture
def history():
    ids = ("live-1-0", "live-1-1", "grace-1-0", "quiet-1-0", "audit-1-0")
    sent = {id: Sent(100, 100.1) for id in (*ids, FLAKY, DOUBTFUL, POISON, HEALTHY)}
    dead = {("poisonous", POISON): "rejected", ("flaky", DOUBTFUL): "uncertain"}
    return History(
        sent=sent | {"quiet-1-1": Sent(102, 102.1)},
        refusals={503: 4, 0: 2},
        ledger=[
            Entry("live", "done", "live-1-0", 101),
            Entry("live", "done", "live-1-1", 101),
            Entry("live", "done", POISON, 101),
            Entry("live", "done", HEALTHY, 101),
            Entry("poisonous", "done", HEALTHY, 101),
            Entry("audit", "done", "audit-1-0", 101, note="key"),
            Entry("flaky", "try", FLAKY, 101, note="1"),
            Entry("flaky", "try", FLAKY, 102, note="2"),
            Entry("flaky", "done", FLAKY, 102),
            Entry("quiet", "done", "quiet-1-0", 105, note="quiet-1-1"),
            Entry("quiet", "done", "quiet-1-1", 105, note="quiet-1-1"),
            Entry("grace", "done", "grace-1-0", 107),
            Entry("audit", "done", "audit-1-0", 121, note="new key"),
        ],
        calls=[FLAKY],
        bookings=[("flaky", FLAKY)],
        forced=[(120, ["audit-1-0"])],
        dead=dead,
        letters=set(dead),
        logs={"worker.log": "worker started"},
        secrets=["hunter2"],
    )


def kinds(history):
    return {violation.kind for violation in Checker(history).violations()}


def change(history, index, **fields):
    for name, value in fields.items():
        setattr(history.ledger[index], name, value)


def swap_live_events(history):
    history.ledger[:2] = reversed(history.ledger[:2])


def rerun(history, worker="worker-b"):
    history.ledger.append(Entry("live", "done", "live-1-1", 150, worker))


def bury(history, name, event_id, cause):
    history.dead[name, event_id] = cause
    history.letters.add((name, event_id))


PLANTED = [
    ("lost", lambda h: h.ledger.pop(0)),
    ("lost", lambda h: h.ledger.pop(2)),
    ("repeated", rerun),
    ("repeated", lambda h: change(h, -1, note="key")),
    ("repeated", lambda h: h.forced.clear()),
    ("effect twice", lambda h: h.calls.append(FLAKY)),
    ("effect twice", lambda h: h.bookings.append(("flaky", FLAKY))),
    ("effect missing", lambda h: h.calls.clear()),
    ("effect missing", lambda h: h.bookings.clear()),
    ("early", lambda h: change(h, 11, at=106.99)),
    ("early", lambda h: change(h, 10, at=104.9)),
    ("early", lambda h: change(h, 9, at=103.5, note="quiet-1-0")),
    ("early", lambda h: change(h, 7, at=101.9)),
    ("out of order", swap_live_events),
    ("wrongly dead", lambda h: bury(h, "live", "live-1-0", "crash")),
    ("wrongly dead", lambda h: bury(h, "poisonous", HEALTHY, "error")),
    ("wrongly dead", lambda h: bury(h, "flaky", FLAKY, "uncertain")),
    ("DLQ differs", lambda h: h.letters.pop()),
    ("DLQ differs", lambda h: h.letters.add((None, "stray"))),
    ("not replayed", lambda h: h.ledger.pop()),
    ("stuck", lambda h: h.backlog.update({"open rows": 1})),
    ("stuck", lambda h: h.exits.append("worker-a")),
    ("wrong reply", lambda h: h.refusals.update({500: 1})),
    ("leak", lambda h: h.logs.update({"delay.log": "password=hunter2"})),
]


def test_a_sound_history_passes(history):
    assert kinds(history) == set()


@pytest.mark.parametrize(("kind", "plant"), PLANTED, ids=[kind for kind, _ in PLANTED])
def test_a_planted_violation_is_found(history, kind, plant):
    plant(history)

    assert kinds(history) == {kind}


@pytest.mark.parametrize(
    ("worker", "at", "found"),
    [("worker-a", 102, set()), ("worker-b", 102, {"repeated"}), ("worker-a", 130, {"repeated"})],
)
def test_only_the_death_of_its_own_worker_just_after_excuses_a_rerun(history, worker, at, found):
    rerun(history)
    history.faults.append(Fault("kill worker", (worker,), at, at + 1))

    assert kinds(history) == found


@pytest.mark.parametrize(("skew", "found"), [(4, set()), (1, {"early"})])
def test_a_skewed_clock_excuses_no_more_than_its_skew(history, skew, found):
    change(history, 11, at=105)
    history.faults.append(Fault("skew worker", ("worker-a",), 100, 110, skew))

    assert kinds(history) == found


@pytest.mark.parametrize(
    ("copies", "at", "found"),
    [(2, 130, set()), (1, 130, {"out of order"}), (2, 110, {"out of order"})],
)
def test_compaction_excuses_only_an_old_event_with_a_later_copy(history, copies, at, found):
    change(history, 0, at=at)
    swap_live_events(history)
    history.sent["live-1-0"].copies = copies

    assert kinds(history) == found


def test_steady_growth_is_found_and_warming_up_is_not():
    usage = Usage(rig=None)
    usage.samples["leaky", "descriptors"] = list(range(100))
    usage.samples["sound", "memory MiB"] = [50] * 20 + [90] * 80

    assert [found.split()[0] for found in usage.growth()] == ["leaky"]


def test_a_failover_lasts_until_the_last_partition_runs_again():
    ledger = [Entry("live", "done", "live-1-0", at) for at in (99, 100.1, 112, 113)]
    kill = Fault("kill worker", ("worker-a",), 100, 101)

    assert resumptions(History(ledger=ledger, faults=[kill]), partitions=1) == [12]
