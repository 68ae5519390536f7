"""Keeps the `waits` table, by which tasks, timers and messages find cases, true to the state."""

from typing import TYPE_CHECKING

from msgspec.structs import astuple

from engine_ext.core.clock import to_micros
from engine_ext.core.model import Wait
from engine_ext.runtime.records import WAIT_COLUMNS, WaitRow, task_id

if TYPE_CHECKING:
    from engine_ext.runtime.step import Step

# Per case. A loop that multiplies its tokens would bury every other incident under its own.
MAX_INCIDENTS = 20

_INSERT = f"INSERT INTO waits (case_id, {WAIT_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_DELETE = "DELETE FROM waits WHERE case_id = ? AND token = ?"
# The source of the incident that a wait of this kind may have.
_INCIDENT_SOURCES = {"incident": "element", "service": "service", "timer": "timer"}


def store_waits(step: "Step", waits: list[Wait]) -> None:
    """Writes only what differs, so a task keeps its assignee and a service its lease."""
    case, incidents, before = step.row, step.runtime.incidents, step.stored_waits
    after, opened = {}, []
    for wait in waits:
        stored = before.get(wait.token)
        if stored is None or not _same(wait, stored):
            stored = _to_row(wait, stored, to_micros(step.now))
            opened.append(stored)
        elif wait.element != stored.element:
            _rename(step, stored, wait.element)
        after[wait.token] = stored
    closed = [row for token, row in before.items() if after.get(token) is not row]
    step.runtime.db.execute_many(_DELETE, [(case.id, row.token) for row in closed])
    step.runtime.db.execute_many(_INSERT, [(case.id, *astuple(row)) for row in opened])
    step.stored_waits = after

    for row in closed:
        if source := _INCIDENT_SOURCES.get(row.kind):
            incidents.resolve(source, task_id(case.id, row.token), step.by)
    failed = [wait for wait in waits if wait.kind == "incident"]
    for wait in failed[:MAX_INCIDENTS]:
        incidents.open(
            "element",
            task_id(case.id, wait.token),
            wait.subject or "",
            process=case.process,
            case_id=case.id,
            element=wait.element,
        )


def _same(wait: Wait, row: WaitRow) -> bool:
    if wait.kind != row.kind:
        return False
    if wait.kind == "timer":
        return to_micros(wait.due) == row.due
    return wait.kind == "incident" or wait.subject == row.subject


def _rename(step: "Step", row: WaitRow, element: str) -> None:
    """After a migration it is the same work, with the same lease, failures and incident."""
    db, case_id = step.runtime.db, step.row.id
    row.element = element
    db.execute(
        "UPDATE waits SET element = ? WHERE case_id = ? AND token = ?",
        (element, case_id, row.token),
    )
    db.execute(
        """UPDATE incidents SET element = ?
           WHERE case_id = ? AND subject = ? AND resolved_at IS NULL""",
        (element, case_id, task_id(case_id, row.token)),
    )


def _to_row(wait: Wait, earlier: WaitRow | None, now: int) -> WaitRow:
    due = now if wait.kind == "service" else to_micros(wait.due)
    subject = None if wait.kind in ("incident", "timer") else wait.subject
    if earlier and earlier.kind == wait.kind:  # the case has migrated, or the timer repeats
        assignee, opened_at = earlier.assignee, earlier.opened_at
    else:
        assignee, opened_at = wait.assignee, now
    return WaitRow(wait.token, wait.kind, wait.element, subject, due, assignee, opened_at)
