"""Upkeep that belongs to no automation. Every worker process does it, in a thread of its own."""

import random
import threading
import time

from confluent_kafka import TopicPartition

from tarry.config import Settings
from tarry.errors import TarryError
from tarry.logs import log
from tarry_ops.operations.deployment import Deployment
from tarry_ops.operations.erasure import bury_redeliveries, erase_rows, keep_compaction_going
from tarry_ops.operations.reruns import follow_moved_reruns
from tarry_ops.operations.retention import apply_retention

_EVERY = 60.0


def start_housekeeping(settings: Settings) -> None:
    threading.Thread(target=_repeat, args=[settings], name="housekeeping", daemon=True).start()


def keep_house(deployment: Deployment) -> None:
    """One round."""
    erase_rows(deployment)
    bury_redeliveries(deployment)
    keep_compaction_going(deployment)
    follow_moved_reruns(deployment)
    cluster = deployment.cluster
    for automation in deployment.automations().values():
        # The timers of a retired automation still arrive, and no worker trims them.
        due = deployment.topics.due(automation.first_name)
        if automation.retired and cluster.describe(due) is not None:
            ends = cluster.end_offsets(due, deployment.partitions)
            if deployment.automations()[automation.id].retired:
                cluster.trim([TopicPartition(due, p, end) for p, end in ends.items()])
    if deployment.settings.retention is not None:
        apply_retention(deployment, deployment.settings.retention)


def _repeat(settings: Settings) -> None:
    every = _EVERY if settings.retention is None else min(_EVERY, max(1.0, settings.retention / 10))
    deployment = None
    while True:
        time.sleep(every * random.uniform(0.5, 1.0))
        try:
            deployment = deployment or Deployment(settings)
            keep_house(deployment)
        except TarryError as error:
            log.warning("housekeeping failed; trying again later", error=str(error))
        except Exception:
            log.exception("housekeeping failed; trying again later")
