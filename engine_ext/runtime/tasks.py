"""Finding, assigning and completing tasks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.forms import Form
from engine_ext.core.text import check_name
from engine_ext.core.users import Forbidden, User, acting_user, fold
from engine_ext.core.values import own_copy
from engine_ext.db import Database
from engine_ext.runtime import four_eyes, inbox
from engine_ext.runtime.candidates import show_case_to, user_party
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.clock_rules import guarding_deadlines
from engine_ext.runtime.mailbox import Mailbox
from engine_ext.runtime.records import (
    TASK_KINDS,
    Case,
    Task,
    WaitRow,
    split_task_id,
    task_id,
)
from engine_ext.runtime.step import Step
from engine_ext.runtime.teams import Teams

# Takes a task's form, if it has one, the variables that it can read, and the time in the
# calendar's zone. Gives the variables to write.
FormAnswers = Callable[[Form | None, Mapping[str, Any], datetime], Mapping[str, Any]]


@dataclass
class Tasks:
    _db: Database
    _clock: Clock
    _store: CaseStore
    _mailbox: Mailbox
    _teams: Teams

    def complete(
        self,
        task: str,
        variables: Mapping[str, Any] | FormAnswers | None = None,
        *,
        choice: str | None = None,
        by: str | None = None,
    ) -> Case:
        """Writes the variables and runs the case on. `choice` names the path at a choice.

        A function in place of the variables is called while the case is locked, so what it checks
        them against cannot change before they are written.
        """
        with self.open(task, by) as (step, token):
            self.require_right_to_finish(step, token)
            variables = _to_write(step, token, variables)
            if not self._mailbox.keep_result(step, token, variables):
                step.listening().complete(token, variables, choice)
        return step.case()

    def throw_error(
        self,
        task: str,
        code: str,
        variables: Mapping[str, Any] | FormAnswers | None = None,
        *,
        message: str | None = None,
        by: str | None = None,
    ) -> Case:
        """Ends the task by the diagram's error path for this code.

        The `message` goes to the variable that the catching event names for it, if any.
        """
        check_name("An error's code", code or None)
        if not isinstance(message, str | None):
            raise InvalidInput("An error's message must be text.")
        with self.open(task, by) as (step, token):
            self.require_right_to_finish(step, token)
            variables = _to_write(step, token, variables)
            kept = self._mailbox.keep_result(step, token, variables, code, message)
            if not kept and not step.listening().throw_error(token, code, variables, message):
                raise InvalidInput(f"Nothing in the diagram catches the error {code!r} here.")
        return step.case()

    def assign(self, task: str, assignee: User | str | None, *, by: str | None = None) -> Task:
        """Gives the task to someone, whoever holds it. None frees it.

        A `User` is refused unless they can do it. A mere name is taken on trust.
        """
        name = assignee.name if isinstance(assignee, User) else assignee
        check_name("An assignee", name)
        with self.open(task, by) as (step, token):
            wait = step.stored_waits[token]
            problem = self._why_not_again(step, wait, name)
            if isinstance(assignee, User):
                problem = self._teams.why_not_assign(assignee, step.row.process, wait) or problem
            if problem:
                raise InvalidInput(problem)
            self._assign(step, token, name)
        return _task_of(step.case(), task)

    def claim(self, task: str, *, by: str) -> Task:
        """Takes a task that nobody else holds. The history counts its work from now."""
        with self.open(task, by) as (step, token):
            wait = step.stored_waits[token]
            self._require_right(step, wait, acting_user(by))
            if wait.holder not in (None, fold(by)):
                raise Conflict(f"Task {task} is held by {wait.assignee}.")
            if not wait.claimed_at:
                self._assign(step, token, by)
        return _task_of(step.case(), task)

    def release(self, task: str, *, by: str) -> Task:
        """Frees a task that the caller holds."""
        with self.open(task, by) as (step, token):
            wait = step.stored_waits[token]
            if wait.holder != fold(by):
                raise Conflict(f"Task {task} is held by {wait.assignee or 'nobody'}.")
            self._assign(step, token, None)
        return _task_of(step.case(), task)

    def free(self, holder: User | str, *, by: str | None = None) -> int:
        """Frees all that a name holds, or what a `User` can no longer do. Returns how many."""
        folded, freed = fold(holder.name if isinstance(holder, User) else holder), 0
        sql = "SELECT DISTINCT case_id FROM waits WHERE holder = ? ORDER BY 1"
        for case_id in self._db.column(sql, (folded,)):
            with self._store.step(case_id, by, timers=False) as step:
                for wait in step.stored_waits.values():
                    if wait.holder == folded and (
                        not isinstance(holder, User)
                        or self._teams.why_not_assign(holder, step.row.process, wait)
                    ):
                        self._assign(step, wait.token, None)
                        freed += 1
        return freed

    def require_right_to_finish(self, step: Step, token: int) -> None:
        """Within the step that ends the task, so that nothing can change in between."""
        wait, user = step.stored_waits[token], acting_user(step.by)
        self._require_right(step, wait, user)
        if user and wait.candidates:  # they keep the case if they leave the team
            show_case_to(self._db, step.row.id, [user_party(user.name)])

    def _require_right(self, step: Step, wait: WaitRow, user: User | None) -> None:
        if user:
            task = task_id(step.row.id, wait.token, wait.fence)
            if refusal := self._teams.refusal(user, step.row.process, wait, task):
                raise refusal
        if problem := self._why_not_again(step, wait, step.by or wait.assignee):
            raise Forbidden(problem)

    def _why_not_again(self, step: Step, wait: WaitRow, name: str | None) -> str | None:
        if name is None or step.definition is None or wait.kind == "service":
            return None
        elements, row = step.definition.elements, step.row
        return four_eyes.objection(self._db, row.id, row.version, elements, wait.element, name)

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
        if (holder := assignee and fold(assignee)) != wait.holder:
            wait.claimed_at = 0
        wait.assignee, wait.holder = assignee, holder
        if holder == fold(step.by or ""):  # to be handed a task is not yet to work on it
            wait.claimed_at = wait.claimed_at or to_micros(step.now)
        self._db.execute(
            """UPDATE waits SET assignee = ?, holder = ?, claimed_at = ?
               WHERE case_id = ? AND token = ?""",
            (assignee, holder, wait.claimed_at, step.row.id, token),
        )
        if assignee and wait.candidates:
            show_case_to(self._db, step.row.id, [user_party(assignee)])
        action = "Assigned" if assignee else "Unassigned"
        step.add("note", action, {"to": assignee}, participant=step.by, element=wait.element)
        step.audit(action.lower(), task=wait.element, to=assignee)
        if wait.kind == "user" and step.execution and step.execution.has_listeners(token):
            step.running(or_suspended=True).reassign(token, assignee)

    def count(self, user: User, *, process: str | None = None) -> inbox.InboxCounts:
        """How many tasks the user holds, and how many wait for their teams."""
        return inbox.count(self._db, user, process, self._clock.now())

    def list(
        self,
        *,
        process: str | None = None,
        assignee: str | None = None,
        element: str | None = None,
        view: inbox.View | None = None,
        group: str | None = None,
        overdue: bool = False,
        offset: int = 0,
        limit: int = 50,
        user: User | None = None,
    ) -> list[Task]:
        """People's tasks and choices in running cases: by priority, then due date, then age.

        The view "mine" has those that the user holds, and "teams" the free ones that are open to
        them. Without a view, a worker gets both, and those that their colleagues hold.
        """
        for what, text in {"A process id": process, "A name": assignee, "A group": group}.items():
            check_name(what, text or None)
        due_before = self._clock.now() if overdue else None
        wanted = inbox.Filter(user, view, process, assignee, element, group, due_before)
        return [task for _, task in self.get_many(inbox.find(self._db, wanted, offset, limit))]


def _to_write(
    step: Step, token: int, given: Mapping[str, Any] | FormAnswers | None
) -> dict[str, Any]:
    if not callable(given):
        return own_copy(given)
    stored = step.stored_waits[token]
    forms = step.definition.forms if step.definition and stored.kind != "service" else {}
    if (form := forms.get(stored.element)) is None:  # a task's listener fills in no form
        return own_copy(given(None, step.variables, step.now))
    [wait] = [wait for wait in step.running().waits() if wait.token == token]
    now = step.now.astimezone(step.calendar.tzinfo)
    return own_copy(given(guarding_deadlines(form, step.clocks), step.variables | wait.inputs, now))


def _task_of(case: Case, task: str) -> Task:
    wanted = task_id(*split_task_id(task))
    for candidate in case.tasks:
        if candidate.id == wanted:
            return candidate
    raise Conflict(f"Task {task} has just ended.")
