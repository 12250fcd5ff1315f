from tarry import Context, Event, automation


@automation(source="shop", types=["order.paid"])
async def create_label(event: Event, ctx: Context) -> None:
    ctx.log.info("label created")


@automation(source="shop", types=["order.paid"], grace="3s")
async def thank_customer(event: Event, ctx: Context) -> None:
    ctx.log.info("customer thanked")


@automation(source="shop", types=["order.shipped"], backoff="1s")
async def update_crm(event: Event, ctx: Context) -> None:
    if ctx.attempt == 1:  # stands in for a CRM with a bad moment
        raise ConnectionError("the CRM hung up")
    ctx.log.info("CRM updated")


@automation(source="shop", types=["order.refunded"], attempts=2, backoff="250ms", owner="billing")
async def book_refund(event: Event, ctx: Context) -> None:
    ctx.log.info("refund booked", amount=event.data["data"]["amount"])
