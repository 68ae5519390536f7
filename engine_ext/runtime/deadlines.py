"""Defining legal deadlines, and extending or moving one case's."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from msgspec.structs import replace

from engine_ext.core.deadlines import (
    Deadline,
    DeadlineRule,
    Extension,
    NewDate,
    make_rule,
    rules_in,
)
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.model import Element
from engine_ext.core.text import located, one_of
from engine_ext.db import Database
from engine_ext.runtime.calendars import Calendars
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.clock_rules import OWNERS_CLOCKS, OwnersClocks, clock_rules
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.step import Step
from engine_ext.runtime.versions import Versions
from engine_ext.spiff import Definition
from engine_ext.work.audit import Audit
from engine_ext.work.jobs import Job, Jobs

MAX_DEADLINES = 20
MAX_YEARS_AHEAD = 100  # so that pauses cannot take it past the end of the calendar
_BATCH = 200
_ALL_CASES = "update deadlines"
_ONE_CASE = "update a case's deadlines"


@dataclass
class Deadlines:
    _db: Database
    _processes: Processes
    _versions: Versions
    _calendars: Calendars
    _store: CaseStore
    _jobs: Jobs
    _audit: Audit

    def __post_init__(self) -> None:
        self._versions.before_deployment(_check_diagram)
        self._versions.advised_by(self._steps_missing_in)
        self._calendars.on_change(self._update_later)
        self._jobs.register(_ALL_CASES, self._update_all)
        self._jobs.register(_ONE_CASE, self._update_one)

    def define(
        self, process: str, name: str, *, by: str | None = None, **settings: Any
    ) -> DeadlineRule:
        """Adds or replaces one for all versions, open cases included.

        `settings` are the fields of `DeadlineRule`. It overrides a diagram's of the same name.
        """
        rule = make_rule(name, **settings)
        if not self._versions.list(process):
            raise Conflict(f"Deadlines are kept for cases that run here. Deploy {process!r} first.")
        _check_steps(rule, self._versions.elements(process))
        self._put(process, name, rule, by)
        return rule

    def remove(self, process: str, name: str, *, by: str | None = None) -> None:
        """Removes one that an owner defined. Open cases keep their date, as a plain variable."""
        if name not in self.owners(process):
            raise NotFound(f"No owner has defined a deadline {name!r:.90} for {process!r}.")
        self._put(process, name, None, by)

    def owners(self, process: str) -> dict[str, DeadlineRule]:
        owners = self._processes.setting(process, OWNERS_CLOCKS) or OwnersClocks()
        return {rule.name: rule for rule in owners.deadlines}

    def names(self, process: str) -> frozenset[str]:
        """Those of all its versions."""
        owners = self._processes.setting(process, OWNERS_CLOCKS)
        labels = (each.label for each in self._versions.list(process))
        rules = (clock_rules(self._versions.definition(process, each), owners) for each in labels)
        return frozenset(name for each in rules if each for name in each.deadlines)

    def of(self, case_id: int) -> list[Deadline]:
        """An open case's, as of now."""
        execution = self._store.peek(case_id).execution
        return execution.deadlines.states() if execution and execution.deadlines else []

    def extend(
        self,
        case_id: int,
        name: str,
        *,
        left: int | None = None,
        reason: str | None = None,
        by: str | None = None,
    ) -> Deadline:
        """By the rule's extension, as often as it allows, and only before the deadline passes.

        `left` is how many extensions the caller saw left, so that a repeated call uses no other.
        """

        def extension(rule: DeadlineRule, state: Deadline, step: Step) -> Extension:
            if left not in (None, state.extensions_left):
                raise Conflict(f"{name!r} has been extended meanwhile.")
            if state.status in ("overdue", "stopped"):
                over = "passed" if state.status == "overdue" else "stopped"
                raise Conflict(f"{name!r} has {over}, so it cannot be extended.")
            if not (rule.extension and state.extensions_left):
                used = (
                    "has been extended as often as" if rule.extension else "has no extension that"
                )
                raise Conflict(f"{name!r} {used} its rule allows.")
            return Extension(rule.extension)

        return self._change(case_id, name, extension, reason, by)

    def move(
        self,
        case_id: int,
        name: str,
        to: datetime | date | str,
        *,
        reason: str | None = None,
        by: str | None = None,
    ) -> Deadline:
        """To any date, as when the applicant agrees to one. A day lasts until its end."""

        def new_date(rule: DeadlineRule, state: Deadline, step: Step) -> NewDate:
            due = step.calendar.moment_of(to, whole_day=True)
            if due < step.started_at:
                raise InvalidInput("A deadline cannot lie before the case's start.")
            if due.year > step.now.year + MAX_YEARS_AHEAD:
                raise InvalidInput(f"A deadline can lie at most {MAX_YEARS_AHEAD} years ahead.")
            return NewDate(due)

        return self._change(case_id, name, new_date, reason, by)

    def _change(
        self,
        case_id: int,
        name: str,
        make: Callable[[DeadlineRule, Deadline, Step], Extension | NewDate],
        reason: str | None,
        by: str | None,
    ) -> Deadline:
        with self._store.step(case_id, by) as step:
            keeper = step.running(or_suspended=True).deadlines
            if keeper is None or step.clocks is None or name not in step.clocks.deadlines:
                raise NotFound(f"Case {case_id} has no deadline {name!r:.90}.")
            keeper.update()
            if (state := keeper.state(name)).due is None:
                raise Conflict(f"{name!r} has not started yet.")
            change = make(step.clocks.deadlines[name], state, step)
            keeper.change(name, change)
            after = keeper.state(name)
            verb = "extended" if isinstance(change, Extension) else "moved"
            step.audit(f"deadline {verb}", name=name)
            step.give_reason(f"Why the deadline was {verb}", reason)
        return after

    def _steps_missing_in(self, definition: Definition) -> Iterator[str]:
        """As when a step at which an owner's deadline pauses has been renamed."""
        if not self._processes.exists(definition.process):
            return
        known = _names_of(definition.elements.values())
        for rule in self.owners(definition.process).values():
            for step in rule.paused_during:
                if step not in known:
                    yield (
                        f"The owner's deadline {rule.name!r} pauses during {step!r}, which this "
                        "version lacks. If another step takes its place, add that to the deadline."
                    )

    def _put(self, process: str, name: str, rule: DeadlineRule | None, by: str | None) -> None:
        with self._db.transaction():
            self._processes.lock(process)
            owners = self._processes.setting(process, OWNERS_CLOCKS) or OwnersClocks()
            rules = {**self.owners(process), name: rule}
            deadlines = tuple(filter(None, rules.values()))
            if len(deadlines) > MAX_DEADLINES:
                raise InvalidInput(f"A process can have up to {MAX_DEADLINES} deadlines.")
            self._processes.put(process, OWNERS_CLOCKS, replace(owners, deadlines=deadlines))
            action = "define deadline" if rule else "remove deadline"
            self._audit.record(action, by=by, process=process, name=name, definition=rule)
            self._update_later(process)

    def _update_later(self, process: str, after: int = 0) -> None:
        key = f"{_ALL_CASES}:{after}:{process}"  # a later batch must not replace a new beginning
        self._jobs.schedule(_ALL_CASES, {"after": after}, key=key, process=process)

    def _update_all(self, job: Job) -> None:
        """A job for each case, so that one that cannot be updated holds up no other."""
        process = str(job.process)
        case_ids = self._db.column(
            """SELECT id FROM cases WHERE process = ? AND id > ? AND ended_at IS NULL
                 AND origin = 'engine' ORDER BY id LIMIT ?""",
            (process, job.payload["after"], _BATCH),
        )
        for case_id in case_ids:
            key = f"{_ONE_CASE}:{case_id}"
            self._jobs.schedule(_ONE_CASE, key=key, process=process, case_id=case_id)
        if len(case_ids) == _BATCH:
            self._update_later(process, case_ids[-1])

    def _update_one(self, job: Job) -> None:
        if job.case_id and self._store.lock(job.case_id):
            # Timers that the old rules had made due must not fire before they follow the new.
            with self._store.step(job.case_id, timers=False) as step:
                if step.execution:
                    step.running(or_suspended=True).apply_clock_rules()

    def list(self, process: str) -> list[DeadlineRule]:
        """Those that a case on the active version has."""
        settings = self._processes.settings(process)
        if settings.active is None:
            return []
        definition = self._versions.definition(process, settings.active)
        rules = clock_rules(definition, settings.get(OWNERS_CLOCKS))
        return [*rules.deadlines.values()] if rules else []


def _check_diagram(definition: Definition) -> None:
    for rule in rules_in(definition.properties).values():
        _check_steps(rule, definition.elements.values())


def _names_of(elements: Iterable[Element]) -> dict[str, None]:
    return dict.fromkeys(name for each in elements for name in (each.name, each.id))


def _check_steps(rule: DeadlineRule, elements: Iterable[Element]) -> None:
    known = _names_of(elements)
    with located(f"The deadline {rule.name!r}"):
        for name in rule.paused_during:
            one_of("step", name, known)
