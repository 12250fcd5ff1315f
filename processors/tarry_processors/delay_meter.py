"""What the delay processor counts."""

from collections.abc import Iterator

from prometheus_client import Metric

from tarry.buckets import BUCKETS
from tarry.metrics import DELAY_BOUNDS, Histogram, histogram
from tarry.topics import Topics


class DelayMeter:
    def __init__(self, topics: Topics) -> None:
        self._by_bucket = {bucket.name: Histogram.over(DELAY_BOUNDS) for bucket in BUCKETS}
        self.lateness = {topics.retry(bucket): self._by_bucket[bucket.name] for bucket in BUCKETS}

    def metrics(self) -> Iterator[Metric]:
        yield histogram(
            "tarry_timer_lateness_seconds",
            "How long after its time a timer left a retry topic.",
            "bucket",
            self._by_bucket,
        )
