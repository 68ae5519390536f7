"""A length of time as a law or a contract states it: "40 working days", "8 weeks", "4 hours"."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from engine_ext.core.calendars import Calendar
from engine_ext.core.durations import Period
from engine_ext.core.errors import InvalidInput

_WORKING = re.compile(r"\b(?:working|business|work) ?(?=day|hour|min)", re.IGNORECASE)
_LONGEST = timedelta(days=20 * 366)


@dataclass(frozen=True, slots=True)
class Term:
    """One in days starts with the next day and ends with its last. One in hours is exact.

    >>> friday = datetime(2030, 1, 4, 16, tzinfo=UTC)
    >>> print(parse_term("2 working days").after(friday, Calendar()))
    2030-01-08 23:59:59.999999+00:00
    >>> print(parse_term("2 working hours").after(friday, Calendar()))
    2030-01-07 10:00:00+00:00
    """

    period: Period
    in_days: bool
    working: bool

    def after(self, start: datetime, calendar: Calendar) -> datetime:
        span = self.period.span
        if self.in_days:
            day = calendar.day_of(start)
            if self.working:
                return calendar.end_of(calendar.add_working_days(day, span.days))
            return calendar.end_of(self.period.after(day))
        if self.working:
            return calendar.add_working_time(start, span)
        return self.period.after(start.astimezone(UTC))

    def put_off(
        self, due: datetime, paused: datetime, resumed: datetime, calendar: Calendar
    ) -> datetime:
        """By what a pause takes from a term of this kind: in days, those that began during it."""
        first, last = calendar.day_of(paused), calendar.day_of(resumed)
        if self.in_days:
            lost = timedelta(calendar.working_days(first, last)) if self.working else last - first
        else:
            lost = calendar.working_time(paused, resumed) if self.working else resumed - paused
        if lost:
            due = replace(self, period=Period(span=lost)).after(due, calendar)
        if due >= resumed or not self.in_days:
            return max(due, resumed)
        # It must not run out while it stands still, as from its last day into a weekend.
        day = calendar.add_working_days(last - timedelta(1), 1) if self.working else last
        return calendar.end_of(day)


def is_working_term(text: str) -> bool:
    return text.lstrip()[:1].isdigit() and _WORKING.search(text) is not None


@lru_cache(256)
def parse_term(text: str) -> Term:
    plain, working = _WORKING.subn("", text.strip())
    try:
        period = Period.parse(plain)
    except InvalidInput:
        raise InvalidInput(
            f"{text[:80]!r} is no length of time. Write it as '40 working days', "
            "'16 working hours' or '8 weeks'."
        ) from None
    in_days = not period.has_hours
    if in_days and period.span % timedelta(1):
        raise InvalidInput(f"{text!r} has a part of a day. Write it in hours.")
    if working and not re.fullmatch(r"\d+ ?days?|([\d.]+ ?(hours?|min\w*),? ?)+", plain.lower()):
        raise InvalidInput(f"Write {text!r} in working days alone, or in working hours.")
    if not timedelta(0) < period.span + timedelta(30) * period.months <= _LONGEST:
        raise InvalidInput(f"{text!r} must be longer than nothing, and at most twenty years.")
    return Term(period, in_days, bool(working))
