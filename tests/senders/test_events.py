import gzip
import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tarry.errors import TarryError
from tarry.records import MAX_LABEL, DeadLetter, Envelope
from tarry.senders import read_events, reply_window
from tarry.senders.messages import Request
from tarry.senders.presets import PRESETS
from tarry.senders.reader import Reader
from tests.senders.sources import encoded

SHARED = Path(__file__).parents[3] / "shared/data"
ISO, UNIX = "2026-03-09T08:15:02Z", 1773044102
MOMENT = datetime.fromtimestamp(UNIX, UTC)
LEANIX = {"id": 7, "workspaceId": "w", "type": "SomeEvent", "createdAt": ISO}

# Provider, headers, body; then the ID (None where it is derived), type, entity and whether dated.
SAMPLES = [
    ("standard", {"webhook-id": "m"}, {"type": "a.b", "timestamp": ISO}, "m", "a.b", "m", True),
    ("svix", {"svix-id": "m"}, {"event_type": "ping"}, "m", "ping", "m", False),
    ("github", {"x-github-delivery": "d", "x-github-event": "issues"},
     {"action": "opened", "issue": {"id": 5}, "repository": {"id": 9}},
     "d", "issues.opened", "5", False),
    ("github", {"x-github-delivery": "d", "x-github-event": "push"}, {"repository": {"id": 9}},
     "d", "push", "9", False),
    ("stripe", {}, {"id": "evt", "type": "a", "created": UNIX, "data": {"object": {"id": "cus"}}},
     "evt", "a", "cus", True),
    ("stripe", {}, {"id": "evt", "type": "a", "created": ISO, "related_object": {"id": "mtr"}},
     "evt", "a", "mtr", True),
    ("shopify", {"x-shopify-webhook-id": "d", "x-shopify-topic": "orders/paid",
                 "x-shopify-shop-domain": "s", "x-shopify-triggered-at": ISO}, {"id": 5},
     "d", "orders/paid", "s:5", True),
    ("slack", {}, {"type": "event_callback", "event_id": "Ev", "event_time": UNIX, "team_id": "T",
                   "event": {"type": "message", "channel": "C"}}, "Ev", "message", "T:C", True),
    ("slack", {}, b"command=%2Fgo&team_id=T&channel_id=C&trigger_id=1.2",
     "1.2", "/go", "T:C", False),
    ("gitlab", {"webhook-id": "d"}, {"object_kind": "issue", "project": {"id": 1},
                                     "object_attributes": {"id": 2, "action": "open"}},
     "d", "issue.open", "1:issue:2", False),
    ("twilio", {}, b"MessageSid=SM&MessageStatus=sent", "SM:sent", "sent", "SM", False),
    ("jira", {"x-atlassian-webhook-identifier": "d"},
     {"webhookEvent": "jira:x", "timestamp": UNIX * 1000, "issue": {"id": "5"}},
     "d", "jira:x", "5", True),
    ("bitbucket", {"x-request-uuid": "d", "x-event-key": "pullrequest:created"},
     {"repository": {"full_name": "a/b"}, "pullrequest": {"id": 5}},
     "d", "pullrequest:created", "a/b:5", False),
    ("linear", {}, {"type": "Issue", "action": "create", "createdAt": ISO, "data": {"id": "i"}},
     None, "Issue.create", "i", True),
    ("paddle", {}, {"event_id": "evt", "event_type": "a", "occurred_at": ISO, "data": {"id": "c"}},
     "evt", "a", "c", True),
    ("hubspot", {}, [{"subscriptionType": "deal.creation", "portalId": 1, "objectId": 2,
                      "occurredAt": UNIX * 1000}], None, "deal.creation", "1:deal:2", True),
    ("sendgrid", {}, [{"sg_event_id": "e", "event": "open", "timestamp": UNIX, "email": "a@b"}],
     "e", "open", "a@b", True),
    ("zoom", {}, {"event": "a", "event_ts": UNIX * 1000, "payload": {"object": {"uuid": "u"}}},
     None, "a", "u", True),
    ("discord", {}, {"type": 1, "event": {"type": "A", "timestamp": ISO[:-1], "data": {"id": "x"}}},
     None, "A", "x", True),
    ("discord-interactions", {}, {"id": "1", "type": 2, "channel_id": "c"}, "1", "2", "c", False),
    ("easypost", {}, {"id": "evt", "description": "a", "created_at": ISO, "result": {"id": "t"}},
     "evt", "a", "t", True),
    ("graph", {}, {"value": [{"id": "n", "subscriptionId": "s", "changeType": "updated",
                              "resource": "Users/1"}]}, "s:n", "updated", "Users/1", False),
    ("cloudevents", {"ce-id": "1", "ce-source": "s", "ce-type": '"a%20b"'},
     {"subject": "of a mail", "time": ISO}, "s:1", "a b", "s:1", False),
    ("cloudevents", {"ce-id": "1", "ce-source": "s", "ce-type": "a", "content-type": ""}, b"",
     "s:1", "a", "s:1", False),
    ("leanix", {}, LEANIX | {"factSheet": {"id": "f"}}, "w:7", "SomeEvent", "f", True),
    ("leanix", {}, LEANIX | {"fsIdAndRev": {"id": "f"}}, "w:7", "SomeEvent", "f", True),
    ("leanix", {}, LEANIX | {"factSheetId": "f"}, "w:7", "SomeEvent", "f", True),
    ("leanix", {}, LEANIX | {"relation": {"fromId": "f", "toId": "g"}},
     "w:7", "SomeEvent", "f", True),
    ("leanix", {}, LEANIX | {"fromDetails": {"factSheetInfos": {"idAndRev": {"id": "f"}}}},
     "w:7", "SomeEvent", "f", True),
    ("leanix", {}, LEANIX | {"commentId": "c"}, "w:7", "SomeEvent", "w:7", True),
    ("leanix", {}, {"id": "u", "type": "SOME", "payload": LEANIX | {"factSheetId": "f"}},
     "w:u", "SomeEvent", "f", True),
    ("leanix", {}, {"tag": "AUTOMATION_TRIGGERED", "workspaceId": "w", "factSheet": {"id": "f"}},
     None, "AUTOMATION_TRIGGERED", "f", False),
]  # fmt: skip


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample[0])
def test_a_preset_finds_the_id_type_entity_and_time(source, sample):
    provider, headers, body, event_id, kind, entity, dated = sample
    [event] = source(provider).send(body, headers=headers)
    assert (event.id, event.type, event.entity) == (event_id or event.id, kind, entity)
    assert event.created_at == (MOMENT if dated else event.received_at)


if found := sorted(SHARED.glob("github/*.json")):

    @pytest.mark.parametrize("path", found, ids=lambda path: path.stem)
    def test_a_real_github_payload_is_kept_byte_for_byte(source, path):
        kind = path.stem.removesuffix(".none")
        headers = {"x-github-event": kind.partition(".")[0]}
        [event] = source("github").send(path.read_bytes(), headers=headers)
        assert (event.type, event.body) == (kind, path.read_bytes())


def test_retries_with_a_changing_id_get_one_id_from_chosen_fields(source):
    it = source("standard", id=["data.order", "data.step"])

    def id_of(delivery, **data):
        return it.send({"data": data}, headers={"webhook-id": delivery})[0].id

    assert id_of("first", order="o1", step=1) == id_of("retry", order="o1", step=1) == "o1:1"
    assert id_of("m", order="a:b", step="c") != id_of("m", order="a", step="b:c")
    assert id_of("the sender's", order="o1") == "the sender's"


def test_jmespath_beyond_plain_paths_works_and_never_fails_a_request(source):
    it = source("token", entity="items[?main].sku | [0]", type="join('.', [a, b])")
    [event] = it.send({"items": [{"sku": "x"}, {"sku": "y", "main": True}], "a": "1", "b": "2"})
    assert (event.entity, event.type) == ("y", "1.2")
    [event] = it.send({"items": 3, "a": {}})
    assert (event.entity, event.type) == (event.id, "")


def test_content_gives_an_id_only_if_it_carries_its_own_time(source):
    it = source("leanix")
    dated, undated = {"createdAt": ISO}, {}
    assert it.send(dated)[0].id == it.send(dated)[0].id != it.send(dated | {"n": 2})[0].id
    assert it.send(undated)[0].id != it.send(undated)[0].id


def test_a_derived_id_ignores_what_changes_between_attempts(source):
    item = {"eventId": 1, "occurredAt": UNIX * 1000, "attemptNumber": 0}
    first, retry, other = source("hubspot").send(
        [item, item | {"attemptNumber": 1}, item | {"objectId": 2}]
    )
    assert first.id == retry.id != other.id


def test_odd_labels_become_safe_and_stay_apart(source):
    it = source("token", id="v", type="v", entity="v")
    long = "é" * MAX_LABEL
    odd = [long + "a", long + "b", "a\0", "a\0\0", "a\ud83d", "a\ud83e", "a", "a~b"]
    odd.append(it.send({"v": odd[0]})[0].id)
    keys = set()
    for value in odd:
        [event] = it.send({"v": value})
        envelope = Envelope.read(it.records[0].key, dict(it.records[0].headers))
        assert envelope.type == envelope.entity == event.id
        assert len(event.id.encode()) <= MAX_LABEL
        assert event.data == {"v": value}
        keys.add(envelope.key)
    assert len(keys) == len(odd)


def test_a_whatsapp_batch_becomes_one_event_for_each_message_and_status(source):
    value = {
        "metadata": {"phone_number_id": "p"},
        "messages": [{"id": "m1", "from": "49", "type": "text", "timestamp": str(UNIX)}],
        "statuses": [{"id": "m0", "recipient_id": "49", "status": s} for s in ("sent", "read")],
    }
    changes = [{"field": "messages", "value": value}, {"field": "account_update", "value": {}}]
    events = source("whatsapp").send({"entry": [{"id": "a", "changes": changes}]})
    kinds = ["messages.text", "messages.sent", "messages.read", "account_update"]
    assert [event.type for event in events] == kinds
    assert [event.id for event in events[:3]] == ["m1", "m0:sent:49", "m0:read:49"]
    assert {event.entity for event in events[:3]} == {"49"}
    assert events[0].data["value"] == {"metadata": {"phone_number_id": "p"}}
    assert events[0].created_at == MOMENT


def test_each_whatsapp_message_of_a_large_batch_keeps_only_its_own_contact(source):
    people = [str(n) for n in range(1000)]
    value = {
        "contacts": [{"wa_id": n, "profile": {"name": f"Person {n}"}} for n in people],
        "messages": [{"id": f"m{n}", "from": n, "type": "text"} for n in people],
    }
    changes = [{"field": "messages", "value": value}]
    events = source("whatsapp").send({"entry": [{"id": "a", "changes": changes}]})
    assert [e.data["value"]["contacts"] for e in events] == [[c] for c in value["contacts"]]


def test_an_id_from_content_tells_tenants_and_accounts_apart(source):
    item = {"at": UNIX}
    by_header = source("hmac", entity="header:X-Tenant", created_at="at")
    ids = [by_header.send(item, headers={"x-tenant": tenant})[0].id for tenant in "aba"]
    assert ids[0] == ids[2] != ids[1]
    batched = source("hmac", batch="events", created_at="at")
    ids = [batched.send({"account": account, "events": [item]})[0].id for account in "aba"]
    assert ids[0] == ids[2] != ids[1]


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/x-ndjson", b"{}\n{}\n"),
        ("multipart/form-data; boundary=json", b"--json--"),
        ("application/json", b""),
    ],
)
def test_a_body_that_only_sounds_like_json_is_kept_as_bytes(source, kind, body):
    [event] = source("hmac").send(body, headers={"content-type": kind})
    assert event.data == body


def test_a_cloudevents_batch_and_a_declared_batch_are_split(source):
    items = [{"id": "1", "source": "s"}, {"id": "2", "source": "s"}]
    headers = {"content-type": "application/cloudevents-batch+json", "ce-id": "x"}
    assert [e.id for e in source("cloudevents").send(items, headers=headers)] == ["s:1", "s:2"]
    declared = source("hmac", batch="events", id="id")
    assert [event.data for event in declared.send({"events": items})] == items
    assert declared.send({"events": []}) == []


def test_events_of_a_batch_do_not_share_the_id_of_its_request(source):
    events = source("standard", batch="@").send([{}, {}], id="m")
    assert [(event.id, event.entity) for event in events] == [("m:0", "m:0"), ("m:1", "m:1")]


def test_github_json_inside_a_form_is_read(source):
    data = {"action": "opened", "issue": {"id": 5, "title": "a+b & é"}}
    form = urlencode({"payload": json.dumps(data)}).encode()
    [event] = source("github").send(form, type="issues")
    assert (event.type, event.entity, event.data, event.body) == ("issues.opened", "5", data, form)


@pytest.mark.parametrize("signs_compressed", [True, False])
def test_gzip_is_inflated_and_limited_after_inflating(source, signs_compressed):
    it = source("standard", top={"max_body": "1KiB"})

    def status(body):
        packed = gzip.compress(encoded(body))
        request = it.signed(packed if signs_compressed else body)
        return it.post(packed, request.headers | {"content-encoding": "GZIP"}).status

    assert status({"type": "a"}) == 200
    assert it.events[0].data == {"type": "a"}
    assert status({"pad": "x" * 2000}) == 413


def test_a_stranger_cannot_make_ingest_inflate_much(source):
    packed = gzip.compress(bytes(2 * 2**20))
    assert source("standard").post(packed, {"content-encoding": "gzip"}).status == 413


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (b'{"a": ', {}, "not valid JSON"),
        (b'{"a": "\xff"}', {}, "not UTF-8"),
        (b"[" * 100_000, {}, "nested more than 200"),
        (b"a=%ff", {}, "form is not UTF-8"),
        (gzip.compress(b"{}")[:-3], {"content-encoding": "gzip"}, "gzip"),
    ],
    ids=["cut", "latin", "deep", "form", "gzip"],
)
def test_an_authentic_unreadable_body_gets_400_and_one_dead_letter(source, body, headers, cause):
    it = source("standard")
    keys = set()
    for _delivery in range(2):
        reply = it.admit(it.signed(body, headers=headers)).reply
        [record] = it.records
        keys.add(record.key)
    letter = DeadLetter.decode(record.value)
    assert (reply.status, letter.cause, letter.automation, len(keys)) == (
        400,
        "unparseable",
        None,
        1,
    )
    assert cause in reply.body.decode()
    assert body in letter.record


def test_leanix_gets_200_for_an_unreadable_body_so_that_it_moves_on(source):
    it = source("leanix")
    assert it.admit(it.signed(b"{")).reply.status == 200
    assert [record.topic for record in it.records] == ["tarry.dlq"]


@pytest.mark.parametrize(
    ("age", "wait"),
    [(173, "427"), (172.5, "428"), (599.9, "1"), (-2, "602"), (600, None), (-3600, None)],
)
def test_defer_answers_503_until_the_event_is_old_enough(source, age, wait):
    it = source("leanix", defer="10m")
    reply = it.admit(it.signed(LEANIX), now=UNIX + age).reply
    assert reply.headers.get("retry-after") == wait
    assert (reply.status, len(it.records)) == ((503, 0) if wait else (200, 1))


def test_defer_does_not_hold_an_event_of_unknown_age(source):
    assert len(source("leanix", defer="10m").send({"id": 1, "createdAt": "soon"})) == 1


def test_read_events_needs_no_secret_or_proof(source, tmp_path):
    settings = source("github").settings
    (tmp_path / "secret-0").unlink()
    headers = {"X-GitHub-Event": "ping", "X-GitHub-Delivery": "d"}
    [event] = read_events(settings, "it", headers, b"{}", received_at=UNIX)
    assert (event.id, event.type, event.received_at) == ("d", "ping", MOMENT)
    assert reply_window(settings, "it") == 10
    with pytest.raises(TarryError, match="not valid JSON"):
        read_events(settings, "it", headers, b"{")
    with pytest.raises(TarryError, match="no source 'other'"):
        read_events(settings, "other", headers, b"{}")


def test_an_entity_path_that_has_never_found_anything_is_noticed():
    reasons = []
    sender = replace(PRESETS["standard"], entity="order")
    reader = Reader("shop", sender, lambda reason, _: reasons.append(reason), own_entity=True)
    for data in ({}, {"order": 1}, {}):
        reader.events(Request({"webhook-id": "a"}, b"{}"), data, 0)

    assert reasons == ["no_entity"]
