"""A workspace's Fact Sheets, its GraphQL operations, and the events that they cause."""

import itertools
import threading
from collections.abc import Callable, Sequence
from copy import deepcopy
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from graphql import GraphQLError, GraphQLResolveInfo, build_schema, graphql_sync

Json = dict[str, Any]

ROLES = {"owner": "Application Owner", "steward": "Data Steward"}

_SCHEMA = build_schema(Path(__file__).with_name("schema.graphql").read_text())
_WRITABLE = ("description", "functionalSuitability", "technicalSuitability", "lxTimeClassification")
_ROLLED_BACK = {
    "message": "Rolled back.",
    "path": [],
    "extensions": {"errorType": "BUSINESS_LOGIC"},
}


class Workspace:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.sheets: dict[str, Json] = {}
        self.events: list[Json] = []
        # Each time that someone lost the owner's role: who did it, on which sheet, to whom, when.
        self.removals: list[tuple[str, str, str, float]] = []
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def add(
        self, name: str, *, by: str | None = None, owner: str | None = None, **fields: str
    ) -> str:
        """A new Application. Without `by` it was there all along, and causes no event."""
        with self._lock:
            sheet: Json = {"id": f"sheet-{next(self._numbers)}", "rev": 0, "type": "Application"}
            sheet |= {"name": name, "people": [], **fields}
            self.sheets[sheet["id"]] = sheet
            if owner:
                self._subscribe(sheet, {"id": owner}, "RESPONSIBLE", ["owner"])
            if by:
                self._emit("FactSheetCreatedEvent", by, factSheet=_snapshot(sheet))
            return str(sheet["id"])

    def view(self, user: str, sheet_id: str) -> Json:
        """Open the Fact Sheet's page."""
        with self._lock:
            self._emit("FactSheetViewedEvent", user, factSheetId=sheet_id)
            return deepcopy(self.sheets[sheet_id])

    def execute(self, user: str, query: str, variables: Json | None = None) -> Json:
        """One request. Its mutations all take effect, or none does."""
        operations = {
            "factSheet": lambda _, id: _shown(self.sheets[id]) if id in self.sheets else None,
            "allFactSheets": self._page,
            "updateFactSheet": self._patch,
            "createSubscription": self._create_subscription,
            "updateSubscription": self._update_subscription,
            "deleteSubscription": self._delete_subscription,
        }
        with self._lock:
            before = deepcopy(self.sheets), len(self.events), len(self.removals)
            result = graphql_sync(_SCHEMA, query, operations, user, variables)
            if not result.errors:
                return {"data": result.data}
            self.sheets = before[0]
            del self.events[before[1] :], self.removals[before[2] :]
        errors = [error.formatted for error in result.errors]
        return {"data": None, "errors": [*errors, _ROLLED_BACK] if result.data else errors}

    def events_from(self, place: int) -> list[Json]:
        """Only those of finished requests."""
        with self._lock:
            return self.events[place:]

    def _page(self, _info: GraphQLResolveInfo, first: int = 100, after: str | None = None) -> Json:
        start = int(after or 0)
        page = list(self.sheets.values())[start : start + first]
        info = {"hasNextPage": start + first < len(self.sheets), "endCursor": str(start + first)}
        return {"edges": [{"node": _shown(sheet)} for sheet in page], "pageInfo": info}

    def _patch(self, info: GraphQLResolveInfo, id: str, patches: list[Json], **given: Any) -> Json:
        sheet = self._revise(id, given.get("rev"))
        for patch in patches:
            if (field := patch["path"].removeprefix("/")) not in _WRITABLE:
                raise _refusal("MODEL_COMPLIANT", f"There is no field {patch['path']}.")
            sheet[field] = None if patch["op"] == "remove" else patch.get("value")
            about = _about(sheet) | {"path": patch["path"]}
            self._emit("FactSheetFieldUpdatedEvent", info.context, **about)
        self._emit("FactSheetUpdatedEvent", info.context, factSheet=_snapshot(sheet))
        return {"factSheet": _shown(sheet)}

    def _create_subscription(self, info: GraphQLResolveInfo, **given: Any) -> Json:
        sheet = self._revise(given["factSheetId"], given.get("factSheetRev"))
        person = self._subscribe(sheet, given["user"], given["type"], given.get("roleIds", []))
        return self._announce("SubscriptionCreatedEvent", info, sheet, person)

    def _update_subscription(self, info: GraphQLResolveInfo, **given: Any) -> Json:
        sheet, person = self._assign(info, given, given.get("roleIds", []))
        person["type"] = given["type"]
        return self._announce("SubscriptionUpdatedEvent", info, sheet, person)

    def _delete_subscription(self, info: GraphQLResolveInfo, **given: Any) -> Json:
        sheet, person = self._assign(info, given, [])
        sheet["people"].remove(person)
        self._announce("SubscriptionDeletedEvent", info, sheet, person)
        return _shown(sheet)

    def _revise(self, sheet_id: str, rev: int | None) -> Json:
        if (sheet := self.sheets.get(sheet_id)) is None:
            raise _refusal("BUSINESS_LOGIC", "There is no such Fact Sheet.")
        if rev not in (None, sheet["rev"]):
            raise _refusal("REVISION_CLASH", f"The revision is {sheet['rev']}, not {rev}.")
        sheet["rev"] += 1
        return sheet

    def _subscribe(self, sheet: Json, user: Json, type: str, role_ids: Sequence[str]) -> Json:
        person = {"id": f"subscription-{next(self._numbers)}", "createdAt": self._timestamp()}
        sheet["people"].append(person | {"user": user, "type": type, "roles": _roles(role_ids)})
        return dict(sheet["people"][-1])

    def _assign(self, info: GraphQLResolveInfo, given: Json, role_ids: Sequence[str]) -> list[Json]:
        for sheet in self.sheets.values():
            for person in sheet["people"]:
                if person["id"] == given["id"]:
                    self._revise(sheet["id"], given.get("factSheetRev"))
                    if _owns(person) and "owner" not in role_ids:
                        loser = person["user"]["id"]
                        self.removals.append((info.context, sheet["id"], loser, self.clock()))
                    person["roles"] = _roles(role_ids)
                    return [sheet, person]
        raise _refusal("BUSINESS_LOGIC", "There is no such subscription.")

    def _announce(self, type: str, info: GraphQLResolveInfo, sheet: Json, person: Json) -> Json:
        about = {"subscriptionId": person["id"], "subscribedUserId": person["user"]["id"]}
        self._emit(type, info.context, **_about(sheet), **about, subscriptionType=person["type"])
        return person | {"factSheet": _shown(sheet)}

    def _emit(self, type: str, user: str, **fields: Any) -> None:
        common = {"id": next(self._numbers), "type": type, "createdAt": self._timestamp()}
        self.events.append(common | {"userId": user, "workspaceId": "simulated"} | fields)

    def _timestamp(self) -> str:
        return f"{datetime.fromtimestamp(self.clock(), UTC):%Y-%m-%dT%H:%M:%S.%f}Z"


def owners_of(sheet: Json) -> list[str]:
    return [person["user"]["id"] for person in sheet["people"] if _owns(person)]


def _owns(person: Json) -> bool:
    return any(role["id"] == "owner" for role in person["roles"])


def _roles(ids: Sequence[str]) -> list[Json]:
    return [{"id": id, "name": ROLES[id]} for id in ids]


def _shown(sheet: Json) -> Json:
    edges = [{"node": person} for person in sheet["people"]]
    return sheet | {"__typename": sheet["type"], "subscriptions": {"edges": edges}}


def _snapshot(sheet: Json) -> Json:
    return {key: sheet[key] for key in ("id", "rev", "name", "type")}


def _about(sheet: Json) -> Json:
    return {"fsType": sheet["type"], "fsIdAndRev": {"id": sheet["id"], "rev": sheet["rev"]}}


def _refusal(type: str, message: str) -> GraphQLError:
    return GraphQLError(message, extensions={"errorType": type})
