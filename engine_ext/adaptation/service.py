"""Plugs adaptation into the runtime: `engine.adaptations`."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeVar, get_args

from msgspec.structs import replace

from engine_ext.adaptation.actions import Handler, Performer, commands_for
from engine_ext.adaptation.alarms import Alarm, AlarmStore, Grounds, Status
from engine_ext.adaptation.deciding import EXPIRE, NOTES, SETTING, Adaptation, raise_alarm
from engine_ext.adaptation.plan import Plan, make_plan, plan_in
from engine_ext.adaptation.savings import Savings, estimate
from engine_ext.adaptation.timers import DeadlineTimers
from engine_ext.core.clock import to_micros
from engine_ext.core.errors import Conflict, InvalidInput, NotFound, Problem
from engine_ext.core.events import Event, Trace
from engine_ext.core.model import Element
from engine_ext.ppis.checking import one_of
from engine_ext.prediction.live.registry import Loaded
from engine_ext.prediction.live.scoring import risk_of
from engine_ext.prediction.live.service import Models
from engine_ext.prediction.model import Model, Prediction
from engine_ext.prediction.policies import Costs
from engine_ext.prediction.training.settings import Settings as Recipe
from engine_ext.runtime import Runtime
from engine_ext.runtime.hooks import CaseView, Command
from engine_ext.runtime.jobs import Job, Retries
from engine_ext.runtime.queries import check_name, page_size, where
from engine_ext.runtime.records import check_case_id
from engine_ext.runtime.step import Step
from engine_ext.spiff import Definition

_Handler = TypeVar("_Handler", bound=Handler)
_GOES_ON = "SELECT 1 FROM outside_cases WHERE case_id = ?"


class Adaptations:
    def __init__(self, runtime: Runtime, models: Models) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._models = models
        self._alarms = AlarmStore(runtime.db)
        self._performer = Performer(runtime, self._alarms)
        self._timers = DeadlineTimers(runtime, models, self._alarms)
        models.scoring.listeners.append(self._on_score)
        models.tracking.listeners += [self._timers.follow, self._follow]
        models.tracking.weights = self._alarms.weights
        models.registry.on_switch.append(self._retune)
        models.learning.tailor = self._tailor
        runtime.jobs.register(EXPIRE, self._expire)
        runtime.versions.checks.append(_problems_in)
        runtime.versions.on_activation.append(self._adopt)

    def configure(self, process: str, *, by: str | None = None, **settings: Any) -> Adaptation:
        """Replaces the process's plan. `settings` are the fields of `Plan`."""
        plan, versions = make_plan(settings), self._runtime.versions
        self._runtime.processes.get(process)
        if plan.migrate is not None:
            versions.get(process, plan.migrate)
        if plan.checkpoints and (deployed := versions.list(process)):
            definitions = (versions.definition(process, version.label) for version in deployed)
            elements = [element for each in definitions for element in each.elements.values()]
            _check_checkpoints(self._not_posted(process, plan.checkpoints), elements)
        return self._put(process, plan, by)

    def remove(self, process: str, *, by: str | None = None) -> None:
        """No more alarms are raised. Those that wait can still be answered."""
        with self._db.transaction():
            self._runtime.processes.put(process, SETTING, None)
            self._runtime.audit.record("remove adaptation", by=by, process=process)

    def get(self, process: str) -> Adaptation | None:
        return self._runtime.processes.settings(process).get(SETTING, Adaptation)

    def handler(
        self, name: str, *, lease: timedelta = timedelta(minutes=5), retries: Retries | None = None
    ) -> Callable[[_Handler], _Handler]:
        """Registers a function of the alarm and its case. It runs outside any transaction."""
        check_name("A handler's name", name)

        def register(handler: _Handler) -> _Handler:
            self._performer.register(name, handler, lease, retries or Retries())
            return handler

        return register

    def alarm(self, case_id: int) -> Alarm | None:
        check_case_id(case_id)
        return self._alarms.find(case_id)

    def alarms(
        self,
        process: str | None = None,
        *,
        status: Status | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[Alarm]:
        """Newest first. Those that await approval have the status "waiting"."""
        if status is not None:
            one_of("alarm status", status, get_args(Status))
        if process is not None:
            self._runtime.processes.get(process)
        if offset < 0:
            raise InvalidInput("The offset cannot be negative.")
        conditions, params = where({"process = ?": process, "status = ?": status})
        order = "ORDER BY raised_at DESC, case_id DESC"
        page = f"SELECT case_id FROM alarms WHERE {conditions} {order} LIMIT ? OFFSET ?"
        return self._alarms.select(
            f"case_id IN ({page}) {order}", [*params, page_size(limit), offset]
        )

    def counts(self, process: str) -> dict[Status, int]:
        """How many alarms have each status."""
        self._runtime.processes.get(process)
        return dict.fromkeys(get_args(Status), 0) | self._alarms.counts(process)

    def approve(self, case_id: int, *, by: str | None = None) -> Alarm:
        """Carries out the actions that the alarm shows. They affect only what still lies ahead."""
        with self._runtime.steps.open(case_id, by) as step:
            alarm = self._answer(step, "adapted")
            if step.row.ended_at is not None:
                raise Conflict(f"Case {case_id} is {step.row.status}; it is too late to adapt it.")
            [trace] = self._runtime.log.traces_of([case_id])
            judge = self._models.registry.judge(alarm.process, alarm.model)
            if judge.outcome(trace, step.now) is not None:
                raise Conflict(f"The outcome of case {case_id} is settled; adapting cannot help.")
            step.variables.update(step.run_hook(commands_for, alarm.actions, step.now))
        return alarm

    def decline(self, case_id: int, *, by: str | None = None) -> Alarm:
        with self._runtime.steps.open(case_id, by) as step:
            return self._answer(step, "declined")

    def savings(self, process: str, *, since: datetime | None = None) -> Savings:
        """As of the last `run_due`, at today's costs. `since` limits when alarms were raised."""
        if since is not None and since.utcoffset() is None:
            raise InvalidInput("The time `since` needs a time zone.")
        adaptation = self.get(process)
        tallies = self._alarms.tallies(process, since, self._runtime.clock.now())
        return estimate(tallies, adaptation.costs if adaptation else Costs())

    def _answer(self, step: Step, status: Status) -> Alarm:
        case_id = step.row.id
        answered = self._alarms.decide(case_id, status, step.now, step.by)
        if not (alarm := self._alarms.find(case_id)):
            raise NotFound(f"Case {case_id} has no alarm.")
        if not answered:
            raise Conflict(f"The alarm of case {case_id} is {alarm.status}, not waiting.")
        step.act(NOTES[status])
        return alarm

    def _put(self, process: str, plan: Plan, by: str | None) -> Adaptation:
        registry = self._models.registry
        with self._db.transaction():
            self._runtime.processes.lock(process)
            if plan.seed is None:
                earlier = self.get(process)
                plan = replace(plan, seed=earlier.plan.seed if earlier else secrets.randbits(53))
            number = registry.serving(process).active
            model = None if number is None else registry.load(process, number).model
            self._runtime.audit.record("configure adaptation", by=by, process=process, plan=plan)
            return self._tune(process, plan, model)

    def _retune(self, process: str, model: Model | None) -> None:
        if adaptation := self.get(process):
            self._tune(process, adaptation.plan, model)

    def _tune(self, process: str, plan: Plan, model: Model | None) -> Adaptation:
        costs = plan.costs(model.card.costs if model else Costs())
        adaptation = Adaptation(plan, costs, plan.tune(model) if model else None)
        self._runtime.processes.put(process, SETTING, adaptation)
        self._timers.set_all(process)
        return adaptation

    def _tailor(self, process: str, recipe: Recipe) -> Recipe:
        """The card's costs and quality are then those of how the model is used."""
        if not (adaptation := self.get(process)):
            return recipe
        checkpoints = recipe.checkpoints or adaptation.plan.checkpoints or None
        return replace(recipe, costs=adaptation.costs, checkpoints=checkpoints)

    def _adopt(self, definition: Definition, by: str | None) -> None:
        if plan := plan_in(definition.properties, definition.elements.values()):
            self._put(definition.process, plan, by)

    def _not_posted(self, process: str, names: Iterable[str]) -> list[str]:
        """Other systems' activities are known only from the log."""
        sql = "SELECT 1 FROM events WHERE activity = ? AND process = ? AND element IS NULL LIMIT 1"
        posted = self._db.row("SELECT 1 FROM outside_cases WHERE process = ? LIMIT 1", (process,))
        return [name for name in names if not (posted and self._db.row(sql, (name, process)))]

    def _on_score(
        self, case: CaseView, event: Event, prediction: Prediction, loaded: Loaded
    ) -> Sequence[Command]:
        adaptation = case.settings.get(SETTING, Adaptation)
        if not (adaptation and adaptation.fires(event, prediction)) or self._alarms.exists(case.id):
            return ()
        if case.origin != "engine" and not self._db.row(_GOES_ON, (case.id,)):
            return ()  # its end was posted along with this event
        # The model has seen neither an operator's edits, nor how late a posted event came.
        trace = case.trace()
        if loaded.judge.outcome(trace, case.now) is not None:
            return ()
        reason = (
            f"The risk is {prediction.probability:.0%} after {event.activity}. "
            f"The policy is: {adaptation.policy}."
        )
        risk = risk_of(case.id, event, prediction, loaded.number)
        return raise_alarm(
            adaptation.plan,
            Grounds("checkpoint", reason, risk, adaptation.plan.actions),
            case_id=case.id,
            process=case.process,
            model=loaded.number,
            deadline=loaded.judge.deadline(trace),
            now=case.now,
        )

    def _follow(self, process: str, events: list[Event], changed: list[Trace]) -> None:
        """Keeps each alarm's outcome and deadline true to its case."""
        judge_of, now = self._models.registry.judge, self._runtime.clock.now()
        alarmed = self._alarms.models_of(list({int(event.case) for event in events}))
        moved = {
            case_id
            for event in events
            if (case_id := int(event.case)) in alarmed
            and event.kind != "start"
            and judge_of(process, alarmed[case_id]).may_move_deadline(event)
        }
        for trace in [*self._runtime.log.traces_of(sorted(moved)), *changed]:
            if (case_id := int(trace.case)) not in alarmed:
                continue
            judge = judge_of(process, alarmed[case_id])
            violated = judge.outcome(trace, now) if trace.ended else None
            if trace.status == "cancelled" or (trace.ended and judge.has_deadlines):
                violated = bool(violated)  # no penalty was due
            self._alarms.update(
                case_id,
                violated=None if violated is None else int(violated),
                deadline=to_micros(judge.deadline(trace)),
            )
            if trace.ended:
                self._alarms.decide(case_id, "expired", now, None)

    def _expire(self, job: Job) -> datetime | None:
        alarm, now = self._alarms.find(job.case_id or 0), self._runtime.clock.now()
        if alarm is None or alarm.status != "waiting" or alarm.deadline is None:
            return None
        if alarm.deadline > now:
            return alarm.deadline
        self._alarms.decide(alarm.case_id, "expired", now, None)
        return None


def _problems_in(definition: Definition) -> Iterator[Problem]:
    elements = list(definition.elements.values())
    try:
        if plan := plan_in(definition.properties, elements):
            _check_checkpoints(plan.checkpoints, elements)
    except InvalidInput as error:
        yield Problem(str(error), definition.process, definition.diagram)


def _check_checkpoints(names: Iterable[str], elements: Iterable[Element]) -> None:
    tasks = [element for element in elements if element.type.lower().endswith("task")]
    known = dict.fromkeys([task.id for task in tasks] + [task.name for task in tasks])
    for name in names:
        one_of("task, to be a checkpoint, called", name, known)
