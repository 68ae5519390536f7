"""An office's time zone, working hours and holidays, and arithmetic in its working time."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct

from engine_ext.core.durations import parse_moment, time_zone
from engine_ext.core.errors import InvalidInput

MAX_CLOSED_DAYS = 5000
YEARS = range(1900, 2201)

# From Monday to Sunday, the day's spans in minutes since midnight.
Week = tuple[tuple[tuple[int, int], ...], ...]

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TIME = r"(\d{1,2})(?:[:.]([0-5]\d))?"
_DASH = r" ?(?:-|\N{EN DASH}|\bto\b) ?"
_SPAN = re.compile(f"{_TIME}{_DASH}{_TIME}")
_ENTRY = re.compile(rf"([a-z][^\d;]*)((?:{_SPAN.pattern}[ ,;]*)+)")
_EXAMPLE = "Write them as 'Mon-Thu 08:30-12:00 13:00-17:00; Fri 08:30-12:00'."


@lru_cache(256)
def parse_hours(text: str) -> Week:
    """
    >>> parse_hours("Mon-Wed, Fri 9-12 13:00-17:30; Sat 10-12")[3:]
    ((), ((540, 720), (780, 1050)), ((600, 720),), ())
    """
    written = " ".join(text.lower().split())
    if not written or len(written) > 1000 or _ENTRY.sub("", written):
        raise InvalidInput(f"{text[:80]!r} are no working hours. {_EXAMPLE}")
    week: list[list[tuple[int, int]]] = [[] for _ in _WEEKDAYS]
    for entry in _ENTRY.finditer(written):
        for day in _weekdays(entry[1]):
            week[day] += map(_minutes, _SPAN.finditer(entry[2]))
    for name, spans in zip(_WEEKDAYS, week, strict=True):
        spans.sort()
        if any(later[0] < earlier[1] for earlier, later in pairwise(spans)):
            raise InvalidInput(f"The working hours of {name.title()} overlap.")
    return tuple(map(tuple, week))


def _weekdays(text: str) -> set[int]:
    days = set()
    for part in re.sub(_DASH, "-", text).replace(",", " ").replace(":", " ").split():
        first, _, last = part.partition("-")
        begin, end = _weekday(first), _weekday(last or first)
        days |= {(begin + n) % 7 for n in range((end - begin) % 7 + 1)}
    return days


def _weekday(name: str) -> int:
    for number, weekday in enumerate(_WEEKDAYS):
        if len(name) > 1 and weekday.startswith(name):
            return number
    raise InvalidInput(f"{name[:20]!r} in the working hours is no day of the week. {_EXAMPLE}")


def _minutes(span: re.Match[str]) -> tuple[int, int]:
    from_hour, from_minute, to_hour, to_minute = map(int, span.groups("0"))
    begin, end = 60 * from_hour + from_minute, 60 * to_hour + to_minute
    if not begin < end <= 24 * 60:
        raise InvalidInput(
            f"The hours {span[0]!r} must end after they begin, on a 24-hour clock. "
            "Split a night shift at 24:00."
        )
    return begin, end


class _Year(NamedTuple):
    days: list[date]  # the working ones
    opens: list[datetime]  # of each span of work, in UTC
    worked: list[timedelta]  # before each span, and last in the whole year

    def worked_by(self, moment: datetime) -> timedelta:
        begun = bisect_right(self.opens, moment)
        if not begun:
            return timedelta(0)
        return min(self.worked[begun - 1] + (moment - self.opens[begun - 1]), self.worked[begun])


class Calendar(Struct, frozen=True, cache_hash=True):
    """A working day is one that has hours, and is neither a holiday nor closed.

    >>> office = Calendar("Europe/Amsterdam", holidays="NL")
    >>> office.add_working_days(date(2030, 12, 24), 1)
    datetime.date(2030, 12, 27)
    """

    zone: str = "UTC"
    hours: str = "Mon-Fri 09:00-17:00"
    holidays: str | None = None  # a country or a part of one, as in ISO 3166: "NL", "DE-BY"
    closed: tuple[date, ...] = ()

    @property
    def tzinfo(self) -> ZoneInfo:
        return time_zone(self.zone)

    def day_of(self, moment: datetime) -> date:
        return moment.astimezone(self.tzinfo).date()

    def local(self, moment: datetime) -> datetime:
        """With the zone's offset: `today()` is then the office's, and `now() + …` stays exact."""
        return moment.astimezone(
            timezone(moment.astimezone(self.tzinfo).utcoffset() or timedelta())
        )

    def end_of(self, day: date) -> datetime:
        """The day's last moment, in UTC."""
        midnight = datetime.combine(day + timedelta(1), time.min, self.tzinfo)
        return midnight.astimezone(UTC) - timedelta.resolution

    def moment_of(self, given: datetime | date | str, *, whole_day: bool = False) -> datetime:
        """In UTC. A bare day is its start in this zone, or with `whole_day` its end."""
        if isinstance(given, str):
            moment = parse_moment(given, self.tzinfo)
            given = (
                moment if ":" in given or len(given.strip()) > len("2030-01-31") else moment.date()
            )
        if not isinstance(given, date) or given.year not in YEARS:
            raise InvalidInput(f"{given!s:.60} is no date from {YEARS[0]} to {YEARS[-1]}.")
        if not isinstance(given, datetime):
            if whole_day:
                return self.end_of(given)
            given = datetime.combine(given, time.min)
        return given.replace(tzinfo=given.tzinfo or self.tzinfo).astimezone(UTC)

    def add_working_days(self, day: date, count: int) -> date:
        """The `count`th working day after `day`."""
        year, place = day.year, bisect_right(_year(self, day.year).days, day) + count - 1
        while count and place >= len(days := _year(self, year).days):
            year, place = year + 1, place - len(days)
        return days[place] if count else day

    def days_off(self, first: date) -> list[date]:
        """The holidays and closed days, in the year from this day, that would have had hours."""
        week, coming = parse_hours(self.hours), (first + timedelta(n) for n in range(365))
        return [d for d in coming if week[d.weekday()] and d not in _year(self, d.year).days]

    def working_days(self, after: date, until: date) -> int:
        """How many there are after one day, up to and including another."""
        years = (_year(self, year).days for year in range(after.year, until.year + 1))
        return sum(bisect_right(days, until) - bisect_right(days, after) for days in years)

    def working_time(self, start: datetime, end: datetime) -> timedelta:
        first, last = sorted((self.day_of(start).year, self.day_of(end).year))
        years = (_year(self, year) for year in range(first, last + 1))
        return sum((year.worked_by(end) - year.worked_by(start) for year in years), timedelta(0))

    def shifts(self, year: int) -> list[tuple[datetime, datetime]]:
        """When each of the year's spans of work begins and ends, in UTC."""
        _, opens, worked = _year(self, year)
        return [(at, at + worked[n + 1] - worked[n]) for n, at in enumerate(opens)]

    def add_working_time(self, start: datetime, span: timedelta) -> datetime:
        """The first moment by which so much has been worked, in UTC."""
        if span <= timedelta(0):
            return start.astimezone(UTC)
        number = self.day_of(start).year
        wanted = _year(self, number).worked_by(start) + span
        while wanted > (year := _year(self, number)).worked[-1]:
            number, wanted = number + 1, wanted - year.worked[-1]
        place = bisect_left(year.worked, wanted) - 1
        return year.opens[place] + (wanted - year.worked[place])


def make_calendar(
    zone: str | None = None,
    hours: str | None = None,
    holidays: str | None = None,
    closed: str | Iterable[date | str] | None = None,
) -> Calendar:
    """Checks the settings. `closed` has days, or ranges such as `2030-12-27/2030-12-31`."""
    usual = Calendar()
    calendar = Calendar(
        (zone or usual.zone).strip(),
        " ".join((hours or usual.hours).split()),
        (holidays or "").strip().upper() or None,
        _closed_days(re.split(r"[\s,;]+", closed) if isinstance(closed, str) else closed or ()),
    )
    _year(calendar, 2000)
    return calendar


def _closed_days(entries: Iterable[date | str]) -> tuple[date, ...]:
    days: set[date] = set()
    for entry in map(str, filter(None, entries)):
        begin, _, end = entry.partition("/")
        try:
            first, last = date.fromisoformat(begin), date.fromisoformat(end or begin)
        except ValueError:
            raise InvalidInput(
                f"{entry[:40]!r} is no day. Write 2030-12-27, or 2030-12-27/2030-12-31 for several."
            ) from None
        if last < first:
            raise InvalidInput(f"The closed days {entry} end before they begin.")
        days.update(
            first + timedelta(n) for n in range((last - first).days + 1)[: MAX_CLOSED_DAYS + 1]
        )
        if len(days) > MAX_CLOSED_DAYS:
            raise InvalidInput(f"A calendar can have up to {MAX_CLOSED_DAYS:,} closed days.")
    return tuple(sorted(days))


@lru_cache(512)
def _year(calendar: Calendar, year: int) -> _Year:
    if year not in YEARS:
        raise InvalidInput(f"Working time is known from {YEARS[0]} to {YEARS[-1]}, not in {year}.")
    week, zone, closed = parse_hours(calendar.hours), calendar.tzinfo, set(calendar.closed)
    holidays = _holidays(calendar.holidays, year) if calendar.holidays else ()
    ordinals = range(date(year, 1, 1).toordinal(), date(year + 1, 1, 1).toordinal())
    days = [
        day
        for day in map(date.fromordinal, ordinals)
        if week[day.weekday()] and day not in closed and day not in holidays
    ]
    spans = [
        (_moment(day, begin, zone), _moment(day, end, zone))
        for day in days
        for begin, end in week[day.weekday()]
    ]
    lengths = (end - begin for begin, end in spans)
    return _Year(days, [begin for begin, _ in spans], [*accumulate(lengths, initial=timedelta(0))])


def _moment(day: date, minutes: int, zone: ZoneInfo) -> datetime:
    """A time that the change to summer time skips counts as the first that exists after it."""
    local = datetime.combine(day, time.min, zone) + timedelta(minutes=minutes)
    while local.astimezone(UTC).astimezone(zone).time() != local.time():
        local += timedelta(minutes=1)
    return local.astimezone(UTC)


def _holidays(place: str, year: int) -> Container[date]:
    from holidays import country_holidays  # it is slow to import

    country, _, part = place.partition("-")
    try:
        return set(country_holidays(country, part or None, year))
    except (NotImplementedError, TypeError):  # the latter for its other names, such as BANK
        raise InvalidInput(
            f"No holidays are known for {place[:20]!r}. Name a country or a part of one by its "
            "ISO 3166 code, such as NL or DE-BY."
        ) from None
