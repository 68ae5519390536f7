"""What is stored about the other systems' cases whose workflows are attached."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from engine_ext.core import values
from engine_ext.core.events import Event, Status
from engine_ext.db import Database
from engine_ext.runtime.event_log import EventLog
from engine_ext.runtime.records import Origin

# What `Step` calls the variables that a hook, an adaptation or an operator sets.
STEERING = "Variables set"


class AttachedRow(Struct, gc=False):
    case_id: int
    workflow: str  # the id of its root task
    source: str  # tells this case from another database's, to which the workflow is attached too
    diagram: str | None  # an outline's digest; None where the case's version has the diagram
    after_event: int  # the events up to this position were there before it was attached
    steps: str = ""  # the tokens of the workflow's steps that are recorded
    event_counts: str = ""  # how many events with an element each step has left; see `count_of`
    places: str = ""  # the elements at which it waits, with spaces between
    has_manual_steps: int = 0
    is_steered: bool = False  # no column: whether any variables were set for it here


def count_of(events: int) -> str:
    """One character: a digit, or for ten and more, those that follow the digits."""
    return chr(ord("0") + events)


class KnownCase(Struct, gc=False):
    id: int
    origin: Origin
    status: Status
    ended_at: int | None
    version: str | None
    key_use: int
    attached: AttachedRow | None = None


_STORED = AttachedRow.__struct_fields__[:-1]
_STEERS = f"kind = 'edit' AND activity = '{STEERING}'"
_COLUMNS = f"""{", ".join(_STORED)}, EXISTS (
    SELECT 1 FROM events WHERE events.case_id = attached_cases.case_id AND {_STEERS})"""
_BY_KEY = f"""SELECT id, origin, status, ended_at, version, key_use, {_COLUMNS}
              FROM cases LEFT JOIN attached_cases ON case_id = id WHERE key = ? AND process = ?"""
_BY_ID = f"SELECT {_COLUMNS} FROM attached_cases WHERE case_id = ?"
_STEERING = f"""SELECT id, data FROM events WHERE case_id = ? AND id > ? AND {_STEERS}
                AND import_id IS NULL ORDER BY id"""


@dataclass
class AttachedCases:
    _db: Database
    _log: EventLog

    def with_key(self, process: str, key: str) -> list[KnownCase]:
        """The cases of any origin that have it."""
        cases = []
        for row in self._db.recent_rows(_BY_KEY, (key, process)):
            cases.append(case := KnownCase(*row[:6]))
            case.attached = None if row[6] is None else AttachedRow(*row[6:])
        return cases

    def find(self, case_id: int) -> AttachedRow | None:
        row = self._db.row(_BY_ID, (case_id,))
        return AttachedRow(*row) if row else None

    def is_in_use(self, process: str) -> bool:
        """Whether the process's latest case is attached, or any open one."""
        return bool(
            self._db.row(
                """SELECT 1 FROM attached_cases
                   WHERE case_id = (SELECT MAX(id) FROM cases WHERE process = ?)
                   UNION ALL
                   SELECT 1 FROM cases JOIN attached_cases ON case_id = id
                   WHERE process = ? AND status = 'running' LIMIT 1""",
                (process, process),
            )
        )

    def add(self, row: AttachedRow) -> None:
        self._db.insert("attached_cases", {name: getattr(row, name) for name in _STORED})

    def hand_over(self, case_id: int, workflow: str, diagram: str | None) -> None:
        sql = "UPDATE attached_cases SET workflow = ?, diagram = ? WHERE case_id = ?"
        self._db.execute(sql, (workflow, diagram, case_id))

    def save_steps(self, row: AttachedRow) -> None:
        self._db.execute(
            """UPDATE attached_cases SET steps = ?, event_counts = ?, places = ?,
                                         has_manual_steps = ? WHERE case_id = ?""",
            (row.steps, row.event_counts, row.places, row.has_manual_steps, row.case_id),
        )

    def save_places(self, case_id: int, steps: str, places: str) -> None:
        """Unless the case is no longer at these steps."""
        sql = "UPDATE attached_cases SET places = ? WHERE case_id = ? AND steps = ?"
        self._db.execute(sql, (places, case_id, steps))

    def events_from(self, row: AttachedRow, step: int) -> list[Event]:
        """Those that this step and the later ones have left."""
        count = sum(ord(each) - ord("0") for each in row.event_counts[step:])
        own = "case_id = ? AND id > ? AND element IS NOT NULL AND import_id IS NULL"
        newest = self._log.read(
            f"{own} ORDER BY id DESC LIMIT ?", (row.case_id, row.after_event, count)
        )
        return newest[::-1]

    def steering(
        self, row: AttachedRow, heard: Mapping[str, int]
    ) -> list[tuple[int, dict[str, Any]]]:
        """The variables that were set here and are news to the workflow, by their position."""
        after = max(heard.get(row.source, 0), row.after_event)
        rows = self._db.rows(_STEERING, (row.case_id, after))
        return [(position, values.loads(data or "{}")) for position, data in rows]

    def add_outline(self, process: str, digest: str, outline: str) -> None:
        row = {"process": process, "digest": digest, "outline": outline}
        self._db.insert("attached_diagrams", row)

    def outline(self, process: str, digest: str) -> str | None:
        sql = "SELECT outline FROM attached_diagrams WHERE process = ? AND digest = ?"
        outline: str | None = self._db.value(sql, (process, digest))
        return outline
