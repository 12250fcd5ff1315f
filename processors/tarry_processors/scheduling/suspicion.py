"""Finds the event that kills the process, without blaming those that ran beside it.

Each death that an event runs through raises its suspicion. Suspects then run in groups a tenth
the size of the last, and in the end alone. Only deaths while alone count against an event.
"""

# How long after an owner's death each attempt is noted in the store before it starts.
WATCH_PERIOD = 60.0
_DEATHS_ALONE = 2


def group_size(suspicion: int, concurrency: int) -> int:
    """How many suspects may run at once, if one of them has this much suspicion."""
    return max(1, concurrency // int(10 ** max(suspicion - 1, 0)))


def runs_alone(suspicion: int, concurrency: int) -> bool:
    return suspicion > 1 and group_size(suspicion, concurrency) == 1


def is_culprit(suspicion: int, concurrency: int) -> bool:
    return runs_alone(suspicion - _DEATHS_ALONE, concurrency)
