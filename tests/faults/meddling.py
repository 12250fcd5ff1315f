"""An operator who replays and redrives while the faults strike."""

import itertools
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

from tarry.errors import TarryError
from tarry.records import event_id_of
from tarry_ops import operations
from tarry_ops.operations import Selection
from tests.faults import inspection
from tests.faults.workload import ailment_of

_REPLAYED = 500
_FORCED = 20


class Operator:
    def __init__(self, rig, history, seed):
        self.counts = Counter()
        self._rig = rig
        self._history = history
        self._random = Random(seed)
        self._deployment = operations.Deployment(rig.settings)
        self._chores = itertools.cycle((self._force, self._redrive, self._replay))

    def meddle(self):
        try:
            next(self._chores)()
        except TarryError:
            self.counts["refused during an outage"] += 1

    def redrive_curable(self):
        """Whether none is left dead, and nothing is left to do."""
        if inspection.backlog(self._rig):
            return False
        dead = inspection.rows(self._rig, "dead")
        ids = tuple(id for name, id in dead if (name, ailment_of(id)) == ("poisonous", "curable"))
        if ids:
            self._redrive(ids=ids)
        return not ids

    def close(self):
        self._deployment.close()

    def _redrive(self, **selectors):
        selection = Selection(automations=("poisonous",), **selectors or _recent())
        plan = operations.plan_redrive(self._deployment, selection, overtaken=True)
        self._carry_out("redrives", plan)

    def _replay(self):
        """The end of the log holds events that are running, and have no row yet."""
        partition, held = self._random.choice(list(self._deployment.log_ranges().items()))
        name = self._random.choice(("live", "grace", "quiet", "flaky"))
        plan = operations.plan_replay(
            self._deployment, name, offsets=held[-_REPLAYED:], partitions=[partition]
        )
        self._carry_out("replays", plan)

    def _force(self):
        selection = Selection(statuses=("processed",), **_recent())
        plan = operations.plan_replay(
            self._deployment, "audit", selection, force=True, limit=_FORCED
        )
        # Noted first: after an error the orders may be stored all the same.
        owed = []
        self._history.forced.append((time.time(), owed))
        self._carry_out("forced replays", plan)
        owed += [event_id_of(target.key) for target in plan.targets if target.status == "processed"]

    def _carry_out(self, what, plan):
        operations.carry_out(self._deployment, plan, who="the fault harness")
        self.counts[what] += 1
        self.counts[f"events in {what}"] += len(plan.targets)


def _recent():
    return {"received_after": datetime.now(UTC) - timedelta(seconds=45)}
