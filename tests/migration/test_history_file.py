import json
import time

import pytest

from tarry.config import load_settings
from tarry.errors import TarryError
from tarry.senders import read_events
from tarry_ops.migration.history_file import HistoryFile

BODY = '{"type": "order.paid", "timestamp": "2026-01-02T03:04:05Z", "data": {"order_id": 7}}'
LINE = f'{{"id": "e1", "body": {BODY}}}'
CREATED = 1_767_323_045_000_000


@pytest.fixture
def read(config, tmp_path):
    def read(content, source=None, *, bodies=False, toml=""):
        config.write_text(config.read_text() + toml)
        path = tmp_path / "history.jsonl"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        read.file = HistoryFile(load_settings(config), path, source, bodies=bodies)
        return list(read.file.events())

    return read


@pytest.mark.parametrize(
    "content",
    [
        LINE,
        f"\ufeff{LINE}\r\n\r\n",
        f"\r \r  {LINE}\t\r",
        f'{{"ID": " e1 ", "Body": {BODY}, "Source": "Shop", "Entity": null}}',
        json.dumps(
            {"headers": {"Webhook-Id": ["e1"], "Cookie": "c"}, "body": BODY, "status": "204"}
        ),
        f'{{"id": "e1", "body": {BODY}, "receivedAt": "Fri, 02 Jan 2026 04:04:05 +0100"}}',
        f'{{"id": "e1", "body": {BODY}, "received_at": {CREATED // 1000}}}',
    ],
)
def test_spellings_of_one_line_give_one_event(read, content):
    [event] = read(content)
    assert (event.source, event.id, event.type, event.entity) == ("shop", "e1", "order.paid", "7")
    assert (event.created_micros, event.received_micros) == (CREATED, CREATED)
    assert event.body == BODY.encode()
    assert "cookie" not in event.headers


def test_a_line_can_supply_what_its_body_lacks(read):
    began = time.time()
    bare, full = read(
        '{"id": 1, "body": {}}\n'
        '{"id": 2, "body": {}, "type": "t", "entity": "x", "created_at": "2026-01-02 03:04:05Z"}'
    )
    assert (bare.id, bare.entity, bare.created_micros) == ("1", "1", None)
    assert bare.received_micros / 1e6 >= began - 0.001
    assert (full.type, full.entity, full.created_micros) == ("t", "x", CREATED)


@pytest.mark.parametrize(
    ("provider", "body", "count"),
    [
        ("stripe", '{"id": "evt_1", "type": "charge.failed", "created": 1767323045}', 1),
        ("leanix", '{"type":  "FactSheetUpdatedEvent", "createdAt": "2026-01-02T03:04:05Z"}', 1),
        ("sendgrid", '[{"sg_event_id": "a", "event": "open"}, {"sg_event_id": "b"}]', 2),
        ("slack", '{"type": "url_verification", "challenge": "x"}', 0),
    ],
)
def test_an_event_gets_the_id_that_ingest_gives_it(read, config, provider, body, count):
    toml = f'[sources.other]\nprovider = "{provider}"\nsecret_env = "UNUSED"\n'
    wrapped = read(f'{{"body": {body}}}', "other", toml=toml)
    live = read_events(load_settings(config), "other", {}, body.encode())
    assert len(live) == count
    for events in (wrapped, read(body, "other", bodies=True)):
        assert [(e.id, e.entity, e.body) for e in events] == [
            (e.id, e.entity, e.body) for e in live
        ]


def test_requests_that_the_old_handler_refused_are_left_out(read):
    assert read(f'{{"id": "e1", "status": 401, "body": {BODY}}}\n{{"status": 500}}') == []
    assert read.file.notes == {"left out: the old handler did not accept the request": 2}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f'{{"body": {BODY}}}', "no event ID"),
        (BODY, "unknown key 'timestamp'.*--bodies"),
        ('{"id": "e2"}', "no body"),
        (f"[{LINE}]", "not a JSON object.*jq"),
        (LINE[:-9], "not valid JSON"),
        ('{"id": "e2", "body": "{oops"}', "body is not valid JSON"),
        ('{"id": "e2", "ID": "e3", "body": {}}', "id twice"),
        ('{"id": {"a": 1}, "body": {}}', "id is not a string"),
        ('{"id": "e2", "body": {}, "received_at": "01/02/2026"}', "not a time with a zone"),
        ('{"id": "e2", "body": {}, "received_at": "2026-01-02 03:04"}', "not a time with a zone"),
        ('{"id": "e2", "body": {}, "received_at": "2999-01-02T03:04Z"}', "in the future"),
        ('{"id": "e2", "body": {}, "status": "failed"}', "not the HTTP status"),
        ('{"id": "e2", "body": {}, "source": "shopp"}', "no source 'shopp'"),
        ('{"id": "caf\xe9", "body": {}}'.encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(read, line, cause):
    with pytest.raises(TarryError, match=f"line 3: .*{cause}"):
        read(f"{LINE}\n\n".encode() + (line if isinstance(line, bytes) else line.encode()))


def test_input_past_the_body_limit_is_refused(read, config):
    config.write_text(f'max_body = "1KiB"\n{config.read_text()}')
    with pytest.raises(TarryError, match="larger than max_body"):
        read(json.dumps({"id": "e1", "body": ["x" * 1024]}))
    with pytest.raises(TarryError, match="too long"):
        read(json.dumps({"id": "e1", "body": ["x" * 2_000_000]}))
