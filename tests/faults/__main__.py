"""`scripts/faults long`, `soak` or `failover`. docs/faults.md explains them."""

import argparse
import dataclasses
import json
import shutil
import signal
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from tests.faults.run import Plan, run

# A soak restarts no service, or it could not see one grow.
_GENTLE = ("freeze *", "skew *", "* link", "kill leader", "restart store")
# Pools of threads and connections grow to their busiest moment, so the worst comes first.
_WARMING = ("lose store for a minute", "kill all brokers")
PLANS = {
    "long": (Plan(rate=900, events=340_000, faults=67), [1, 2, 3]),
    "soak": (
        Plan(
            rate=50,
            seconds=1800,
            only=_GENTLE,
            opening=_WARMING,
            together=(1,),
            calm=45,
            must_stay_flat=True,
        ),
        [1],
    ),
    "failover": (Plan(rate=100, faults=8, only=("kill worker",), together=(1,), calm=20), [1]),
}


def main():
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("plan", choices=PLANS)
    parser.add_argument("--seeds", type=int, nargs="*", help="with none, only add up --results")
    for number in ("rate", "events", "faults", "seconds"):
        parser.add_argument(f"--{number}", type=int, help="for each seed")
    parser.add_argument("--only", nargs="+", metavar="GLOB", help="such as 'freeze *'")
    parser.add_argument("--results", type=Path, help="a file that gains a JSON line for each seed")
    options = vars(parser.parse_args())
    plan, usual_seeds = PLANS[options.pop("plan")]
    seeds, path = options.pop("seeds"), options.pop("results")
    plan = dataclasses.replace(plan, **{k: v for k, v in options.items() if v is not None})

    results = list(map(json.loads, path.read_text().splitlines())) if path and path.exists() else []
    for seed in usual_seeds if seeds is None else seeds:
        directory = Path(tempfile.mkdtemp(prefix=f"tarry-faults-{seed}-"))
        print(f"Seed {seed} runs in {directory}, which stays if it fails.", flush=True)
        results.append(result := run(plan, seed, directory, partial(print, flush=True)))
        print(json.dumps(result, indent=2), flush=True)
        if path:
            with path.open("a") as file:
                file.write(json.dumps(result) + "\n")
        if not result["violations"]:
            shutil.rmtree(directory)

    total = {
        key: sum((Counter(r[key]) for r in results), Counter()) for key in ("faults", "violations")
    }
    print(
        f"{len(results)} seeds, {sum(r['events'] for r in results):,} events, "
        f"{total['faults'].total()} faults, {total['violations'].total()} violations"
    )
    return bool(total["violations"])


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
