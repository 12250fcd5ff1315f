"""What a retry repeats, and what it recalls."""

import pytest

from tarry.effects.transport import Response
from tests.plugin.sending import URL, send

LEDGER = """
    from sqlalchemy import create_engine, text
    db = create_engine({url!r})
    with db.begin() as connection:
        connection.execute(text("CREATE TABLE booked (id text)"))
"""


def causes(pipeline):
    return [letter.cause for letter in pipeline.dead_letters]


@pytest.mark.parametrize(
    "call",
    [
        "URL, json=ctx.attempt",
        "f'{URL}/label-{ctx.attempt}'",
        "URL, headers={'x': str(ctx.attempt)}",
    ],
)
def test_a_post_that_changes_between_attempts_is_not_guessed_at(start, call):
    pipeline = start(body=f"await ctx.http.post({call}); raise ValueError")
    pipeline.http.reply("POST", f"{URL}*")
    send(pipeline)
    pipeline.advance("1m")

    assert len(pipeline.http.calls) == 1
    assert causes(pipeline) == ["uncertain"]


def test_a_retry_may_skip_one_post_and_send_another(start):
    body = """
        if ctx.attempt == 1:
            await ctx.http.post(f"{URL}/create")
            raise ValueError
        await ctx.http.post(f"{URL}/notify")
    """
    pipeline = start(body=body)
    pipeline.http.reply("POST", f"{URL}/*")
    send(pipeline)
    pipeline.advance("1m")

    assert [call.url for call in pipeline.http.calls] == [f"{URL}/create", f"{URL}/notify"]


def test_posts_that_differ_only_in_a_header_are_told_apart_but_a_new_token_is_ignored(start):
    body = """
        for tenant in "ab" if ctx.attempt == 1 else "ba":
            headers = {"X-Tenant": tenant, "Authorization": f"Bearer {ctx.attempt}"}
            assert (await ctx.http.post(URL, headers=headers)).text == tenant
        assert ctx.attempt > 1
    """
    pipeline = start(body=body)
    pipeline.http.route(
        "POST", URL, lambda call: Response(200, {}, call.headers["x-tenant"].encode())
    )
    send(pipeline)
    pipeline.advance("1m")

    assert [call.headers["x-tenant"] for call in pipeline.http.calls] == ["a", "b"]
    assert [run.error is None for run in pipeline.runs] == [False, True]


def test_recover_is_asked_about_a_lost_post_even_if_its_body_has_changed(start):
    body = "await ctx.http.post(URL, json=ctx.attempt, recover=lambda: {'found': True})"
    pipeline = start(body=body)
    pipeline.http.drop("POST", URL)
    send(pipeline)
    pipeline.advance("5m")

    assert len(pipeline.http.calls) == 1
    assert pipeline.runs[-1].error is None


def test_event_text_cannot_add_a_header(start):
    pipeline = start(body="await ctx.http.get(URL, headers={'x-note': event.data['note']})")
    pipeline.send("shop", {"type": "x", "note": "a\r\nAuthorization: b"})

    assert pipeline.http.calls == []
    assert "control character" in pipeline.dead_letters[0].error


def test_a_transaction_that_rolls_itself_back_cannot_commit_without_its_marker(start, tmp_path):
    body = """
        def book(connection):
            connection.rollback()
            connection.execute(text("INSERT INTO booked VALUES ('a')"))
        await ctx.transaction("book", book, db=db)
    """
    pipeline = start("attempts=2", body, above=LEDGER.format(url=f"sqlite:///{tmp_path}/own.db"))
    send(pipeline)
    pipeline.advance("1m")

    with pipeline.module.db.connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM booked").all() == []
    assert causes(pipeline) == ["error"]


def test_a_def_handler_that_times_out_inside_a_nested_effect_is_retried(start):
    body = """
        def outer():
            time.sleep(0.7 if ctx.attempt == 1 else 0)
            ctx.step("inner", lambda: None)
        ctx.step("outer", outer)
    """
    pipeline = start("timeout='600ms'", body, above="import time", kind="def")
    send(pipeline)
    pipeline.advance("1m")

    assert [run.error is None for run in pipeline.runs] == [False, True]
