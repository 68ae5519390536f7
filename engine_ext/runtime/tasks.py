"""Finding, assigning and completing tasks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from engine_ext.core.clock import to_micros
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.text import check_name
from engine_ext.core.values import own_copy
from engine_ext.db import Database
from engine_ext.db.queries import page_size, where
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.mailbox import Mailbox
from engine_ext.runtime.records import TASK_KINDS, Case, Task, split_task_id, task_id
from engine_ext.runtime.step import Step


@dataclass
class Tasks:
    _db: Database
    _store: CaseStore
    _mailbox: Mailbox

    def complete(
        self,
        task: str,
        variables: Mapping[str, Any] | None = None,
        *,
        choice: str | None = None,
        by: str | None = None,
    ) -> Case:
        """Writes the variables and runs the case on. `choice` names the path at a choice."""
        variables = own_copy(variables)
        with self.open(task, by) as (step, token):
            if not self._mailbox.keep_result(step, token, variables):
                step.running().complete(token, variables, choice)
        return step.case()

    def throw_error(
        self,
        task: str,
        code: str,
        variables: Mapping[str, Any] | None = None,
        *,
        by: str | None = None,
    ) -> Case:
        """Ends the task by the diagram's error path for this code."""
        check_name("An error's code", code or None)
        variables = own_copy(variables)
        with self.open(task, by) as (step, token):
            kept = self._mailbox.keep_result(step, token, variables, error=code)
            if not kept and not step.running().throw_error(token, code, variables):
                raise InvalidInput(f"Nothing in the diagram catches the error {code!r} here.")
        return step.case()

    def assign(self, task: str, assignee: str | None, *, by: str | None = None) -> Task:
        """Gives the task to someone, whoever holds it. None frees it."""
        check_name("An assignee", assignee)
        with self.open(task, by) as (step, token):
            self._assign(step, token, assignee)
        return _task_of(step.case(), task)

    def claim(self, task: str, *, by: str) -> Task:
        """Takes a task that nobody else holds. The history counts its work from now."""
        with self.open(task, by) as (step, token):
            wait = step.stored_waits[token]
            if wait.assignee not in (None, by):
                raise Conflict(f"Task {task} is held by {wait.assignee}.")
            if not wait.claimed_at:
                self._assign(step, token, by)
        return _task_of(step.case(), task)

    def get(self, task: str) -> Task:
        if found := self.get_many([split_task_id(task)[:2]]):
            return found[0][1]
        raise NotFound(f"There is no open task {task}.")

    def get_many(self, waits: Sequence[tuple[int, int]]) -> list[tuple[Case, Task]]:
        """For each case id and token, the task with its case, if it is still open."""
        cases = self._store.read_many(list({case_id for case_id, _ in waits}))
        by_id = {split_task_id(task.id)[:2]: (case, task) for case in cases for task in case.tasks}
        return [found for wait in waits if (found := by_id.get(wait))]

    @contextmanager
    def open(self, task: str, by: str | None) -> Iterator[tuple[Step, int]]:
        """A step of the task's case, and the task's token."""
        case_id, token, fence = split_task_id(task)
        with self._store.step(case_id, by) as step:
            wait = step.stored_waits.get(token)
            if wait is None or wait.kind not in TASK_KINDS:
                raise Conflict(
                    f"Task {task} is not open: it was completed or cancelled already. "
                    f"Its case is {step.row.status}."
                )
            if fence != wait.fence:
                raise Conflict(f"The lease on task {task} ran out, and it was handed out again.")
            yield step, token

    def _assign(self, step: Step, token: int, assignee: str | None) -> None:
        wait = step.stored_waits[token]
        if assignee != wait.assignee:
            wait.assignee, wait.claimed_at = assignee, 0
        if assignee and assignee == step.by:  # to be handed a task is not yet to work on it
            wait.claimed_at = wait.claimed_at or to_micros(step.now)
        self._db.execute(
            "UPDATE waits SET assignee = ?, claimed_at = ? WHERE case_id = ? AND token = ?",
            (assignee, wait.claimed_at, step.row.id, token),
        )
        action = "Assigned" if assignee else "Unassigned"
        step.add("note", action, {"to": assignee}, participant=step.by, element=wait.element)
        step.audit(action.lower())

    def list(
        self,
        *,
        process: str | None = None,
        assignee: str | None = None,
        element: str | None = None,
        offset: int = 0,
        limit: int = 50,
    ) -> list[Task]:
        """People's tasks and choices in running cases: highest priority first, then oldest."""
        conditions, params = where(
            {"process = ?": process, "assignee = ?": assignee, "element = ?": element}
        )
        waits = self._db.rows(
            f"""SELECT case_id, token FROM waits JOIN cases ON id = case_id
                WHERE kind IN ('user', 'choice') AND status = 'running' AND {conditions}
                ORDER BY priority DESC, opened_at, case_id, token LIMIT ? OFFSET ?""",
            [*params, page_size(limit, offset), offset],
        )
        return [task for _, task in self.get_many(waits)]


def _task_of(case: Case, task: str) -> Task:
    wanted = task_id(*split_task_id(task))
    for candidate in case.tasks:
        if candidate.id == wanted:
            return candidate
    raise Conflict(f"Task {task} has just ended.")
