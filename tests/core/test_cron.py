"""The expressions and their meanings are from Quartz's and Spring's manuals."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from engine_ext.core.durations import Schedule
from engine_ext.core.errors import InvalidInput

OSLO = ZoneInfo("Europe/Oslo")
NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)  # a Tuesday


def rounds(text, count, start=NEW_YEAR, zone=UTC):
    schedule, found = Schedule.parse(text, zone), []
    while len(found) < count and (start := schedule.due(start)):
        found.append(start)
    return found


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("0 15 10 ? * MON-FRI", "01-01 01-02 01-03 01-04 01-07"),
        ("0 15 10 ? * 2", "01-07"),
        ("0 15 10 * * 2", "01-01"),
        ("0 15 10 * * 0", "01-06"),
        ("0 15 10 * * 7", "01-06"),
        ("0 15 10 ? * 7", "01-05"),
        ("0 15 10 ? * L", "01-05"),
        ("0 15 10 * * sat-sun", "01-05 01-06 01-12"),
        ("0 15 10 ? * FRI-MON", "01-04 01-05 01-06 01-07 01-11"),
        ("0 15 10 L * ?", "01-31 02-28"),
        ("0 15 10 L-2 * ?", "01-29 02-26"),
        ("0 15 10 ? * 6L", "01-25 02-22"),
        ("0 15 10 * * 5L", "01-25 02-22"),
        ("0 15 10 * * THUL", "01-31 02-28"),
        ("0 15 10 ? * 6#3", "01-18 02-15"),
        ("0 15 10 ? * MON#5", "04-29 07-29"),
        ("0 15 10 15W 6,9 ?", "06-14 09-16"),
        ("0 15 10 1W JUN ?", "06-03"),
        ("0 15 10 LW 3,8 *", "03-29 08-30"),
        ("0 15 10 31W * ?", "01-31 03-29 05-31"),
        ("0 15 10 1/10 * ?", "01-01 01-11 01-21 01-31 02-01"),
        ("0 15 10 13 * FRI", "09-13 12-13"),
    ],
)
def test_the_days_that_an_expression_names(text, days):
    expected = [f"2030-{day} 10:15" for day in days.split()]
    assert [f"{each:%Y-%m-%d %H:%M}" for each in rounds(text, len(expected))] == expected


def test_times_years_macros_and_ends():
    assert [f"{t:%X}" for t in rounds("0/20 5 22-0 * * ?", 4)][2:] == ["00:05:40", "22:05:00"]
    assert [t.year for t in rounds("0 0 0 29 2 ? 2030-2037", 9)] == [2032, 2036]
    assert [t.day for t in rounds("@weekly", 2)] == [6, 13]
    assert [t.day for t in rounds("@daily until 2030-01-03", 9)] == [2, 3]


def test_a_daily_time_fires_once_on_the_days_when_the_clocks_change():
    def local(text, month, day, count):
        start = datetime(2030, month, day, tzinfo=OSLO)
        return [f"{t.astimezone(OSLO):%d %H:%M%z}" for t in rounds(text, count, start, OSLO)]

    assert local("0 30 2 * * ?", 3, 31, 2) == ["31 03:30+0200", "01 02:30+0200"]
    assert local("0 30 2 * * ?", 10, 27, 2) == ["27 02:30+0200", "28 02:30+0100"]
    assert local("0 0 * * * ?", 10, 27, 4)[1:] == [
        "27 02:00+0200",
        "27 02:00+0100",
        "27 03:00+0100",
    ]
    assert local("0 0 * * * ?", 3, 31, 3) == ["31 01:00+0100", "31 03:00+0200", "31 04:00+0200"]


def test_missed_rounds_are_counted_up_to_a_limit():
    later = NEW_YEAR + timedelta(days=3, hours=1)
    assert Schedule.parse("@daily").advance(NEW_YEAR, 0, later) == (later, 0, {"skipped": 2})
    missed = Schedule.parse("* * * * * ?").advance(NEW_YEAR, 0, later).missed
    assert missed == {"skipped_at_least": 1000}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0 24 * * ?", "hour must be from 0 to 23"),
        ("0 0 9 ? * 0", "weekday must be from 1 to 7"),
        ("0 0/0 9 * * ?", "step"),
        ("0 0 9 ? * MON#6", "after #"),
        ("0 0 9 30 2 ?", "no such day"),
        ("@reboot", "six fields"),
    ],
)
def test_a_wrong_expression_is_refused_with_the_cause(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        Schedule.parse(text)
