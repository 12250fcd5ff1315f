"""Results as Markdown tables, which also read well on a terminal."""

import statistics

from benchmarks.suite.figures import judge, values

# The figures that tables show, in the order of their columns. The JSON files hold more.
METRICS = {
    "offered": "offered/s",
    "rate": "events/s",
    "megabytes": "MB/s",
    "park_rate": "taken in/s",
    "release_rate": "released/s",
    "seconds": "seconds",
    "ack_p50": "ack p50, ms",
    "ack_p99": "ack p99, ms",
    "early": "early events",
    "late_p50": "late p50, ms",
    "late_p99": "late p99, ms",
    "late_max": "late max, ms",
    "start_p50": "ack to start p50, ms",
    "start_p99": "ack to start p99, ms",
    "request_to_start_p99": "request to start p99, ms",
    "waiting": "waiting",
    "ingest_mb": "ingest, MB",
    "worker_mb": "worker, MB",
    "delay_mb": "delay, MB",
    "largest_mb": "largest, MB",
    "growth": "growth since a tenth, %",
    "rows": "rows before",
    "idle_services": "services, % of a core",
    "idle_backends": "backends, % of a core",
    "cpu_services": "service CPU, µs",
    "cpu_backends": "backend CPU, µs",
}
# These get their lowest and highest run beside the median.
_WITH_SPREAD = {"rate", "seconds", "ack_p99", "late_p99", "start_p99"}
_OUTCOMES = {True: "met", False: "**missed**", None: ""}


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def case_table(case, entries):
    names = [name for name in case.contenders if name in entries]
    metrics = [m for m in METRICS if any(values(entries, name, m) for name in names)]
    rows = [
        [name, *(_cell(m, values(entries, name, m)) for m in metrics), _runs(entries[name])]
        for name in names
    ]
    return f"{case.title}\n\n" + _table(["", *(METRICS[m] for m in metrics), "runs"], rows)


def target_table(results):
    """`results` pairs each case with its entries."""
    rows = []
    for case, entries in results:
        for target in case.targets:
            if verdict := judge(target, entries):
                times = "x" if target.against else ""
                who = " / ".join(filter(None, (target.contender, target.against)))
                wanted = f"{target.sense} {target.bound:g}{times}" if target.sense else ""
                note = "" if verdict.interleaved else " (not interleaved)"
                note += _scale(entries[target.contender])
                figure = f"{METRICS[target.metric]}: {who}"
                measured = f"{number(verdict.value)}{times}{note}"
                rows.append([case.name, figure, measured, wanted, _OUTCOMES[verdict.met]])
    return _table(["Case", "Figure", "Measured", "Target", ""], rows, text=2) if rows else ""


def document(results):
    sections = [f"### {case.name}\n\n{case_table(case, entries)}" for case, entries in results]
    settings = {
        "; ".join(f"{key}: {value}" for key, value in entry["setting"].items() if key != "started")
        for _, entries in results
        for entry in entries.values()
    }
    measured_on = "\n".join(f"- {setting}" for setting in sorted(settings))
    legend = "Figures are medians, with the lowest and highest run in brackets. CPU is per event."
    return "\n\n".join([target_table(results), legend, *sections, measured_on]) + "\n"


def _cell(metric, found):
    if not found:
        return ""
    median = number(statistics.median(found))
    if metric in _WITH_SPREAD and len(found) > 1:
        return f"{median} ({number(min(found))} to {number(max(found))})"
    return median


def _scale(entry):
    scale = entry["setting"]["scale"]
    return f" at scale {scale:g}" if scale != 1 else ""


def _runs(entry):
    failed = f", **{len(entry['errors'])} failed**" if entry["errors"] else ""
    return f"{len(entry['runs'])}{_scale(entry)}{failed}"


def _table(header, rows, text=1):
    """The first `text` columns are aligned left."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * (width - 1) + ("-" if n < text else ":") for n, width in enumerate(widths)]

    def line(cells):
        padded = (
            cell.ljust(width) if n < text else cell.rjust(width)
            for n, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [header, rule, *rows]))
