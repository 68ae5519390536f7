"""Reads cases, and opens steps: one transaction that locks a case, moves it and stores it."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from time import perf_counter
from typing import Any

from engine_ext.core import values
from engine_ext.core.clock import to_micros
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.text import check_name
from engine_ext.db import placeholders
from engine_ext.runtime.mailbox import Mailbox
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.records import (
    CASE_COLUMNS,
    TASK_KINDS,
    WAIT_COLUMNS,
    Case,
    CaseRow,
    Origin,
    WaitRow,
    check_case_id,
    no_such_case,
)
from engine_ext.runtime.step import Step, StepContext
from engine_ext.runtime.step_times import StepTimes

_SELECT = f"""SELECT {CASE_COLUMNS}, (SELECT stamp FROM processes WHERE processes.id = process)
              FROM cases"""
_BY_ID = f"{_SELECT} WHERE id = ?"
_LOCK = f"{_BY_ID} FOR UPDATE"
_WAITS = f"SELECT {WAIT_COLUMNS} FROM waits WHERE case_id = ?"
_ORIGIN = CaseRow.__struct_fields__.index("origin")


class _ThreadState(threading.local):
    in_step = False


@dataclass
class CaseStore:
    _context: StepContext
    _processes: Processes
    _mailbox: Mailbox
    _times: StepTimes

    def __post_init__(self) -> None:
        self._db = self._context.db
        self._thread = _ThreadState()

    @contextmanager
    def step(self, case_id: int, by: str | None = None, *, timers: bool = True) -> Iterator[Step]:
        """Stores the step when the block ends. If the block fails, nothing of it is kept.

        The case's overdue timers fire first, in a step of their own, so that it makes no
        difference whether a worker has come to them yet.
        """
        check_case_id(case_id)
        check_name("The name of who acts", by)
        began = perf_counter()
        with self._db.transaction(queue=case_id):
            step = self._load(_LOCK, case_id, by)
            if not (timers and _has_overdue_timer(step)):
                yield from self._run(step, began)
                return
            step.by = None
            # If they cannot fire, the timers' lane reports why, and this step may be the cure.
            with (
                suppress(Conflict, InvalidInput),
                self._db.transaction(),
                contextmanager(self._run)(step, began),
            ):
                step.running().fire_timers()
        with self.step(case_id, by, timers=False) as step:
            yield step

    @contextmanager
    def first_step(
        self,
        process: str,
        version: str | None,
        variables: Mapping[str, Any],
        *,
        key: str | None,
        origin: Origin = "engine",
        started_at: datetime | None = None,
        stamp: int | None = None,
        by: str | None = None,
        key_use: int = 0,
    ) -> Iterator[Step | None]:
        """The first step of a new case, or None if the process has a case with this key."""
        check_name("A key", key)
        check_name("The name of who acts", by)
        began = perf_counter()
        started_at = started_at or self._context.clock.now()
        started, text = to_micros(started_at), values.dumps(variables)
        with self._db.transaction():
            settings = self._processes.for_new_cases(process, stamp)
            case_id = self._db.value(
                """INSERT INTO cases (process, version, key, key_use, origin, started_at,
                                      status, variables)
                   VALUES (?, ?, ?, ?, ?, ?, 'running', '{}')
                   ON CONFLICT DO NOTHING RETURNING id""",
                (process, version, key, key_use, origin, started),
            )
            if case_id is None:
                yield None
                return
            row = CaseRow(
                case_id, process, version, key, origin, "running", 0, 0, started, None, text, None
            )
            step = Step(self._context, row, {}, settings, by)
            step.add("start", "Started", variables, participant=by, at=started_at)
            yield from self._run(step, began)

    def deliver_kept(self, step: Step) -> None:
        """Now, for a caller who wants to see the result. Every step does so at its end."""
        self._mailbox.deliver_kept(step)

    def lock(self, case_id: int) -> Origin | None:
        """Holds a case until the transaction ends. Gives its origin, or None unless it is open."""
        sql = "SELECT origin, ended_at FROM cases WHERE id = ? FOR UPDATE"
        origin, ended_at = self._db.row(sql, (case_id,)) or (None, None)
        return origin if ended_at is None else None

    def read(self, condition: str, params: Sequence[Any]) -> list[Case]:
        """Cases as they stand. It seldom needs a lock."""
        rows = self._db.rows(f"{_SELECT} WHERE {condition}", params)
        waits: dict[int, dict[int, WaitRow]] = defaultdict(dict)
        if ids := [row[0] for row in rows]:
            sql = (
                f"SELECT case_id, {WAIT_COLUMNS} FROM waits WHERE case_id IN ({placeholders(ids)})"
            )
            for case_id, *wait in self._db.rows(sql, ids):
                waits[case_id][wait[0]] = WaitRow(*wait)
        return [case for row in rows if (case := self._case(row, waits[row[0]]))]

    def peek(self, case_id: int) -> Step:
        """A step to look at, which is neither locked nor stored."""
        check_case_id(case_id)
        return self._load(_BY_ID, case_id, None)

    def read_many(self, case_ids: Sequence[int]) -> list[Case]:
        """Those that exist, newest first."""
        among = f"id IN ({placeholders(case_ids)}) ORDER BY id DESC"
        return self.read(among, case_ids) if case_ids else []

    def _case(self, row: Sequence[Any], waits: dict[int, WaitRow]) -> Case | None:
        case = self._step(row, waits, None).case()
        if case.damage or len(case.tasks) == sum(wait.kind in TASK_KINDS for wait in case.waits):
            return case
        with suppress(NotFound), self._db.transaction():  # it changed between the two reads
            return self._load(_LOCK, case.id, None).case()
        return None

    def _load(self, sql: str, case_id: int, by: str | None) -> Step:
        if not (row := self._db.row(sql, (case_id,))):
            raise no_such_case(case_id)
        found = self._db.rows(_WAITS, (case_id,)) if row[_ORIGIN] == "engine" else ()
        return self._step(row, {wait[0]: WaitRow(*wait) for wait in found}, by)

    def _step(self, found: Sequence[Any], waits: dict[int, WaitRow], by: str | None) -> Step:
        row = CaseRow(*found[:-1])
        settings = self._processes.settings(row.process, found[-1])
        return Step(self._context, row, waits, settings, by)

    def _run(self, step: Step, began: float) -> Iterator[Step]:
        if self._thread.in_step:
            raise Conflict("A hook cannot change a case directly. Return commands instead.")
        self._thread.in_step = True
        try:
            yield step
            self._mailbox.deliver_kept(step)
            step.save()
            if step.row.ended_at is not None:
                self._mailbox.close(step.row)
            self._times.add(began)
        finally:
            self._thread.in_step = False


def _has_overdue_timer(step: Step) -> bool:
    for wait in step.stored_waits.values():
        if wait.kind == "timer" and wait.due and wait.due <= to_micros(step.now):
            return step.can_move
    return False
