"""Template filters that put numbers, times and values into plain words."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any

import msgspec
from markupsafe import Markup

from engine_ext.core import text
from engine_ext.core.durations import format_duration, parse_duration
from engine_ext.web.context import current_engine

NOTHING = "–"

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
_LONGEST_VALUE = 2000


def number(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percent(share: float | None) -> str:
    return NOTHING if share is None else text.percent(share)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def time_unit(seconds: float) -> tuple[str, int]:
    """The unit in which this much time reads best, with its length."""
    return next((unit for unit in _UNITS if abs(seconds) >= 2 * unit[1]), _UNITS[-1])


def span(length: float | timedelta | None, *, rough: bool = False) -> str:
    """Seconds in one unit, such as `34.2 days`."""
    if length is None:
        return NOTHING
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    unit, size = time_unit(seconds)
    amount = number(round(seconds / size) if rough else seconds / size)
    return f"{amount} {unit}{'' if amount == '1' else 's'}"


def exact_span(length: timedelta | str | None) -> str:
    """For a field, so it reads back as the same duration."""
    if length is None:
        return ""
    length = parse_duration(length) if isinstance(length, str) else length
    words = format_duration(length)
    return words if parse_duration(words) == length else f"PT{length.total_seconds():f}S"


def measured(value: float | None, unit: str) -> str:
    """A PPI's value."""
    if unit == "seconds":
        return span(value)
    return percent(value) if unit == "missed_share" else number(value)


def day(moment: date | None) -> str:
    return f"{moment.day} {moment:%b %Y}" if moment else NOTHING


def when(moment: datetime | None) -> str:
    """The page's script turns it into the reader's time zone."""
    if moment is None:
        return NOTHING
    tag = Markup('<time datetime="{}" data-local>{}</time>')
    return tag.format(moment.isoformat(), _in_utc(moment))


def ago(moment: datetime | None) -> str:
    """Such as `3 days ago` or `in 5 hours`, and a date beyond a quarter."""
    if moment is None:
        return NOTHING
    passed = current_engine().clock.now() - moment
    if abs(passed) < timedelta(minutes=2):
        words = "just now" if passed >= timedelta(0) else "in a moment"
    elif abs(passed) > timedelta(days=92):
        words = day(moment)
    else:
        words = ("{} ago" if passed > timedelta(0) else "in {}").format(
            span(abs(passed), rough=True)
        )
    tag = Markup('<time datetime="{}" title="{}">{}</time>')
    return tag.format(moment.isoformat(), _in_utc(moment), words)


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


FILTERS: list[Callable[..., object]] = [
    number, percent, counted, span, exact_span, measured, day, when, ago, later, value, sentence,
]  # fmt: skip
