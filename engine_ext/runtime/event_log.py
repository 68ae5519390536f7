"""The event log: the history of every case, and the only input to learning."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from engine_ext.core import values
from engine_ext.core.clock import from_micros, to_micros
from engine_ext.core.events import CLOSING_KINDS, Event
from engine_ext.db import Database
from engine_ext.runtime.records import Origin

_COLUMNS = """case_id, process, version, kind, activity, element, branch, participant,
              at, started_at, data"""
_INSERT = f"INSERT INTO events ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_SELECT = f"SELECT id, {_COLUMNS} FROM events"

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


@dataclass
class EventLog:
    _db: Database

    def append(self, rows: Sequence[EventRow]) -> None:
        self._db.execute_many(_INSERT, rows)

    def events_of(self, case_id: int) -> list[Event]:
        return self.read("case_id = ? ORDER BY id", (case_id,))

    def read(self, condition: str, params: Sequence[Any]) -> list[Event]:
        rows = self._db.rows(f"{_SELECT} WHERE {condition}", params)
        return [from_row(row[0], row[1:]) for row in rows]


def split_history(history: list[Event], origin: Origin) -> tuple[dict[str, Any], list[Event]]:
    """A case's first variables, and its events but the start and the end."""
    attributes = next((event.data for event in history if event.kind == "start"), {})
    between = [e for e in history if e.kind != "start" and e.kind not in CLOSING_KINDS]
    if origin != "engine":  # other systems' events can arrive late
        between.sort(key=attrgetter("time"))
    return attributes, between
