"""One step of one case: what happens between loading it and storing it."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any, Literal

from engine_ext.core import values
from engine_ext.core.calendars import Calendar
from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.deadlines import ClockRules, Pause
from engine_ext.core.errors import Conflict, Unavailable
from engine_ext.core.model import Element, Wait
from engine_ext.db import Database
from engine_ext.runtime.clock_rules import OWNERS_CLOCKS, clock_rules
from engine_ext.runtime.event_log import EventLog, EventRow, from_row
from engine_ext.runtime.hook_register import MISSING, HookRegister
from engine_ext.runtime.hooks import (
    Command,
    Enqueue,
    HookKind,
    Hooks,
    Note,
    Record,
    SetVariables,
    hook_name,
)
from engine_ext.runtime.processes import ProcessSettings
from engine_ext.runtime.records import Case, CaseRow, WaitRow, build_case
from engine_ext.runtime.step_history import StepHistory
from engine_ext.runtime.step_view import StepView
from engine_ext.runtime.versions import Versions
from engine_ext.runtime.waits import WaitStore, is_stored
from engine_ext.spiff import Definition, Execution
from engine_ext.work.audit import Audit
from engine_ext.work.incidents import Incidents, describe
from engine_ext.work.jobs import Jobs

logger = logging.getLogger(__name__)

_UNTRUSTED = "This version runs full Python. Use a node with trust_scripts (--trust-scripts)."


@dataclass(slots=True)
class StepContext:
    """What every step works with."""

    db: Database
    clock: Clock
    versions: Versions
    hooks: Hooks
    hook_register: HookRegister
    log: EventLog
    waits: WaitStore
    jobs: Jobs
    incidents: Incidents
    audit: Audit


class Step(StepHistory):
    """Gathers a case's changes and stores them together. It is also the execution's host."""

    def __init__(
        self,
        context: StepContext,
        row: CaseRow,
        stored_waits: dict[int, WaitRow],
        settings: ProcessSettings,
        by: str | None,
    ) -> None:
        self._context = context
        self._audit = context.audit
        self.row = row
        self.stored_waits = stored_waits
        self.settings = settings
        self.by = by
        self.now = context.clock.now()
        self.clocks: ClockRules | None = None
        self.runs_hooks = True
        self.key = row.key
        self.was_suspended = row.status == "suspended"
        self.variables: dict[str, Any] = {}
        self.damage: str | None = None
        self.event_rows: list[EventRow] = []
        self.definition: Definition | None = None
        self.execution: Execution | None = None
        self._waits: list[Wait] = []
        self._stored_as = (row.status, row.version)
        try:
            if row.state is not None and row.version is not None:
                self.use(context.versions.definition(row.process, row.version, settings.stamp))
            self.variables = values.loads(row.variables)
            if row.state is not None and (definition := self.definition):
                self.attach(Execution.load(definition, row.state, self.variables, self))
        except Unavailable:
            raise
        except Exception as error:  # whatever is wrong with one case must stay with that case
            self.execution, self.damage = None, describe(error)

    def use(self, definition: Definition) -> None:
        """Comes before an execution on this definition is started, loaded or migrated."""
        self.definition = definition
        if self.row.ended_at is None:
            self.clocks = clock_rules(definition, self.settings.get(OWNERS_CLOCKS))
        if self.clocks:
            self.now = self.clocks.calendar.local(self.now)

    @property
    def calendar(self) -> Calendar:
        return self.clocks.calendar if self.clocks else Calendar()

    @property
    def started_at(self) -> datetime:
        return from_micros(self.row.started_at)

    @property
    def case_id(self) -> int:
        return self.row.id

    def attach(self, execution: Execution) -> None:
        self.execution = execution
        self.variables = execution.variables
        if self.was_suspended:
            execution.suspend_conditions()

    def running(self, *, or_suspended: bool = False) -> Execution:
        """The execution, or a Conflict that says why the case cannot move."""
        row = self.row
        if row.origin != "engine":
            raise Conflict(f"Case {row.id} belongs to another system; it does not run here.")
        if self.damage and row.ended_at is None:
            raise Conflict(
                f"Case {row.id} cannot be read, so it can only be cancelled. {self.damage}"
            )
        allowed = ("running", "suspended") if or_suspended else ("running",)
        if self.execution is None or row.status not in allowed:
            raise Conflict(f"Case {row.id} is {row.status}.")
        require_runnable(self.execution.definition)
        return self.execution

    def listening(self) -> Execution:
        """Like `running`, but also of a cancelled case whose listeners have work left."""
        if self.execution and self.row.status == "cancelled":
            require_runnable(self.execution.definition)
            return self.execution
        return self.running()

    @property
    def can_move(self) -> bool:
        running = self.row.status == "running" and self.execution is not None
        return running and self.definition is not None and self.definition.runs_here != "never"

    def write(self, variables: dict[str, Any]) -> None:
        """Sets the variables that a hook or an adaptation asks for."""
        if self.execution:
            self.execution.steer(variables)
        else:
            self.variables.update(variables)

    def edit(self, variables: dict[str, Any]) -> None:
        """Sets the variables that an operator gives."""
        variables = self.execution.writable(variables) if self.execution else variables
        self.edited("Variables set", variables)
        if self.execution and self.execution.definition.runs_here != "never":
            self.execution.edit(variables)
        elif any(wait.kind == "condition" for wait in self.stored_waits.values()):
            raise Conflict(_UNTRUSTED)  # the change would pass its conditions by
        else:
            self.variables.update(variables)

    def cancel(self) -> None:
        """Ends the case at once. What its listeners leave for workers stays open."""
        execution = self.execution
        if execution and execution.definition.runs_here == "never":
            if any(spec.is_listener for spec in execution.definition.specs.values()):
                self.add("note", "Cancelled without its listeners", {"cause": _UNTRUSTED})
            execution = None
        if execution:
            execution.cancel()
        self.close("cancelled")
        self.execution = execution

    def close(self, status: Literal["completed", "cancelled"], at: datetime | None = None) -> None:
        """Ends the case and runs the end hooks."""
        self.row.status, self.row.ended_at = status, to_micros(at or self.now)
        self.execution = None
        if status == "completed":
            self.add("end", "Completed", at=at)
        else:
            self.add("cancel", "Cancelled", at=at, participant=self.by)
        self.report_missing_hooks("end")
        for hook in self._context.hooks.end_hooks:
            self.variables.update(self.run_hook(hook, self._view()))

    def new_waits(self) -> list[Wait]:
        """Those that this step has opened; for a case that it has resumed, all."""
        if self.execution:
            self.execution.react(suspended=not self.can_move)
        self._waits = self.present_waits()
        stored = {} if self.was_suspended else self.stored_waits
        return [
            w for w in self._waits if w.token not in stored or not is_stored(w, stored[w.token])
        ]

    def save(self) -> None:
        """Stores the waits that `new_waits` has last seen."""
        row, db = self.row, self._context.db
        if self.execution and self.execution.ended:
            self.execution = None
            if row.ended_at is None:
                self.close("completed")
        if self.damage and row.ended_at is not None:
            row.state = None
        elif not self.damage:
            row.state = self.execution.dump() if self.execution else None
            row.variables = values.dumps(self.variables)
        if not self.damage or row.ended_at is not None:  # first, as it may set `open_to_all`
            self.stored_waits = self._context.waits.save(
                row, self.stored_waits, self._waits, to_micros(self.now), self.by
            )
        db.execute(
            """UPDATE cases SET state = ?, variables = ?, activity_count = ?, started_by = ?,
                                open_to_all = ? WHERE id = ?""",
            (row.state, row.variables, row.activity_count, row.started_by, row.open_to_all, row.id),
        )
        if (row.status, row.version) != self._stored_as:  # apart, as these columns are indexed
            db.execute(
                "UPDATE cases SET status = ?, version = ?, ended_at = ? WHERE id = ?",
                (row.status, row.version, row.ended_at, row.id),
            )
        self._context.log.append(self.event_rows)

    def case(self) -> Case:
        """The case as it was stored, or as it was loaded."""
        waits = self._waits or self.present_waits()
        elements = self.definition.elements if self.definition else {}
        return build_case(
            self.row, self.variables, waits, self.stored_waits, elements, self.damage, self.now
        )

    def present_waits(self) -> list[Wait]:
        if self.damage and self.row.ended_at is None:
            stored = self.stored_waits.values()
            return [Wait(w.token, w.kind, w.element, w.subject, from_micros(w.due)) for w in stored]
        return self.execution.waits() if self.execution else []

    # What the execution calls.

    def checkpoint(self, element: Element | None = None) -> dict[str, Any]:
        """Runs the checkpoint hooks on the last event. Returns the variables that they set."""
        written: dict[str, Any] = {}
        if not self.runs_hooks:
            return written
        self.report_missing_hooks("checkpoint")
        every = self._context.hooks.checkpoint_hooks
        if hooks := [hook for hook, needs in every if not needs or self.settings.get(needs)]:
            view, event = self._view(), from_row(0, self.event_rows[-1])
            for hook in hooks:
                written |= self.run_hook(hook, view, event)
        return written

    def edited(self, action: str, variables: dict[str, Any]) -> None:
        self.add("edit", action, variables, participant=self.by)
        for listener in self._context.hooks.edit_listeners:
            self.run_hook(listener, self._view(), variables)

    def stays_at(self, elements: frozenset[str]) -> list[Pause]:
        if not (elements and self.row.state):
            return []
        past = [
            Pause(opened, event.time)
            for event in self._context.log.events_of(self.row.id)
            if event.element in elements and (opened := event.enabled)
        ]
        waits = [wait.opened_at for wait in self.stored_waits.values() if wait.element in elements]
        present = [Pause(from_micros(min(waits)))] if waits else []
        return sorted(past, key=attrgetter("began")) + present

    def lacks_trust(self) -> None:
        if (
            self._context.versions.definition(self.row.process, str(self.row.version)).runs_here
            != "fully"
        ):
            raise Conflict(_UNTRUSTED)

    def throw(
        self,
        kind: Literal["message", "signal"],
        name: str,
        data: dict[str, Any],
        correlations: list[str],
    ) -> None:
        payload = {
            "kind": kind,
            "name": name,
            "key": self.key,
            "variables": data,
            "correlations": correlations,
        }
        self._context.jobs.schedule("throw", payload, process=self.row.process, case_id=self.row.id)

    # Hooks.

    def _view(self) -> StepView:
        log = self._context.log
        return StepView(self.row, self.now, self.settings, self.variables, self.event_rows, log)

    def run_hook(self, hook: Callable[..., Iterable[Command] | None], *args: Any) -> dict[str, Any]:
        """Applies all of the hook's commands or none. Returns the variables to write."""
        events = len(self.event_rows)
        try:
            with self._context.db.transaction():
                return self._apply(hook(*args) or ())
        except Unavailable:
            raise
        except Exception as error:
            del self.event_rows[events:]
            self.report_failure(hook, error)
            return {}

    def report_failure(self, hook: object, error: Exception) -> None:
        name = hook_name(hook)
        logger.error("The hook %s failed in case %s", name, self.row.id, exc_info=error)
        self.add("note", "A hook failed", {"hook": name, "error": type(error).__name__})
        self._context.incidents.open(
            "hook",
            f"{name} in {self.row.process}",
            f"The hook {name} failed: {describe(error)}",
            self.row.process,
            self.row.id,
        )

    def report_missing_hooks(self, kind: HookKind) -> None:
        for name in self._context.hook_register.missing(kind, self.row.process, self.settings):
            self.add("note", "A hook was missing", {"hook": name})
            self._context.incidents.open(
                MISSING,
                f"{kind}:{name}",
                f"A node went on without the {kind} hook {name}, which another has. Register it on "
                "every node, as with --app. If the hook is gone for good, dismiss this.",
                self.row.process,
                self.row.id,
            )

    def _apply(self, commands: Iterable[Command]) -> dict[str, Any]:
        written: dict[str, Any] = {}
        for command in commands:
            match command:
                case Record(table, row):
                    self._context.db.insert(table, {"case_id": self.row.id, **row})
                case SetVariables(variables, by):
                    if self.clocks and (kept := self.clocks.deadlines.keys() & variables.keys()):
                        raise ValueError(f"{min(kept)!r} is a deadline, which the engine keeps")
                    self.add("edit", "Variables set", variables, participant=by)
                    written |= values.own_copy(variables)
                    values.dumps(self.variables | written)  # too much fails the hook, not the step
                case Note(text, data):
                    self.add("note", _storable(text), data)
                case Enqueue(kind, payload, due, key):
                    self._context.jobs.schedule(
                        kind,
                        payload,
                        due=due,
                        key=key,
                        process=self.row.process,
                        case_id=self.row.id,
                    )
                case _:
                    raise TypeError(f"a hook returns a list of commands, not {command!r:.80}")
        return written


def require_runnable(definition: Definition) -> None:
    if definition.runs_here == "never":
        raise Conflict(_UNTRUSTED)


def _storable(text: str) -> str:
    """Fails here, in the hook, on text that would fail the step when it is stored."""
    if b"\0" in text.encode():
        raise ValueError("a note cannot hold a NUL character")
    return text
