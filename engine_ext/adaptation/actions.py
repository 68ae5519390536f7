"""Carries out an adaptation: on the case exactly once, and through a handler at least once."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from msgspec.structs import replace

from engine_ext.adaptation.alarms import Alarm, AlarmStore
from engine_ext.adaptation.attached import AttachedAdaptations
from engine_ext.adaptation.plan import Actions
from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import Conflict, EngineError, Unavailable
from engine_ext.core.model import Trigger
from engine_ext.db import Database
from engine_ext.history.log import ACTOR
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.cases import Cases
from engine_ext.runtime.hooks import Command, Enqueue, SetVariables
from engine_ext.runtime.messages import Messages
from engine_ext.runtime.migration import CaseMigration
from engine_ext.runtime.records import Case
from engine_ext.runtime.tasks import Tasks
from engine_ext.runtime.triggers import Triggers
from engine_ext.work.calls import call
from engine_ext.work.incidents import Incidents
from engine_ext.work.jobs import Job, Jobs
from engine_ext.work.leases import Retries

Handler = Callable[[Alarm, Case], object]

_ACT = "adapt"
_DELIVER = "adaptation_handler"


def commands_for(actions: Actions, now: datetime) -> list[Command]:
    """Variables are set within the step, to steer its next gateway. The rest follows as jobs."""
    commands: list[Command] = [SetVariables(actions.variables, ACTOR)] if actions.variables else []
    if replace(actions, variables={}, handler=None) != Actions():
        commands.append(Enqueue(_ACT))
    if actions.handler:
        commands.append(Enqueue(f"{_DELIVER}:{actions.handler}"))
    return commands


@dataclass
class ActionRunner:
    _db: Database
    _clock: Clock
    _store: CaseStore
    _cases: Cases
    _tasks: Tasks
    _messages: Messages
    _triggers: Triggers
    _migration: CaseMigration
    _jobs: Jobs
    _incidents: Incidents
    _alarms: AlarmStore
    _attached: AttachedAdaptations

    def __post_init__(self) -> None:
        self._jobs.register(_ACT, self._act)

    def register(self, name: str, handler: Handler, lease: timedelta, retries: Retries) -> None:
        """Each handler is a kind of job, so only the nodes that have it take its work."""

        def deliver(job: Job) -> None:
            if alarm := self._alarms.find(job.case_id or 0):
                call(handler, alarm, self._cases.get(alarm.case_id))
                self._alarms.update(alarm.case_id, delivered_at=to_micros(self._clock.now()))

        self._jobs.register(f"{_DELIVER}:{name}", deliver, lease=lease, retries=retries)

    def _act(self, job: Job) -> None:
        case_id = job.case_id or 0
        self._store.lock(case_id)
        if not (alarm := self._alarms.find(case_id)):
            return
        steps: dict[str, Callable[[Alarm, Case], None]] = {
            "migrate": self._migrate,
            "priority": self._raise_priority,
            "reassign": self._reassign,
            "message": lambda alarm, case: self._send("message", alarm, case),
            "signal": lambda alarm, case: self._send("signal", alarm, case),
        }
        problems, has_acted = [], False
        for name, perform in steps.items():
            if getattr(alarm.actions, name) is None:
                continue
            case = self._cases.get(case_id)
            if case.ended_at:
                problems.append("The case had ended.")
                if not (has_acted or alarm.actions.variables or alarm.actions.handler):
                    self._alarms.update(case_id, status="too_late")
                break
            try:
                self._attached.require_possible(name, case_id)
                with self._db.transaction():
                    perform(alarm, case)
                has_acted = True
            except Unavailable:
                raise
            except EngineError as error:
                problems.append(f"The action {name!r} failed: {error}")
                self._incidents.open(
                    "adaptation",
                    f"{name} in {case.process}",
                    problems[-1],
                    process=case.process,
                    case_id=case_id,
                )
        if problems:
            self._alarms.update(case_id, problem=" ".join(problems))

    def _migrate(self, alarm: Alarm, case: Case) -> None:
        if case.version != (label := str(alarm.actions.migrate)):
            [move] = self._migration.migrate(case.process, label, cases=[case.id], by=ACTOR)
            if not move.moved:
                raise Conflict(move.reason)

    def _raise_priority(self, alarm: Alarm, case: Case) -> None:
        if (priority := alarm.actions.priority or 0) > case.priority:
            self._cases.set_priority(case.id, priority, by=ACTOR)

    def _reassign(self, alarm: Alarm, case: Case) -> None:
        for task in case.tasks:
            if task.kind != "service" and task.assignee != alarm.actions.reassign:
                self._tasks.assign(task.id, alarm.actions.reassign, by=ACTOR)

    def _send(self, kind: Literal["message", "signal"], alarm: Alarm, case: Case) -> None:
        """Never to other running cases: that would treat the untreated ones too."""
        name = getattr(alarm.actions, kind)
        others = [p for p in self._triggers.processes(kind, name) if p != case.process]
        about = {"process": case.process, "case_id": case.id, "key": case.key}
        for process in others:
            self._cases.start(process, {"alarm": about}, by=ACTOR, trigger=Trigger("", kind, name))
        if kind == "signal":
            reached = bool(self._messages.signal(name, case_id=case.id, by=ACTOR))
        else:
            waiting = any((wait.kind, wait.subject) == (kind, name) for wait in case.waits)
            if reached := waiting or (case.origin == "engine" and not others):
                self._messages.send(name, case_id=case.id, id=alarm.idempotency_key, by=ACTOR)
        if not (reached or others):
            raise Conflict(f"The case does not wait for {name!r}, and no process starts on it.")
