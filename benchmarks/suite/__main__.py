"""Runs Tarry and its peers on the same work, and compares the figures with the targets."""

import argparse
import fnmatch
import gc
import os
import platform
import signal
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.suite import figures, report
from benchmarks.suite.case import Run
from benchmarks.suite.cases import CASES, warm_up
from benchmarks.suite.chart import chart
from benchmarks.suite.peers.tuning import OVERRIDES
from benchmarks.suite.servers import Servers, flush_time
from benchmarks.suite.system import ROOT
from tests.support.servers import KAFKA_VARIABLE, POSTGRES_VARIABLE


def parse_options():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=["*"], metavar="CASE", help="names or globs (default: all)")
    add("--only", default="*", metavar="NAMES", help="contenders or globs, with commas between")
    add("--rounds", type=int, help="default: 3 where there is a ratio to judge, otherwise 1")
    add("--scale", type=float, default=1.0, help="multiplies counts and durations")
    add("--rate", type=float, help="requests/s for the ack cases, in place of the textbook's peak")
    add("--profile", action="store_true", help="record each service with py-spy; saves no figures")
    add("--py-spy", default="--nonblocking --rate=200", metavar="FLAGS", help="(%(default)s)")
    add("--results", type=Path, default=ROOT / "benchmarks/results", metavar="DIR")
    add("--list", action="store_true", help="show the cases and their contenders")
    add("--serve", action="store_true", help="keep warm servers running, for later invocations")
    add("--report", action="store_true", help="print the saved results as Markdown")
    add("--chart", type=Path, metavar="SVG", help="draw the saved results")
    options = parser.parse_args()
    if options.scale <= 0 or (options.rounds is not None and options.rounds < 1):
        parser.error("--scale and --rounds must be positive.")
    for pattern in options.cases:
        if not fnmatch.filter([case.name for case in CASES], pattern):
            parser.error(f"No case matches {pattern!r}. See --list.")
    options.cases = [case for case in CASES if _matches(case.name, options.cases)]
    options.only = options.only.split(",")
    for pattern in options.only:
        if not any(fnmatch.filter(case.contenders, pattern) for case in options.cases):
            parser.error(f"No contender in these cases matches {pattern!r}. See --list.")
    return options


def run_case(case, servers, options, setting):
    """Returns whether every run succeeded. Results are saved after each."""
    names = [name for name in case.contenders if _matches(name, options.only)]
    entries = {}
    with _cleanup_may_fail(), Run(case, servers, options) as run:
        for turn in range(options.rounds or (1 if options.profile else case.rounds)):
            # Every other round runs backwards, so that drift favours nobody.
            for name in reversed(names) if turn % 2 else names:
                entry = entries.setdefault(name, {"runs": [], "errors": []})
                run.contender, began = name, time.monotonic()
                try:
                    entry["runs"].append(found := case.contenders[name](run))
                    outcome = " ".join(f"{k}={report.number(v)}" for k, v in found.items())
                except Exception:
                    entry["errors"].append(outcome := traceback.format_exc())
                gc.collect()
                took = time.monotonic() - began
                print(f"{case.name} {name} ({took:.0f} s): {outcome}", file=sys.stderr)
                entry["setting"] = setting | servers.described
                if not options.profile:
                    figures.save(options.results, case, entries)
    if entries:
        print(f"\n{report.case_table(case, entries)}\n", flush=True)
    return not any(entry["errors"] for entry in entries.values())


def measure(options):
    describe = ["git", "describe", "--always", "--dirty"]
    setting = {
        "started": datetime.now(UTC).isoformat(),
        "commit": subprocess.run(describe, cwd=ROOT, capture_output=True, text=True).stdout.strip(),
        "machine": f"{os.cpu_count()} cores, {platform.machine()}, {platform.system()}",
        "fsync": f"{flush_time() * 1000:.2f} ms",
        "python": platform.python_version(),
        "scale": options.scale,
        **OVERRIDES,
    }
    # A collection in the load generator would read as a pause in the service.
    gc.disable()
    with Servers() as servers:
        if not os.environ.get(KAFKA_VARIABLE):
            _warm_up(servers, options)
        if options.serve:
            addresses = f"{KAFKA_VARIABLE}={servers.kafka}"
            print(
                f"export {addresses} {POSTGRES_VARIABLE}={servers.postgres.admin_url}", flush=True
            )
            signal.pause()
        failed = [c.name for c in options.cases if not run_case(c, servers, options, setting)]
    if not options.profile:
        print(report.target_table(_saved(options)))
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


def main():
    options = parse_options()
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    if options.list:
        for case in options.cases:
            print(f"{case.name}: {', '.join(case.contenders)}\n    {case.title}")
    elif options.report or options.chart:
        if not (results := _saved(options)):
            sys.exit(f"There are no results in {options.results}. Run scripts/bench first.")
        if options.chart:
            options.chart.write_text(chart(results))
        if options.report:
            print(report.document(results), end="")
    else:
        measure(options)


@contextmanager
def _cleanup_may_fail():
    """The figures are saved by then, and the next case should still run."""
    try:
        yield
    except Exception:
        traceback.print_exc()


def _warm_up(servers, options):
    print("Starting and warming up Kafka and PostgreSQL", file=sys.stderr)
    unprofiled = argparse.Namespace(**vars(options) | {"profile": False})
    with Run(None, servers, unprofiled) as run:
        warm_up(run)


def _saved(options):
    loaded = [(case, figures.load(options.results, case)) for case in options.cases]
    return [(case, entries) for case, entries in loaded if entries]


def _matches(name, patterns):
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


main()
