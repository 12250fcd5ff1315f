"""What the sender, the automations and the checker agree on.

An event's ID is `<type>-<entity number>-<position>`, and it alone decides how handlers behave.
"""

from zlib import crc32

# Each type's share of the entities, and the automations that must handle it.
SHARES = {"live": 88, "grace": 4, "quiet": 5, "flaky": 1.5, "poisonous": 1, "audit": 0.5}
HANDLED_BY = {kind: (kind,) for kind in SHARES} | {"poisonous": ("poisonous", "live")}

GRACE = 7.0
QUIET = 3.0
BACKOFF = 1.0
COMPACTION_LAG = 20.0


def type_of(event_id):
    return event_id.partition("-")[0]


def entity_of(event_id):
    return event_id.rpartition("-")[0]


def position_of(event_id):
    return int(event_id.rpartition("-")[2])


def failures_of(event_id):
    """How many attempts at a flaky event fail."""
    return _pick(event_id, "failures", (0, 0, 0, 1, 1, 2))


def can_recover(event_id):
    """Whether a flaky event's `once` call has a `recover`."""
    return _pick(event_id, "recover", (True, False))


def uses_own_database(event_id):
    return _pick(event_id, "database", (True, False))


def ailment_of(event_id):
    """A poisonous event is "rejected" or "failing" for good, "curable" by a redrive, or None."""
    return _pick(event_id, "ailment", ("rejected", "failing", "curable", *[None] * 17))


def _pick(event_id, question, answers):
    return answers[(crc32(f"{question}/{event_id}".encode()) >> 8) % len(answers)]
