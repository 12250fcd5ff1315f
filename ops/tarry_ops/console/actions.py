"""The pages that change things. A GET previews, and a POST carries out that very preview."""

import time
from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from tarry_ops import operations as ops
from tarry_ops.console.queries import count_in, link, selection_in
from tarry_ops.console.rendering import render
from tarry_ops.console.site import Site


def pause_or_resume(request: Request) -> Response:
    site, form = Site.of(request), request.state.form
    name = request.query_params.get("name", "")
    change = ops.resume if "resume" in form else ops.pause
    change(site.deployment, name, who=_who(request), reason=form.get("reason", "").strip())
    site.changed_at = time.time()
    return RedirectResponse(link("/automation", name=name), 303)


def redrive(request: Request) -> Response:
    query = request.query_params
    plan = ops.plan_redrive(
        Site.of(request).deployment,
        selection_in(query),
        overtaken="overtaken" in query,
        uncertain="uncertain" in query,
        limit=count_in(query, "limit"),
    )
    return _preview(request, plan)


def replay(request: Request) -> Response:
    query = request.query_params
    # Spares reading the whole log for one event that has no row.
    offset = count_in(query, "offset", least=0)
    plan = ops.plan_replay(
        Site.of(request).deployment,
        query.get("automations", ""),
        selection_in(query),
        offsets=None if offset is None else range(offset, offset + 1),
        force="force" in query,
        keep_keys="keep_keys" in query,
        limit=count_in(query, "limit"),
    )
    return _preview(request, plan)


def _ending(plan: Callable[..., ops.Plan]) -> Callable[[Request], Response]:
    def preview(request: Request) -> Response:
        deployment, query = Site.of(request).deployment, request.query_params
        return _preview(
            request, plan(deployment, selection_in(query), limit=count_in(query, "limit"))
        )

    return preview


PREVIEWS = {
    "redrive": redrive,
    "replay": replay,
    "discard": _ending(ops.plan_discard),
    "cancel": _ending(ops.plan_cancel),
}


def confirm(request: Request) -> Response:
    site = Site.of(request)
    if (plan := site.previews.take(request.state.form.get("plan", ""))) is None:
        return render(request, "expired", status=409)
    outcome = ops.carry_out(site.deployment, plan, who=_who(request))
    site.changed_at = time.time()
    return render(request, "outcome", preview=plan.preview, outcome=outcome)


def _preview(request: Request, plan: ops.Plan) -> Response:
    site = Site.of(request)
    paused = {known.name for known in site.deployment.automations().values() if known.paused}
    return render(
        request,
        "preview",
        preview=plan.preview,
        plan=site.previews.keep(plan) if plan.targets else None,
        paused=set() if plan.obeyed_while_paused else paused,
    )


def _who(request: Request) -> str:
    """Everyone shares the token, so an address is all that is known."""
    return f"console from {request.client.host}" if request.client else "console"
