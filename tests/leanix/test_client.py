"""The client in the real worker logic, against the simulator's GraphQL executor."""

import asyncio
import json
import time

import pytest

from examples.leanix.simulator.workspace import owners_of
from tarry import HttpError, automation, leanix
from tarry.config import load_settings
from tarry.senders import read_events
from tarry.source_rules import rules_for
from tarry_ops.rehearsal import Rehearsal
from tests.leanix.wiring import API_TOKEN, SETTINGS, answer_from, calls_to, edit, errors

READ = 'query { factSheet(id: "sheet-1") { name } }'
WRITE = """mutation($value: String = "any", $path: String! = "/description") {
  updateFactSheet(id: "sheet-1", patches: [{op: replace, path: $path, value: $value}]) {
    factSheet { rev } } }"""
PAGED = """query($after: String, $size: Int) { allFactSheets(first: $size, after: $after) {
  pageInfo { hasNextPage endCursor } edges { node { name } } } }"""


@pytest.fixture(autouse=True)
def crm(api):
    api.workspace.add("CRM", owner="old-owner", description="draft")
    return lambda: api.workspace.sheets["sheet-1"]


@pytest.fixture
def run(start):
    """Runs `await work(client)` for one event. Its results are in `pipeline.results`."""

    def run(work, prepare=lambda pipeline: None, toml=SETTINGS, **options):
        @automation(source="leanix", **options)
        async def handler(event, ctx):
            pipeline.results.append(await work(leanix.client(ctx)))

        pipeline = start(handler, toml=toml)
        pipeline.results = []
        prepare(pipeline)
        edit(pipeline)
        return pipeline

    return run


def answering(endpoint, **reply):
    return lambda pipeline: pipeline.http.reply("POST", f"*/{endpoint}", **reply)


def losing_the_first_write(api):
    lost = []

    def answer(request):
        response = answer_from(api)(request)
        if b"mutation" in request.body and not lost:
            lost.append(request)
            raise HttpError("no reply")
        return response

    return lambda pipeline: pipeline.http.route("POST", "*/graphql", answer)


def shout(sheet):
    text = sheet["description"]
    return None if text.isupper() else leanix.patch("/description", text.upper())


async def all_names(client, document=PAGED):
    return [node["name"] async for node in client.nodes(document, {"size": 2})]


def test_one_token_serves_parallel_calls_and_later_events(run):
    pipeline = run(lambda client: asyncio.gather(*(client.query(READ) for _ in range(5))))
    edit(pipeline)
    assert pipeline.results == [[{"factSheet": {"name": "CRM"}}] * 5] * 2
    assert len(calls_to(pipeline, "/token")) == 1


def test_a_token_is_renewed_before_it_expires(run, api):
    grant = leanix.fake_token() | {"expires_in": 59}
    api.tokens[grant["access_token"]] = float("inf")
    pipeline = run(lambda client: client.query(READ), answering("token", json=grant))
    before = len(calls_to(pipeline, "/token"))
    edit(pipeline)
    assert len(calls_to(pipeline, "/token")) > before
    assert errors(pipeline) == [None, None]


def test_a_revoked_token_is_replaced_within_the_attempt_from_the_file_as_it_is_now(
    run, api, tmp_path
):
    (tmp_path / "token").write_text(f"\ufeff{API_TOKEN}\r\n")
    toml = SETTINGS.replace('api_token_env = "LEANIX_API_TOKEN"', 'api_token_file = "token"')
    pipeline = run(lambda client: client.query(READ), toml=toml)
    api.tokens.clear()
    api.api_token = "replaced"
    (tmp_path / "token").write_text("replaced")
    edit(pipeline)
    assert (errors(pipeline), len(calls_to(pipeline, "/token"))) == ([None, None], 2)


def test_a_refused_api_token_is_explained_without_showing_it_and_loses_no_write(run, api, crm):
    async def write(client):
        if not replaced:
            replaced.append(1)
            api.tokens.clear()
            api.api_token = "replaced"
        return await client.mutate("write", WRITE, {"value": "new"})

    replaced = []
    pipeline = run(write)
    [error] = errors(pipeline)
    assert "refused the API token of sources.leanix" in error
    assert API_TOKEN not in error
    api.api_token = API_TOKEN
    pipeline.advance("1m")
    assert (errors(pipeline)[1:], crm()["description"]) == ([None], "new")


def test_errors_that_arrive_as_http_200_fail_the_attempt(run):
    pipeline = run(lambda client: client.query("{ factSheet(id: 1) { nmae } }"), attempts=1)
    [letter] = pipeline.dead_letters
    assert letter.error.startswith("GraphQLError: ERROR: Cannot query field 'nmae'")


def test_null_errors_are_no_errors(run):
    reply = answering("graphql", json={"data": {"a": 1}, "errors": None})
    assert run(lambda client: client.query("{ a }"), reply).results == [{"a": 1}]


@pytest.mark.parametrize(
    ("reply", "message"),
    [({"json": "<html>"}, "not in GraphQL"), ({"status": 401}, "401"), ({"status": 503}, "503")],
)
def test_another_answer_is_an_http_error(run, reply, message):
    [error] = errors(run(lambda client: client.query(READ), answering("graphql", **reply)))
    assert error.startswith("HttpError")
    assert message in error


def test_nodes_follows_every_page(run, api):
    for name in "abcd":
        api.workspace.add(name)
    pipeline = run(all_names)
    assert pipeline.results == [["CRM", *"abcd"]]
    assert len(calls_to(pipeline, "/graphql")) == 3


@pytest.mark.parametrize(
    ("document", "remedy"),
    [
        (PAGED.replace(", after: $after", "").replace("$after: String, ", ""), "after: $after"),
        (PAGED.replace("endCursor", ""), "hasNextPage endCursor"),
        (READ, "exactly one connection"),
    ],
    ids=["no cursor passed", "no cursor selected", "no connection"],
)
def test_a_query_that_cannot_be_paged_is_rejected_and_never_cut_short(run, api, document, remedy):
    for name in "abcd":
        api.workspace.add(name)
    [letter] = run(lambda client: all_names(client, document)).dead_letters
    assert remedy in letter.error


@pytest.mark.parametrize("before", ["", "\ufeff# a note\r\n", "fragment f on User { id }"])
def test_query_refuses_a_mutation(run, crm, before):
    [letter] = run(lambda client: client.query(before + WRITE)).dead_letters
    assert ("only reads" in letter.error, crm()["rev"]) == (True, 0)


def test_query_takes_the_word_mutation_in_a_string_or_comment(run):
    document = '# no mutation\n{ factSheet(id: "a \\" mutation") { id } }'
    assert run(lambda client: client.query(document)).results == [{"factSheet": None}]


@pytest.mark.parametrize(("headers", "wait"), [({"Retry-After": "7"}, 7), ({}, 60)])
def test_a_429_holds_back_every_event_and_spends_no_attempt(run, api, headers, wait):
    limited = answering("graphql", status=429, headers=headers)
    pipeline = run(lambda client: client.mutate("write", WRITE), limited, attempts=1)
    pipeline.http.route("POST", "*/graphql", answer_from(api))
    edit(pipeline, "another")
    pipeline.advance(f"{wait - 1}s")
    assert len(calls_to(pipeline, "/graphql")) == 1
    pipeline.advance("1s")
    assert (len(pipeline.results), pipeline.dead_letters) == (2, [])


def test_calls_keep_to_the_rate_after_the_burst(run):
    async def many(client):
        began = time.monotonic()
        await asyncio.gather(*(client.query(READ) for _ in range(25)))
        return time.monotonic() - began

    # Twenty are the burst, and the next one is due.
    [seconds] = run(many, toml=f'{SETTINGS}api_rate = "5/s"').results
    assert seconds >= 0.75


def test_a_turn_that_is_far_off_is_awaited_in_the_scheduler(run):
    pipeline = run(lambda client: client.query(READ), toml=f'{SETTINGS}api_rate = "1/h"')
    edit(pipeline)
    assert errors(pipeline)[1].startswith("RetryLater")
    assert len(calls_to(pipeline, "/graphql")) == 1


def test_update_writes_only_when_there_is_something_to_change(run, crm):
    pipeline = run(lambda client: client.update("shout", "sheet-1", "description # why", shout))
    edit(pipeline)
    assert (pipeline.results, crm()["description"], crm()["rev"]) == ([True, False], "DRAFT", 1)


@pytest.mark.parametrize(("saves", "outcome"), [(2, None), (3, "RevisionClash")])
def test_update_decides_again_after_a_clash_and_never_overwrites_a_person(
    run, api, crm, saves, outcome
):
    texts = [f"save {n}" for n in range(saves)]

    def interrupted(sheet):
        if texts:
            api.workspace.execute("editor", WRITE, {"value": texts.pop(0)})
        return shout(sheet)

    pipeline = run(lambda client: client.update("shout", "sheet-1", "description", interrupted))
    [error] = errors(pipeline)
    assert (error and error.partition(":")[0]) == outcome
    pipeline.advance("1m")
    assert crm()["description"] == f"SAVE {saves - 1}"


CHANGES = {
    "create": leanix.create_subscription("new-owner", "RESPONSIBLE", ["owner"]),
    "update": leanix.update_subscription("subscription-2", "old-owner", "OBSERVER", ["steward"]),
    "delete": leanix.delete_subscription("subscription-2"),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_a_change_of_subscription_is_locked_by_the_revision_too(run, api, crm, kind):
    def interrupted(sheet):
        if sheet["rev"]:
            return None
        api.workspace.execute("editor", WRITE)
        return CHANGES[kind]

    pipeline = run(lambda client: client.update("people", "sheet-1", "", interrupted))
    assert (pipeline.results, owners_of(crm())) == ([False], ["old-owner"])


def test_several_changes_go_in_one_request_and_their_text_stays_text(run, crm):
    text = '") { id } } # \\ é\n$x'

    async def decide(sheet):
        return [
            leanix.patch("/description", text, comment="why"),
            leanix.patch("/technicalSuitability", {"a": [1]}),
            *CHANGES.values(),
            leanix.patch("/functionalSuitability", op="remove"),
        ]

    pipeline = run(lambda client: client.update("all", "sheet-1", "", decide))
    assert (pipeline.results, len(calls_to(pipeline, "/graphql"))) == ([True], 2)
    assert (crm()["description"], crm()["technicalSuitability"]) == (text, '{"a":[1]}')
    assert (owners_of(crm()), crm()["rev"]) == (["new-owner"], 5)


@pytest.mark.parametrize(
    ("sheet_id", "decided", "message"),
    [("gone", None, "no Fact Sheet 'gone'"), ("sheet-1", {"name": "x"}, "leanix.patch")],
)
def test_an_update_that_cannot_work_is_rejected(run, sheet_id, decided, message):
    pipeline = run(lambda client: client.update("x", sheet_id, "", lambda sheet: decided))
    assert message in pipeline.dead_letters[0].error


def test_an_update_whose_reply_is_lost_finds_its_work_done(run, api, crm):
    pipeline = run(
        lambda client: client.update("shout", "sheet-1", "description", shout),
        losing_the_first_write(api),
    )
    pipeline.advance("1m")
    assert (pipeline.results, crm()["description"], crm()["rev"]) == ([False], "DRAFT", 1)


def test_finished_writes_are_skipped_on_a_retry_and_a_refused_one_is_sent_again(run, crm):
    paths = ["/nothing", "/description"]

    async def work(client):
        await client.mutate("first", WRITE, {"value": "first"})
        await client.update("second", "sheet-1", "", lambda _: leanix.patch("/description", "2"))
        return await client.mutate("third", WRITE, {"path": paths.pop(0)})

    pipeline = run(work)
    pipeline.advance("1m")
    assert "MODEL_COMPLIANT" in errors(pipeline)[0]
    assert pipeline.results == [{"updateFactSheet": {"factSheet": {"rev": 3}}}]


@pytest.mark.parametrize("recover", [None, lambda: "found"], ids=["uncertain", "recovered"])
def test_a_mutation_whose_reply_is_lost_is_not_repeated(run, api, crm, recover):
    pipeline = run(
        lambda client: client.mutate("write", WRITE, recover=recover), losing_the_first_write(api)
    )
    pipeline.advance("1h")
    causes = [letter.cause for letter in pipeline.dead_letters]
    assert (crm()["rev"], pipeline.results + causes) == (1, ["found" if recover else "uncertain"])


def test_a_mutation_with_both_errors_and_a_result_is_not_repeated(run):
    reply = answering("graphql", json={"data": {"a": {"id": 1}}, "errors": [{"message": "m"}]})
    pipeline = run(lambda client: client.mutate("write", WRITE), reply)
    assert [letter.cause for letter in pipeline.dead_letters] == ["uncertain"]


def test_a_plain_handler_of_another_source_has_the_same_calls(start, api, crm):
    api.workspace.add("b"), api.workspace.add("c")
    seen = []

    @automation(source="cmdb")
    def handler(event, ctx):
        client = leanix.client(ctx, "leanix")
        client.mutate("write", WRITE, {"value": "new"})
        seen.append(client.update("shout", "sheet-1", "description", shout))
        seen.append(client.query(READ))
        seen.extend(node["name"] for node in client.nodes(PAGED, {"size": 2}))
        leanix.client(ctx)

    other = '[sources.cmdb]\nprovider = "token"\nsecret_env = "CMDB"'
    pipeline = start(handler, toml=SETTINGS + other)
    pipeline.send("cmdb")
    assert seen == [True, {"factSheet": {"name": "CRM"}}, "CRM", "b", "c"]
    assert crm()["description"] == "NEW"
    assert "'cmdb' has no LeanIX API" in errors(pipeline)[0]


def test_a_shadow_run_reads_but_only_records_its_writes(api, crm, tmp_path):
    (tmp_path / "tarry.toml").write_text(SETTINGS)
    settings, recorded, failures = load_settings(tmp_path / "tarry.toml"), [], []

    @automation(source="leanix")
    async def handler(event, ctx):
        await leanix.client(ctx).update("shout", "sheet-1", "description", shout)
        await leanix.client(ctx).mutate("write", WRITE, {"value": "new"})

    async def transport(request):
        return answer_from(api)(request)

    async def rehearse():
        rehearsal = Rehearsal(
            settings,
            [handler],
            now=time.time(),
            rules={"leanix": rules_for(settings, "leanix")},
            transport=transport,
            observe=lambda *attempt: failures.append(attempt[-1]),
            hung=pytest.fail,
            shadow=lambda *effect: recorded.append(effect),
        )
        rehearsal.append(*read_events(settings, "leanix", {}, b"{}", received_at=rehearsal.now))
        await rehearsal.settle()
        rehearsal.close()

    asyncio.run(rehearse())
    assert (failures, crm()["rev"], len(api.call_times)) == ([None], 0, 1)
    assert [effect[:2] for effect in recorded] == [("step", "shout"), ("once", "write")]
    assert "DRAFT" in json.dumps(recorded)
    assert not any(token in json.dumps(recorded) for token in api.tokens)
