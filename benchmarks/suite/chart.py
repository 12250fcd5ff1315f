"""An SVG of the cases in which Tarry's throughput is compared with a peer's."""

import statistics
from html import escape

from benchmarks.suite.figures import values
from benchmarks.suite.report import number

_PANELS = {
    "ingest": "Webhooks acknowledged per second",
    "drain": "Backlog drained per second",
    "pipeline": "From request to finished handler, per second",
    "delayed": "Delayed events per second",
}
_WIDTH, _LEFT, _BAR, _ROW = 720, 130, 500, 24


def chart(results):
    """Bars are medians, on a scale for each panel. Lines run from the lowest run to the highest."""
    shapes, y = [], 0
    for case, entries in results:
        rates = {name: found for name in entries if (found := values(entries, name, "rate"))}
        if case.name not in _PANELS or not rates:
            continue
        y += 30
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{_PANELS[case.name]}</text>')
        unit = _BAR / max(map(max, rates.values()))
        for name in sorted(rates, key=lambda name: -statistics.median(rates[name])):
            y += _ROW
            shapes.append(_bar(name, rates[name], unit, y))
        y += 8
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 12}" '
        f'width="{_WIDTH}" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">\n'
        "<title>Events per second: Tarry and its peers</title>\n"
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _bar(name, rates, unit, y):
    median = statistics.median(rates)
    low, high = _LEFT + min(rates) * unit, _LEFT + max(rates) * unit
    colour = "#0969da" if name == "tarry" else "#afb8c1"
    return (
        f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(name)}</text>'
        f'<rect x="{_LEFT}" y="{y - 13}" width="{median * unit:.1f}" height="17" fill="{colour}"/>'
        f'<path d="M{low:.1f} {y - 4.5}H{high:.1f}" stroke="#1f2328"/>'
        f'<text x="{high + 6:.1f}" y="{y}">{number(median)}</text>'
    )
