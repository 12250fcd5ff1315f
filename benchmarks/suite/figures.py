"""The statistics, and the results on disk: one JSON file for each case."""

import json
import math
import statistics
from dataclasses import dataclass


def percentile(values, share):
    """The least value that this share of them do not exceed."""
    return sorted(values)[max(math.ceil(share * len(values)) - 1, 0)]


def milliseconds(name, seconds):
    shares = {"p50": 0.5, "p99": 0.99, "max": 1.0}
    return {f"{name}_{label}": percentile(seconds, share) * 1000 for label, share in shares.items()}


def load(directory, case):
    """By contender: its `runs`, any `errors`, and the `setting` that they were measured in."""
    path = directory / f"{case.name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(directory, case, entries):
    """Replaces these contenders' earlier results, and keeps the others'."""
    directory.mkdir(parents=True, exist_ok=True)
    draft = directory / f"{case.name}.draft"
    draft.write_text(json.dumps(load(directory, case) | entries, indent=1))
    draft.replace(draft.with_suffix(".json"))


def values(entries, contender, metric):
    runs = entries.get(contender, {}).get("runs", [])
    return [run[metric] for run in runs if metric in run]


@dataclass(frozen=True)
class Verdict:
    value: float
    met: bool | None
    # A ratio of figures from separate invocations also holds the machine's drift between them.
    interleaved: bool


def judge(target, entries):
    """None if a figure that the target needs is missing."""
    names = [name for name in (target.contender, target.against) if name]
    found = [values(entries, name, target.metric) for name in names]
    if not all(found):
        return None
    value = statistics.median(found[0])
    if target.against:
        value /= statistics.median(found[1])
    elif target.sense == "at most" and target.bound == 0:
        value = max(found[0])  # "never" is about every run
    met = {"at least": value >= target.bound, "at most": value <= target.bound}.get(target.sense)
    if met and any(entries[name]["errors"] for name in names):
        met = None
    return Verdict(value, met, len({entries[name]["setting"]["started"] for name in names}) == 1)
