"""Plugs adaptation into the runtime: `engine.adaptations`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar, get_args

from msgspec.structs import replace

from engine_ext.adaptation.actions import ActionRunner, Handler, commands_for
from engine_ext.adaptation.alarms import Alarm, AlarmStore, Status
from engine_ext.adaptation.attached import AttachedAdaptations
from engine_ext.adaptation.checkpoints import Checkpoints
from engine_ext.adaptation.clock_alarms import ClockAlarms
from engine_ext.adaptation.deciding import (
    ADAPTATION,
    EXPIRE,
    NOTES,
    TunedPlan,
    grounds_for,
    raise_alarm,
)
from engine_ext.adaptation.plans import Offer, Plans
from engine_ext.adaptation.replays import OfficeReplays
from engine_ext.adaptation.savings import Savings, estimate, for_the_office
from engine_ext.adaptation.steering import is_too_late, is_too_late_for
from engine_ext.core.clock import DAY, Clock, to_micros
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.events import Event, Trace
from engine_ext.core.text import check_name, one_of
from engine_ext.db import Database
from engine_ext.db.queries import page_size, where
from engine_ext.history.log import History
from engine_ext.prediction.live.backlog import Backlog
from engine_ext.prediction.live.forecasts import Forecasts
from engine_ext.prediction.live.registry import LoadedModel, Registry
from engine_ext.prediction.live.risks import Risk, reasons_for
from engine_ext.prediction.live.scoring import Scoring
from engine_ext.prediction.live.tracking import Tracking
from engine_ext.prediction.live.training_jobs import TrainingJobs
from engine_ext.prediction.policies import Costs
from engine_ext.prediction.training.settings import Settings
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.external_cases import ExternalCases
from engine_ext.runtime.hooks import CaseView, Command
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.records import check_case_id
from engine_ext.runtime.step import Step
from engine_ext.runtime.versions import Versions
from engine_ext.work.audit import Audit
from engine_ext.work.jobs import Job, Jobs
from engine_ext.work.leases import Retries

_Handler = TypeVar("_Handler", bound=Handler)


@dataclass
class Adaptations:
    _db: Database
    _clock: Clock
    _processes: Processes
    _versions: Versions
    _store: CaseStore
    _external: ExternalCases
    _log: History
    _jobs: Jobs
    _audit: Audit
    _registry: Registry
    _scoring: Scoring
    _backlog: Backlog
    _forecasts: Forecasts
    _tracking: Tracking
    _training: TrainingJobs
    _alarms: AlarmStore
    _actions: ActionRunner
    _replays: OfficeReplays
    _attached: AttachedAdaptations

    def __post_init__(self) -> None:
        db, processes, versions = self._db, self._processes, self._versions
        self._plans = Plans(
            db, processes, versions, self._log, self._audit, self._registry, self._attached
        )
        self._checkpoints = Checkpoints(processes, versions)
        by_the_clock = ClockAlarms(
            db,
            self._clock,
            processes,
            self._store,
            self._log,
            self._jobs,
            self._registry,
            self._forecasts,
            self._checkpoints,
            self._alarms,
            self._attached,
        )
        self._plans.on_change(by_the_clock.set_all)
        self._backlog.on_scored(by_the_clock.set_for)
        self._scoring.on_score(self._on_score)
        self._tracking.on_events(by_the_clock.follow)
        self._tracking.on_events(self._follow)
        self._tracking.weigh_cases(self._alarms.weights)
        self._training.before_training(self._with_costs)
        self._jobs.register(EXPIRE, self._expire)

    def configure(self, process: str, *, by: str | None = None, **settings: Any) -> TunedPlan:
        """Replaces the process's plan. `settings` are the fields of `Plan`."""
        return self._plans.configure(process, settings, by)

    def remove(self, process: str, *, by: str | None = None) -> None:
        """No more alarms are raised. Those that wait can still be answered."""
        self._plans.remove(process, by)

    def get(self, process: str) -> TunedPlan | None:
        return self._plans.get(process)

    def offer(self, process: str) -> Offer | None:
        """The active diagram's plan, if the owner has yet to choose between it and their own."""
        return self._plans.offer(process)

    def answer_offer(self, process: str, accept: bool, *, by: str | None = None) -> None:
        """Takes the diagram's plan, or keeps the owner's."""
        self._plans.answer_offer(process, accept, by)

    def uses_timer(self, process: str) -> bool:
        """Whether a case that sits still gets an alarm as its deadline nears."""
        adaptation, number = self.get(process), self._registry.serving(process).active
        if not (adaptation and adaptation.uses_timer and number):
            return False
        return self._registry.tracker(process, number).has_deadlines

    def handler(
        self, name: str, *, lease: timedelta = timedelta(minutes=5), retries: Retries | None = None
    ) -> Callable[[_Handler], _Handler]:
        """Registers a function of the alarm and its case. It runs outside any transaction."""
        check_name("A handler's name", name)

        def register(handler: _Handler) -> _Handler:
            self._actions.register(name, handler, lease, retries or Retries())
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
            self._processes.get(process)
        conditions, params = where({"process = ?": process, "status = ?": status})
        order = "ORDER BY raised_at DESC, case_id DESC"
        page = f"SELECT case_id FROM alarms WHERE {conditions} {order} LIMIT ? OFFSET ?"
        return self._alarms.select(
            f"case_id IN ({page}) {order}", [*params, page_size(limit, offset), offset]
        )

    def counts(self, process: str) -> dict[Status, int]:
        """How many alarms have each status."""
        self._processes.get(process)
        return dict.fromkeys(get_args(Status), 0) | self._alarms.counts(process)

    def approve(self, case_id: int, *, by: str | None = None) -> Alarm:
        """Carries out the actions that the alarm shows. They affect only what still lies ahead.

        If they can no longer change the case's path, its status is "too_late", not "adapted".
        """
        with self._store.step(case_id, by) as step:
            asked = self._alarms.find(case_id)
            too_late = asked and (
                is_too_late_for(asked.actions, step.execution)
                or self._attached.is_too_late(asked.actions, step.row)
            )
            alarm = self._answer(step, "too_late" if too_late else "adapted")
            if step.row.ended_at is not None:
                raise Conflict(f"Case {case_id} is {step.row.status}; it is too late to adapt it.")
            [trace] = self._log.traces_of([case_id])
            tracker = self._registry.tracker(alarm.process, alarm.model)
            if tracker.outcome(trace, step.now) is not None:
                raise Conflict(f"The outcome of case {case_id} is settled; adapting cannot help.")
            step.write(step.run_hook(commands_for, alarm.actions, step.now))
        return alarm

    def decline(self, case_id: int, *, by: str | None = None) -> Alarm:
        with self._store.step(case_id, by) as step:
            return self._answer(step, "declined")

    def savings(self, process: str, *, since: datetime | None = None) -> Savings:
        """As of the last `run_due`, at the costs of each alarm's time. `since` limits that time."""
        if since is not None and since.utcoffset() is None:
            raise InvalidInput("The time `since` needs a time zone.")
        adaptation = self.get(process)
        alarms = self._alarms.drawn(process, since)
        savings = estimate(alarms, adaptation.costs if adaptation else Costs())
        tallies = self._replays.tallies(process)
        if since is not None:
            tallies = [each for each in tallies if each.day >= to_micros(since) // DAY]
        return for_the_office(savings, tallies)

    def _answer(self, step: Step, status: Status) -> Alarm:
        case_id = step.row.id
        answered = self._alarms.decide(case_id, status, step.now, step.by)
        if not (alarm := self._alarms.find(case_id)):
            raise NotFound(f"Case {case_id} has no alarm.")
        if not answered:
            raise Conflict(f"The alarm of case {case_id} is {alarm.status}, not waiting.")
        step.act(NOTES[status])
        return alarm

    def _with_costs(self, process: str, recipe: Settings) -> Settings:
        """The card's costs and quality are then those of how the model is used."""
        if not (adaptation := self.get(process)):
            return recipe
        checkpoints = recipe.checkpoints or adaptation.plan.checkpoints or None
        return replace(recipe, costs=adaptation.costs, checkpoints=checkpoints)

    def _on_score(
        self, case: CaseView, event: Event, risk: Risk, loaded: LoadedModel
    ) -> Sequence[Command]:
        adaptation = case.settings.get(ADAPTATION)
        if not (adaptation and adaptation.fires(risk)):
            return ()
        marked = adaptation.plan.checkpoints or loaded.tracker.checkpoints
        if not self._checkpoints.include(marked, event) or self._alarms.exists(case.id):
            return ()
        if case.origin != "engine" and not self._external.is_open(case.id):
            return ()  # its end was posted along with this event
        # The model has seen neither an operator's edits, nor how late a posted event came.
        trace = case.trace()
        if loaded.tracker.outcome(trace, case.now) is not None:
            return ()
        # On a parallel branch, the event does not tell where the rest of the case is.
        place = event.element if case.origin == "engine" and not event.branch else None
        too_late = place is not None and is_too_late(
            adaptation.plan.actions,
            self._versions.definition(case.process, str(case.version), case.settings.stamp),
            [place],
        )
        if event.element and not event.branch:
            too_late |= self._attached.is_too_late(adaptation.plan.actions, case, event.element)
        return raise_alarm(
            adaptation,
            grounds_for(adaptation, "checkpoint", risk, reasons_for(loaded, trace, risk.at)),
            case_id=case.id,
            process=case.process,
            model=loaded.number,
            deadline=loaded.tracker.deadline(trace),
            now=case.now,
            too_late=too_late,
        )

    def _follow(self, process: str, events: list[Event], changed: list[Trace]) -> None:
        """Keeps each alarm's outcome and deadline true to its case."""
        tracker_of, now = self._registry.tracker, self._clock.now()
        alarmed = self._alarms.models_of(list({int(event.case) for event in events}))
        moved = {
            case_id
            for event in events
            if (case_id := int(event.case)) in alarmed
            and event.kind != "start"
            and tracker_of(process, alarmed[case_id]).may_move_deadline(event)
        }
        for trace in [*self._log.traces_of(sorted(moved)), *changed]:
            if (case_id := int(trace.case)) not in alarmed:
                continue
            tracker = tracker_of(process, alarmed[case_id])
            violated = tracker.outcome(trace, now) if trace.ended else None
            if trace.status == "cancelled" or (trace.ended and tracker.has_deadlines):
                violated = bool(violated)  # no penalty was due
            deadline = tracker.deadline(trace)
            if deadline and not trace.ended and self._alarms.is_waiting(case_id):
                key = f"{EXPIRE}:{case_id}"
                self._jobs.schedule(EXPIRE, due=deadline, key=key, process=process, case_id=case_id)
            self._alarms.update(
                case_id,
                violated=None if violated is None else int(violated),
                deadline=to_micros(deadline),
            )
            if trace.ended:
                self._alarms.decide(case_id, "expired", now, None)
        if any(trace.ended and int(trace.case) in alarmed for trace in changed):
            self._replays.keep_up(process)

    def _expire(self, job: Job) -> datetime | None:
        alarm, now = self._alarms.find(job.case_id or 0), self._clock.now()
        if alarm is None or alarm.status != "waiting" or alarm.deadline is None:
            return None
        if alarm.deadline > now:
            return alarm.deadline
        self._alarms.decide(alarm.case_id, "expired", now, None)
        return None
