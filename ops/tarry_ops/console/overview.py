"""The first screen, and the same for one automation."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from tarry_ops import operations as ops
from tarry_ops.console import charts, findings
from tarry_ops.console.pages import within_reach
from tarry_ops.console.rendering import render
from tarry_ops.console.site import Site

_RECENT = 300


def overview(request: Request) -> Response:
    site = Site.of(request)
    state, ingest = site.overview(), site.vitals.ingest
    sources, problems = charts.source_traffic(site), ingest.problems(_RECENT)
    groups = ops.dead_groups(site.deployment, within_reach(state, ops.Selection()))
    found = [
        *findings.about_servers(state, ingest.heard_at or site.started_at),
        *(finding for source in sources for finding in findings.about_source(*source, problems)),
        *findings.about_automations(state.automations, groups, partial(_why, site.deployment)),
    ]
    backlog = charts.backlog_figures(site, state.automations, None, state.strays or 0)
    ack = charts.ack_figure(site)
    if state.kafka_error:
        ack = replace(ack, value=charts.UNKNOWN, note="unknown without Kafka")
        backlog[0] = replace(backlog[0], note="or more: the log is unseen")
    return render(
        request,
        "overview",
        state=state,
        findings=_worst_first(found),
        figures=[ack, *backlog],
        sources=sources,
        age_level=findings.age_level,
    )


def automation(request: Request) -> Response:
    site = Site.of(request)
    deployment = site.deployment
    name = deployment.automation(request.query_params.get("name", "")).name
    known = [state for state in site.overview().automations if state.name == name]
    # One that was set up a moment ago is not in the sample.
    states = known or [s for s in ops.overview(deployment).automations if s.name == name]
    own = ops.Selection(automations=(name,))
    groups = ops.dead_groups(deployment, own)
    found = findings.about_automations(states, groups, partial(_why, deployment))
    return render(
        request,
        "automation",
        state=states[0],
        findings=_worst_first(found),
        figures=charts.backlog_figures(site, states, name),
        changes=ops.changes(deployment, name, limit=10),
    )


def _why(deployment: ops.Deployment, state: ops.AutomationState) -> str | None:
    """Who paused it, or the error that it keeps meeting."""
    if state.paused:
        for change in ops.changes(deployment, state.name):
            if change.action == "pause":
                reason = change.detail or "No reason given"
                return f"{reason} ({change.who}, {change.at:%b %d %H:%M} UTC)"
    elif state.halted:
        retrying = ops.Selection(automations=(state.name,), statuses=("failed",))
        return next((run.error for run in ops.list_runs(deployment, retrying, limit=1)), None)
    return None


def _worst_first(found: Iterable[findings.Finding]) -> list[findings.Finding]:
    return sorted(found, key=lambda finding: finding.level != "critical")
