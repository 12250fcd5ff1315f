"""P3: steps, once-calls, transactions and HTTP calls through failures and crashes."""

import re
import textwrap

import pytest
from sqlalchemy import create_engine, text

from tests.support.project import shop_event
from tests.support.waiting import wait_until
from tests.worker.downstream import HANG_UP, Downstream
from tests.worker.looking import dead_letters, query, wait_for_status

PRELUDE = """
import os, pathlib
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine
from ledger import record
from tarry import NotDone, automation

own = create_engine(os.environ["OWN_DATABASE"])
own_async = create_async_engine(os.environ["OWN_DATABASE"])
INSERT = text("INSERT INTO paid VALUES (:id)")

def first_time(event, what):
    mark = pathlib.Path(f"{event.id}.{what}")
    return not mark.exists() and not mark.touch()

def stumble(event, where):
    '''Fail here once, in the way that the event asks for.'''
    how = event.data["data"].get(where)
    if how and first_time(event, where):
        if how == "crash":
            os._exit(1)
        raise NotDone("refused") if how == "not done" else ValueError(where)

def effect(event):
    stumble(event, "before")
    record(event, did="effect")
    pathlib.Path(f"{event.id}.made").touch()
    stumble(event, "inside")
    return ("label", 1)

def look_up(event):
    return ["label", 1] if pathlib.Path(f"{event.id}.made").exists() else None

def conclude(event, result):
    stumble(event, "after")
    record(event, did="conclude", result=result)

def pay(event):
    def work(connection):
        connection.execute(INSERT, {"id": event.id})
        stumble(event, "inside")
        return "paid"
    return work

@automation(source="shop", types="async.engine", backoff="20ms")
async def async_engine(event, ctx):
    async def work(connection):
        await connection.execute(INSERT, {"id": event.id})
        stumble(event, "inside")
        return "paid"
    conclude(event, await ctx.transaction("pay", work, db=own_async))
"""
HANDLER = """
@automation(source="shop", types="async", name="async", backoff="20ms", timeout="5s")
async def handler_async(event, ctx):
    data = event.data["data"]
    match data["use"]:
        case "step":
            result = await ctx.step("make", effect, event)
        case "twice":
            result = [await ctx.step("make", effect, event), await ctx.step("make", effect, event)]
        case "once":
            result = await ctx.once("make", effect, event)
        case "recover":
            result = await ctx.once("make", effect, event, recover=look_up)
        case "store":
            result = await ctx.transaction("pay", pay(event))
        case "own":
            result = await ctx.transaction("pay", pay(event), db=own)
        case "http":
            result = []
            for method, body in data["calls"]:
                reply = await ctx.http.request(method, data["url"], json=body, **data["options"])
                result.append(reply.json()["call"])
    conclude(event, result)
"""
BLOCKING_HANDLER = re.sub(r"await |async (?=def)", "", HANDLER).replace("async", "blocking")


@pytest.fixture(scope="module")
def running(make_module_project, postgres):
    project = make_module_project(textwrap.dedent(PRELUDE + HANDLER + BLOCKING_HANDLER))
    url = postgres.database().replace("postgresql:", "postgresql+psycopg:")
    project.env["OWN_DATABASE"], project.own = url, create_engine(url)
    _, project.worker = project.up("delay", "worker")
    query(project, text("CREATE TABLE paid (id text)"))
    with project.own.begin() as connection:
        connection.execute(text("CREATE TABLE paid (id text)"))
    yield project
    project.own.dispose()


@pytest.fixture(scope="module")
def api():
    with Downstream() as started:
        yield started


@pytest.fixture(params=["async", "blocking"])
def form(request):
    return request.param


def run(project, form, status="processed", **data):
    event = shop_event(type=form, **data)
    project.publish(event)
    if "crash" in data.values():
        assert project.worker.wait_exit() == 1
        project.worker.start()
    wait_for_status(project, form.replace(".", "_"), [event], status)
    return event


def effects(project, event):
    return len(project.ledger(id=event.id, did="effect"))


def result(project, event):
    [conclusion] = project.ledger(id=event.id, did="conclude")
    return conclusion["result"]


def letter(project, event):
    [found] = wait_until(lambda: dead_letters(project, event.id)).values()
    return found


def payments(project, event, use):
    statement = text("SELECT id FROM paid WHERE id = :id").bindparams(id=event.id)
    if use == "store":
        return len(query(project, statement))
    with project.own.connect() as connection:
        return len(connection.execute(statement).all())


@pytest.mark.parametrize("use", ["step", "once"])
def test_a_finished_effect_is_skipped_and_its_result_remembered(running, form, use):
    event = run(running, form, use=use, after="error")

    assert (effects(running, event), result(running, event)) == (1, ["label", 1])


def test_a_step_that_did_not_finish_runs_again(running, form):
    assert effects(running, run(running, form, use="step", inside="error")) == 2


def test_a_name_used_twice_is_an_error_and_not_a_skipped_step(running, form):
    event = run(running, form, "dead", use="twice")

    assert "'make' is used twice" in letter(running, event).error


def test_a_once_call_with_an_unknown_outcome_is_dead_as_uncertain(running, form):
    event = run(running, form, "dead", use="once", inside="error")

    assert (effects(running, event), letter(running, event).cause) == (1, "uncertain")


def test_a_once_call_that_did_nothing_is_tried_again(running, form):
    assert effects(running, run(running, form, use="once", before="not done")) == 1


def test_recover_finds_the_result_of_a_call_that_was_cut_off(running, form):
    event = run(running, form, use="recover", inside="error")

    assert (effects(running, event), result(running, event)) == (1, ["label", 1])


def test_a_call_is_repeated_when_recover_finds_nothing(running):
    assert effects(running, run(running, "async", use="recover", before="error")) == 1


@pytest.mark.parametrize("use", ["store", "own"])
@pytest.mark.parametrize("where", ["inside", "after"])
def test_a_transaction_commits_exactly_once(running, form, use, where):
    event = run(running, form, use=use, **{where: "error"})

    assert (payments(running, event, use), result(running, event)) == (1, "paid")


def test_a_transaction_in_an_async_engine_commits_exactly_once(running):
    event = run(running, "async.engine", inside="error", after="error")

    assert (payments(running, event, "own"), result(running, event)) == (1, "paid")


def call(project, form, api, script, calls, status="processed", options=None, **data):
    path = f"/{shop_event().id}"
    api.script[path] = script
    url = api.url + path
    event = run(
        project, form, status, use="http", url=url, calls=calls, options=options or {}, **data
    )
    return event, api.calls[path]


def test_finished_writes_are_remembered_and_each_has_its_own_key(running, form, api):
    wanted = [("POST", 1), ("POST", 1), ("GET", None)]
    event, calls = call(running, form, api, [], wanted, after="error")

    assert [c.method for c in calls] == ["POST", "POST", "GET", "GET"]
    assert None is not calls[0].key != calls[1].key
    assert result(running, event) == [1, 2, 4]


def test_a_refused_post_is_sent_again_with_its_key_after_retry_after(running, form, api):
    _, (first, second, third) = call(running, form, api, [500, 429], [("POST", 1)])

    assert first.key == second.key == third.key
    assert third.at - second.at >= 2


@pytest.mark.parametrize("answer", [HANG_UP, 504])
def test_a_post_with_an_unknown_outcome_is_never_sent_twice(running, form, api, answer):
    event, calls = call(running, form, api, [answer], [("POST", 1)], "dead")

    assert (len(calls), letter(running, event).cause) == (1, "uncertain")


@pytest.mark.parametrize(("method", "options"), [("POST", {"idempotent": True}), ("PUT", {})])
def test_an_idempotent_write_is_repeated_after_an_unknown_outcome(running, api, method, options):
    _, (first, second) = call(running, "async", api, [504], [(method, 1)], options=options)

    assert first.key == second.key


def test_after_a_crash_each_effect_has_still_happened_once(running):
    stepped = run(running, "async", use="step", after="crash")
    cut_off = run(running, "blocking", "dead", use="once", inside="crash")
    paid = run(running, "async", use="own", inside="crash")

    assert (effects(running, stepped), effects(running, cut_off)) == (1, 1)
    assert letter(running, cut_off).cause == "uncertain"
    assert payments(running, paid, "own") == 1
