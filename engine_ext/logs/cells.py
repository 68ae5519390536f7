"""Gives each column of a table one type: boolean, number, time or text."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import Any

from engine_ext.core.errors import InvalidInput
from engine_ext.logs.numbers import decimal_marks, read_numbers
from engine_ext.logs.options import LogOptions
from engine_ext.logs.tables import Table
from engine_ext.logs.times import AmbiguousDate, TimeReader, shows_day_first

# Among numbers, booleans or times these mean "no value". Among text they are text.
_MISSING = frozenset(
    {"", "-", "na", "n/a", "<na>", "nan", "nat", "null", "none", "inf", "-inf", "infinity"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
    | {"?", "#nv", "#wert!", "#n/b", "#waarde!"}
)
_NO_DATE = frozenset({"00.00.0000", "0000-00-00", "0000-00-00 00:00:00"})  # of SAP and MySQL
_BOOLEANS = dict.fromkeys(("true", "wahr", "waar"), True)
_BOOLEANS |= dict.fromkeys(("false", "falsch", "onwaar"), False)
_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id)$|[a-z]I[dD]$")
_DATE_NAME = re.compile(r"date|deadline|timestamp|[_ ]at$|^(?:case:)?due$", re.IGNORECASE)


class CellReader:
    """What one column leaves open, the order of day and month or the decimal mark, others tell."""

    def __init__(self, table: Table, options: LogOptions) -> None:
        self._table = table
        self._times = TimeReader(options.zone(), options.day_first, options.date_format)
        self._counts_time = False
        self._decimal = options.decimal

    def timestamps(self, name: str, cells: Sequence[str]) -> list[datetime | None]:
        distinct = _present(cells)
        self._counts_time |= bool(distinct and decimal_marks(distinct[:1]))
        return list(map(self._read_times(name, cells, distinct, self._times.timestamp).get, cells))

    def values(self, name: str) -> list[Any]:
        """None stands for an empty cell."""
        cells = self._table.columns[name]
        distinct = _present(cells)
        typed: dict[str, Any] | None = None
        if distinct and not _ID_NAME.search(name):
            typed = (
                _booleans(distinct)
                or self._counted_dates(name, distinct)
                or self._numbers(name, distinct)
                or self._dates(name, distinct)
            )
        return list(map(typed.get, cells)) if typed else [cell or None for cell in cells]

    def _counted_dates(self, name: str, distinct: list[str]) -> dict[str, datetime] | None:
        """In a file whose timestamps are numbers, so are those of a column named for a date."""
        if not (self._counts_time and _DATE_NAME.search(name)):
            return None
        try:
            return {text: self._times.timestamp(text) for text in distinct}
        except ValueError:
            return None

    def _numbers(self, name: str, distinct: list[str]) -> dict[str, Any] | None:
        marks = decimal_marks(distinct)
        if not marks:
            return None
        doubtful = next((text for text in distinct if "," in text or "." in text), None)
        if len(marks) > 1 and doubtful:
            marks = self._settle_decimal(doubtful)
            if not marks:
                raise InvalidInput(
                    f"{self._place(name, self._table.columns[name], doubtful)} has a mark that "
                    "may set off decimals or thousands. Give the decimal mark with --decimal."
                )
        return dict(zip(distinct, read_numbers(distinct, marks[0]), strict=True))

    def _settle_decimal(self, doubtful: str) -> str:
        if doubtful in self._table.true_numbers:
            return "."
        if self._decimal:
            return self._decimal
        if self._shown_decimal:
            # Between commas, "1,2" may as well be a list, so it cannot make 1.234 a thousand.
            is_weak = self._shown_decimal == self._table.separator and "." in doubtful
            return "" if is_weak else self._shown_decimal
        # Where the decimal mark is a comma, spreadsheets separate cells with semicolons.
        return "." if "," not in doubtful and self._table.separator != ";" else ""

    @cached_property
    def _shown_decimal(self) -> str:
        """The mark of the columns that can be read only one way, if they agree."""
        shown = set()
        for distinct in map(_present, self._table.columns.values()):
            marks = decimal_marks(distinct)
            if len(marks) == 1 and any(marks in text for text in distinct):
                shown.add(marks)
        return shown.pop() if len(shown) == 1 else ""

    def _dates(self, name: str, distinct: list[str]) -> dict[str, datetime] | None:
        try:
            self._times.date(distinct[0])  # spares a column of text the search below
        except AmbiguousDate:
            pass
        except ValueError:
            return None
        try:
            return self._read_times(name, self._table.columns[name], distinct, self._times.date)
        except _UnreadableDate:
            return None

    def _read_times(
        self, name: str, cells: Sequence[str], distinct: list[str], read: Callable[[str], datetime]
    ) -> dict[str, datetime]:
        times = self._times
        if plain := times.all_iso(distinct):
            return dict(zip(distinct, plain, strict=True))
        if times.day_first is None:
            times.day_first = shows_day_first(text for text in distinct if text[4:5] != "-")
        moments = {}
        for text in distinct:
            try:
                moments[text] = read(text)
            except AmbiguousDate:
                others = chain.from_iterable(map(set, self._table.columns.values()))
                times.day_first = shows_day_first(sorted(t for t in others if len(t) > 7))
                if times.day_first is None:
                    raise InvalidInput(
                        f"{self._place(name, cells, text)} is ambiguous, and no date in the file "
                        "shows whether the day or the month comes first. "
                        "Choose --day-first or --month-first."
                    ) from None
                return self._read_times(name, cells, distinct, read)
            except ValueError:
                clashes = {times.day_first, shows_day_first([text])} == {True, False}
                hint = f" with the {'day' if times.day_first else 'month'} first" if clashes else ""
                raise _UnreadableDate(
                    f"{self._place(name, cells, text)} is not a date that can be read{hint}. "
                    "Correct it, give its form with --date-format, or name another column."
                ) from None
        return moments

    def _place(self, name: str, cells: Sequence[str], text: str) -> str:
        return f"{self._table.place(cells.index(text))}, column {name!r}: {text[:80]!r}"


class _UnreadableDate(InvalidInput):
    """In a column that need not hold dates, it means text."""


def is_missing(text: str) -> bool:
    return text in _NO_DATE if len(text) > 8 else text.lower() in _MISSING


def _present(cells: Iterable[str]) -> list[str]:
    """The distinct cells that hold a value, in the order of the file."""
    return [text for text in dict.fromkeys(cells) if not is_missing(text)]


def _booleans(distinct: list[str]) -> dict[str, bool] | None:
    if all(text.lower() in _BOOLEANS for text in distinct):
        return {text: _BOOLEANS[text.lower()] for text in distinct}
    return None
