"""Starting cases, finding them, and what an operator can do to one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Literal, get_args

from msgspec import Struct

from engine_ext.core import values
from engine_ext.core.clock import Clock
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.events import Status
from engine_ext.core.model import Trigger, WaitKind
from engine_ext.core.text import check_name
from engine_ext.core.users import User, acting_user, fold
from engine_ext.core.values import own_copy
from engine_ext.db import Database, placeholders
from engine_ext.db.queries import page_size, where
from engine_ext.runtime.candidates import cases_seen_by
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.hooks import Hooks, NewCase
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.records import Case, check_case_id, no_such_case, split_task_id
from engine_ext.runtime.search import matching_ids
from engine_ext.runtime.step import require_runnable
from engine_ext.runtime.teams import Teams
from engine_ext.runtime.version_choice import HooksAnswer, ask_hooks
from engine_ext.runtime.versions import Versions
from engine_ext.spiff import Definition, Execution
from engine_ext.work.incidents import Incident, Incidents

VARIABLES_SET = "variables set"  # as an action in the audit trail

StatusFilter = Literal["open", Status]


class CaseCount(Struct):
    version: str | None
    status: Status
    cases: int


@dataclass
class Cases:
    _db: Database
    _clock: Clock
    _processes: Processes
    _versions: Versions
    _hooks: Hooks
    _store: CaseStore
    _teams: Teams
    _incidents: Incidents

    def __post_init__(self) -> None:
        self._incidents.on_retry("element", self._retry)

    def start(
        self,
        process: str,
        variables: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        version: str | None = None,
        by: str | None = None,
        trigger: Trigger | None = None,
    ) -> Case:
        """Starts a case and runs it to its first waits. A key seen before gives that case.

        A case that a `trigger` starts is always a new one, and may share its key with earlier ones.
        """
        variables = own_copy(variables)
        check_name("A key", key)
        with self._db.transaction(queue=key):
            settings, key_use = self._processes.settings(process), 0
            if key is not None and (known := self._by_key(process, key)):
                if trigger is None:
                    if (user := acting_user(by)) and not self._teams.sees(user, known.id):
                        raise Conflict(f"The key {key!r} is taken. Give a new case a new key.")
                    return self._started_before(known, variables)
                uses = "SELECT MAX(key_use) FROM cases WHERE key = ? AND process = ?"
                key_use = self._db.value(uses, (key, process)) + 1
            label, answer = version, None
            if label is None:
                new = NewCase(process, key, variables, self._clock.now(), settings)
                answer = self._ask_hooks(new)
                label = answer.choice.version if answer.choice else str(settings.active)
            definition = self._versions.definition(process, label, settings.stamp)
            require_runnable(definition)
            for event in definition.spec.bpmn_start_events:
                if name := event.element.properties.get("initiator"):
                    variables[name] = by or variables.get(name)
            with self._store.first_step(
                process,
                label,
                variables,
                key=key,
                stamp=settings.stamp,
                by=by,
                key_use=key_use,
            ) as step:
                if step is None:  # another node has just started it
                    return self.start(
                        process, variables, key=key, version=version, by=by, trigger=trigger
                    )
                if answer:
                    variables |= answer.carry_out(step)
                step.variables, step.row.started_by = variables, by and fold(by)
                start = _start_event(definition, trigger)
                step.use(definition)
                step.attach(Execution.start(definition, variables, step, start))
        return step.case()

    def get(self, case_id: int) -> Case:
        check_case_id(case_id)
        if found := self._store.read("id = ?", (case_id,)):
            return found[0]
        raise no_such_case(case_id)

    def by_key(self, process: str, key: str) -> Case:
        """The latest, if messages have started several with this key."""
        if case := self._by_key(process, key):
            return case
        raise NotFound(f"{process!r} has no case with the key {key!r}.")

    def search(
        self,
        *,
        process: str | None = None,
        key: str | None = None,
        version: str | None = None,
        status: StatusFilter | None = None,
        variables: Mapping[str, Any] | None = None,
        or_text: Mapping[str, str] | None = None,
        before: int | None = None,
        limit: int = 50,
        user: User | None = None,
    ) -> list[Case]:
        """Newest first. For the next page, pass the last case's id as `before`.

        "open" is running or suspended. A variable also matches if it holds its text in `or_text`.
        """
        if status not in (None, *get_args(StatusFilter)):
            raise InvalidInput(f"The status must be one of {', '.join(get_args(StatusFilter))}.")
        for what, text in {"A process id": process, "A key": key, "A label": version}.items():
            check_name(what, None if text == "" else text)
        wanted = {name: [value] for name, value in own_copy(variables).items()}
        for name, text in (or_text or {}).items():
            wanted.setdefault(name, []).append(text)
        conditions, params = where(
            {"process = ?": process, "key = ?": key, "version = ?": version}
            | ({} if status == "open" else {"status = ?": status})
        )
        conditions += " AND status IN ('running', 'suspended')" * (status == "open")
        seen, who = cases_seen_by(user)
        conditions, params = f"{conditions} AND {seen}", [*params, *who]
        found = matching_ids(self._db, conditions, params, wanted, before or 2**63 - 1)
        return self._store.read_many(list(islice(found, page_size(limit))))

    def counts(self, process: str) -> list[CaseCount]:
        rows = self._db.rows(
            """SELECT version, status, COUNT(*) FROM cases WHERE process = ?
               GROUP BY status, version""",
            (process,),
        )
        return [CaseCount(*row) for row in rows]

    def token_counts(
        self, process: str, version: str, kind: WaitKind | None = None
    ) -> dict[str, int]:
        """How many waits are open at each element."""
        rows = self._db.rows(
            """SELECT element, COUNT(*) FROM waits JOIN cases ON id = case_id
               WHERE process = ? AND status IN ('running', 'suspended') AND version = ?
                 AND kind = COALESCE(?, kind) GROUP BY element""",
            (process, version, kind),
        )
        return dict(rows)

    def open_elsewhere(self, process: str, version: str) -> int:
        """How many of the version's open cases run in another system, and so have no waits."""
        sql = """SELECT COUNT(*) FROM cases
                 WHERE process = ? AND status = 'running' AND version = ? AND origin <> 'engine'"""
        return int(self._db.value(sql, (process, version)))

    def keys(self, case_ids: Sequence[int]) -> dict[int, str | None]:
        """Of those that have not been erased."""
        sql = f"SELECT id, key FROM cases WHERE id IN ({placeholders(case_ids)})"
        return dict(self._db.rows(sql, case_ids)) if case_ids else {}

    def suspend(self, case_id: int, *, by: str | None = None) -> Case:
        """Holds the case still. Timers that fall due, and messages, wait for `resume`."""
        with self._store.step(case_id, by) as step:
            step.running()
            step.row.status = "suspended"
            step.act("Suspended")
        return step.case()

    def resume(self, case_id: int, *, by: str | None = None) -> Case:
        with self._store.step(case_id, by) as step:
            if step.row.status != "suspended":
                raise Conflict(f"Case {case_id} is {step.row.status}, not suspended.")
            step.running(or_suspended=True)
            step.row.status = "running"
            step.act("Resumed")
        return step.case()

    def cancel(self, case_id: int, *, reason: str | None = None, by: str | None = None) -> Case:
        with self._store.step(case_id, by, timers=False) as step:
            if step.row.ended_at is not None:
                raise Conflict(f"Case {case_id} is {step.row.status} already.")
            step.give_reason("Reason for cancelling", reason)
            step.audit("cancelled")
            step.cancel()
        return step.case()

    def set_variables(
        self, case_id: int, variables: Mapping[str, Any], *, by: str | None = None
    ) -> Case:
        variables = own_copy(variables)
        with self._store.step(case_id, by) as step:
            if step.row.ended_at is not None:
                raise Conflict(f"Case {case_id} is {step.row.status}; its variables are final.")
            if step.damage:
                step.running()
            step.edit(variables)
            step.audit(VARIABLES_SET)
        return step.case()

    def set_priority(self, case_id: int, priority: int, *, by: str | None = None) -> Case:
        """The tasks of a case with a higher priority are listed first. The usual one is 0."""
        if type(priority) is not int or abs(priority) > 10**6:
            raise InvalidInput("The priority must be a whole number, at most a million from 0.")
        with self._store.step(case_id, by) as step:
            step.row.priority = priority
            self._db.execute("UPDATE cases SET priority = ? WHERE id = ?", (priority, case_id))
            step.act("Priority set", priority=priority)
        return step.case()

    def _by_key(self, process: str, key: str) -> Case | None:
        check_name("A key", key)
        found = self._store.read(
            "key = ? AND process = ? ORDER BY key_use DESC LIMIT 1", (key, process)
        )
        return found[0] if found else None

    def _started_before(self, case: Case, variables: dict[str, Any]) -> Case:
        if case.ended_at and variables:
            sql = "SELECT data FROM events WHERE case_id = ? AND kind = 'start'"
            first = values.loads(self._db.value(sql, (case.id,)) or "{}")
            if (
                values.dumps(first | variables) != values.dumps(first)
                and first | variables != first
            ):
                raise Conflict(
                    f"The key {case.key!r} is that of case {case.id}, which is {case.status} and "
                    "was started with other variables. Give a new case a new key."
                )
        return case

    def _ask_hooks(self, case: NewCase) -> HooksAnswer:
        if case.settings.active is None:
            raise Conflict(f"{case.process!r} has a history but no diagram. Deploy one first.")
        check = partial(self._versions.definition, case.process, stamp=case.settings.stamp)
        return ask_hooks(self._db, self._hooks, case, check)

    def _retry(self, incident: Incident, variables: Mapping[str, Any], by: str | None) -> None:
        case_id, token, _ = split_task_id(incident.subject)
        with self._store.step(case_id, by) as step:
            execution, wait = step.listening(), step.stored_waits.get(token)
            if wait is None or wait.kind != "incident":
                raise Conflict(f"Incident {incident.id} is resolved already.")
            step.add("note", "Retried", participant=by, element=wait.element)
            execution.retry(token, own_copy(variables))


def _start_event(definition: Definition, trigger: Trigger | None) -> str | None:
    """The chosen version's start event for the trigger; its id may differ from the active one's."""
    for own in definition.triggers:
        if trigger and (own.kind, own.name) == (trigger.kind, trigger.name):
            return own.element
    return None
