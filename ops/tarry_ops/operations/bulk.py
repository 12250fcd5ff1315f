"""Changes to many events: a plan to look at first, then orders for the rows' owners."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, func, select

from tarry.errors import TarryError
from tarry.logs import printable
from tarry.units import interval_of
from tarry_ops.operations import audit
from tarry_ops.operations.deployment import Deployment, is_attended, moment
from tarry_ops.operations.selection import Selection
from tarry_processors.scheduling.rows import Action
from tarry_processors.store import tables
from tarry_processors.store.dialects import as_json

_orders = tables.orders.c
# In place of an automation's ID, for a letter that reached none. Its position is in the DLQ.
STRAY = 0
_PAGE = 5_000
_LOOK_EVERY = 0.2


class Target(Struct, gc=False):
    automation: int
    key: str
    partition: int
    # Its offset in the log. Orders are carried out in this order, which is its entity's.
    position: int
    # The members of a burst share their steps, so they go together or not at all.
    burst: str | None = None


class Preview(Struct, kw_only=True):
    action: str
    selection: Selection
    at: datetime
    count: int
    # "" stands for letters that reached no automation.
    by_automation: dict[str, int]
    # Counts by reason: of events in `count` that deserve a second look, and of those not in it.
    included: dict[str, int]
    left_out: dict[str, int]


class Outcome(Struct):
    # Carried out; stored for a worker that has yet to do so; and not ordered, or withdrawn.
    done: int = 0
    pending: int = 0
    not_done: int = 0
    # Cancelled too late: their attempts were under way, and succeeded.
    missed: int = 0
    interrupted: bool = False


class Plan:
    """Orders of one kind for a fixed set of events. Carry it out once."""

    obeyed_while_paused = False

    def __init__(
        self, deployment: Deployment, action: str, order: Action, selection: Selection
    ) -> None:
        self.deployment = deployment
        self.action = action
        self.order = order
        self.selection = selection
        self.targets: list[Target] = []
        self.included: Counter[str] = Counter()
        self.left_out: Counter[str] = Counter()
        # For the audit: the options besides the selection.
        self.options: list[str] = []
        self._names = {id: known.name for id, known in deployment.automations().items()}
        self._at = moment(time.time())
        self._automations: set[int] = set()

    @property
    def preview(self) -> Preview:
        counts = Counter(target.automation for target in self.targets)
        return Preview(
            action=self.action,
            selection=self.selection,
            at=self._at,
            count=len(self.targets),
            by_automation={self._names.get(id, ""): count for id, count in counts.items()},
            included=dict(+self.included),
            left_out=dict(+self.left_out),
        )

    def limit(self, most: int | None) -> None:
        kept = self.targets if most is None else next(batches(self.targets, most), [])
        self.left_out["past the limit"] = len(self.targets) - len(kept)
        self.targets = kept

    def send(self, connection: Connection, targets: Sequence[Target], who: str) -> None:
        """Store the orders. Only a cancellation replaces an order that is there."""
        sql, now = self.deployment.store.dialect, time.time()
        same = None if self.order == "cancel" else "action"
        orders = sql.upsert(
            tables.orders, ["key", "partition", "action", "position"], only_if_same=same
        )
        notes = sql.upsert(tables.history, ["key", "at", "what", "detail"])
        note = {"at": now, "what": f"{self.action} ordered", "detail": f"by {printable(who)}"}
        for id, page in pages(targets):
            self._automations.add(id)
            rows = [
                {
                    "key": t.key,
                    "partition": t.partition,
                    "action": self.order,
                    "position": t.position,
                }
                for t in page
            ]
            connection.execute(orders, {"automation": id, "batch": as_json(rows)})
            noted = [note | {"key": target.key} for target in page]
            connection.execute(notes, {"automation": id, "batch": as_json(noted)})

    def pending(self) -> Mapping[tuple[int, int], int]:
        """By automation and partition. It may count another operator's orders too."""
        group = _orders.automation, _orders.partition
        query = select(*group, func.count()).where(
            _orders.action == self.order, _orders.automation.in_(self._automations)
        )
        return {(id, p): count for id, p, count in self.deployment.read(query.group_by(*group))}

    def withdraw(self, connection: Connection, targets: Sequence[Target]) -> int:
        """Take back the orders that no worker has got to. Returns how many."""
        withdrawn = 0
        for id, page in pages(targets):
            keys = self.deployment.among(_orders.key, [target.key for target in page])
            own = keys, _orders.automation == id, _orders.action == self.order
            withdrawn += connection.execute(tables.orders.delete().where(*own)).rowcount
        return withdrawn

    def missed(self) -> int:
        return 0


def carry_out(
    deployment: Deployment,
    plan: Plan,
    *,
    who: str,
    rate: str | None = None,
    progress: Callable[[int], None] | None = None,
) -> Outcome:
    """Store the plan's orders, at a `rate` such as "300/m" if one is given.

    With `progress`, which is told how many are done, it waits for the workers for as long as one
    can do the work. A KeyboardInterrupt withdraws the rest, and shows in the outcome.
    """
    interval = None if rate is None else _interval(rate)
    targets, preview = plan.targets, plan.preview
    names = [name for name in preview.by_automation if name]
    size = len(targets) if interval is None else math.ceil(1 / interval)
    sent = 0

    def report(pending: int) -> None:
        if progress is not None:
            progress(max(0, sent - pending))

    try:
        next_at = time.monotonic()
        for batch in batches(targets, size):
            # Orders that piled up without a worker would later run all at once.
            if sent and await_workers(plan, 2 * size, next_at, report) > 2 * size:
                break
            with deployment.store.transaction() as connection:
                if not sent:
                    given = [
                        str(plan.selection),
                        *plan.options,
                        *([f"rate={rate}"] if rate else []),
                    ]
                    detail = f"{len(targets)} events: {' '.join(given)}"
                    audit.record(connection, who, plan.action, names, detail)
                plan.send(connection, batch, who)
                sent += len(batch)
            next_at = max(next_at, time.monotonic() - _LOOK_EVERY) + len(batch) * (interval or 0)
        pending = min(sent, await_workers(plan, 0 if progress else math.inf, 0.0, report))
        missed = plan.missed() if progress else 0
        outcome = Outcome(sent - pending - missed, pending, len(targets) - sent, missed)
    except KeyboardInterrupt:
        with deployment.store.transaction() as connection:
            sent -= plan.withdraw(connection, targets[:sent])
        pending = min(sent, sum(plan.pending().values()))
        outcome = Outcome(sent - pending, pending, len(targets) - sent, interrupted=True)
    if outcome.not_done:
        with deployment.store.transaction() as connection:
            detail = f"{outcome.not_done} of {len(targets)} events were left as they were"
            audit.record(connection, who, f"{plan.action} stopped", names, detail)
    return outcome


def await_workers(
    plan: Plan,
    most: float = 0,
    not_before: float = 0.0,
    report: Callable[[int], object] = int,
) -> int:
    """Until at most so many orders are pending, or no worker can go on. Returns how many are."""
    while True:
        places = plan.pending()
        report(pending := sum(places.values()))
        if time.monotonic() >= not_before and (pending <= most or not _can_go_on(plan, places)):
            return pending
        time.sleep(_LOOK_EVERY)


def batches(targets: list[Target], size: int) -> Iterator[list[Target]]:
    """Of this size, or a little more so as not to part a burst."""
    ends = {(t.automation, t.burst): end for end, t in enumerate(targets, 1) if t.burst}
    start, earliest_end = 0, size
    for end, target in enumerate(targets, 1):
        if target.burst:
            earliest_end = max(earliest_end, ends[target.automation, target.burst])
        if end >= min(earliest_end, len(targets)):
            yield targets[start:end]
            start, earliest_end = end, end + size


def pages(targets: Sequence[Target]) -> Iterator[tuple[int, list[Any]]]:
    """For statements: each automation's targets, a few thousand at a time."""
    by_automation = sorted(targets, key=lambda target: target.automation)
    for id, own in groupby(by_automation, lambda target: target.automation):
        found = list(own)
        yield from ((id, found[at : at + _PAGE]) for at in range(0, len(found), _PAGE))


def _can_go_on(plan: Plan, places: Mapping[tuple[int, int], int]) -> bool:
    automations, leases = plan.deployment.automations(), plan.deployment.leases()
    return any(
        is_attended(leases[id][partition])
        and (plan.obeyed_while_paused or not automations[id].paused)
        for id, partition in places
    )


def _interval(rate: str) -> float:
    try:
        return interval_of(rate)
    except ValueError as error:
        raise TarryError(str(error)) from None
