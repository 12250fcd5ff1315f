"""Every case, in the order of a full run."""

from benchmarks.suite.cases import drain, footprint, ingest, promptness, wide
from benchmarks.suite.tarry_system import Tarry

CASES = [*ingest.CASES, *drain.CASES, *promptness.CASES, *footprint.CASES, *wide.CASES]


def warm_up(run):
    """A new broker spends its first requests compiling itself."""
    drain.pipeline(Tarry, 100_000, run)
