import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import jmespath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tarry.payload import FORM, MAX_DEPTH, PayloadError, parse_body, partial_parser
from tarry.senders.fields import Field
from tarry.senders.presets import PRESETS
from tarry.senders.times import read_micros
from tests.senders.sources import Source

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

JSON = "application/json"
UNIX = 1773044102


def json_values(keys):
    text = st.text(st.sampled_from('ab"\\[]{}é\0\ud83d:'), max_size=5)
    leaves = st.none() | st.booleans() | st.integers() | st.floats(-1e20, 1e20) | text
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(keys), inner, max_size=4)
        ),
        max_leaves=8,
    )


@pytest.mark.parametrize(
    "spelling",
    [
        UNIX,
        str(UNIX),
        UNIX * 1000,
        float(UNIX),
        UNIX * 10**6,
        "2026-03-09T08:15:02Z",
        "2026-03-09t08:15:02z",
        "2026-03-09T08:15:02.000000400Z",
        "2026-03-09T09:15:02+01:00",
        "2026-03-09T09:15:02.000+0100",
        " 2026-03-09 08:15:02 UTC ",
        "2026-03-09 09:15:02 +0100",
        "Mon, 09 Mar 2026 08:15:02 GMT",
        "Mon, 09 Mar 2026 08:15:02 -0000",
    ],
)
def test_each_spelling_of_a_time_gives_the_same_moment(spelling):
    assert read_micros(spelling) == UNIX * 10**6


@pytest.mark.parametrize(
    "value", ["2026-03-09T08:15:02", "2026-03-09", "20260309", "03/09/2026", "", 0, True, 1e999, []]
)
def test_an_ambiguous_or_absent_time_is_not_guessed(value):
    assert read_micros(value) is None


@seeded
@given(st.integers(10**14, 4 * 10**15), st.integers(-1439, 1439))
def test_any_iso_time_is_read_exactly(micros, offset):
    moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=micros)
    assert read_micros(moment.astimezone(timezone(timedelta(minutes=offset))).isoformat()) == micros


TIME_PIECES = ["Mon,", " ", "09", "Mar", "9999", "-", ":", "T", "+", "Z", "99", ".", "0001", "²"]


@seeded
@given(
    st.text() | st.floats() | st.integers() | st.lists(st.sampled_from(TIME_PIECES)).map("".join)
)
def test_any_value_gives_a_usable_time_or_none(value):
    micros = read_micros(value)
    assert (
        micros is None
        or 0 < micros / 1e6 <= datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()
    )


@pytest.mark.parametrize(
    ("body", "kind", "data"),
    [
        (b'\xef\xbb\xbf{"a": 1}\r\n', JSON, {"a": 1}),
        (b'{"a": 1}', "Application/JSON; charset=UTF-8", {"a": 1}),
        (b'{"a": 1}', FORM, {"a": 1}),
        (b'{"a": 1}', "text/plain", {"a": 1}),
        (b'{"a": "\\ud83d", "b": 1e999}', "", {"a": "\ud83d", "b": float("inf")}),
        (b'{"a": 1, "b": %s}' % (b"9" * 5000), JSON, {"a": 1, "b": float("inf")}),
        (b"a=1&b=&c=x+y&c=%C3%A9", FORM, {"a": "1", "b": "", "c": ["x y", "é"]}),
        (b"[INFO] \xff", "text/plain", b"[INFO] \xff"),
    ],
    ids=range(8),
)
def test_ingest_and_handlers_read_a_body_alike(body, kind, data):
    assert parse_body(body, kind) == data
    get = Field("a").get
    assert get({}, partial_parser([("a",)])(body, kind)) == get({}, data)


def result_of(parse, body):
    with suppress(PayloadError):
        return [Field("a.b || c").get({}, parse(body, JSON))]
    return None


@settings(seeded, max_examples=400)
@given(json_values("abcd"), st.integers(0, 60), st.sampled_from([b"", b"\xff", b"\\", b"\n", b"0"]))
def test_a_partial_parse_refuses_and_finds_what_a_full_one_does(data, place, damage):
    body = json.dumps({"d": data, "a": data}).encode()
    body = body[:place] + damage + body[place:]
    assert result_of(partial_parser([("a", "b"), ("c",)]), body) == result_of(parse_body, body)


@seeded
@given(json_values("abc"))
def test_plain_paths_mean_what_they_do_in_jmespath(data):
    for expression in ("a.b", "a || b.c || c"):
        assert Field(expression).get({}, data) == jmespath.search(expression, data)


@pytest.mark.parametrize("text", ["", "]}", "[{", '\\"]', "\\\\"])
def test_nesting_is_limited_whatever_the_strings_hold(text):
    def nested(depth):
        return (f'["{text}",' * depth + "0" + "]" * depth).encode()

    assert len(parse_body(nested(MAX_DEPTH), JSON)) == 2
    assert len(parse_body(json.dumps([[[text]]] * 1000).encode(), JSON)) == 1000
    with pytest.raises(PayloadError, match="nested"):
        parse_body(nested(MAX_DEPTH + 1), JSON)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return {name: Source(tmp_path_factory.mktemp("source"), name) for name in PRESETS}


HEADER_PIECES = [
    "v1,",
    "v1=",
    "v1a,",
    "t=",
    "ts=",
    "h1=",
    "sha256=",
    "Bearer ",
    "ab",
    "=",
    *" ,;é-9",
]
header_values = st.lists(st.sampled_from(HEADER_PIECES)).map("".join) | st.text(
    st.characters(max_codepoint=255)
)


@settings(seeded, max_examples=60)
@given(header_values, st.binary(max_size=20), st.text("a=&%f\xff", max_size=8))
def test_any_header_from_a_stranger_is_refused_without_a_crash(sources, value, body, query):
    for source in sources.values():
        names = source.signed({}, now=UNIX).headers
        assert source.post(body, dict.fromkeys(names, value), query).status == 401


BODY_KEYS = ["id", "type", "data", "entry", "changes", "value", "messages", "event", "payload"]


@settings(seeded, max_examples=60)
@given(st.dictionaries(st.sampled_from(BODY_KEYS), json_values(BODY_KEYS), max_size=4))
def test_any_authentic_object_is_kept_or_is_a_handshake(sources, data):
    for source in sources.values():
        outcome = source.admit(source.signed(data))
        assert outcome.kind == ("accepted" if source.records else "handshake")
