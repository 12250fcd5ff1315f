"""What a case is, and what each of its runs is given."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    """A bound on a figure, or with `against` on its ratio to another contender's."""

    metric: str
    # None reports the ratio without judging it.
    sense: Literal["at least", "at most"] | None = None
    bound: float = 0.0
    against: str | None = None
    contender: str = "tarry"


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    # Each takes a Run, and returns figures by the names in report.METRICS.
    contenders: dict[str, Callable[["Run"], dict[str, float]]]
    targets: tuple[Target, ...] = ()
    rounds: int = 3


class Run(ExitStack):
    """Lasts for all the rounds of one case."""

    def __init__(self, case, servers, options):
        super().__init__()
        self.servers = servers
        self.scale = options.scale
        self.rate = options.rate
        self.profile = options.py_spy.split() if options.profile else None
        self.contender = None
        self._case = case
        self._profiles = options.results / "profiles"
        self._recorded = Counter()
        self._shared = {}

    def scaled(self, count):
        return max(round(count * self.scale), 10)

    def shared(self, make):
        """`make(run)`, called only in the first run that asks."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]

    def next_profile(self, service):
        stem = f"{self._case.name}-{self.contender}-{service}"
        self._recorded[stem] += 1
        self._profiles.mkdir(parents=True, exist_ok=True)
        return self._profiles / f"{stem}-{self._recorded[stem]}.txt"
