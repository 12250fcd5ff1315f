"""What the console's pages share."""

import secrets
import threading
import time
from typing import cast

from starlette.requests import Request

from tarry_ops import operations as ops
from tarry_ops.vitals import Vitals

PREVIEW_SECONDS = 600
# A plan holds a few hundred bytes for each of its events.
_MOST_PLANS, _MOST_TARGETS = 32, 500_000


class Site:
    def __init__(self, deployment: ops.Deployment, vitals: Vitals) -> None:
        self.deployment = deployment
        self.settings = deployment.settings
        self.vitals = vitals
        self.previews = Previews()
        self.started_at = self.changed_at = time.time()

    @staticmethod
    def of(request: Request) -> "Site":
        return cast(Site, request.app.state.site)

    def overview(self) -> ops.Overview:
        """The latest sample, unless an operator has changed something since."""
        sample = self.vitals.backlog.latest
        if sample is None or sample.at.timestamp() < self.changed_at:
            return ops.overview(self.deployment)
        return sample


class Previews:
    """Plans that await a confirmation, so that what is done is what was shown, and only once."""

    def __init__(self) -> None:
        self._plans: dict[str, tuple[float, ops.Plan]] = {}
        self._lock = threading.Lock()

    def keep(self, plan: ops.Plan) -> str:
        id = secrets.token_hex(8)
        with self._lock:
            while self._plans and not self._has_room(plan):
                del self._plans[next(iter(self._plans))]
            self._plans[id] = time.time(), plan
        return id

    def take(self, id: str) -> ops.Plan | None:
        with self._lock:
            made_at, plan = self._plans.pop(id, (0.0, None))
        return plan if made_at > time.time() - PREVIEW_SECONDS else None

    def _has_room(self, plan: ops.Plan) -> bool:
        targets = len(plan.targets) + sum(len(kept.targets) for _, kept in self._plans.values())
        return len(self._plans) < _MOST_PLANS and targets <= _MOST_TARGETS
