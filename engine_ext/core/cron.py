"""Cron expressions, as Quartz and Spring write them: with the seconds first."""

import re
from calendar import FRIDAY, SATURDAY, SUNDAY, monthrange
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from engine_ext.core.errors import InvalidInput

DayRule = Callable[[date], bool]

_SHAPE = re.compile(r"([\d*/,-]+\s+){2}[\w*?/,#-]+(\s+[\w*?/,#-]+){2,4}|@[A-Za-z]+")
_MACROS = {
    "@YEARLY": "0 0 0 1 1 *",
    "@ANNUALLY": "0 0 0 1 1 *",
    "@MONTHLY": "0 0 0 1 * *",
    "@WEEKLY": "0 0 0 * * 0",
    "@DAILY": "0 0 0 * * *",
    "@MIDNIGHT": "0 0 0 * * *",
    "@HOURLY": "0 0 * * * *",
}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_LONGEST_GAP = 41  # years, which can lie between two 29 Februaries on the same weekday


class _Field(NamedTuple):
    title: str
    low: int
    high: int
    names: tuple[str, ...] = ()  # of the values from `low` on

    def value(self, text: str) -> int:
        if text in self.names:
            return self.low + self.names.index(text)
        if re.fullmatch("[0-9]{1,4}", text) and self.low <= int(text) <= self.high:
            return int(text)
        raise ValueError(f"the {self.title} must be from {self.low} to {self.high}, not {text!r}")

    def values(self, text: str) -> set[int]:
        """Of a list of values, ranges and steps. A range may wrap around, as 22-2 does."""
        found: set[int] = set()
        every = list(range(self.low, self.high + 1))
        for part in text.split(","):
            span, slash, step = part.partition("/")
            first, dash, last = span.partition("-")
            if span == "*" or (slash and not span):
                start, end = 0, len(every)
            else:
                start = self.value(first) - self.low
                end = self.value(last if dash else first) - self.low + 1
                end = len(every) if slash and not dash else end
            run = every[start:end] if start < end else every[start:] + every[:end]
            found.update(run[:: _Field("step", 1, len(every)).value(step) if slash else 1])
        return found


_SECOND, _MINUTE, _HOUR = _Field("second", 0, 59), _Field("minute", 0, 59), _Field("hour", 0, 23)
_DAY, _MONTH = _Field("day of the month", 1, 31), _Field("month", 1, 12, _MONTHS)
_YEAR = _Field("year", 1970, 2199)
_QUARTZ_WEEKDAY = _Field("weekday", 1, 7, _WEEKDAYS)
_SPRING_WEEKDAY = _Field("weekday", 0, 7, _WEEKDAYS)


def is_cron(text: str) -> bool:
    """Whether it is meant as one, rightly written or not."""
    return len(text) < 1000 and bool(_SHAPE.fullmatch(text.strip()))


def as_spring(text: str) -> str:
    """For text that is known to be Spring's, which also allows Quartz's question mark."""
    return text.replace("?", "*")


class Cron:
    """With a `?` or a year it is Quartz's, where Sunday is 1. Else Sunday is 0 or 7.

    >>> Cron("0 15 10 ? * 6L", UTC).after(datetime(2030, 1, 1, tzinfo=UTC)).isoformat()
    '2030-01-25T10:15:00+00:00'
    """

    def __init__(self, text: str, zone: tzinfo) -> None:
        self._zone = zone
        try:
            self._read(_MACROS.get(text.upper(), text.upper()).split())
        except ValueError as error:
            raise InvalidInput(f"{text[:80]!r} is not a cron expression: {error}.") from None

    def _read(self, fields: list[str]) -> None:
        from apscheduler.triggers.cron import CronTrigger

        if len(fields) not in (6, 7):
            raise ValueError("it needs six fields, with the seconds first, as in 0 30 9 * * MON")
        second, minute, hour, day, month, weekday, year = [*fields, "*"][:7]
        is_quartz = len(fields) == 7 or "?" in (day, weekday)
        self._months, self._years = _MONTH.values(month), sorted(_YEAR.values(year))
        self._days = [_day_rule(part) for part in day.split(",")]
        self._weekdays = [_weekday_rule(part, is_quartz) for part in weekday.split(",")]
        self._is_hourly = len(_HOUR.values(hour)) == 24
        # The trigger knows neither W nor L-3, so it is asked only for the time of day.
        self._times = CronTrigger(
            second=_listed(_SECOND.values(second)),
            minute=_listed(_MINUTE.values(minute)),
            hour=_listed(_HOUR.values(hour)),
            timezone=self._zone,
        )
        if self._first_day(date(_YEAR.low, 1, 1)) is None:
            raise ValueError("there is no such day")

    def after(self, moment: datetime) -> datetime | None:
        """The first time that it names after this one, in UTC."""
        moment = moment.astimezone(UTC)
        while True:
            found: datetime = self._times.get_next_fire_time(None, moment + timedelta.resolution)
            day = self._first_day(found.date())
            if day is None:
                return None
            if day != found.date():
                moment = datetime.combine(day, time(), self._zone).astimezone(UTC)
                moment -= timedelta.resolution
            elif found.fold and not self._is_hourly:  # the clocks went back, and it has fired
                moment = found.astimezone(UTC)
            else:
                return found.astimezone(UTC)

    def _first_day(self, earliest: date) -> date | None:
        if earliest.year in self._years and earliest.month in self._months and self._fits(earliest):
            return earliest
        days = (
            date(year, month, day)
            for year in [year for year in self._years if year >= earliest.year][:_LONGEST_GAP]
            for month in sorted(self._months)
            if (year, month) >= (earliest.year, earliest.month)
            for day in range(1, monthrange(year, month)[1] + 1)
        )
        return next((day for day in days if day > earliest and self._fits(day)), None)

    def _fits(self, day: date) -> bool:
        return any(rule(day) for rule in self._days) and any(rule(day) for rule in self._weekdays)


def _listed(values: Iterable[int]) -> str:
    return ",".join(map(str, sorted(values)))


def _length(day: date) -> int:
    return monthrange(day.year, day.month)[1]


def _day_rule(text: str) -> DayRule:
    """`L` is the month's last day, `L-2` two days before it, and `15W` the weekday nearest 15."""
    special = re.fullmatch(r"L(?:-(\d+))?(W?)|(\d+)W", text)
    if not special:
        days = _DAY.values(as_spring(text))
        return lambda day: day.day in days
    fixed = _DAY.value(special[3]) if special[3] else 0
    before_last = _Field("offset from L", 0, 30).value(special[1] or "0")

    def fits(day: date) -> bool:
        wanted = fixed or _length(day) - before_last
        if text.endswith("W") and 1 <= wanted <= _length(day):
            wanted = _nearest_weekday(day.replace(day=wanted))
        return day.day == wanted

    return fits


def _nearest_weekday(day: date) -> int:
    """Within its month."""
    if day.weekday() <= FRIDAY:
        return day.day
    if day.weekday() == SATURDAY:
        return 3 if day.day == 1 else day.day - 1
    return day.day - 2 if day.day == _length(day) else day.day + 1


def _weekday_rule(text: str, is_quartz: bool) -> DayRule:
    """`FRIL` is the month's last Friday, and `FRI#3` its third."""
    field, text = _QUARTZ_WEEKDAY if is_quartz else _SPRING_WEEKDAY, as_spring(text)
    if text == "L" and is_quartz:
        text = "SAT"
    elif text.startswith("*") and not is_quartz:  # Spring's steps begin on Monday
        text = "1-7" + text[1:]
    named, mark, place = text.partition("#")
    weekdays = {(SUNDAY + value - field.low) % 7 for value in field.values(named.removesuffix("L"))}
    if mark:
        week = _Field("number after #", 1, 5).value(place)
        return lambda day: day.weekday() in weekdays and (day.day + 6) // 7 == week
    if named.endswith("L"):
        return lambda day: day.weekday() in weekdays and day.day + 7 > _length(day)
    return lambda day: day.weekday() in weekdays
