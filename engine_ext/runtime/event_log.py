"""The event log: the history of every case, and the only input to learning."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

from engine_ext.core import values
from engine_ext.core.clock import from_micros, to_micros
from engine_ext.core.events import CLOSING_KINDS, Event, Status, Trace
from engine_ext.db import Database, placeholders
from engine_ext.runtime.queries import where
from engine_ext.runtime.records import Origin, check_case_id, no_such_case

_COLUMNS = """case_id, process, version, kind, activity, element, branch, participant,
              at, started_at, data"""
_INSERT = f"INSERT INTO events ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_SELECT = f"SELECT id, {_COLUMNS} FROM events"
_CASES = "SELECT id, key, version, status, started_at, ended_at, origin FROM cases"
_CASES_PER_READ = 500

EventRow = tuple[Any, ...]


def to_row(event: Event) -> EventRow:
    """Raises InvalidInput for data that cannot be stored. `event.case` is the case's id."""
    return (
        int(event.case),
        event.process,
        event.version,
        event.kind,
        event.activity,
        event.element,
        event.branch,
        event.participant,
        to_micros(event.time),
        to_micros(event.started),
        values.dumps(event.data) if event.data else None,
    )


def from_row(position: int, row: Sequence[Any]) -> Event:
    case, process, version, kind, activity, element, branch, participant, at, started, data = row
    return Event(
        str(case),
        activity,
        from_micros(at),
        kind,
        participant,
        from_micros(started),
        values.loads(data) if data else {},
        element,
        branch,
        version,
        process,
        position,
    )


class EventLog:
    def __init__(self, db: Database) -> None:
        self._db = db

    def append(self, rows: Sequence[EventRow]) -> None:
        self._db.execute_many(_INSERT, rows)

    def history(self, case_id: int) -> list[Event]:
        """Everything that happened to a case, in order."""
        check_case_id(case_id)
        if events := self.events_of(case_id):
            return events
        raise no_such_case(case_id)

    def events_of(self, case_id: int) -> list[Event]:
        return self._read("case_id = ? ORDER BY id", (case_id,))

    def between(self, after: int, up_to: int, limit: int) -> list[Event]:
        return self._read("id > ? AND id <= ? ORDER BY id LIMIT ?", (after, up_to, limit))

    def traces(
        self,
        process: str,
        *,
        version: str | None = None,
        status: Status | None = None,
        since: datetime | None = None,
        after: int = 0,
    ) -> Iterator[Trace]:
        """A process's cases by rising id, read in pages. `since` limits when they started."""
        conditions, params = where(
            {
                "process = ?": process,
                "version = ?": version,
                "status = ?": status,
                "started_at >= ?": to_micros(since),
            }
        )
        page = f"{_CASES} WHERE {conditions} AND id > ? ORDER BY id LIMIT {_CASES_PER_READ}"
        while cases := self._db.rows(page, [*params, after]):
            yield from self._traces(cases)
            after = cases[-1][0]

    def traces_of(self, case_ids: Sequence[int]) -> Iterator[Trace]:
        """Those of the cases that exist."""
        for first in range(0, len(case_ids), _CASES_PER_READ):
            ids = case_ids[first : first + _CASES_PER_READ]
            sql = f"{_CASES} WHERE id IN ({placeholders(ids)}) ORDER BY id"
            if cases := self._db.rows(sql, ids):
                yield from self._traces(cases)

    def _traces(self, cases: list[tuple[Any, ...]]) -> Iterator[Trace]:
        ids = [case[0] for case in cases]
        events = defaultdict(list)
        for event in self._read(f"case_id IN ({placeholders(ids)}) ORDER BY case_id, id", ids):
            events[event.case].append(event)
        for number, key, version, status, started_at, ended_at, origin in cases:
            attributes, between = split_history(events[str(number)], origin)
            started, ended = from_micros(started_at), from_micros(ended_at)
            yield Trace(str(number), between, attributes, started, ended, status, version, key)

    def _read(self, condition: str, params: Sequence[Any]) -> list[Event]:
        rows = self._db.rows(f"{_SELECT} WHERE {condition}", params)
        return [from_row(row[0], row[1:]) for row in rows]


def split_history(history: list[Event], origin: Origin) -> tuple[dict[str, Any], list[Event]]:
    """A case's first variables, and its events but the start and the end."""
    attributes = next((event.data for event in history if event.kind == "start"), {})
    between = [e for e in history if e.kind != "start" and e.kind not in CLOSING_KINDS]
    if origin != "engine":  # other systems' events can arrive late
        between.sort(key=attrgetter("time"))
    return attributes, between
