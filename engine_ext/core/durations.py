"""Durations and timer schedules, written in ISO 8601 or as cron expressions."""

import re
from bisect import bisect_left
from calendar import monthrange
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple, Self, TypeVar
from zoneinfo import ZoneInfo

from engine_ext.core.cron import Cron, is_cron
from engine_ext.core.errors import InvalidInput

_Day = TypeVar("_Day", bound=date)

MAX_YEARS = 1000
UNTIL = " until "  # between a cycle and its end
_MAX_COUNTED = 1000  # missed rounds of a cron expression, which are counted one by one

_AMOUNT = r"(\d{1,15}(?:[.,]\d{1,12})?)"
_ISO = re.compile(
    rf"P(?=.)(?:{_AMOUNT}Y)?(?:{_AMOUNT}M)?(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?"
    rf"(?:T(?=.)(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
)
_WORDS = re.compile(
    "(?=.)"
    + "".join(
        rf"(?:(\d{{1,15}}(?:\.\d{{1,12}})?) ?(?:{unit}),? ?)?"
        for unit in (
            "years?|y",
            "months?",
            "weeks?|w",
            "days?|d",
            "hours?|h",
            "minutes?|mins?",
            "seconds?|secs?|s",
        )
    )
)
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


@dataclass(frozen=True, slots=True)
class Period:
    """Calendar months, whose length depends on where they start, and a fixed span."""

    months: int = 0
    span: timedelta = timedelta(0)
    has_hours: bool = field(default=False, compare=False)  # tells PT24H from P1D

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads ISO 8601 (`P1DT12H`) or plain words (`1 day 12 hours`)."""
        written = " ".join(text.split())
        found = _ISO.fullmatch(written.upper()) or _WORDS.fullmatch(written.lower())
        if not found:
            raise InvalidInput(
                f"{text[:80]!r} is not a duration. Write it as P14D, PT30M or '2 days 4 hours'."
            )
        years, months, weeks, days, hours, minutes, seconds = (
            float(amount.replace(",", ".")) for amount in found.groups("0")
        )
        months += 12 * years
        seconds += 60 * (minutes + 60 * (hours + 24 * (days + 7 * weeks)))
        if not months.is_integer():
            raise InvalidInput(f"The duration {text!r} has a part of a month. Write it in days.")
        if months / 12 + seconds / (366 * 86400) > MAX_YEARS:
            raise InvalidInput(f"The duration {text!r} is longer than {MAX_YEARS} years.")
        return cls(int(months), timedelta(seconds=seconds), any(found.groups()[4:]))

    def after(self, start: _Day, times: int = 1) -> _Day:
        """A day that the month lacks becomes its last: 31 January + P1M is 28 February."""
        if self.months:
            year, month = divmod(start.year * 12 + start.month - 1 + self.months * times, 12)
            day = min(start.day, monthrange(year, month + 1)[1])
            start = start.replace(year=year, month=month + 1, day=day)
        return start + self.span * times

    def before(self, end: _Day) -> _Day:
        """The latest start whose period is surely over by `end`."""
        return Period(self.months).after(end - self.span, -1)

    def __str__(self) -> str:
        """
        >>> str(Period.parse("18 months 36 hours")), str(Period.parse("90 min"))
        ('P1Y6M1DT12H', 'PT1H30M')
        """
        minutes, seconds = divmod(self.span.seconds, 60)
        exact = f"{seconds}.{self.span.microseconds:06}".rstrip("0").rstrip(".")
        days = zip((*divmod(self.months, 12), self.span.days), "YMD", strict=True)
        hours = zip((*divmod(minutes, 60), exact), "HMS", strict=True)
        day, time = ("".join(f"{n}{u}" for n, u in part if str(n) != "0") for part in (days, hours))
        return f"P{day}T{time}" if time else f"P{day or '0D'}"


def parse_duration(text: str) -> timedelta:
    """A length of time with no start, so a year counts as 365 days and a month as 30."""
    period = Period.parse(text)
    years, months = divmod(period.months, 12)
    return timedelta(days=365 * years + 30 * months) + period.span


def format_duration(span: timedelta) -> str:
    """Plain words, rounded to the two largest units: `3 days 4 hours`."""
    if span < timedelta(0):
        return "-" + format_duration(-span)
    seconds = span.total_seconds()
    if seconds < 10:
        return _count(round(seconds, 3 if seconds < 1 else 1), "second")
    step = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    left = round(seconds / step) * step
    parts = []
    for unit, length in _UNITS:
        count, left = divmod(left, length)
        if count:
            parts.append(_count(count, unit))
    return " ".join(parts)


def _count(amount: float, unit: str) -> str:
    return f"{amount:.10g} {unit}{'' if amount == 1 else 's'}"


def parse_moment(text: str, usual: tzinfo = UTC) -> datetime:
    """An ISO 8601 date or time, with an offset, `[Europe/Oslo]` or `@Europe/Oslo`, or `usual`."""
    written, _, zone_name = text.strip().replace("[", "@").removesuffix("]").partition("@")
    try:
        moment = datetime.fromisoformat(written.upper())
    except ValueError:
        raise InvalidInput(
            f"{text[:80]!r} is not a date. Write it as 2030-01-31 or 2030-01-31T09:00:00Z."
        ) from None
    if not zone_name:
        return moment if moment.tzinfo else moment.replace(tzinfo=usual)
    zone = time_zone(zone_name)
    try:
        return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
    except OverflowError:
        raise InvalidInput(f"{text[:80]!r} is outside the years 1 to 9999.") from None


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, ImportError):
        raise InvalidInput(f"{name[:80]!r} is not a time zone, such as Europe/Oslo.") from None


class Progress(NamedTuple):
    """Where a cycle stands after a round: what to ask `Schedule.due`, and the rounds it missed."""

    start: datetime
    fired: int
    missed: dict[str, int]  # as a case's history notes them


@dataclass(frozen=True, slots=True)
class Schedule:
    """When a timer fires: on a date, after a duration, or in a cycle."""

    period: Period | None = None
    first: datetime | None = None
    last: datetime | None = None
    repetitions: int | None = 1  # None: without end
    zone: tzinfo = UTC  # of dates that name none, and of whole days
    cron: Cron | None = None

    @classmethod
    @lru_cache(256)
    def parse(cls, text: str, zone: tzinfo = UTC) -> "Schedule":
        """Reads `2030-01-31T09:00Z`, `P14D`, `R[n]/[first/]period[/last]` or `0 0 9 * * MON`.

        A cycle may end with `until` and a date.
        """
        text, until, end = text.strip().partition(UNTIL)
        if until:
            return replace(cls.parse(text, zone), last=parse_moment(end, zone))
        if cycle := re.fullmatch(r"[Rr](\d{0,9}|-1)/(.+)", text):
            repetitions = None if cycle[1] in ("", "-1") else int(cycle[1])
            return replace(cls._parse_cycle(text, repetitions, cycle[2], zone), zone=zone)
        if is_cron(text):
            return cls(repetitions=None, zone=zone, cron=Cron(text, zone))
        part = _parse_part(text, zone)
        return cls(period=part, zone=zone) if isinstance(part, Period) else cls(first=part)

    @classmethod
    def _parse_cycle(cls, text: str, repetitions: int | None, rest: str, zone: tzinfo) -> Self:
        # A slash that is not followed by a date or a duration belongs to a zone's name.
        match [_parse_part(part, zone) for part in re.split(r"/(?=\d|[Pp][Tt]?\d)", rest)]:
            case [Period() as period]:
                cycle = cls(period, None, None, repetitions)
            case [datetime() as first, Period() as period]:
                cycle = cls(period, first, None, repetitions)
            case [Period() as period, datetime() as last]:
                cycle = cls(period, None, last, repetitions)
            case [datetime() as first, Period() as period, datetime() as last]:
                cycle = cls(period, first, last, repetitions)
            case [datetime() as first, datetime() as second]:
                period = Period(span=second - first)
                cycle = cls(period, first, None, repetitions)
            case _:
                raise InvalidInput(f"{text[:80]!r} is not a cycle, such as R3/PT10H.")
        if not period.months and period.span <= timedelta(0):
            raise InvalidInput(f"The cycle {text!r} needs a period longer than zero.")
        return cycle

    def due(self, start: datetime, fired: int = 0) -> datetime | None:
        """When a timer set at `start` fires next, in UTC, having fired `fired` times; or None.

        A cycle with a first date leaves out the rounds that were over before `start`.
        """
        try:
            return self._due(start, fired)
        except (OverflowError, ValueError):  # beyond the year 9999
            return None

    def advance(self, start: datetime, fired: int, now: datetime) -> Progress:
        """The round that was due has fired. Those missed until `now` count as fired with it."""
        if self.cron is None:
            over = self.rounds_over(start, fired + 1, now)
            return Progress(start, over, {"skipped": over - fired - 1} if over > fired + 1 else {})
        moment, skipped = self.due(start) or now, 0
        while skipped < _MAX_COUNTED and (later := self.due(moment)) and later <= now:
            moment, skipped = later, skipped + 1
        missed = {"skipped" if skipped < _MAX_COUNTED else "skipped_at_least": skipped}
        return Progress(max(moment, now), 0, missed if skipped else {})

    def rewind(self, start: datetime, fired: int, now: datetime) -> Progress:
        """After the clock was set back, the rounds that now lie ahead are to fire again."""
        if self.cron:
            return Progress(min(start, now), 0, {})
        return Progress(start, min(self.rounds_over(start, 0, now), fired), {})

    def rounds_over(self, start: datetime, fired: int, now: datetime) -> int:
        """How many rounds are due by `now`, given that the first `fired` are.

        >>> start = datetime(2030, 1, 1, tzinfo=UTC)
        >>> Schedule.parse("R/PT5M").rounds_over(start, 1, start + timedelta(days=7))
        2016
        """

        def is_ahead(rounds: int) -> bool:
            due = self.due(start, rounds)
            return due is None or due > now

        return fired if is_ahead(fired) else bisect_left(range(2**50), True, fired, key=is_ahead)

    def _due(self, start: datetime, fired: int) -> datetime | None:
        if self.cron:  # `advance` moves its start, so it needs no count
            found = self.cron.after(start)
            return None if found and self.last and found > self.last else found
        if self.period is None:
            return self.first.astimezone(UTC) if self.first and not fired else None
        if self.first is None:
            index = fired
            moment = _round(start.astimezone(self.zone), self.period, fired + 1)
        else:
            index = fired + _rounds_before(start, self.first, self.period)
            moment = _round(self.first, self.period, index)
        spent = self.repetitions is not None and index >= self.repetitions
        return None if spent or (self.last and moment > self.last) else moment


def _parse_part(text: str, zone: tzinfo) -> Period | datetime:
    return parse_moment(text, zone) if re.match(r"\d{4}-?[\dW]", text) else Period.parse(text)


def _round(first: datetime, period: Period, index: int) -> datetime:
    """Whole days keep the zone's time of day over a clock change; hours are elapsed time."""
    if period.has_hours or period.span % timedelta(days=1):
        first = first.astimezone(UTC)
    return period.after(first, index).astimezone(UTC)


def _rounds_before(start: datetime, first: datetime, period: Period) -> int:
    mean = period.span + timedelta(days=365.2425 / 12) * period.months
    index = max(0, (start.astimezone(UTC) - first.astimezone(UTC)) // mean - 1)
    while _round(first, period, index) < start:
        index += 1
    return index
