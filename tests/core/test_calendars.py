import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import holidays
import numpy as np
import pytest

from engine_ext.core.calendars import Calendar, make_calendar, parse_hours
from engine_ext.core.errors import InvalidInput
from engine_ext.core.terms import parse_term

AMSTERDAM = ZoneInfo("Europe/Amsterdam")
HOUR = timedelta(hours=1)


def local(*parts):
    return datetime(*parts, tzinfo=AMSTERDAM)


@pytest.mark.parametrize(
    ("hours", "mask", "country", "part"),
    [
        ("Mon-Fri 9-17", "1111100", "NL", None),
        ("Sun-Thu 8-16", "1111001", "IL", None),
        ("Mon, Wed, Sat 9-12", "1010010", "DE", "BY"),
    ],
)
def test_working_days_agree_with_numpy(hours, mask, country, part):
    draw = random.Random(14)
    closed = [date(2020, 1, 1) + timedelta(draw.randrange(5000)) for _ in range(60)]
    calendar = make_calendar("UTC", hours, f"{country}-{part}" if part else country, closed)
    free = [*holidays.country_holidays(country, part, range(2020, 2042)), *closed]
    oracle = np.busdaycalendar(mask, free)
    for _ in range(2000):
        day, count = date(2020, 1, 1) + timedelta(draw.randrange(5000)), draw.randint(1, 700)
        expected = np.busday_offset(day, count, roll="backward", busdaycal=oracle).item()
        assert calendar.add_working_days(day, count) == expected
        last = day + timedelta(count)
        between = np.busday_count(day + timedelta(1), last + timedelta(1), busdaycal=oracle)
        assert calendar.working_days(day, last) == between


@pytest.mark.parametrize("hours", ["Mon-Fri 9-12 13-17:30", "Mon-Sun 0-24", "Sat-Sun 1-2:30 4-5"])
@pytest.mark.parametrize("around", [date(2030, 3, 31), date(2030, 10, 27), date(2030, 12, 31)])
def test_working_time_agrees_with_counting_minutes(hours, around):
    calendar, week = make_calendar("Europe/Amsterdam", hours), parse_hours(hours)
    origin = datetime.combine(around - timedelta(3), datetime.min.time(), UTC)
    step = timedelta(minutes=30)

    def is_open(moment):
        there = moment.astimezone(AMSTERDAM)
        minute = 60 * there.hour + there.minute
        # Hours that end at 02:30 do not open again when the clock is set back to 02:00.
        repeated = there.fold and hours.startswith("Sat")
        return not repeated and any(a <= minute < b for a, b in week[there.weekday()])

    slots = [is_open(origin + step * n) for n in range(400)]
    draw = random.Random(1)
    for _ in range(200):
        first, last = sorted(draw.sample(range(400), 2))
        worked = step * sum(slots[first:last])
        assert calendar.working_time(origin + step * first, origin + step * last) == worked
        if slots[last - 1]:
            assert calendar.add_working_time(origin + step * first, worked) == origin + step * last


@pytest.mark.parametrize(
    ("term", "start", "due"),
    [
        ("1 working day", local(2030, 3, 29, 12), "2030-04-01T21:59:59.999999"),
        ("1 working day", local(2030, 10, 25, 12), "2030-10-28T22:59:59.999999"),
        ("2 days", local(2030, 3, 29, 0, 30), "2030-03-31T21:59:59.999999"),
        ("P2D", local(2030, 10, 25, 23, 30), "2030-10-27T22:59:59.999999"),
        ("2 working hours", local(2030, 3, 29, 16), "2030-04-01T08:00"),
        ("2 Business Hours", local(2030, 10, 25, 16), "2030-10-28T09:00"),
        ("24 hours", local(2030, 3, 30, 12), "2030-03-31T11:00"),
        ("1 month", local(2030, 1, 31, 9), "2030-02-28T22:59:59.999999"),
        ("1 workday", local(2030, 4, 19, 9), "2030-04-23T21:59:59.999999"),  # Easter Monday
    ],
)
def test_a_term_ends_by_the_offices_clock(term, start, due):
    calendar = Calendar("Europe/Amsterdam", holidays="NL")
    assert parse_term(term).after(start, calendar) == datetime.fromisoformat(due + "Z")


def test_the_days_of_the_clock_changes_have_23_and_25_hours():
    always = Calendar("Europe/Amsterdam", "Mon-Sun 0-24")
    assert always.working_time(local(2030, 3, 31), local(2030, 4, 1)) == 23 * HOUR
    assert always.working_time(local(2030, 10, 27), local(2030, 10, 28)) == 25 * HOUR


@pytest.mark.parametrize(
    "text",
    [
        "mon-fri 9-17",
        "Monday to Friday: 9.00 to 17.00",
        " Mo \N{EN DASH} Fr  09:00\N{EN DASH}17:00;",
        "Mon, Tue, Wed 9-17, Thurs-Fri 9-17",
        "Mon-Thu 9-17\nFri 9-17",
    ],
)
def test_hours_are_read_as_people_type_them(text):
    assert parse_hours(text) == (((540, 1020),),) * 5 + ((), ())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"zone": "Amsterdam"}, "not a time zone"),
        ({"hours": "9-17"}, "no working hours"),
        ({"hours": "Mon-Fri 9-5"}, "24-hour clock"),
        ({"hours": "Mon-Fry 9-17"}, "'fry'"),
        ({"hours": "Mon-Fri 9-17; Fri 9-12"}, "Friday overlap"),
        ({"holidays": "Holland"}, "ISO 3166"),
        ({"holidays": "DE-XX"}, "ISO 3166"),
        ({"closed": "27.12.2030"}, "is no day"),
        ({"closed": "2030-12-31/2030-12-27"}, "end before"),
        ({"closed": "2030-01-01/2090-01-01"}, "up to 5,000"),
    ],
)
def test_a_wrong_calendar_is_refused_with_its_cause(settings, cause):
    with pytest.raises(InvalidInput, match=cause):
        make_calendar(**settings)


@pytest.mark.parametrize(
    "text", ["soon", "0 days", "1.5 working days", "1 working day 4 hours", "30 years", "40"]
)
def test_a_wrong_term_is_refused(text):
    with pytest.raises(InvalidInput):
        parse_term(text)
