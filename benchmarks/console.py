"""How fast the console's pages answer:  .venv/bin/python -m benchmarks.console

A real console serves the log and the store that benchmarks/operations.py fills. Each page is
fetched over loopback, and must show what it was asked for. The target is about 300 ms.
"""

from functools import partial

from benchmarks.operations import filled_project, parse_options, timed
from tarry_ops import operations as ops
from tarry_ops.console.queries import link
from tests.console.visiting import Visitor, start_console, text_of
from tests.support.project import shop_event

_NAME = "create_label"


def pages(event, dead):
    """Each page's address, and words that prove it."""
    own = {"automations": _NAME, "ids": event.id}
    group = ops.Selection(automations=(_NAME,), causes=("rejected",), error="* has no address")
    rerun = ops.Selection(automations=(_NAME,), statuses=("processed",))
    return {
        "overview": ("/", f"has {dead:,} dead letters"),
        "automation": (link("/automation", name=_NAME), f"has {dead:,} dead letters"),
        "newest events": ("/events", "order.paid"),
        "events, page 20": (link("/events", automations=_NAME, page=20), "Newer"),
        "events that are retrying": (link("/events", statuses="failed"), "No events match"),
        "events of a status that none has": ("/events?statuses=cancelled", "No events match"),
        "search by ID": (link("/search", q=event.id), event.entity),
        "search by entity": (link("/search", q=event.entity), event.id),
        "search that finds nothing": ("/search?q=absent", "Nothing has this ID"),
        "event": (link("/event", source="shop", id=event.id), "Traceback"),
        "entity": (link("/entity", source="shop", entity=event.entity), event.id),
        "dead letters by cause": ("/dlq", f"{dead:,} dead letters"),
        "one group of them": (link("/letters", group), "Traceback"),
        "rejections": ("/rejections", "No rejections"),
        "changes": ("/changes", "No changes"),
        "preview: redrive one": (link("/redrive", overtaken=1, **own), "Redrive 1 dead letter?"),
        "preview: redrive a group": (link("/redrive", group), "dead letters?"),
        "preview: redrive all": ("/redrive?overtaken=1", f"Redrive {dead:,} dead letters?"),
        "preview: discard all": ("/discard", f"Discard {dead:,} dead letters?"),
        # A replay without a status would read this whole log, which was written a moment ago.
        "preview: rerun an hour": (link("/replay", rerun, received_after="1h", force=1), "events?"),
        "preview: rerun a day": (link("/replay", rerun, received_after="1d", force=1), "events?"),
        # Last, so that no other page has to read past it.
        "event of 25 MB": ("/event?source=shop&id=large", "This is the first"),
    }


def fetch(visitor, address):
    reply = visitor.get(address)
    return visitor.get(reply.headers["location"]) if reply.status == 303 else reply


def main():
    options = parse_options(__doc__)
    with filled_project(options.events, options.dead, options.store) as (project, event):
        visitor = Visitor(start_console(project))
        for name, (address, proof) in pages(event, options.dead).items():
            if "id=large" in address:
                project.publish(shop_event("large", filler="x" * 25_000_000))
            reply = timed(name, partial(fetch, visitor, address), options.repeats)
            assert reply.status == 200
            assert proof in text_of(reply)


if __name__ == "__main__":
    main()
