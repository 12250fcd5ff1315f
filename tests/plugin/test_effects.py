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
            time.sleep(3.2 if ctx.attempt == 1 else 0)
            ctx.step("inner", lambda: None)
        ctx.step("outer", outer)
    """
    pipeline = start("timeout='3s'", body, above="import time", kind="def")
    send(pipeline)
    pipeline.advance("1m")

    assert [run.error is None for run in pipeline.runs] == [False, True]


def test_a_read_that_is_refused_inside_a_once_does_not_prove_that_nothing_happened(start):
    body = """
        async def charge():
            charges.append(event.id)
            await ctx.http.get(URL)
        await ctx.once("charge", charge)
    """
    pipeline = start(body=body, above="charges = []")
    pipeline.http.reply("GET", URL, status=404)
    send(pipeline)
    pipeline.advance("1h")

    assert (len(pipeline.module.charges), causes(pipeline)) == (1, ["uncertain"])


OWN_RETRIES = """
    for last in (False, False, True):
        try:
            return await ctx.http.post(URL, json=1, {options})
        except Exception:
            if last:
                raise
"""


@pytest.mark.parametrize(
    ("options", "dead"), [("", ["uncertain"]), ("recover=lambda: {'found': 1}", [])]
)
def test_a_handlers_own_retry_does_not_resend_a_post_whose_reply_was_lost(start, options, dead):
    pipeline = start(body=OWN_RETRIES.format(options=options))
    pipeline.http.drop("POST", URL)
    send(pipeline)

    assert (len(pipeline.http.calls), causes(pipeline)) == (1, dead)


@pytest.mark.parametrize("options", ["", "idempotent=True", "name='label'"])
def test_a_handlers_own_retry_of_a_refused_post_keeps_its_key(start, options):
    pipeline = start(body=OWN_RETRIES.format(options=options))
    pipeline.http.reply("POST", URL, status=503)
    send(pipeline)

    first, *others = [call.headers["idempotency-key"] for call in pipeline.http.calls]
    assert others == [first, first]


def test_a_handlers_own_retry_skips_the_writes_that_had_finished(start):
    body = """
        for _ in range(2):
            with contextlib.suppress(HttpError):
                await ctx.http.post(f"{URL}/charge")
                await ctx.http.post(f"{URL}/notify")
    """
    pipeline = start(body=body, above="import contextlib")
    pipeline.http.reply("POST", f"{URL}/charge")
    pipeline.http.reply("POST", f"{URL}/notify", status=503)
    send(pipeline)

    sent = [call.url.removeprefix(URL) for call in pipeline.http.calls]
    assert sent == ["/charge", "/notify", "/notify"]


def test_a_once_that_forgot_an_await_is_not_remembered_as_done(start):
    pipeline = start(body="await ctx.once('s', lambda: ctx.http.post(URL) and None)")
    send(pipeline)

    assert causes(pipeline) == ["uncertain"]
    assert "put `await` before" in pipeline.dead_letters[0].error


def test_two_equal_posts_that_succeed_are_two_calls(start):
    pipeline = start(body="await ctx.http.post(URL); await ctx.http.post(URL)")
    pipeline.http.reply("POST", URL)
    send(pipeline)

    assert len({call.headers["idempotency-key"] for call in pipeline.http.calls}) == 2


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        ("ctx.http.post(URL)", "put `await` before"),
        ("ctx.step('s', print)", "put `await` before"),
        ("await ctx.step('s', lambda: ctx.http.post(URL) and None)", "put `await` before"),
        ("await ctx.once('s', {'called': 'by mistake'})", "needs the function itself"),
    ],
)
def test_an_effect_that_could_never_happen_is_rejected_with_the_remedy(start, body, remedy):
    pipeline = start(body=body)
    send(pipeline)

    assert causes(pipeline) == ["rejected"]
    assert remedy in pipeline.dead_letters[0].error


def test_none_is_left_out_of_a_request_and_booleans_are_spelled_as_apis_do(start):
    options = "params={'a': None, 'b': True}, json=None, headers=None, data=[('c', 1), ('c', 2)]"
    pipeline = start(body=f"await ctx.http.post(URL, {options})")
    pipeline.http.reply("POST", URL)
    send(pipeline)

    assert [(call.url, call.body) for call in pipeline.http.calls] == [
        (f"{URL}?b=true", b"c=1&c=2")
    ]
