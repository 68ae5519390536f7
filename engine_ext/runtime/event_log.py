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
              at, started_at, data, enabled_at"""
_INSERT = f"INSERT INTO events ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_INSERT_IMPORTED = f"""INSERT INTO events ({_COLUMNS}, import_id)
                       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
_SELECT = f"SELECT id, {_COLUMNS} FROM events"
# For a query on `events`: leaves out those of an import that is still being written.
PUBLISHED = "(import_id IS NULL OR import_id NOT IN (SELECT import_id FROM event_drafts))"
UNREADABLE = "unreadable data"  # the one variable of an event whose stored data is damaged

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
        event.started and to_micros(event.started),
        values.dumps(event.data) if event.data else None,
        event.enabled and to_micros(event.enabled),
    )


def from_row(position: int, row: Sequence[Any]) -> Event:
    case, process, version, kind, activity, element, branch, by, at, started, data, enabled = row
    return Event(
        str(case),
        activity,
        from_micros(at),
        kind,
        by,
        None if started is None else from_micros(started),
        read_data(data) if data else {},
        element,
        branch,
        version,
        process,
        position,
        None if enabled is None else from_micros(enabled),
    )


def read_data(text: str) -> dict[str, Any]:
    """One damaged event must stop no export and no follower."""
    try:
        data = values.loads(text)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        return {UNREADABLE: text}
    return data if type(data) is dict else {UNREADABLE: text}


@dataclass
class EventLog:
    _db: Database

    def append(self, rows: Sequence[EventRow]) -> None:
        self._db.execute_many(_INSERT, rows)

    def append_imported(self, rows: Sequence[EventRow]) -> None:
        """Each row ends with the id of its import."""
        self._db.execute_many(_INSERT_IMPORTED, rows)

    def begin_draft(self, import_id: int) -> int:
        """Hides the import's events until `end_draft`. Returns the position that they follow."""
        after = self.last_position()
        self._db.insert("event_drafts", {"import_id": import_id, "after_event": after})
        return after

    def end_draft(self, import_id: int) -> None:
        self._db.execute("DELETE FROM event_drafts WHERE import_id = ?", (import_id,))

    def last_position(self) -> int:
        return int(self._db.value("SELECT MAX(id) FROM events") or 0)

    def last_position_of(self, case_id: int) -> int:
        return int(self._db.value("SELECT MAX(id) FROM events WHERE case_id = ?", (case_id,)) or 0)

    def end(self) -> int:
        """A position up to which the log is complete."""
        settled = self._db.settled_id("events")
        return min([settled, *self._db.column("SELECT after_event FROM event_drafts")])

    def events_of(self, case_id: int) -> list[Event]:
        return self.read("case_id = ? ORDER BY id", (case_id,))

    def read(self, condition: str, params: Sequence[Any]) -> list[Event]:
        rows = self._db.rows(f"{_SELECT} WHERE {PUBLISHED} AND {condition}", params)
        return [from_row(row[0], row[1:]) for row in rows]


def split_history(history: list[Event], origin: Origin) -> tuple[dict[str, Any], list[Event]]:
    """A case's first variables, and its events but the start and the end."""
    attributes = next((event.data for event in history if event.kind == "start"), {})
    between = [e for e in history if e.kind != "start" and e.kind not in CLOSING_KINDS]
    if origin != "engine":  # other systems' events can arrive late
        between.sort(key=attrgetter("time"))
    return attributes, between
