"""When things run, to the second, on the plugin's clock."""

from datetime import timedelta
from itertools import pairwise

import pytest

from tests.plugin.sending import URL, send


def seconds(pipeline):
    return [(run.at - pipeline.began).total_seconds() for run in pipeline.runs]


def test_grace_counts_from_creation(start):
    pipeline = start("grace='10m'")
    send(pipeline, created_at=pipeline.now - timedelta(seconds=173))
    pipeline.advance("1h")

    assert seconds(pipeline) == [427]


def test_max_wait_is_six_periods_unless_it_is_none(start):
    capped, endless = start("quiet='10m'"), start("quiet='10m', max_wait=None")
    for pipeline in (capped, endless):
        for _ in range(10):
            send(pipeline)
            pipeline.advance("7m")
        pipeline.advance("1h")

    assert seconds(capped) == [60 * 60, 73 * 60]
    assert seconds(endless) == [73 * 60]


def test_quiet_is_judged_again_before_a_retry_whose_burst_stays_as_it_was(start):
    pipeline = start("quiet='10m', backoff='1m'", "assert ctx.attempt > 1 or event.id != 'first'")
    send(pipeline, id="first")
    pipeline.advance("10m30s")
    send(pipeline, id="second")
    pipeline.advance("1h")

    assert seconds(pipeline) == [600, 1230, 1230]
    assert [[e.id for e in run.burst] for run in pipeline.runs] == [
        ["first"],
        ["first"],
        ["second"],
    ]


def test_past_the_cap_the_rest_of_a_burst_form_the_next_run(start):
    pipeline = start("quiet='10m'")
    for _ in range(1003):
        send(pipeline)
    pipeline.advance("10m")

    assert [len(run.burst) for run in pipeline.runs] == [1000, 3]


def test_backoff_doubles_with_jitter_up_to_an_hour(start):
    pipeline = start("attempts=14", "raise ValueError")
    send(pipeline)
    pipeline.advance("1d")

    times = seconds(pipeline)
    waits = [later - earlier for earlier, later in pairwise(times)]
    assert all(2 ** (n + 1) <= wait <= 1.2 * 2 ** (n + 1) for n, wait in enumerate(waits[:11]))
    assert waits[11:] == pytest.approx([3600, 3600])
    assert [letter.attempts for letter in pipeline.dead_letters] == [14]


def test_retry_later_spends_attempts_only_once_patience_is_over(start):
    pipeline = start("attempts=2", "raise RetryLater('6h')")
    send(pipeline)
    pipeline.advance("7d")

    assert [run.attempt for run in pipeline.runs] == [1, 1, 1, 1, 1, 2]
    assert [letter.cause for letter in pipeline.dead_letters] == ["retry_later"]


@pytest.mark.parametrize(
    ("waiting", "span", "expected"),
    [("", "5m", [0, 30, 60]), ("quiet='10m'", "1h", [600, 630, 660])],
)
def test_rate_spaces_attempts_evenly(start, waiting, span, expected):
    pipeline = start(f"rate='2/m', {waiting}")
    for entity in "abc":
        send(pipeline, entity)
    pipeline.advance(span)

    assert seconds(pipeline) == expected


def test_a_long_outage_kills_no_event(start):
    pipeline = start("attempts=3", "await ctx.http.post(URL)")
    pipeline.http.reply("POST", URL, status=503)
    for entity in range(30):
        send(pipeline, str(entity))
    pipeline.advance("30m")
    assert len(pipeline.http.calls) < 40 + 30 * 60 / 15

    pipeline.http.reply("POST", URL)
    pipeline.advance("1m")
    assert sum(run.error is None for run in pipeline.runs) == 30
    assert pipeline.dead_letters == []


def test_events_that_always_answer_500_do_not_pause_the_healthy_ones(start):
    pipeline = start("attempts=5", "await ctx.http.get(f'{URL}/{event.entity}')")
    pipeline.http.reply("GET", f"{URL}/good*")
    pipeline.http.reply("GET", f"{URL}/bad*", status=500)
    for n in range(12):
        send(pipeline, f"bad{n}")
        send(pipeline, f"good{n}")
    pipeline.advance("1h")

    assert [letter.attempts for letter in pipeline.dead_letters] == [5] * 12


def test_a_call_without_an_answer_fails_the_test(start):
    with pytest.raises(AssertionError, match=f"called GET {URL}"):
        send(start(body="await ctx.http.get(URL)"))


def test_a_real_resource_is_opened_only_when_the_test_asks(start):
    pipeline = start(body="assert pool() == 'real'")
    send(pipeline)
    pipeline.open(pipeline.module.pool)
    pipeline.advance("1m")

    closed, opened = pipeline.runs
    assert "pipeline.provide(pool, value)" in closed.error
    assert opened.error is None


def test_small_steps_of_the_clock_add_up_exactly(start):
    live, graced = start(), start("grace='700ms'")
    for sent in range(1, 31):
        for pipeline in (live, graced):
            pipeline.advance("100ms")
            send(pipeline, entity=str(sent))

        assert (len(live.runs), len(graced.runs)) == (sent, max(0, sent - 7))


def test_a_route_that_gives_no_response_fails_the_test(start):
    pipeline = start(body="await ctx.http.post(URL)")
    pipeline.http.route("POST", URL, lambda call: {"ok": True})
    with pytest.raises(AssertionError, match=r"must return a tarry\.Response"):
        send(pipeline)


def test_send_takes_json_text_and_numbers_as_labels(start):
    pipeline = start()
    pipeline.send("shop", '{"type": "x"}', id=5, entity=1042)

    assert [(run.event.id, run.event.entity) for run in pipeline.runs] == [("5", "1042")]
