"""Template filters that put numbers, times and values into plain words."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
from markupsafe import Markup

from engine_ext.core.calendars import Calendar
from engine_ext.core.durations import Period, format_duration, parse_duration
from engine_ext.core.text import counted, number, or_dash, span
from engine_ext.core.text import percent as percent
from engine_ext.web.context import engine

NONE = "(none)"  # a choice that switches a setting off, where empty leaves it to the engine
_LONGEST_VALUE = 2000
# How an engine's message names a setting: as the command's flag, or as the argument of a call.
_SETTING = re.compile(
    r"(?<![\w'-])--([a-z][a-z-]*)(?: COLUMN|( ''))?|`(\w+)`|(?<![\w'`.])([a-z]+_\w+)(?= )"
)


def exact_span(length: timedelta | str | None) -> str:
    """For a field, so it reads back as the same duration."""
    if length is None:
        return ""
    length = parse_duration(length) if isinstance(length, str) else length
    words = _in_full(length.total_seconds())
    return words if parse_duration(words) == length else f"PT{length.total_seconds():f}S"


def exact_period(period: Period | None) -> str:
    """Like `exact_span`, but years and months stay what they are."""
    if period is None:
        return ""
    calendar = zip(divmod(period.months, 12), ("year", "month"), strict=True)
    words = [counted(count, unit) for count, unit in calendar if count]
    rest = exact_span(period.span) if period.span else ""
    return str(period) if rest.startswith("P") else " ".join([*words, rest]).strip()


def exact(value: float, unit: str = "") -> str:
    """A number that someone has set, such as a target, or a PPI's value in full."""
    if unit == "seconds":
        return _in_full(value)
    if unit == "working_seconds":
        return f"{exact(round(value / 3600, 4))} working hours"
    if unit in ("share", "missed_share"):
        return f"{exact(100 * value)}%"
    return f"{Decimal(f'{value:.14g}'):,f}"


def measured(value: float, unit: str, target: float | None = None) -> str:
    """A PPI's value, rounded unless it would then seem to be on the other side of its target."""
    if target is not None and _rounded(value, unit) == _rounded(target, unit):
        apart = (n for n in range(4, 15) if f"{value:.{n}g}" != f"{target:.{n}g}")
        return exact(value if unit == "seconds" else float(f"{value:.{next(apart, 14)}g}"), unit)
    return _rounded(value, unit)


def _in_full(seconds: float) -> str:
    if seconds < 60:
        return format_duration(timedelta(seconds=seconds))
    parts, left = [], round(seconds)
    for unit, length in {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}.items():
        count, left = divmod(left, length)
        parts += [f"{count} {unit}{'s' * (count > 1)}"] * bool(count)
    return " ".join(parts)


def _rounded(value: float, unit: str) -> str:
    if unit == "working_seconds":  # days of 24 such hours would mislead
        return f"{number(value / 3600)} working hours"
    return (span if unit == "seconds" else percent if unit == "missed_share" else number)(value)


def worded(message: object, labels: Mapping[str, str]) -> str:
    """An engine's message, with a form's labels for the flags and settings that it names."""

    def label(found: re.Match[str]) -> str:
        if not (words := labels.get((found[1] or found[3] or found[4]).replace("-", "_"))):
            return found[0]
        return f"“{words}: {NONE}”" if found[2] else f"“{words}”"

    return _SETTING.sub(label, str(message))


def named(message: object, names: Mapping[str, str]) -> str:
    """An engine's message, with the names of the steps whose ids it quotes."""
    return re.sub(
        r"'([\w.:-]+)'", lambda m: f"“{names[m[1]]}”" if names.get(m[1]) else m[0], str(message)
    )


def day(moment: date) -> str:
    return f"{moment.day} {moment:%b %Y}"


def when(moment: datetime) -> str:
    """The page's script turns it into the reader's time zone."""
    tag = Markup('<time datetime="{}" data-local>{}</time>')
    return tag.format(moment.isoformat(), _in_utc(moment))


def ago(moment: datetime) -> str:
    """Such as `3 days ago` or `in 5 hours`, and a date beyond a quarter."""
    passed = engine.clock.now() - moment
    if abs(passed) < timedelta(minutes=2):
        words = "just now" if passed >= timedelta(0) else "in a moment"
    elif abs(passed) > timedelta(days=92):
        words = day(moment)
    else:
        length = span(abs(passed), rough=True)
        words = f"{length} ago" if passed > timedelta(0) else f"in {length}"
    tag = Markup('<time datetime="{}" title="{}">{}</time>')
    return tag.format(moment.isoformat(), _in_utc(moment), words)


def office_time(moment: datetime, calendar: Calendar) -> str:
    """A legal date is the same for every reader, wherever they are."""
    local = moment.astimezone(calendar.tzinfo)
    if moment == calendar.end_of(local.date()):
        return f"with {local:%a} {day(local)}"
    return f"on {local:%a} {day(local)} at {local:%H:%M %Z}"


def later(moment: datetime, seconds: float | None) -> datetime | None:
    try:
        return None if seconds is None else moment + timedelta(seconds=seconds)
    except OverflowError:
        return None


def value(given: Any) -> str:
    """A variable's value."""
    match given:
        case None | "":
            return "empty"
        case bool():
            return "true" if given else "false"
        case datetime() if given.tzinfo and 1 < given.year < 9999:
            return when(given)
        case datetime():
            return given.isoformat(" ")
        case date():
            return day(given)
        case timedelta():
            return format_duration(given)
        case bytes():
            return counted(len(given), "byte")
        case list() | dict():
            given = msgspec.json.format(msgspec.json.encode(given), indent=0).decode()
    written = str(given)
    return written if len(written) <= _LONGEST_VALUE else written[:_LONGEST_VALUE] + "…"


def sentence(words: object) -> str:
    """Unlike `capitalize`, it leaves the other letters alone."""
    return str(words)[:1].upper() + str(words)[1:]


def _in_utc(moment: datetime) -> str:
    moment = moment.astimezone(UTC)
    return f"{day(moment)}, {moment:%H:%M} UTC"


FILTERS: dict[str, Callable[..., object]] = {
    **{f.__name__: or_dash(f) for f in (number, percent, span, exact, measured, day, when, ago)},
    **{
        f.__name__: f
        for f in (
            counted,
            exact_period,
            exact_span,
            later,
            named,
            worded,
            office_time,
            value,
            sentence,
        )
    },
}
