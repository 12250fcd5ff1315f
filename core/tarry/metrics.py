"""Counting that a hot path can afford: plain numbers, which become metrics only at a scrape."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Self

from msgspec import Struct
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

Labels = tuple[str, ...]

DELAY_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)


class Histogram(Struct):
    """`counts` has a place for each upper bound, and a last one for what is above them all."""

    bounds: tuple[float, ...]
    counts: list[int]
    total: float = 0.0

    @classmethod
    def over(cls, bounds: tuple[float, ...]) -> Self:
        return cls(bounds, [0] * (len(bounds) + 1))

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    def add(self, other: Self, times: int = 1) -> None:
        for bound, count in zip((*other.bounds, float("inf")), other.counts, strict=True):
            self.counts[bisect_left(self.bounds, bound)] += times * count
        self.total += times * other.total

    def quantile(self, share: float) -> float | None:
        """Interpolated within a bucket, as Prometheus does it."""
        if not (rank := share * sum(self.counts)):
            return None
        lower = 0.0
        for upper, count in zip(self.bounds, self.counts, strict=False):
            if rank <= count:
                return lower + (upper - lower) * rank / count
            lower, rank = upper, rank - count
        return lower


def counter(
    name: str, meaning: str, labels: Sequence[str], values: Mapping[Labels, float]
) -> CounterMetricFamily:
    family = CounterMetricFamily(name, meaning, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


def gauge(
    name: str, meaning: str, labels: Sequence[str], values: Mapping[Labels, float]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


def histogram(
    name: str, meaning: str, label: str, values: Mapping[str, Histogram]
) -> HistogramMetricFamily:
    family = HistogramMetricFamily(name, meaning, labels=[label])
    for label_value, counted in values.items():
        bounds = [*(str(float(bound)) for bound in counted.bounds), "+Inf"]
        buckets = list(zip(bounds, accumulate(counted.counts.copy()), strict=True))
        family.add_metric([label_value], buckets, counted.total)
    return family
