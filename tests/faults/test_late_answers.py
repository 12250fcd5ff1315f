"""Writes and answers that come too late, which the long run meets only now and then."""

from concurrent.futures import Future
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import OFFSET_INVALID
from sqlalchemy import URL

from tarry import automation
from tarry.config import Settings
from tarry.kafka.cluster import Cluster, KafkaUnavailable
from tarry_processors.store import registry
from tarry_processors.store.database import Store
from tarry_processors.store.letters import Outbox, Pending


@automation(source="shop")
async def ship(event): ...


def test_an_offset_that_the_client_never_got_is_an_outage_and_no_offset(project, monkeypatch):
    cluster, answer = Cluster(project.settings), Future()
    answer.set_result(SimpleNamespace(offset=OFFSET_INVALID))
    monkeypatch.setattr(
        cluster.admin, "list_offsets", lambda asked, **_: dict.fromkeys(asked, answer)
    )

    with pytest.raises(KafkaUnavailable):
        cluster.end_offsets(project.topics.events, [0])


def test_a_fenced_workers_letter_is_published_again_even_if_its_successor_is_just_doing_so():
    with closing(Store(URL.create("sqlite"))) as store:
        store.create(Settings())
        origin = registry.Origin("log", "due", {0: 0}, {0: 0})
        outbox = Outbox(store, registry.add(store, ship, origin, 0.0))
        late = [Pending("shop/a", 0, 7, None)]

        outbox.publish_again(late)
        in_progress = outbox.pending([0])
        outbox.publish_again(late)
        outbox.published(in_progress)
        [again] = outbox.pending([0])
        outbox.published([again])

        assert (again.key, outbox.pending([0])) == ("shop/a", [])
