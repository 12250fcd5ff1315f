"""The pages that look things up."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import structs
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from tarry.errors import TarryError
from tarry.kafka.cluster import KafkaUnavailable
from tarry_ops import operations as ops
from tarry_ops.console.findings import advice_for
from tarry_ops.console.queries import count_in, link, selection_in
from tarry_ops.console.rendering import problem, render
from tarry_ops.console.site import Site
from tarry_ops.operations.tracebacks import traceback_of

PAGE = 50
SHOWN_BYTES = 64 * 1024


def events(request: Request) -> Response:
    deployment, query = Site.of(request).deployment, request.query_params
    selection, page = selection_in(query), count_in(query, "page") or 1
    runs = ops.list_runs(deployment, selection, limit=PAGE + 1, offset=(page - 1) * PAGE)
    return render(
        request,
        "events",
        selection=selection,
        automations=sorted(known.name for known in deployment.automations().values()),
        **_paged(runs, page),
    )


def search(request: Request) -> Response:
    deployment, typed = Site.of(request).deployment, request.query_params.get("q", "")
    if not (text := typed.strip()):
        return RedirectResponse("/events", 303)
    runs, note = ops.search(deployment, text, limit=PAGE), None
    pages = {
        link("/event", source=run.source, id=text)
        if run.id == text
        else link("/entity", source=run.source, entity=text)
        for run in runs
    }
    if not runs:
        try:
            # It may be unread, unwanted or unparseable, and so have no row.
            pages = {link("/event", source=ops.timeline(deployment, None, text).source, id=text)}
        except KafkaUnavailable:
            raise
        except TarryError as error:
            note = str(error)
    if len(pages) == 1:
        return RedirectResponse(pages.pop(), 303)
    return render(request, "search", text=text, runs=runs, note=note)


def event(request: Request) -> Response:
    timeline = _timeline(request)
    body = timeline.body or b""
    text, clipped = body[:SHOWN_BYTES], len(body) > SHOWN_BYTES
    if not clipped:
        # This only moves white space, so numbers and repeated keys stay as they were sent.
        with suppress(msgspec.DecodeError, RecursionError):
            indented = msgspec.json.format(body, indent=2)
            text = indented if len(indented) <= 4 * SHOWN_BYTES else body
    shown = text.decode(errors="backslashreplace").replace("\r\n", "\n").expandtabs(4)
    return render(request, "event", event=timeline, text=shown, shown=clipped and SHOWN_BYTES)


def payload(request: Request) -> Response:
    if (body := _timeline(request).body) is None:
        return problem(request, 404, "The payload is gone", "It was forgotten, or has expired.")
    download = {"content-disposition": 'attachment; filename="payload.bin"'}
    return Response(body, headers=download, media_type="application/octet-stream")


def entity(request: Request) -> Response:
    deployment, query = Site.of(request).deployment, request.query_params
    source, name = query.get("source", ""), query.get("entity", "")
    own = ops.Selection(sources=(source,), entities=(name,))
    queues: dict[str | None, list[ops.Run]] = {}
    for run in ops.entity_queue(deployment, source, name, limit=PAGE + 1):
        queues.setdefault(run.automation, []).append(run)
    settled = structs.replace(own, statuses=("processed", "dead", "cancelled"))
    return render(
        request,
        "entity",
        source=source,
        entity=name,
        selection=own,
        queues=queues,
        most=PAGE,
        paused={known.name for known in deployment.automations().values() if known.paused},
        history=ops.list_runs(deployment, settled, limit=PAGE),
    )


def dlq(request: Request) -> Response:
    site, asked = Site.of(request), selection_in(request.query_params)
    selection = within_reach(site.vitals.backlog.latest, asked)
    groups = ops.dead_groups(site.deployment, selection)
    return render(request, "dlq", groups=groups, asked=asked, partial=selection != asked)


def letters(request: Request) -> Response:
    site, query = Site.of(request), request.query_params
    selection = within_reach(site.vitals.backlog.latest, selection_in(query))
    page = count_in(query, "page") or 1
    runs = ops.list_dead(site.deployment, selection, limit=PAGE + 1, offset=(page - 1) * PAGE)
    return render(
        request,
        "letters",
        selection=selection,
        traceback=traceback_of(site.deployment, runs[0]) if runs else None,
        advice=advice_for(runs[0].cause or "") if runs else None,
        **_paged(runs, page),
    )


def rejections(request: Request) -> Response:
    ingest = Site.of(request).vitals.ingest
    return render(request, "rejections", problems=ingest.problems(), heard_at=ingest.heard_at)


def changes(request: Request) -> Response:
    return render(request, "changes", changes=ops.changes(Site.of(request).deployment, limit=200))


def within_reach(sample: ops.Overview | None, selection: ops.Selection) -> ops.Selection:
    """While Kafka is away, leaves out the dead letters that only Kafka has."""
    if selection.automations or sample is None or sample.kafka_error is None:
        return selection
    return structs.replace(selection, automations=tuple(s.name for s in sample.automations))


def _timeline(request: Request) -> ops.Timeline:
    query = request.query_params
    return ops.timeline(Site.of(request).deployment, query.get("source"), query.get("id", ""))


def _paged(runs: list[ops.Run], page: int) -> dict[str, Any]:
    return {"runs": runs[:PAGE], "page": page, "more": len(runs) > PAGE}
