"""Keeps the `waits` table, by which tasks, timers and messages find cases, true to the state."""

from dataclasses import dataclass

from msgspec.structs import astuple

from engine_ext.core.clock import to_micros
from engine_ext.core.model import Wait
from engine_ext.core.users import fold
from engine_ext.db import Database, placeholders
from engine_ext.runtime import candidates
from engine_ext.runtime.records import PEOPLES_KINDS, WAIT_COLUMNS, CaseRow, WaitRow, task_id
from engine_ext.work.incidents import Incidents
from engine_ext.work.leases import new_nonce

# Per case. A loop that multiplies its tokens would bury every other incident under its own.
MAX_INCIDENTS = 20

_VALUES = placeholders(WaitRow.__struct_fields__)
_INSERT = f"INSERT INTO waits (case_id, {WAIT_COLUMNS}) VALUES (?, {_VALUES})"
_DELETE = "DELETE FROM waits WHERE case_id = ? AND token = ?"
_REPLACE = f"""UPDATE waits SET ({WAIT_COLUMNS}, failures) = ({_VALUES}, 0)
               WHERE case_id = ? AND token = ?"""
_OFFER = "INSERT INTO task_parties (case_id, token, party) VALUES (?, ?, ?)"
_WITHDRAW = "DELETE FROM task_parties WHERE case_id = ? AND token = ?"
# The source of the incident that a wait of this kind may have.
_INCIDENT_SOURCES = {"incident": "element", "service": "service", "timer": "timer"}


@dataclass
class WaitStore:
    _db: Database
    _incidents: Incidents

    def save(
        self, case: CaseRow, before: dict[int, WaitRow], waits: list[Wait], now: int, by: str | None
    ) -> dict[int, WaitRow]:
        """Writes only what differs, so a task keeps its assignee and a service its lease."""
        after, opened, failed = {}, [], []
        for wait in waits:
            stored = before.get(wait.token)
            if stored is None or not is_stored(wait, stored):
                stored = _to_row(wait, stored, case.priority, now)
                opened.append(stored)
            else:
                if wait.element != stored.element:
                    self._rename(case.id, stored, wait.element)
                if wait.kind in PEOPLES_KINDS:
                    self._update_task(case, stored, wait)
            if wait.candidates is None and wait.kind in PEOPLES_KINDS:
                case.open_to_all = 1
            elif wait.kind == "incident":
                failed.append(wait)
            after[wait.token] = stored
        closed = [row for token, row in before.items() if after.get(token) is not row]
        self._exchange(case.id, closed, opened, by)
        for wait in failed[:MAX_INCIDENTS]:
            subject, place = task_id(case.id, wait.token), wait.element
            self._incidents.open(
                "element", subject, wait.subject or "", case.process, case.id, place
            )
        return after

    def _exchange(
        self, case_id: int, closed: list[WaitRow], opened: list[WaitRow], by: str | None
    ) -> None:
        if len(closed) == len(opened) == 1:  # the usual step, in one statement
            self._db.execute(_REPLACE, (*astuple(opened[0]), case_id, closed[0].token))
        else:
            self._db.execute_many(_DELETE, [(case_id, row.token) for row in closed])
            self._db.execute_many(_INSERT, [(case_id, *astuple(row)) for row in opened])
        for row in closed:
            if row.candidates:
                self._db.execute(_WITHDRAW, (case_id, row.token))
            if source := _INCIDENT_SOURCES.get(row.kind):
                self._incidents.resolve(source, task_id(case_id, row.token), by)
        for row in opened:
            if row.candidates:
                self._offer(case_id, row)

    def _update_task(self, case: CaseRow, row: WaitRow, wait: Wait) -> None:
        """Its due date or its case's priority may have changed, or its diagram by a migration."""
        priority = case.priority + wait.priority
        present = to_micros(wait.due), priority, candidates.to_text(wait.candidates)
        if present == (row.due, row.priority, row.candidates):
            return
        offered_before = row.candidates
        row.due, row.priority, row.candidates = present
        self._db.execute(
            """UPDATE waits SET due = ?, priority = ?, candidates = ?
               WHERE case_id = ? AND token = ?""",
            (*present, case.id, row.token),
        )
        if row.candidates != offered_before:
            self._db.execute(_WITHDRAW, (case.id, row.token))
            self._offer(case.id, row)

    def _offer(self, case_id: int, row: WaitRow) -> None:
        if named := candidates.from_text(row.candidates):
            parties = candidates.parties_of(named)
            self._db.execute_many(_OFFER, [(case_id, row.token, party) for party in parties])
            holder = [candidates.user_party(row.holder)] if row.holder else []
            candidates.show_case_to(self._db, case_id, parties.union(holder))

    def _rename(self, case_id: int, row: WaitRow, element: str) -> None:
        """After a migration it is the same work, with the same lease, failures and incident."""
        row.element = element
        sql = "UPDATE waits SET element = ? WHERE case_id = ? AND token = ?"
        self._db.execute(sql, (element, case_id, row.token))
        self._incidents.move(task_id(case_id, row.token), element)


def is_stored(wait: Wait, row: WaitRow) -> bool:
    if wait.kind != row.kind:
        return False
    if wait.kind == "timer":
        return to_micros(wait.due) == row.due
    return wait.kind == "incident" or (wait.subject, wait.correlation) == (
        row.subject,
        row.correlation,
    )


def _to_row(wait: Wait, earlier: WaitRow | None, case_priority: int, now: int) -> WaitRow:
    due = now if wait.kind == "service" else to_micros(wait.due)
    subject = None if wait.kind in ("incident", "timer") else wait.subject
    if earlier and earlier.kind == wait.kind:  # the case has migrated, or the timer repeats
        assignee, opened_at, claimed_at = earlier.assignee, earlier.opened_at, earlier.claimed_at
    else:
        assignee, opened_at, claimed_at = wait.assignee, now, 0
    nonce = new_nonce() if wait.kind == "service" else 0
    return WaitRow(
        wait.token,
        wait.kind,
        wait.element,
        subject,
        due,
        assignee,
        opened_at,
        wait.correlation,
        nonce,
        holder=assignee and fold(assignee),
        candidates=candidates.to_text(wait.candidates),
        priority=case_priority + wait.priority,
        claimed_at=claimed_at,
    )
