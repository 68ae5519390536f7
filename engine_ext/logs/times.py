"""Dates and times as people and programs spell them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "januari februari maart april mei juni juli augustus september oktober november december",
)
_MONTHS = {
    spelling: number
    for language in _MONTH_NAMES
    for number, name in enumerate(language.split(), 1)
    for spelling in (name, name[:3])
} | {"sept": 9, "mrz": 3, "mrt": 3}
# Only abbreviations that mean one offset all over the world, unlike CST, IST or BST.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "mez": 1, "cest": 2, "mesz": 2}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
_DATE = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/.\s]\s*)(\d\d?|[a-zä]{3,9})(?:st|nd|rd|th)?"
_TIME = r"(\d\d?)(?:[:.](\d\d)(?:[:.](\d\d)(?:[.,:](\d+))?)?|(?=\s*[ap]))\s*(?:([ap])\.?m\.?)?"
_ZONE = rf"({'|'.join(_ZONE_HOURS)})?\s*(?:([-+])(\d\d?):?(\d\d)?)?"
_SPELLING = re.compile(
    rf"{_WEEKDAY}{_DATE}[-/.,\s]{{1,3}}(\d{{1,4}})\.?(?:(?:t|,?\s+(?:at\s+)?){_TIME})?\s*{_ZONE}",
    re.IGNORECASE | re.ASCII,
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?", re.ASCII)
_EXCEL_EPOCH = datetime(1899, 12, 30)


class AmbiguousDate(ValueError):
    """Day and month could be either way round."""


def to_utc(moment: datetime, zone: tzinfo) -> datetime:
    try:
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except OverflowError as error:
        raise ValueError(error) from None


def shows_date(text: str) -> bool:
    try:
        TimeReader(UTC, None, None).date(text)
    except ValueError as error:
        return isinstance(error, AmbiguousDate)
    return True


def shows_day_first(texts: Iterable[str]) -> bool | None:
    """What the first date that can be read only one way says; None if there is none."""
    for text in texts:
        parts = _match(text)
        if parts and parts[1].isdigit() and len(parts[1]) <= 2 and parts[3].isdigit():
            first, second = int(parts[1]), int(parts[3])
            if (first > 12) != (second > 12):
                return first > 12
    return None


class TimeReader:
    """Its methods return UTC, and raise ValueError for what is no time."""

    def __init__(self, zone: tzinfo, day_first: bool | None, date_format: str | None) -> None:
        self.day_first = day_first
        self._zone = zone
        self._format = date_format

    def date(self, text: str) -> datetime:
        """A spelled date. A bare number is none."""
        if self._format:
            try:
                return to_utc(datetime.strptime(text, self._format), self._zone)
            except (ValueError, re.error):
                if not _is_iso(text):  # which other columns, and a spreadsheet's cells, may be
                    raise ValueError(text) from None
        if _is_iso(text):
            try:
                return to_utc(datetime.fromisoformat(text), self._zone)
            except ValueError:
                pass
        return to_utc(self._spelled(text), self._zone)

    def all_iso(self, texts: list[str]) -> list[datetime] | None:
        """The common kind of column at once, or None if it is not that."""
        if self._format or not texts or not _is_iso(texts[0]):
            return None
        try:
            moments = list(map(datetime.fromisoformat, texts))
            return [m if m.tzinfo is UTC else to_utc(m, self._zone) for m in moments]
        except ValueError:
            return None

    def timestamp(self, text: str) -> datetime:
        """Also the forms that are a time only because their column is known to hold times."""
        if self._format or _is_iso(text):
            return self.date(text)
        if _NUMBER.fullmatch(text):
            return to_utc(from_number(text), self._zone)
        if text[:8].isdigit():
            return to_utc(datetime.fromisoformat(text), self._zone)
        return self.date(text)

    def _spelled(self, text: str) -> datetime:
        parts = _match(text)
        if not parts:
            raise ValueError(text)
        first, separator, second, third, hour, minute, seconds, fraction, half = parts.groups()[:9]
        year, month, day = self._order(first, second, third, separator)
        hours = int(hour or 0)
        if half:
            if hours > 12:
                raise ValueError(text)
            hours = hours % 12 + 12 * (half.lower() == "p")
        micros = int((fraction or "").ljust(6, "0")[:6])
        zone = _offset(*parts.groups()[9:])
        if hours == 24 and not (int(minute or 0) or int(seconds or 0) or micros) and year < 9999:
            return datetime(year, month, day, tzinfo=zone) + timedelta(days=1)
        return datetime(year, month, day, hours, int(minute or 0), int(seconds or 0), micros, zone)

    def _order(self, first: str, second: str, third: str, separator: str) -> tuple[int, int, int]:
        if first.isalpha():
            return _year(third), _month(first), int(second)
        if len(first) == 4:
            return int(first), _month(second), int(third)
        day_first = self.day_first
        # No country writes the month first with dots.
        if (
            second.isalpha()
            or int(first) == int(second)
            or (day_first is None and "." in separator)
        ):
            day_first = True
        if day_first is None:
            if int(first) <= 12 and int(second) <= 12:
                _year(third)
                raise AmbiguousDate
            day_first = int(first) > 12
        day, month = (first, second) if day_first else (second, first)
        return _year(third), _month(month), int(day)


def _is_iso(text: str) -> bool:
    return text[4:5] == "-" == text[7:8]


def _match(text: str) -> re.Match[str] | None:
    # Splitting also evens out the no-break spaces that spreadsheets put before AM and PM.
    return _SPELLING.fullmatch(" ".join(text.split())) if len(text) < 80 else None


def _month(text: str) -> int:
    return _MONTHS.get(text.lower()) or int(text)


def _year(text: str) -> int:
    if len(text) == 2:
        return int(text) + (2000 if int(text) < 69 else 1900)  # the POSIX rule
    if len(text) != 4:
        raise ValueError(text)
    return int(text)


def _offset(name: str | None, sign: str | None, hours: str, minutes: str | None) -> tzinfo | None:
    if not sign:
        return timezone(timedelta(hours=_ZONE_HOURS[name.lower()])) if name else None
    offset = timedelta(hours=int(hours), minutes=int(minutes or 0))
    return timezone(-offset if sign == "-" else offset)


def from_number(text: str) -> datetime:
    """The number of digits tells the unit, as the ranges in real use do not overlap."""
    digits = len(re.split("[.,]", text)[0])
    number = float(text.replace(",", "."))
    if digits == 5 and 20_000 < number < 80_000:
        return _EXCEL_EPOCH + timedelta(seconds=round(number * 86_400))
    if digits == 8:
        return datetime.strptime(text, "%Y%m%d")
    if digits in (12, 14) and text.startswith(("19", "20")):
        return datetime.strptime(text.ljust(14, "0"), "%Y%m%d%H%M%S")
    for length, per_second in ((10, 1), (13, 10**3), (16, 10**6), (19, 10**9)):
        if digits in (length - 1, length):
            return datetime.fromtimestamp(number / per_second, UTC)
    raise ValueError(text)
