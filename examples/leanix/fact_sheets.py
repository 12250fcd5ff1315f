"""Three automations on one webhook. Change the field and role names to your meta model's."""

from datetime import datetime
from typing import Any

from tarry import Context, Event, automation, leanix

OWNER = "Application Owner"
# Stands in for a CMDB or a vendor's catalogue.
CATALOGUE = {"Route Planner": "Plans each driver's round."}

SUBSCRIPTIONS = (
    "subscriptions { edges { node { id type createdAt user { id } roles { id name } } } }"
)
RATINGS = "... on Application { functionalSuitability technicalSuitability lxTimeClassification }"


def is_application(event: Event) -> bool:
    data = event.data.get("payload", event.data)
    return "Application" in (data.get("fsType"), data.get("factSheet", {}).get("type"))


@automation(source="leanix", types=["FactSheetCreatedEvent"], when=is_application)
async def enrich(event: Event, ctx: Context) -> None:
    """Live: a new Application gets its description at once."""

    def describe(sheet: dict[str, Any]) -> leanix.Change | None:
        known = CATALOGUE.get(sheet["name"])
        return leanix.patch("/description", known) if known and not sheet["description"] else None

    await leanix.client(ctx).update("describe", event.entity, "name description", describe)


@automation(source="leanix", types=["FactSheetUpdatedEvent"], when=is_application, quiet="10m")
async def classify(event: Event, ctx: Context) -> None:
    """A computed field: tolerate, invest, migrate or eliminate."""
    await leanix.client(ctx).update("classify", event.entity, RATINGS, time_class)


@automation(source="leanix", types=["Subscription*"], quiet="10m")
async def single_owner(event: Event, ctx: Context) -> None:
    """The event only says where to look. What counts is who owns the Application now."""
    await leanix.client(ctx).update("owners", event.entity, f"type {SUBSCRIPTIONS}", extra_owners)


def time_class(sheet: dict[str, Any]) -> leanix.Change | None:
    functional, technical = sheet["functionalSuitability"], sheet["technicalSuitability"]
    if not (functional and technical):
        return None
    useful = functional in ("appropriate", "perfect")
    sound = technical in ("adequate", "fullyAppropriate")
    due = ("invest" if sound else "migrate") if useful else ("tolerate" if sound else "eliminate")
    if sheet["lxTimeClassification"] == due:
        return None
    return leanix.patch("/lxTimeClassification", due)


def extra_owners(sheet: dict[str, Any]) -> list[leanix.Change]:
    """The oldest subscription keeps the role. The others lose it, and keep their other roles."""
    if sheet["type"] != "Application":
        return []
    people = [edge["node"] for edge in sheet["subscriptions"]["edges"]]
    owners = [each for each in people if any(role["name"] == OWNER for role in each["roles"])]
    owners.sort(key=lambda each: datetime.fromisoformat(each["createdAt"]))
    return [without_owner_role(extra) for extra in owners[1:]]


def without_owner_role(person: dict[str, Any]) -> leanix.Change:
    others = [role["id"] for role in person["roles"] if role["name"] != OWNER]
    if not others:
        return leanix.delete_subscription(person["id"])
    return leanix.update_subscription(person["id"], person["user"]["id"], person["type"], others)
