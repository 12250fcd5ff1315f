"""The four figures, each with a small chart of the last hour, or of as much as is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby

from tarry.senders import reply_window
from tarry_ops import operations as ops
from tarry_ops.console.findings import Level, ack_level, age_level
from tarry_ops.console.rendering import counted, duration, number
from tarry_ops.console.site import Site
from tarry_ops.traffic import STEP, Traffic

UNKNOWN = "\N{EN DASH}"
_FEWEST_POINTS = 10
Series = Sequence[float | None]


@dataclass(frozen=True)
class Chart:
    """SVG paths, one unit wide for each point and 100 high."""

    width: int
    line: str
    area: str
    span: str
    peak: str | None


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    note: str
    level: Level | None
    chart: Chart


def source_traffic(site: Site) -> list[tuple[str, float, Traffic]]:
    """Each source with its sender's window and its last five minutes."""
    recent = site.vitals.ingest.recent
    return [(s, reply_window(site.settings, s), recent(s)) for s in site.settings.sources]


def ack_figure(site: Site) -> Figure:
    """That of the source which is nearest to its window."""
    timed = [(t.ack_p99, s, w) for s, w, t in source_traffic(site) if t.ack_p99 is not None]
    p99, source, window = max(timed, key=lambda f: f[0] / f[2], default=(None, None, 0.0))
    history = [traffic.ack_p99 for traffic in site.vitals.ingest.history(source)]
    drawn = chart(history, timed=True)
    if p99 is None:
        return Figure("Ack p99", UNKNOWN, "no deliveries in five minutes", None, drawn)
    note = f"of {source}'s {duration(window)} window"
    return Figure("Ack p99", duration(p99), note, ack_level(p99, window), drawn)


def backlog_figures(
    site: Site, states: Sequence[ops.AutomationState], name: str | None, strays: int = 0
) -> list[Figure]:
    """Of the automation with this name, or of all."""
    history = site.vitals.backlog.history(name)

    def series(field: str) -> Series:
        return [None if point is None else int(getattr(point, field)) for point in history]

    def drawn(field: str) -> Chart:
        return chart(series(field), timed=field == "queue_age")

    age, oldest = max(((int(s.queue_age), s.name) for s in states), default=(0, ""))
    overdue = f"overdue in {oldest}" if age else "nothing is overdue"
    dead = sum(state.dead for state in states) + strays
    holders = sum(1 for state in states if state.dead)
    where = f"in {counted(holders, 'automation')}" if holders > 1 else "awaiting a decision"
    figures = [
        Figure("Queue age", duration(age), overdue, age_level(age), drawn("queue_age")),
        Figure(
            "DLQ depth",
            number(dead),
            where if dead else "the DLQ is empty",
            "warning" if dead else None,
            drawn("dead"),
        ),
    ]
    counters = {"duplicates": "Duplicate hits"} | ({"processed": "Processed"} if name else {})
    for field, title in counters.items():
        lately = int(sum(filter(None, series(field))))
        note = f"lately, {sum(getattr(state, field) for state in states):,} in all"
        figures.append(Figure(title, number(lately), note, None, drawn(field)))
    return figures


def chart(series: Series, *, timed: bool) -> Chart:
    known = len(list(dropwhile(lambda value: value is None, series)))
    points = max(_FEWEST_POINTS, known + known % 2)  # whole minutes
    series = series[-points:]
    peak = max(filter(None, series), default=0)
    line = area = ""
    for present, run in groupby(enumerate(series), lambda point: point[1] is not None):
        if present:
            steps = [(x, 97 - 92 * (value or 0) / (peak or 1)) for x, value in run]
            start, top = steps[0]
            path = f"M{start} {top:.0f}" + "".join(f"V{y:.0f}H{x + 1}" for x, y in steps)
            line, area = line + path, f"{area}{path}V100H{start}Z"
    highest = duration(peak) if timed else number(int(peak))
    return Chart(points, line, area, duration(points * STEP), highest if peak else None)
