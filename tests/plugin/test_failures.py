"""What a handler's exception means for its event, and for the next."""

import pytest

from tarry_ops.local.ports import free_port
from tests.plugin.sending import send

IN_A_GROUP = """
    async def fail():
        if ctx.attempt == 1 and not seen:
            seen.append(1)
            raise {error}
    async with asyncio.TaskGroup() as group:
        group.create_task(fail())
"""


@pytest.mark.parametrize(
    ("error", "attempts", "causes"),
    [("Reject('no')", [1], ["rejected"]), ("RetryLater('5m')", [1, 1], [])],
)
def test_a_task_group_does_not_hide_what_the_handler_asked_for(start, error, attempts, causes):
    pipeline = start(body=IN_A_GROUP.format(error=error), above="import asyncio; seen = []")
    send(pipeline)
    pipeline.advance("1h")

    assert [run.attempt for run in pipeline.runs] == attempts
    assert [letter.cause for letter in pipeline.dead_letters] == causes


def test_a_database_that_is_away_kills_no_event(start):
    url = f"postgresql+psycopg://nobody@127.0.0.1:{free_port()}/none"
    above = f"import sqlalchemy; db = sqlalchemy.create_engine({url!r})"
    pipeline = start("attempts=2", "await ctx.transaction('t', lambda _: 1, db=db)", above=above)
    for entity in range(12):
        send(pipeline, str(entity))
    pipeline.advance("5m")

    assert "OperationalError" in pipeline.runs[-1].error
    assert pipeline.dead_letters == []


def test_a_context_variable_does_not_reach_the_next_event(start):
    above = "import contextvars; tenant = contextvars.ContextVar('tenant', default=None)"
    body = "assert tenant.get() is None; tenant.set(event.entity)"
    pipeline = start("grace='1m', concurrency=1", body, above=above)
    for entity in "abc":
        send(pipeline, entity)
    pipeline.advance("1m")

    assert [run.error for run in pipeline.runs] == [None] * 3
