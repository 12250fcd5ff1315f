"""Interpreter tuning that every long-running service shares."""

import gc


def tune_garbage_collector() -> None:
    """Call after start-up. The default thresholds rescan every in-flight event many times."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
