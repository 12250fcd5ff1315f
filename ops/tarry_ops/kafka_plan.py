"""`tarry setup --plan` and `--verify`, for a Kafka whose topics and ACLs someone else creates."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tarry.config import Settings
from tarry.errors import TarryError
from tarry.kafka.access import lacking_on_groups, lacking_on_topics, needed_acls
from tarry.kafka.cluster import Cluster
from tarry.kafka.provision import broker_problems, due_topic, shared_topics, topic_problems
from tarry.modules import load_user_code
from tarry.topics import Topics
from tarry_processors.store import registry
from tarry_processors.store.database import StoreUnavailable, open_store

_ROLES = {
    "services": "ACLs for every service and command",
    "setup": "On top of those, if `tarry setup` is to create and configure the topics",
    "ingest": "Instead of those, if ingest has a principal of its own",
}


@dataclass(frozen=True)
class PlannedTopic:
    name: str
    partitions: int
    replication_factor: int
    config: dict[str, str]


def plan(settings: Settings) -> dict[str, list[Any]]:
    """Asks neither Kafka nor the store."""
    replicas = settings.kafka.replication_factor or 3
    due = [due_topic(settings, a.name) for a in load_user_code(settings).automations]
    return {
        "topics": [
            PlannedTopic(spec.name, spec.partitions, replicas, spec.config_with(replicas))
            for spec in (*shared_topics(settings), *due)
        ],
        "acls": needed_acls(Topics(settings.kafka.namespace)),
    }


def plan_lines(planned: dict[str, list[Any]]) -> Iterator[str]:
    alike: dict[str, list[str]] = {}
    for topic in planned["topics"]:
        shape = f"partitions: {topic.partitions}, replication factor: {topic.replication_factor}"
        lines = [shape, *(f"{key}={value}" for key, value in sorted(topic.config.items()))]
        alike.setdefault("".join(f"  {line}\n" for line in lines), []).append(topic.name)
    for described, names in alike.items():
        yield from names
        yield described
    for role, heading in _ROLES.items():
        yield f"{heading}:"
        for acl in (acl for acl in planned["acls"] if acl.role == role):
            yield f"  {acl.resource} {acl.name} ({acl.pattern}): {', '.join(acl.operations)}"


def verify(settings: Settings) -> list[str]:
    """What is wrong with the topics and with this principal's rights. Changes nothing."""
    cluster = Cluster(settings)
    problems = list(broker_problems(cluster, settings))
    topics, first_names = cluster.topics, _first_names(settings)
    specs = [*shared_topics(settings), *(due_topic(settings, n) for n in first_names.values())]
    groups = [*map(topics.group, first_names), *map(topics.due_group, first_names.values())]
    lacking = {
        "topic": lacking_on_topics(cluster, [spec.name for spec in specs]),
        "group": lacking_on_groups(cluster, [topics.delay_group, *groups]),
    }
    for kind, resources in lacking.items():
        for name, operations in resources.items():
            problems.append(f"Tarry lacks {', '.join(operations)} on the {kind} {name}. Grant it.")
    readable = [s for s in specs if "DescribeConfigs" not in lacking["topic"].get(s.name, ())]
    return [*problems, *topic_problems(cluster, settings, readable)]


def _first_names(settings: Settings) -> dict[str, str]:
    """A renamed automation keeps the due topic of its first name, which only the store knows."""
    automations = load_user_code(settings).automations
    names = {automation.name: automation.name for automation in automations}
    if settings.store.url is not None:
        with closing(open_store(settings)) as store:
            try:
                registry.all_registered(store)
            except StoreUnavailable:
                raise
            except TarryError:  # It is not set up yet, so nothing has been renamed.
                return names
            for automation in automations:
                if known := registry.find(store, automation):
                    names[automation.name] = known.first_name
    return names
