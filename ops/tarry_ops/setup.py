"""`tarry setup`: makes Kafka and the store fit the settings and the automations."""

from contextlib import closing

from tarry.config import Settings
from tarry.errors import ConfigError, TarryError
from tarry.kafka.cluster import Cluster
from tarry.kafka.provision import (
    Refused,
    broker_problems,
    create_missing,
    drift,
    due_topic,
    reconfigure,
    shared_topics,
    topic_problems,
)
from tarry.modules import load_user_code
from tarry_processors.registration import register
from tarry_processors.store import registry
from tarry_processors.store.database import open_store


def set_up(settings: Settings) -> list[str]:
    """Idempotent. Returns a line for each thing that it changed."""
    automations = load_user_code(settings).automations
    cluster = Cluster(settings)
    with closing(open_store(settings)) as store:
        store.migrate(settings)
        active = {known.name for known in registry.all_registered(store) if not known.retired}
        claimed = {name for a in automations for name in (a.name, *a.renamed_from)}
        if vanished := active - claimed:
            name = min(vanished)
            raise ConfigError(
                f"The automation {name!r} is registered, but no module declares it, so its events "
                f"would wait for ever. If you renamed it, add renamed_from={name!r}. If it is "
                f"gone for good, run `tarry retire {name}`."
            )

        if problem := next(broker_problems(cluster, settings), None):
            raise ConfigError(problem)
        specs = shared_topics(settings)
        changes = [f"created {topic}" for topic in create_missing(cluster, settings, specs)]
        for automation in automations:
            registered = register(settings, cluster, store, automation)
            specs.append(due_topic(settings, registered.first_name))
            if automation.name not in active:
                changes.append(f"registered {automation.name}")
    for topic, values in drift(cluster, specs).items():
        try:
            reconfigure(cluster, topic, values)
        except Refused as refusal:
            raise TarryError(
                "\n".join([str(refusal), *topic_problems(cluster, settings, specs)])
            ) from None
        changes += [f"set {key}={value} for {topic}" for key, value in values.items()]
    return changes
