"""Timestamps that a table keeps in two columns, the day and the time of day."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from engine_ext.logs.columns import plain
from engine_ext.logs.times import from_number

_DAY_WORD = re.compile("datum|date|day|dat$")
_TIME_WORD = re.compile("uhrzeit|zeit|tijdstip|tijd|time|zet$")
_GENERAL = ("", "event")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d[\d:.,]*\s*(?:[ap]m)?|\d{6}", re.IGNORECASE)
_DAY = re.compile(r"(\d{8}|\d{5}|\w+[-/. ]+\w+[-/., ]+\d+)(?:[ T]0?0:00[0:.]*)?")


def find_halves(columns: Mapping[str, Sequence[str]], name: str) -> tuple[str, str] | None:
    """The columns of the day and of the time of day, if `name` is one of such a pair.

    Their names agree, as `Start Date` and `Start Time` do, or one is simply `Date` or `Time`.
    """
    days, times = _stems(columns, _DAY_WORD), _stems(columns, _TIME_WORD)
    if _holds(columns[name], _TIME_OF_DAY):
        day = _partner(times.get(name), {d: stem for d, stem in days.items() if d != name})
        return (day, name) if day else None
    if _holds(columns[name], _DAY):
        clocks = {t: stem for t, stem in times.items() if _holds(columns[t], _TIME_OF_DAY)}
        time = _partner(days.get(name), clocks)
        return (name, time) if time else None
    return None


def join_halves(day: str, time: str) -> str:
    if parts := _DAY.fullmatch(day):
        day = parts[1]
    if day.isdigit():
        with suppress(ValueError):  # the caller reports it, with its place
            day = from_number(day).date().isoformat()
    if len(time) == 6 and time.isdigit():
        time = f"{time[:2]}:{time[2:4]}:{time[4:]}"
    return f"{day} {time}"


def _stems(names: Iterable[str], word: re.Pattern[str]) -> dict[str, str]:
    """For each name that holds the word, the rest of it."""
    return {name: word.sub("", plain(name)) for name in names if word.search(plain(name))}


def _holds(cells: Sequence[str], form: re.Pattern[str]) -> bool:
    return bool(form.fullmatch(next(filter(None, cells), "")))


def _partner(stem: str | None, stems: Mapping[str, str]) -> str | None:
    wanted = (stem, *_GENERAL)
    return next((name for each in wanted for name in stems if stems[name] == each), None)
