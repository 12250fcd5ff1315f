"""The handlers of Tarry's automations."""

import asyncio
import os

from benchmarks.suite.tally import Tally, number_of

SLOW = 11.0

_tally = Tally.of_service()
_mark = _tally.mark
_API = os.environ.get("BENCH_API")


async def nothing(event):
    _mark(event.id)


async def parsing(event):
    if event.data:
        _mark(event.id)


def blocking(event):
    _mark(event.id)


async def slow(event):
    _mark(event.id)
    await asyncio.sleep(SLOW)


async def failing(event, ctx):
    _mark(event.id)
    if ctx.attempt == 1 and number_of(event.id) % 10 == 0:
        raise ValueError("One event in ten fails once.")


async def step(event, ctx):
    await ctx.step("mark", nothing, event)


async def once(event, ctx):
    await ctx.once("mark", nothing, event)


async def post(event, ctx):
    await ctx.http.post(_API, json={"order": event.entity})
    _mark(event.id)


async def burst(event, ctx):
    for member in ctx.burst:
        _mark(member.id)
