from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine_ext.core.durations import Schedule, format_duration, parse_duration
from engine_ext.core.errors import InvalidInput


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("P14D", 14 * 86400),
        ("PT30M", 1800),
        ("P1M", 30 * 86400),
        ("P1Y", 365 * 86400),
        ("P2W", 14 * 86400),
        ("P1DT2H3M4S", 93784),
        ("PT0,25S", 0.25),
        (" pt1.5h\n", 5400),
        ("2 days, 4 hours", 187200),
        ("90min", 5400),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text).total_seconds() == seconds


@pytest.mark.parametrize(
    "text", ["", "P", "PT", "P1DT", "P1H", "14", "-P1D", "P0.5M", "P99999999999D", "5m"]
)
def test_what_is_no_duration_is_named(text):
    with pytest.raises(InvalidInput, match=repr(text)):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (0, "0 seconds"),
        (0.25, "0.25 seconds"),
        (61, "1 minute 1 second"),
        (3599.9, "1 hour"),
        (86399, "1 day"),
        (3 * 86400 + 4 * 3600 + 60, "3 days 4 hours"),
        (-7200, "-2 hours"),
    ],
)
def test_plain_words(seconds, words):
    assert format_duration(timedelta(seconds=seconds)) == words


@given(st.integers(0, 10**6))
def test_whole_hours_read_back_from_their_words(hours):
    assert parse_duration(format_duration(timedelta(hours=hours))) == timedelta(hours=hours)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("P14D", ["2030-02-14"]),
        ("P1M", ["2030-02-28"]),
        ("2030-06-01T12:00:00+02:00", ["2030-06-01T10:00"]),
        ("2030-06-01T12:00:00+02:00[Europe/Paris]", ["2030-06-01T10:00"]),
        ("2020-01-01", ["2020-01-01"]),
        ("R0/P1D", []),
        ("R2/PT10H", ["2030-01-31T10:00", "2030-01-31T20:00"]),
        ("R3/P1M", ["2030-02-28", "2030-03-31", "2030-04-30"]),
        ("R/P1D/2030-02-02T12:00Z", ["2030-02-01", "2030-02-02"]),
        ("R2/2030-03-01/2030-03-04", ["2030-03-01", "2030-03-04"]),
        ("R4/2030-01-29/P1D", ["2030-01-31", "2030-02-01"]),
        # Paris moves its clocks forward on 31 March 2030.
        ("R2/2030-03-30T09:00[Europe/Paris]/P1D", ["2030-03-30T08:00", "2030-03-31T07:00"]),
        ("R2/2030-03-30T09:00@Europe/Paris/PT23H", ["2030-03-30T08:00", "2030-03-31T07:00"]),
    ],
)
def test_schedules(text, expected):
    due = [Schedule.parse(text).due(utc("2030-01-31"), n) for n in range(len(expected) + 1)]
    assert due == [*map(utc, expected), None]


def test_an_old_endless_cycle_does_not_catch_up():
    start = utc("2030-01-31T00:00:00.5")
    assert Schedule.parse("R/1970-01-01/PT1S").due(start, 0) == utc("2030-01-31T00:00:01")
    assert Schedule.parse("R/1970-01-15/P1M").due(start, 1) == utc("2030-03-15")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("R/PT0S", "longer than zero"),
        ("R3/2030-01-01", "not a cycle"),
        ("2030-02-30", "not a date"),
        ("2030-01-01T09:00[Mars/Base]", "not a time zone"),
        ("0 9 * * MON-FRI", "six fields"),
        ("soon", "not a duration"),
    ],
)
def test_wrong_schedules(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        Schedule.parse(text)
