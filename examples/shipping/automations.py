"""The work of old_handler.py, as an automation."""

import os
from typing import Any

from tarry import Context, Event, automation

CARRIER = os.environ["CARRIER_URL"]


@automation(source="shop", types=["order.paid"], owner="fulfilment", timeout="20s", shadowable=True)
async def create_label(event: Event, ctx: Context) -> None:
    order = event.data["data"]

    async def find_label() -> Any:
        """Asked if the POST's outcome is unknown, as it is after a crash."""
        found = await ctx.http.get(f"{CARRIER}/labels", params={"order": order["order_id"]})
        return next(iter(found.json()), None)

    service = (await ctx.http.get(f"{CARRIER}/services/{order['country']}")).json()["service"]
    parcel = {"order": order["order_id"], "service": service, "kg": order["grams"] / 1000}
    label = (await ctx.http.post(f"{CARRIER}/labels", json=parcel, recover=find_label)).json()
    await ctx.http.put(f"{CARRIER}/pickups/{order['order_id']}", json={"label": label["id"]})
