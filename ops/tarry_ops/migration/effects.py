"""Effects in a form that can be compared, and the differences between two runs."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from tarry.effects.host import Step
from tarry.effects.transport import READ_METHODS, Response
from tarry.recorder.calls import HIDDEN, Call, digest

Kind = Literal["changed", "missing", "added", "failed", "not run"]

ABSENT, NULL = "(absent)", "(null)"
# The live version keeps only a digest of a request or of a step's arguments.
CONTENT = "content"
_NUMBERING = re.compile(r" [0-9a-f]{8} #\d+$")


class Effect(Struct, omit_defaults=True):
    # A route, or a step's name. Only effects with the same label are paired.
    label: str
    fields: dict[str, Any] = {}
    # What it returned. For an HTTP call, a Response as JSON data.
    result: Any = None
    # The other run need not have it.
    optional: bool = False
    # What to show, where `fields` has only a digest.
    shown: Any = None


class Baseline(Struct):
    """What the old handler or the live version did for an event."""

    # The events of one live burst share it.
    run: str
    effects: list[Effect] = []
    # False for an event that is compared only if its burst holds a selected one.
    selected: bool = True


class Difference(NamedTuple):
    kind: Kind
    effect: str = ""
    field: str = ""
    was: Any = None
    now: Any = None


def of_call(call: Call) -> Effect:
    query = _flatten("query", call.query) if call.query else {}
    body = {} if call.body is None else _flatten("body", call.body)
    return Effect(call.route, {"path": call.path, **query, **body})


def of_recorded(calls: list[Call]) -> list[Effect]:
    effects = []
    for call in calls:
        if call.method not in READ_METHODS:
            effect = of_call(call)
            # The old handler may have tried again, which an automation leaves to the worker.
            effect.optional = call.status is None or call.status == 429 or call.status >= 500
            if not effect.optional:
                body = msgspec.json.encode(call.reply)
                effect.result = msgspec.to_builtins(Response(call.status or 200, {}, body))
            effects.append(effect)
    return sorted(effects, key=lambda effect: effect.optional)


def of_steps(steps: dict[str, Step]) -> list[Effect]:
    effects = []
    for name, step in sorted(steps.items(), key=lambda entry: entry[1].at):
        result = msgspec.json.decode(step.result)
        # A shadow run calls no step's function, so it makes none of the effects inside one.
        inner = any(name[: slash.start()] in steps for slash in re.finditer("/", name))
        # An update in LeanIX that found nothing to change.
        idle = result is False and not step.request_digest
        fields = {CONTENT: step.request_digest} if step.request_digest else {}
        optional = inner or idle or step.state != "done"
        effects.append(Effect(label_of(name), fields, result, optional))
    return sorted(effects, key=lambda effect: effect.optional)


def label_of(step_name: str) -> str:
    return _NUMBERING.sub("", step_name)


def _flatten(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, dict) and value:
        inner = [(f"{name}.{key}", item) for key, item in value.items()]
    elif isinstance(value, list) and value:
        inner = [(f"{name}[{index}]", item) for index, item in enumerate(value)]
    else:
        return {name: NULL if value is None else value}
    return {path: leaf for entry in inner for path, leaf in _flatten(*entry).items()}


def take_partner(effect: Effect, others: list[Effect], *, exact: bool = False) -> Effect | None:
    """Remove and return the same effect, or else the first one with its label."""
    alike = [other for other in others if other.label == effect.label]
    same = (other for other in alike if next(_changes(other, effect), None) is None)
    partner = next(same, None if exact or not alike else alike[0])
    if partner is not None:
        others.remove(partner)
    return partner


def differences(before: list[Effect], after: list[Effect]) -> Iterator[Difference]:
    """Order does not count, since calls may be made in parallel."""
    left = list(before)
    for effect in [effect for effect in after if not take_partner(effect, left, exact=True)]:
        if partner := take_partner(effect, left):
            yield from _changes(partner, effect)
        elif not effect.optional:
            yield Difference("added", effect.label, now=effect.shown or effect.fields)
    for effect in left:
        if not effect.optional:
            was = None if CONTENT in effect.fields else effect.fields or None
            yield Difference("missing", effect.label, was=was)


def hidden_fields(effects: list[Effect]) -> set[str]:
    return {name for effect in effects for name, value in effect.fields.items() if value == HIDDEN}


def _changes(before: Effect, after: Effect) -> Iterator[Difference]:
    for name in (before.fields | after.fields) if before.fields else ():
        was, now = before.fields.get(name, ABSENT), after.fields.get(name, ABSENT)
        if _comparable(was) != _comparable(now):
            shown = (None, after.shown) if name == CONTENT else (was, now)
            yield Difference("changed", after.label, name, *shown)


def _comparable(value: Any) -> Any:
    """One side may show a text that the other has only as a digest. And True is not 1."""
    if isinstance(value, str):
        return [digest(part) for part in value.split("/")]
    return value, isinstance(value, bool)
