"""Takes an automation out of service for good."""

from confluent_kafka import KafkaError, KafkaException
from msgspec import Struct
from sqlalchemy import select

from tarry.errors import TarryError
from tarry.kafka.cluster import TIMEOUT
from tarry.records import dlq_record
from tarry_ops.operations import audit
from tarry_ops.operations.deployment import Deployment, is_attended
from tarry_ops.operations.overview import overview
from tarry_processors.store import tables

_runs = tables.runs.c


class Retirement(Struct):
    """What is given up: open events, dead letters, and records of the log never to be read."""

    name: str
    open: int
    dead: int
    lag: int | None


def preview_retirement(deployment: Deployment, name: str) -> Retirement:
    _refuse_if_running(deployment, name)
    [state] = [state for state in overview(deployment).automations if state.name == name]
    open_rows = state.running + state.queued + state.waiting + state.retrying
    return Retirement(name, open_rows, state.dead, state.lag)


def retire(deployment: Deployment, name: str, *, who: str) -> None:
    """Its settled rows stay, so that nothing runs twice if it is ever declared again."""
    _refuse_if_running(deployment, name)
    automation, topics = deployment.automation(name), deployment.topics
    id, partitions = automation.id, tables.partitions
    # Kafka first: if this fails, the command can simply be given again.
    _delete_groups(deployment, [topics.group(name), topics.due_group(automation.first_name)])
    dead = select(_runs.key).where(tables.IS_DEAD, _runs.automation == id)
    unpublished = select(tables.letters.c.key).where(tables.letters.c.automation == id)
    keys = [key for (key,) in deployment.read(dead.union(unpublished))]
    deployment.records.write(dlq_record(topics, automation.first_name, key, None) for key in keys)

    with deployment.store.transaction() as connection:
        # It has no owner to give orders to. The new epoch fences one that was only frozen.
        fence = partitions.update().where(partitions.c.automation == id)
        connection.execute(fence.values(epoch=partitions.c.epoch + 1, holder=None, halted=False))
        own = tables.runs.update().where(_runs.automation == id)
        ended = own.values(status="cancelled", line=None, place=0, stored=0, running=False)
        cancelled = connection.execute(ended.where(_runs.line.is_not(None))).rowcount
        discarded = connection.execute(ended.where(tables.IS_DEAD)).rowcount
        for table in (
            tables.bodies,
            tables.orders,
            tables.replays,
            tables.activity,
            tables.letters,
        ):
            connection.execute(table.delete().where(table.c.automation == id))
        entry = tables.automations.update().where(tables.automations.c.id == id)
        connection.execute(entry.values(retired=True))
        detail = f"{cancelled} events cancelled, {discarded} dead letters discarded"
        audit.record(connection, who, "retire", [name], detail)


def _refuse_if_running(deployment: Deployment, name: str) -> None:
    leases = deployment.leases()[deployment.automation(name).id].values()
    if workers := {lease.holder for lease in leases if is_attended(lease)}:
        raise TarryError(
            f"The worker {min(workers)} is running {name!r}. Remove the automation from the code "
            f"and restart the workers first. To stop it for a while, use `tarry pause {name}`."
        )


def _delete_groups(deployment: Deployment, groups: list[str]) -> None:
    """Or lag monitors would watch them grow. One whose dead member lingers expires by itself."""
    cluster, harmless = (
        deployment.cluster,
        (KafkaError.GROUP_ID_NOT_FOUND, KafkaError.NON_EMPTY_GROUP),
    )
    for group, answer in cluster.admin.delete_consumer_groups(
        groups, request_timeout=TIMEOUT
    ).items():
        with cluster.asking(f"delete the group {group}"):
            try:
                answer.result()
            except KafkaException as error:
                if error.args[0].code() not in harmless:
                    raise
