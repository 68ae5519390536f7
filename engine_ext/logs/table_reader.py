"""The traces in a table with one row for each event."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.logs import keys
from engine_ext.logs.cases import COMPLETE, START, TRANSITIONS, CaseBuilder, transition_to
from engine_ext.logs.cells import CellReader, is_missing
from engine_ext.logs.columns import case_attribute, check_roles, find_roles, plain
from engine_ext.logs.names import ActivityNames
from engine_ext.logs.options import LogOptions
from engine_ext.logs.spelling import read_cell, unguard
from engine_ext.logs.split_times import find_halves, join_halves
from engine_ext.logs.tables import Table
from engine_ext.logs.times import shows_date

_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")
_TELLING_CASES, _TELLING_ROWS = 5, 3
_OUR_TEXT = (keys.VERSION, keys.KEY, keys.ELEMENT)
_Columns = list[tuple[str, list[Any]]]  # names and values


def table_roles(table: Table, options: LogOptions) -> dict[str, str]:
    roles = find_roles(list(table.columns), options)
    if options.lifecycle is None and "lifecycle" not in roles and {"case", "activity"} <= {*roles}:
        cases, activities = table.columns[roles["case"]], table.columns[roles["activity"]]
        for name, cells in table.columns.items():
            if name not in roles.values() and _holds_lifecycle(cells, cases, activities):
                return roles | {"lifecycle": name}
    return roles


def _holds_lifecycle(cells: Sequence[str], cases: Sequence[str], activities: Sequence[str]) -> bool:
    """A case's status uses the same words, but there an activity that starts never completes."""
    if not cells or cells[0].lower() not in TRANSITIONS:
        return False
    if not {cell.lower() for cell in set(cells)} <= TRANSITIONS:
        return False
    rows = set(zip(map(str.lower, cells), cases, activities, strict=True))
    begun, done = ({row[1:] for row in rows if row[0] in words} for words in (START, COMPLETE))
    return bool(begun) and 2 * len(begun & done) >= len(begun)


class TableReader:
    def __init__(self, table: Table, options: LogOptions, names: ActivityNames) -> None:
        self._table = table
        self._names = names
        self._options = options
        self._roles = table_roles(table, options)
        check_roles(list(table.columns), self._roles, options)
        self._is_ours = keys.CASE + keys.FORMAT in table.columns
        self._cells = CellReader(table, options)
        self._builder = CaseBuilder(options, self._roles, names)
        self._used = set(self._roles.values())

    def traces(self) -> Iterator[Trace]:
        """In the order of each case's first row."""
        cases, activities = self._required("case"), self._required("activity")
        times, starts = self._times()
        participants, branches = self._texts("participant"), self._texts("branch")
        event_columns, case_columns = self._attributes()
        rows_by_case: dict[str, list[int]] = {}
        for row, case in enumerate(cases):
            rows_by_case.setdefault(case, []).append(row)
        if not self._is_ours:
            self._names.prefer_commonest(activities)
            self._check_ids(rows_by_case)
            self._check_times_are_the_events(list(rows_by_case.values()), times, starts)
        for case, rows in rows_by_case.items():
            events = [
                Event(
                    case,
                    activities[row],
                    times[row],
                    participant=participants[row] or None,
                    started=starts[row],
                    data={
                        name: cells[row] for name, cells in event_columns if cells[row] is not None
                    },
                    branch=branches[row] or None,
                )
                for row in rows
                if times[row] or not starts[row]  # else the work has not completed yet
            ]
            if trace := self._builder.build(case, events, _first_values(case_columns, rows)):
                yield trace
        self._builder.check_not_emptied()

    def _texts(self, role: str) -> Sequence[str]:
        if role not in self._roles:
            return [""] * len(self._table.numbers)
        cells = self._table.columns[self._roles[role]]
        if self._is_ours:
            return list(map(unguard, cells))
        # A name pasted from a web page looks like the same name, and is meant as such.
        return [cell.replace("\xa0", " ") for cell in cells]

    def _required(self, role: str) -> Sequence[str]:
        cells = self._texts(role)
        if "" in cells:
            place = self._table.place(cells.index(""))
            raise InvalidInput(
                f"{place} has no {role} in the column {self._roles[role]!r}. "
                "Fill it in, or remove the row if it is no event, such as a total."
            )
        return cells

    def _times(self) -> tuple[list[datetime | None], list[datetime | None]]:
        times, starts = self._moments("timestamp"), self._moments("start")
        if "timestamp" not in self._roles:
            self._check_untimed()
            return times, list(times)
        has_times = any(times)
        if self._is_ours and not has_times:
            return times, starts
        for row, (time, start) in enumerate(zip(times, starts, strict=True)):
            if time is None and not (start and has_times):
                column = self._roles["timestamp"]
                raise InvalidInput(
                    f"{self._table.place(row)} has no time in the column {column!r}."
                )
            if time and start and start > time:
                # When the clocks go back, it may have ended in the hour that is repeated.
                repeated = time.astimezone(self._options.zone()).replace(fold=1).astimezone(UTC)
                if start > repeated:
                    raise InvalidInput(
                        f"{self._table.place(row)}: the activity ends at {time}, "
                        f"before its start at {start}."
                    )
                times[row] = repeated
        return times, starts

    def _moments(self, role: str) -> list[datetime | None]:
        name = self._roles.get(role)
        if name is None:
            return [None] * len(self._table.numbers)
        cells = self._table.columns[name]
        if not self._is_ours and (halves := find_halves(self._table.columns, name)):
            self._used.update(halves)
            join = "{} {}".format if self._options.date_format else join_halves
            days, clocks = (self._table.columns[half] for half in halves)
            cells = [
                cell if is_missing(cell) else join(day, clock).strip()
                for cell, day, clock in zip(cells, days, clocks, strict=True)
            ]
        return self._cells.timestamps(name, cells)

    def _check_ids(self, rows_by_case: dict[str, list[int]]) -> None:
        if rounded := next(filter(_ROUNDED_ID.fullmatch, rows_by_case), None):
            raise InvalidInput(
                f"{self._table.place(rows_by_case[rounded][0])}: a spreadsheet has rounded the "
                f"case id to {rounded}, which merges cases. Export it again, with that column "
                "formatted as text."
            )

    def _check_times_are_the_events(
        self, cases: list[list[int]], times: Sequence[object], starts: Sequence[object]
    ) -> None:
        """`Start Time` and `End Time` may as well be those of the whole case."""

        def varies(cells: Sequence[object]) -> bool:
            return any(cells[row] != cells[rows[0]] for rows in cases for row in rows)

        if self._options.timestamp is None and "timestamp" in self._roles and not varies(times):
            for name, cells in self._table.columns.items():
                if name not in self._used and cells and shows_date(cells[0]) and varies(cells):
                    raise InvalidInput(
                        f"{self._roles['timestamp']!r} is the same throughout each case, while "
                        f"the dates in {name!r} change. Name the events' time with --timestamp."
                    )
        is_telling = sum(len(rows) > _TELLING_ROWS for rows in cases) >= _TELLING_CASES
        is_guessed = self._options.start is None and any(starts)
        if is_telling and is_guessed and not varies(starts) and varies(times):
            raise InvalidInput(
                f"{self._roles['start']!r} is the same throughout each case. Choose --start '' if "
                "it is the case's start, or name it with --start if it is each activity's."
            )

    def _check_untimed(self) -> None:
        """Going by file order is wrong for a log whose times merely have an unusual name."""
        if self._options.timestamp == "":
            return
        for name, cells in self._table.columns.items():
            if not case_attribute(name) and cells and shows_date(cells[0]):
                raise InvalidInput(
                    f"No column has a usual name for the time, but {name!r} holds dates. "
                    "Name the column with --timestamp, or choose --timestamp '' for none."
                )

    def _attributes(self) -> tuple[_Columns, _Columns]:
        """The named columns of values that describe events, and those that describe cases."""
        of_events: _Columns = []
        of_cases: _Columns = []
        for column in self._table.columns:
            if column in self._used or not (self._builder.needs_attributes or keys.OURS in column):
                continue
            if self._is_ours:
                name = unguard(column).removeprefix(keys.CASE)
                cells = self._table.columns[column]
                read = (lambda cell: unguard(cell) or None) if name in _OUR_TEXT else read_cell
                typed = list(map({cell: read(cell) for cell in set(cells)}.get, cells))
                (of_cases if column.startswith(keys.CASE) else of_events).append((name, typed))
            elif marked := case_attribute(column):
                of_cases.append((marked, self._cells.values(column)))
            else:
                of_events.append((column, self._cells.values(column)))
        return of_events + self._lifecycle(), of_cases

    def _lifecycle(self) -> _Columns:
        columns: _Columns = []
        if "lifecycle" in self._roles:
            words = self._texts("lifecycle")
            read = transition_to if plain(self._roles["lifecycle"]).endswith("state") else str
            meant = {word: read(word) for word in set(words) if word}
            kept = {word: each for word, each in meant.items() if each.lower() not in COMPLETE}
            columns.append((keys.LIFECYCLE, list(map(kept.get, words))))
        if "instance" in self._roles:
            columns.append((keys.INSTANCE, [cell or None for cell in self._texts("instance")]))
        return columns


def _first_values(columns: _Columns, rows: list[int]) -> dict[str, Any]:
    values = {}
    for name, cells in columns:
        for row in rows:
            if cells[row] is not None:
                values[name] = cells[row]
                break
    return values
