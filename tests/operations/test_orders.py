"""The parts of bulk work that need no running worker."""

from contextlib import closing
from itertools import groupby

from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import URL, select

from tarry.config import Settings
from tarry_ops.operations.stretches import Copy, in_stretches
from tarry_processors.scheduling.rows import Commit, Request, Writes
from tarry_processors.store import registry, tables
from tarry_processors.store.database import Store
from tarry_processors.store.leases import Leases
from tarry_processors.store.writer import Writer


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.integers(0, 11), max_size=40), st.sets(st.integers(0, 40), max_size=3))
def test_stretches_run_each_entitys_events_in_their_first_order(deliveries, barriers):
    """Event n belongs to entity n % 3. A worker obeys an order only at the copy that it names."""
    first_order = list(dict.fromkeys(deliveries))
    log = {offset: n for n, offset in {n: at for at, n in enumerate(deliveries)}.items()}
    copies = [
        Copy(1, str(n), 0, offset, entity=str(n % 3), origin=deliveries.index(n))
        for offset, n in log.items()
    ]
    ran = []
    for _, members in groupby(in_stretches(copies, list(barriers)), lambda copy: copy.stretch):
        offsets = [copy.position for copy in members]
        read = range(offsets[0], offsets[-1] + 1)
        assert len(read) == 1 or not barriers.intersection(read)
        ran += [log[at] for at in read if at in log and log[at] not in ran]
    for entity in range(3):
        assert [n for n in ran if n % 3 == entity] == [n for n in first_order if n % 3 == entity]


def test_a_cancellation_outlives_the_order_that_it_replaced():
    with closing(Store(URL.create("sqlite"))) as store:
        store.create(Settings())
        with store.transaction() as connection:
            registry.place(store, connection, 1, registry.Origin("log", "due", {0: 0}, {0: 0}))
            order = {"automation": 1, "partition": 0, "position": 0}
            actions = {"replaced": "cancel", "untouched": "redrive"}
            rows = [order | {"key": key, "action": action} for key, action in actions.items()]
            connection.execute(tables.orders.insert(), rows)
        leases = Leases(store, 1)
        lease = leases.take(0, leases.tenancy(0), "worker").lease
        obeyed = Writes(obeyed=dict.fromkeys(actions, "redrive"))
        with store.transaction() as connection:
            Writer(store, 1).write(connection, Request(commits=[Commit(lease, 0, obeyed)]))
            assert connection.scalars(select(tables.orders.c.key)).all() == ["replaced"]
