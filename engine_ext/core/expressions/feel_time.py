"""FEEL's dates, times and durations: reading, writing and calculating with them."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from msgspec import Struct

from engine_ext.core.durations import Period, parse_moment, time_zone
from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import functions, operators
from engine_ext.core.expressions.limits import check_number
from engine_ext.core.expressions.operators import NUMBERS, describe

_Moment = TypeVar("_Moment", datetime, date, time)

_ANY_DAY = date(5000, 1, 1)  # far from both ends of the calendar
# Reads a time without a zone as one, which tells it from a time in UTC.
_NO_ZONE = timezone(timedelta(0), "no zone")


class Months(Struct, frozen=True, order=True):
    """A years and months duration."""

    count: int

    def __str__(self) -> str:
        years, months = divmod(abs(self.count), 12)
        parts = (f"{years}Y" if years else "") + (f"{months}M" if months or not years else "")
        return f"{'-' if self.count < 0 else ''}P{parts}"

    def __neg__(self) -> "Months":
        return Months(-self.count)

    def __abs__(self) -> "Months":
        return Months(abs(self.count))

    def __add__(self, other: Any) -> Any:
        if isinstance(other, date):  # `shifted` mends a time that summer time skips
            return shifted(Period(self.count).after(other), timedelta(0))
        return Months(self.count + other.count) if isinstance(other, Months) else NotImplemented

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, Months) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, factor: Any) -> Any:
        if type(factor) not in NUMBERS:
            return NotImplemented
        check_number(count := int(self.count * factor))
        return Months(count)

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, Months):
            return self.count / other.count
        return Months(int(self.count / other))

    __radd__ = __add__
    __rmul__ = __mul__


_MOMENTS = frozenset({date, time, datetime})
TEMPORAL = _MOMENTS | {timedelta, Months}


def to_date(value: Any) -> date:
    moment = parse_moment(value) if isinstance(value, str) else value
    return date(moment.year, moment.month, moment.day)


def to_time(value: Any) -> time:
    if isinstance(value, str):
        written, _, zone = value.partition("@")
        clock = time.fromisoformat(written)
        return clock.replace(tzinfo=time_zone(zone)) if zone else clock
    if type(value) is date:
        return time(tzinfo=UTC)
    return value if isinstance(value, time) else datetime.timetz(value)


def to_date_and_time(value: Any) -> datetime:
    if isinstance(value, str):
        moment = parse_moment(value, _NO_ZONE)
        if moment.tzinfo is _NO_ZONE:
            return moment.replace(tzinfo=None)
        return shifted(moment, timedelta(0)) if 1 < moment.year < 9999 else moment
    return value if isinstance(value, datetime) else datetime.combine(value, time())


def to_duration(text: Any) -> Any:
    if isinstance(text, timedelta | Months):
        return text
    period = Period.parse(str.removeprefix(text, "-").replace(".S", "S"))
    if period.months and period.span:
        raise ValueError("a FEEL duration has years and months, or days and time, but not both")
    in_months = not period.span and text[-1] in "YM" and "T" not in text
    length = Months(period.months) if period.months or in_months else period.span
    return -length if text.startswith("-") else length


def kind_written(text: str) -> str:
    """The name of the function that reads this text, as in an `@"…"` literal."""
    if text.lstrip("-").startswith("P"):
        return "duration"
    if "T" in text.partition("@")[0]:
        return "date and time"
    return "time" if ":" in text else "date"


def time_of(hour: int, minute: int = 0, second: Any = 0, offset: timedelta | None = None) -> time:
    whole, fraction = divmod(operators.to_decimal(second), 1)
    zone = None if offset is None else timezone(offset)
    return time(hour, minute, int(whole), int(fraction * 10**6), zone)


def combined(day: Any, clock: Any) -> datetime:
    """With a time of day; or, as in Camunda, with the name of a zone to move to."""
    if isinstance(clock, str) and clock[2:3] != ":":
        moment = operators.aware(to_date_and_time(day))
        return moment.astimezone(UTC if clock == "Z" else time_zone(clock))
    return shifted(datetime.combine(to_date(day), to_time(clock)), timedelta(0))


def months_between(start: Any, end: Any) -> Months:
    start, end = to_date(start), to_date(end)
    if start > end:
        return -months_between(end, start)
    months = (end.year - start.year) * 12 + end.month - start.month
    return Months(months - (end.day < start.day))


def zone_name(moment: datetime | time) -> str | None:
    return moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None


def write_moment(moment: datetime | time) -> str:
    text = moment.replace(tzinfo=None).isoformat()
    if moment.microsecond:
        text = text.rstrip("0")
    if zone := zone_name(moment):
        return f"{text}@{zone}"
    offset = moment.isoformat().removeprefix(moment.replace(tzinfo=None).isoformat())
    return text + ("Z" if offset == "+00:00" else offset)


def write_duration(span: timedelta) -> str:
    if span < timedelta(0):
        return "-" + write_duration(-span)
    seconds = span.seconds % 60 + Decimal(span.microseconds) / 10**6
    parts = ((span.seconds // 3600, "H"), (span.seconds // 60 % 60, "M"), (seconds, "S"))
    clock = "".join(f"{amount}{unit}" for amount, unit in parts if amount)
    days = f"{span.days}D" if span.days or not clock else ""
    return f"P{days}T{clock}" if clock else f"P{days}"


def shifted(start: _Moment, span: timedelta) -> _Moment:
    """Later by elapsed time, where Python's `+` would move the hands of the zone's clock."""
    if isinstance(start, datetime):
        if isinstance(start.tzinfo, ZoneInfo):
            return (start.astimezone(UTC) + span).astimezone(start.tzinfo)
        return start + span
    if isinstance(start, date):
        return (datetime.combine(start, time()) + span).date()
    return (datetime.combine(_ANY_DAY, start) + span).timetz()


def _read_beside(value: Any, other: Any) -> Any:
    """A case holds a time of day or a span of months as text, and JSON holds all times so."""
    if type(value) is not str or len(value) > 100:
        return value
    with suppress(InvalidInput, ValueError):
        if kind_written(value) == "duration":
            return to_duration(value)
        if value[2:3] == ":":
            return to_time(value)
        return to_date(value) if type(other) is date else to_date_and_time(value)
    return value


def read_operands(left: Any, right: Any) -> tuple[Any, Any]:
    return _read_beside(left, right), _read_beside(right, left)


def add(left: Any, right: Any) -> Any:
    left, right = read_operands(left, right)
    for start, span in ((left, right), (right, left)):
        if type(span) is timedelta and type(start) in _MOMENTS:
            return shifted(start, span)
    return operators.add(left, right)


def subtract(left: Any, right: Any, *, assume_zone: bool = True) -> Any:
    """A date counts as its midnight in UTC."""
    left, right = read_operands(left, right)
    if type(right) is timedelta and type(left) in _MOMENTS:
        return shifted(left, -right)
    both_times = type(left) is type(right) is time
    if not both_times and not (isinstance(left, date) and isinstance(right, date)):
        return operators.subtract(left, right)
    if not assume_zone and _has_zone(left) != _has_zone(right):
        raise TypeError("cannot subtract a time with a zone and one without")
    if both_times:
        left, right = (datetime.combine(_ANY_DAY, each) for each in operators.align(left, right))
    return operators.instant(to_date_and_time(left)) - operators.instant(to_date_and_time(right))


def _has_zone(value: Any) -> bool:
    return type(value) is date or value.tzinfo is not None


def multiply(left: Any, right: Any) -> Any:
    if type(left) not in NUMBERS and type(right) not in NUMBERS:
        raise TypeError(f"cannot calculate {describe(left)} * {describe(right)}")
    return operators.multiply(left, right)


def divide(left: Any, right: Any) -> Any:
    if type(right) not in NUMBERS and type(right) is not type(left):
        raise TypeError(f"cannot calculate {describe(left)} / {describe(right)}")
    return operators.divide(left, right)


def part(owner: Any, name: str) -> Any:
    """A property such as `year` or `time offset`."""
    if isinstance(owner, Months):
        years = int(owner.count / 12)
        return {"years": years, "months": owner.count - 12 * years}.get(name)
    if isinstance(owner, timedelta):
        sign, days, seconds = -1 if owner.days < 0 else 1, abs(owner).days, abs(owner).seconds
        parts = {"days": days, "hours": seconds // 3600, "minutes": seconds // 60 % 60}
        amount = (parts | {"seconds": seconds % 60}).get(name)
        return amount and sign * amount
    if name == "weekday" and isinstance(owner, date):
        return owner.isoweekday()
    if name in ("time offset", "timezone") and type(owner) is not date:
        return zone_name(owner) if name == "timezone" else owner.utcoffset()
    return functions.attribute(owner, name)
