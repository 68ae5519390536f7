"""Who sees which case, and who may do which task."""

from collections.abc import Iterable
from dataclasses import dataclass

from engine_ext.core.errors import Conflict, NotFound
from engine_ext.core.text import check_name, listed
from engine_ext.core.users import Forbidden, User, fold
from engine_ext.db import Database
from engine_ext.runtime import four_eyes
from engine_ext.runtime.candidates import cases_seen_by, from_text, is_candidate
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.records import WAIT_COLUMNS, Task, WaitRow, split_task_id
from engine_ext.runtime.versions import Versions
from engine_ext.spiff.specs.tasks import UserTask
from engine_ext.work.audit import Audit


@dataclass
class Teams:
    _db: Database
    _processes: Processes
    _versions: Versions
    _audit: Audit

    def groups(self) -> list[str]:
        """Every group that a user has had, or that was added. A lane of its name is closed."""
        return sorted(self._db.column("SELECT name FROM known_groups"), key=fold)

    def add_groups(self, names: Iterable[str], *, by: str | None = None) -> None:
        """Closes the lanes of these names to others, before any member has been seen."""
        known = self._known()
        for name in names:
            check_name("A group name", name.strip())
            if fold(name) not in known:
                with self._db.transaction():
                    row = {"folded_name": fold(name), "name": name.strip()}
                    if self._db.insert("known_groups", row):
                        self._audit.record("add group", by=by, group=name)

    def remove_group(self, name: str, *, by: str | None = None) -> None:
        """Opens the lanes of this name, and the cases that passed them, to all workers."""
        with self._db.transaction():
            sql = "DELETE FROM known_groups WHERE folded_name = ?"
            if not self._db.execute(sql, (fold(name),)):
                raise NotFound(f"There is no group {name!r}.")
            self._audit.record("remove group", by=by, group=name)

    def sees(self, user: User, case_id: int) -> bool:
        """False also for a case that does not exist."""
        seen, params = cases_seen_by(user)
        sql = f"SELECT 1 FROM cases WHERE id = ? AND {seen}"
        return 0 < case_id < 2**63 and self._db.row(sql, [case_id, *params]) is not None

    def reaches(self, user: User, case_id: int) -> bool:
        """Whether the user sees the case, or serves its process."""
        if self.sees(user, case_id):
            return True
        sql = "SELECT process FROM cases WHERE id = ?"
        process = self._db.value(sql, (case_id,)) if 0 < case_id < 2**63 else None
        return process is not None and self.serves(user, process)

    def serves(self, user: User, process: str) -> bool:
        """Whether the user may lease work, send messages and post events for all of its cases.

        That is a system's job. Where neither side has anything to do with teams, a worker may too.
        """
        if not user.has_process(process):
            return False
        is_plain_worker = user.role == "worker" and not user.groups
        return user.can("system") or (is_plain_worker and not self._has_teams(process))

    def processes_served_by(self, user: User) -> list[str] | None:
        """None stands for all."""
        if user.can("system"):
            return None if user.processes is None else list(user.processes)
        processes = [process.id for process in self._processes.list()]
        served = [process for process in processes if self.serves(user, process)]
        is_unlimited = not user.groups and user.processes is None
        return None if is_unlimited and served == processes else served

    def refusal(self, user: User, process: str, wait: WaitRow, task: str) -> Conflict | None:
        """Why the user may neither take nor complete a task, leaving the four-eyes rule aside."""
        if problem := _why_not_work(user, process):
            return Forbidden(problem)
        if wait.kind == "service":
            if self.serves(user, process):
                return None
            return Forbidden("A service task takes the role system or owner.")
        if user.is_called(wait.assignee):
            return None
        if wait.assignee:
            return Conflict(f"Task {task} is held by {wait.assignee}. An owner can reassign it.")
        if wait.candidates and not is_candidate(user, from_text(wait.candidates), self._known()):
            return Forbidden(_not_a_candidate(user, wait))
        return None

    def why_not_assign(self, user: User, process: str, wait: WaitRow) -> str | None:
        return _why_not_assign(user, process, wait, self._known())

    def why_not(self, task: Task, user: User) -> str | None:
        """What keeps this user from completing the task, in a sentence. It takes no lock."""
        refusal = self.refusal(user, task.process, self._wait_of(task), task.id)
        return str(refusal) if refusal else self.why_not_again(task, user.name)

    def assignable(self, task: Task, users: Iterable[User]) -> list[User]:
        """Those of the users who can be given the task."""
        wait, known = self._wait_of(task), self._known()
        fit = [user for user in users if not _why_not_assign(user, task.process, wait, known)]
        return [user for user in fit if not self.why_not_again(task, user.name)]

    def why_not_again(self, task: Task, name: str) -> str | None:
        """What the task's four-eyes rule has against this person."""
        elements = self._versions.definition(task.process, str(task.version)).elements
        return four_eyes.objection(
            self._db, task.case_id, task.version, elements, task.element, name
        )

    def _wait_of(self, task: Task) -> WaitRow:
        sql = f"SELECT {WAIT_COLUMNS} FROM waits WHERE case_id = ? AND token = ?"
        if row := self._db.row(sql, split_task_id(task.id)[:2]):
            return WaitRow(*row)
        raise NotFound(f"There is no open task {task.id}.")

    def _known(self) -> set[str]:
        return set(self._db.column("SELECT folded_name FROM known_groups"))

    def _has_teams(self, process: str) -> bool:
        known = self._known()
        for label in self._db.column("SELECT label FROM versions WHERE process = ?", (process,)):
            for spec in self._versions.definition(process, label).specs.values():
                if isinstance(spec, UserTask) and spec.names_someone:
                    return True
                if (lane := spec.element.lane) and fold(lane) in known:
                    return True
        return False


def _why_not_assign(user: User, process: str, wait: WaitRow, known: set[str]) -> str | None:
    """An owner can be given any task, so that one whose team is away never gets stuck."""
    if problem := _why_not_work(user, process):
        return problem
    named = from_text(wait.candidates)
    if named is None or user.can("owner") or is_candidate(user, named, known):
        return None
    has_team = named.users or named.groups or fold(named.lane or "") in known
    return _not_a_candidate(user, wait) if has_team else None


def _why_not_work(user: User, process: str) -> str | None:
    if not user.can("worker"):
        return f"A task takes the role worker; {user.name} has the role {user.role}."
    return None if user.has_process(process) else f"{user.name} has no role in {process!r}."


def _not_a_candidate(user: User, wait: WaitRow) -> str:
    named = from_text(wait.candidates)
    names = named.names if named else []
    whom = f"for {listed(names, 5)}" if names else "for an owner to assign"
    return f"This task is {whom}, and not open to {user.name}."
