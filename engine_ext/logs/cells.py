"""Gives each column of a table one type: boolean, number, time or text."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

from engine_ext.core.errors import InvalidInput
from engine_ext.logs.options import LogOptions
from engine_ext.logs.tables import Table
from engine_ext.logs.times import AmbiguousDate, TimeReader, shows_day_first

# Among numbers, booleans or times these mean "no value". Among text they are text.
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-"})
_BOOLEANS = {"true": True, "false": False}
_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id)$|[a-z]I[dD]$")
_GROUPING = " '\u2019\xa0\u202f"
# A leading zero or more digits than a float holds make a code, not a number.
_NUMBERS = {
    decimal: re.compile(
        rf"[-+\u2212]?(?:(?:0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}}){{1,4}})"
        rf"(?:[{decimal}]\d+)?|[{decimal}]\d+)(?:[eE][-+]\d{{1,3}})?",
        re.ASCII,
    )
    for decimal, other in (".,", ",.")
}
_TO_PYTHON = {
    decimal: str.maketrans({decimal: ".", "\u2212": "-"} | dict.fromkeys(other + _GROUPING, ""))
    for decimal, other in (".,", ",.")
}


class CellReader:
    """What one column leaves open, the order of day and month or the decimal mark, others tell."""

    def __init__(self, table: Table, options: LogOptions) -> None:
        self._table = table
        self._times = TimeReader(options.zone(), options.day_first, options.date_format)
        self._options = options
        self._decimal: str | None = options.decimal

    def timestamps(self, name: str, cells: Sequence[str]) -> list[datetime | None]:
        distinct = _present(cells)
        try:
            moments = self._read_times(distinct, self._times.timestamp)
        except _Unreadable as error:
            raise InvalidInput(
                f"{self._place(name, cells, error.text)} is not a date that can be read"
                f"{error.hint}. Correct it, or give its form with --date-format."
            ) from None
        except _Ambiguous as error:
            raise self._ambiguous_date(name, cells, error.text) from None
        return list(map(moments.get, cells))

    def values(self, name: str) -> list[Any]:
        """None stands for an empty cell."""
        cells = self._table.columns[name]
        distinct = _present(cells)
        typed = None
        if distinct and not _ID_NAME.search(name):
            typed = (
                _booleans(distinct) or self._numbers(name, distinct) or self._dates(name, distinct)
            )
        return list(map(typed.get, cells)) if typed else [cell or None for cell in cells]

    def _numbers(self, name: str, distinct: Collection[str]) -> dict[str, Any] | None:
        marks = _decimal_marks(distinct)
        if not marks:
            return None
        mark = marks[0]
        doubtful = next((text for text in distinct if "," in text or "." in text), None)
        if len(marks) > 1 and doubtful:
            mark = self._file_decimal() or ("" if "," in doubtful else ".")
            if not mark:
                raise InvalidInput(
                    f"{self._place(name, self._table.columns[name], doubtful)} has a comma that "
                    "may mark decimals or thousands. Give the decimal mark with --decimal."
                )
        texts = [text.translate(_TO_PYTHON[mark]) for text in distinct]
        kind = int if all(text.lstrip("-+").isdigit() for text in texts) else float
        return dict(zip(distinct, map(kind, texts), strict=True))

    def _file_decimal(self) -> str:
        if self._decimal is None:
            columns = (_decimal_marks(_present(cells)) for cells in self._table.columns.values())
            shown = {marks for marks in columns if len(marks) == 1}
            self._decimal = shown.pop() if len(shown) == 1 else ""
        return self._decimal

    def _dates(self, name: str, distinct: Collection[str]) -> dict[str, datetime] | None:
        try:
            self._times.date(next(iter(distinct)))  # spares a column of text the search below
        except AmbiguousDate:
            pass
        except ValueError:
            return None
        try:
            return self._read_times(distinct, self._times.date)
        except _Unreadable:
            return None
        except _Ambiguous as error:
            raise self._ambiguous_date(name, self._table.columns[name], error.text) from None

    def _read_times(
        self, distinct: Collection[str], read: Callable[[str], datetime]
    ) -> dict[str, datetime]:
        times = self._times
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
                    raise _Ambiguous(text) from None
                return self._read_times(distinct, read)
            except ValueError:
                raise _Unreadable(text, times.day_first) from None
        return moments

    def _ambiguous_date(self, name: str, cells: Sequence[str], text: str) -> InvalidInput:
        return InvalidInput(
            f"{self._place(name, cells, text)} is ambiguous, and no date in the file shows "
            "whether the day or the month comes first. Pass --day-first or --month-first."
        )

    def _place(self, name: str, cells: Sequence[str], text: str) -> str:
        return f"{self._table.place(cells.index(text))}, column {name!r}: {text[:80]!r}"


class _Ambiguous(Exception):
    def __init__(self, text: str) -> None:
        self.text = text


class _Unreadable(Exception):
    def __init__(self, text: str, day_first: bool | None) -> None:
        self.text = text
        clashes = day_first is not None and shows_day_first([text]) is (not day_first)
        self.hint = f" with the {'day' if day_first else 'month'} first" if clashes else ""


def _present(cells: Iterable[str]) -> list[str]:
    """The distinct cells that hold a value, in the order of the file."""
    return [text for text in dict.fromkeys(cells) if len(text) > 4 or text.lower() not in _MISSING]


def _booleans(distinct: Collection[str]) -> dict[str, bool] | None:
    if all(text.lower() in _BOOLEANS for text in distinct):
        return {text: _BOOLEANS[text.lower()] for text in distinct}
    return None


def _decimal_marks(distinct: Collection[str]) -> str:
    """The marks with which every cell is a number."""
    return "".join(mark for mark, form in _NUMBERS.items() if all(map(form.fullmatch, distinct)))
