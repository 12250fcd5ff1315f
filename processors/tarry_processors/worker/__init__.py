"""The worker: the loops that do the scheduler's I/O."""

from tarry_processors.worker.process import serve

__all__ = ["serve"]
