"""Topics that are made again, enlarged or filled with garbage. The tests share one project."""

import time

import pytest
from confluent_kafka.admin import NewPartitions

from tarry.buckets import BUCKETS, bucket_for
from tarry.kafka.cluster import Cluster
from tarry.records import Record, event_record
from tarry_processors.store import tables
from tarry_processors.timers import Timer
from tests.faults.accidents import (
    AUTOMATIONS,
    PATIENCE,
    REMEDY,
    accept_loss,
    finish,
    park,
    process,
    recreate,
    refusal,
    runs,
)
from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.looking import dead_letters, query, records, rows


@pytest.fixture(scope="module")
def set_up(make_module_project):
    project = make_module_project(AUTOMATIONS)
    project.setup()
    return project


@pytest.fixture
def shop(set_up):
    yield set_up
    for service in set_up.services:
        service.stop()


def test_a_recreated_log_loses_only_what_had_no_other_copy(shop):
    shop.start("ingest", wait=False)
    worker = shop.start("worker")
    finished = process(shop)
    waiting, queued = park(shop)
    shop.publish(hanging := shop_event(hang=True))
    wait_until(lambda: hanging.id in rows(shop, "ship"), PATIENCE)

    recreate(shop, shop.topics.events)
    assert REMEDY in refusal(worker)
    behind = shop_event(entity=hanging.entity)
    for event in (finished, behind):
        wait_until(lambda event=event: shop.post(event).status == 200, PATIENCE)
    said = accept_loss(shop)
    assert "Lost, and listed in the DLQ: 1 waiting events" in said
    assert f"set cleanup.policy=compact for {shop.topics.events}" in said

    shop.start("delay", wait=False)
    worker.start()
    finish(shop, waiting, queued, behind)
    assert runs(shop, finished, hanging, waiting, queued) == [finished.id, waiting.id, queued.id]
    assert wait_until(lambda: dead_letters(shop, hanging.id))["ship"].cause == "lost"


def test_events_that_waited_in_a_recreated_retry_topic_are_rescued_from_the_log(shop):
    worker = shop.start("worker")
    waiting, queued = park(shop)
    worker.stop()

    recreate(shop, shop.topics.retry(bucket_for(5, 0)))
    assert REMEDY in refusal(worker.start(wait=False))
    assert "Rescued: 1 waiting events" in accept_loss(shop)

    delay = shop.start("delay")
    worker.start()
    finish(shop, waiting, queued)
    assert runs(shop, waiting, queued) == [waiting.id, queued.id]

    recreate(shop, shop.topics.retry(BUCKETS[-1]))
    assert "was deleted" in refusal(delay) and "was deleted" in refusal(worker)
    accept_loss(shop)


def test_events_that_waited_in_a_recreated_due_topic_are_rescued_from_the_log(shop):
    worker, due = shop.start("worker"), shop.topics.due("ship")
    waiting, queued = park(shop)
    worker.stop()
    shop.start("delay")
    wait_until(lambda: any(waiting.id.encode() in r.key() for r in records(shop, due)), PATIENCE)

    recreate(shop, due)
    assert REMEDY in refusal(worker.start(wait=False))
    assert "Rescued: 1 waiting events" in accept_loss(shop)

    shop.publish(later := shop_event(wait="3s"))
    worker.start()
    finish(shop, waiting, queued, later)
    assert runs(shop, waiting, queued) == [waiting.id, queued.id]


def test_a_log_that_has_lost_its_end_is_read_again_without_repeats(shop):
    worker = shop.start("worker")
    finished = process(shop)
    worker.stop()
    # As after a power cut on brokers that had not flushed: the store has read past the end.
    query(shop, tables.partitions.update().values(log_offset=tables.partitions.c.log_offset + 50))
    shop.publish(unread := shop_event())

    assert "Kafka has lost records" in refusal(worker.start(wait=False))
    accept_loss(shop)
    worker.start()
    finish(shop, unread)
    assert runs(shop, finished, unread) == [finished.id, unread.id]


def test_garbage_in_any_topic_goes_to_the_dlq_and_holds_up_nothing(shop):
    topics = shop.topics
    shop.start("delay", wait=False)
    shop.start("worker")
    before = len(dead_letters(shop))
    sound = event_record(shop_event(), topics.events, 2)
    odd_headers = [(name, None) for name in ("type", "entity", "received", "due", "to")]
    retry = topics.retry(BUCKETS[0])
    for topic in (topics.events, topics.due("ship"), retry):
        shop.produce(
            Record(topic, 0, b"\xff", b"\x00garbage", []),
            Record(topic, 0, b"shop/odd", b"", odd_headers),
            Record(topic, 1, b"shop/cut", sound.value[:20], sound.headers),
        )
    for to, partition in ((topics.events, 0), (topics.due("no name!"), 0), (topics.due("ship"), 7)):
        timer = Timer(time.time(), to, partition)
        shop.produce(Record(retry, 0, sound.key, sound.value, sound.headers + timer.headers()))

    finish(shop, process(shop, wait="3s"))
    wait_until(lambda: len(dead_letters(shop)) == before + 12, PATIENCE, "12 letters")
    cluster = Cluster(shop.settings)

    def passed():
        committed = cluster.committed(topics.delay_group, retry, [0])
        return committed and committed[0].offset == cluster.end_offsets(retry, [0])[0]

    wait_until(passed, PATIENCE, "the delay processor to pass the garbage")

    for topic, partitions in ((topics.dlq, (0, 1)), (topics.vitals, (0,))):
        shop.produce(*(Record(topic, p, b"\xff", b"garbage", []) for p in partitions))
    assert shop.run_json("status")["strays"] >= 6
    process(shop, wait="3s")
    assert all(service.running for service in shop.services[-2:])


def test_added_partitions_are_harmless_until_an_ingest_writes_to_them(shop):
    cluster, topics = Cluster(shop.settings), shop.topics
    enlarged = [topics.events, topics.due("ship"), topics.retry(BUCKETS[0])]
    for added in cluster.admin.create_partitions([NewPartitions(t, 4) for t in enlarged]).values():
        added.result()
    wait_until(lambda: cluster.describe(topics.events).partitions == 4)
    _, worker = shop.up("delay", "worker")
    shop.publish(*(events := [shop_event(wait="3s") for _ in range(8)]))
    finish(shop, *events)

    raised = {"TARRY_KAFKA__PARTITIONS": "4"}
    assert "setup pinned it at 2" in shop.run("setup", check=False, env=raised).stderr
    shop.start("ingest", env=raised)
    events = [shop_event(entity=f"order-{number}") for number in range(8)]
    assert {shop.post(event).status for event in events} == {200}
    assert "added after setup" in refusal(worker)

    assert "Their events join the end of the log" in accept_loss(shop)
    worker.start()
    finish(shop, *events)
    assert sorted(runs(shop, *events)) == sorted(event.id for event in events)
