"""Topics as clusters other than the tests' own describe them."""

from concurrent.futures import Future
from contextlib import nullcontext
from types import SimpleNamespace

from tarry.config import Settings
from tarry.kafka.provision import due_topic, topic_problems

SPEC = due_topic(Settings(), "ship")


def problems(config, *, brokers, replicas, **kafka):
    answer = Future()
    answer.set_result({key: SimpleNamespace(value=value) for key, value in config.items()})
    partitions = dict.fromkeys(range(SPEC.partitions), SimpleNamespace(replicas=range(replicas)))
    metadata = SimpleNamespace(
        brokers=range(brokers), topics={SPEC.name: SimpleNamespace(partitions=partitions)}
    )
    admin = SimpleNamespace(
        list_topics=lambda **_: metadata,
        describe_configs=lambda resources, **_: dict.fromkeys(resources, answer),
    )
    cluster = SimpleNamespace(admin=admin, asking=nullcontext)
    return list(topic_problems(cluster, Settings(kafka=kafka), [SPEC]))


def test_one_replica_among_several_brokers_is_a_problem_unless_it_is_meant():
    config = SPEC.config_with(1)

    [problem] = problems(config, brokers=3, replicas=1)
    assert "fewer than 2 replicas" in problem
    assert problems(config, brokers=3, replicas=1, replication_factor=1) == []
    assert problems(config, brokers=1, replicas=1) == []


def test_a_setting_that_the_service_hides_is_no_problem_but_a_wrong_one_is():
    hidden, wrong = (SPEC.config_with(3) | {"min.insync.replicas": v} for v in (None, "1"))

    assert problems(hidden, brokers=3, replicas=3) == []
    [problem] = problems(wrong, brokers=3, replicas=3)
    assert "min.insync.replicas=1 and needs 2" in problem
