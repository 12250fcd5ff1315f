"""Changes to a Fact Sheet, and the one request that makes them if its revision still holds."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

SubscriptionType = Literal["RESPONSIBLE", "ACCOUNTABLE", "OBSERVER"]

_PATCHING = "updateFactSheet"
# For each mutation, the arguments that name the Fact Sheet and its revision.
_LOCKS = {
    _PATCHING: ("id", "rev"),
    "createSubscription": ("factSheetId", "factSheetRev"),
    "updateSubscription": (None, "factSheetRev"),
    "deleteSubscription": (None, "factSheetRev"),
}
_ARGUMENT_TYPES = {
    "id": "ID!",
    "factSheetId": "ID!",
    "rev": "Long",
    "factSheetRev": "Long",
    "patches": "[Patch]!",
    "comment": "String",
    "user": "UserInput!",
    "type": "FactSheetSubscriptionType!",
    "roleIds": "[ID]",
}


@dataclass(frozen=True)
class Change:
    mutation: str
    arguments: dict[str, Any]


def patch(
    path: str,
    value: Any = "",
    *,
    op: Literal["add", "replace", "remove"] = "replace",
    comment: str | None = None,
) -> Change:
    """Set a field. LeanIX takes only strings, so any other value is sent as JSON text."""
    if value is None:
        raise TypeError(f'To empty {path}, write patch({path!r}, op="remove"), not None.')
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    arguments: dict[str, Any] = {"patches": [{"op": op, "path": path, "value": text}]}
    return Change(_PATCHING, arguments | ({"comment": comment} if comment else {}))


def create_subscription(
    user_id: str, type: SubscriptionType, role_ids: Iterable[str] = ()
) -> Change:
    return Change("createSubscription", _subscriber(user_id, type, role_ids))


def update_subscription(
    id: str, user_id: str, type: SubscriptionType, role_ids: Iterable[str]
) -> Change:
    """Leave the person with exactly these roles."""
    return Change("updateSubscription", {"id": id} | _subscriber(user_id, type, role_ids))


def delete_subscription(id: str) -> Change:
    """Remove the person, with all of their roles."""
    return Change("deleteSubscription", {"id": id})


def locked_write(
    fact_sheet_id: str, rev: int, changes: Sequence[Change]
) -> tuple[str, dict[str, Any]]:
    """A document and its variables. No value is ever written into the document."""
    declarations, calls = [], []
    variables: dict[str, Any] = {}
    for number, change in enumerate(_joined(changes)):
        sheet, lock = _LOCKS[change.mutation]
        arguments = change.arguments | ({sheet: fact_sheet_id} if sheet else {})
        # A request is one transaction, in which each mutation raises the revision.
        if number == 0:
            arguments[lock] = rev
        variables |= {f"{name}{number}": value for name, value in arguments.items()}
        declarations += [f"${name}{number}: {_ARGUMENT_TYPES[name]}" for name in arguments]
        given = ", ".join(f"{name}: ${name}{number}" for name in arguments)
        selection = "factSheet { id }" if change.mutation == _PATCHING else "id"
        calls.append(f"change{number}: {change.mutation}({given}) {{ {selection} }}")
    return f"mutation({', '.join(declarations)}) {{ {' '.join(calls)} }}", variables


def _subscriber(user_id: str, type: SubscriptionType, role_ids: Iterable[str]) -> dict[str, Any]:
    return {"user": {"id": user_id}, "type": type, "roleIds": list(role_ids)}


def _joined(changes: Sequence[Change]) -> Iterable[Change]:
    """Patches in a row make one save."""
    for mutation, run in itertools.groupby(changes, lambda change: change.mutation):
        if mutation != _PATCHING:
            yield from run
            continue
        given = [change.arguments for change in run]
        arguments: dict[str, Any] = {"patches": [p for each in given for p in each["patches"]]}
        if comments := [each["comment"] for each in given if "comment" in each]:
            arguments["comment"] = "\n".join(comments)
        yield Change(mutation, arguments)
