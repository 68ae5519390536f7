"""Alarms for cases that sit still: as their risk rises, and as their deadline nears."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from engine_ext.adaptation.alarms import AlarmStore, Cause
from engine_ext.adaptation.attached import AttachedAdaptations
from engine_ext.adaptation.checkpoints import Checkpoints
from engine_ext.adaptation.deciding import ADAPTATION, TunedPlan, grounds_for, raise_alarm
from engine_ext.adaptation.steering import is_too_late_for
from engine_ext.core.clock import Clock
from engine_ext.core.events import ACTIVITY_KINDS, Event, Trace
from engine_ext.db import Database
from engine_ext.history.log import History
from engine_ext.prediction.live.forecasts import Forecasts
from engine_ext.prediction.live.registry import Registry
from engine_ext.prediction.live.risks import Forecast, forecasts_of, reasons_for
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.processes import Processes
from engine_ext.work.jobs import Job, Jobs

DEFAULT_LEAD = 0.2  # of the time allowed
_CHECK = "deadline_nears"
_SET_ALL = "set_deadline_timers"
_BATCH = 200


class _Watch(NamedTuple):
    process: str
    adaptation: TunedPlan
    model: int


def alarm_time(trace: Trace, deadline: datetime, lead: timedelta | None) -> datetime:
    """`lead` before the deadline, once half of the time left at the last activity has gone.

    A case that is moving has just been judged by the model, which knows better than a timer.
    """
    started = trace.started or deadline
    moved = max((event.time for event in trace.activities if event.time), default=None)
    due = deadline - min(lead or (deadline - started) * DEFAULT_LEAD, deadline - started)
    return max(due, moved + (deadline - moved) / 2) if moved else due


@dataclass
class ClockAlarms:
    """One job per open case. It works the time out again when it runs, so it may run early."""

    _db: Database
    _clock: Clock
    _processes: Processes
    _store: CaseStore
    _log: History
    _jobs: Jobs
    _registry: Registry
    _forecasts: Forecasts
    _checkpoints: Checkpoints
    _alarms: AlarmStore
    _attached: AttachedAdaptations

    def __post_init__(self) -> None:
        self._jobs.register(_CHECK, self._check)
        self._jobs.register(_SET_ALL, self._set_batch)

    def set_all(self, process: str, after: int = 0) -> None:
        key = f"{_SET_ALL}:{process}"
        self._jobs.schedule(_SET_ALL, {"after": after}, key=key, process=process)

    def follow(self, process: str, events: list[Event], changed: list[Trace]) -> None:
        if not (watch := self._watch(process)):
            return
        moves_deadline = self._registry.tracker(process, watch.model).may_move_deadline
        ended = {int(trace.case) for trace in changed if trace.ended}
        moved = {int(e.case) for e in events if e.kind in ACTIVITY_KINDS or moves_deadline(e)}
        for case_id in ended:
            self._jobs.cancel(f"{_CHECK}:{case_id}")
        self._set(watch, self._log.traces_of(sorted(moved - ended)))

    def set_for(self, process: str, traces: Sequence[Trace]) -> None:
        """For cases that have a new forecast."""
        if watch := self._watch(process):
            self._set(watch, traces)

    def _watch(self, process: str) -> _Watch | None:
        adaptation = self._processes.setting(process, ADAPTATION)
        number = self._registry.serving(process).active
        return _Watch(process, adaptation, number) if adaptation and number else None

    def _set(self, watch: _Watch, traces: Iterable[Trace]) -> None:
        cases, now = {int(t.case): t for t in traces if not t.ended}, self._clock.now()
        ids = sorted(cases.keys() - self._alarms.models_of(list(cases)).keys())
        forecasts = self._forecasts.of(ids, watch.model)
        upcoming = {n: self._next(watch, cases[n], forecasts.get(n), now) for n in ids}
        with self._db.transaction():
            for case_id, found in upcoming.items():
                if found:
                    key = f"{_CHECK}:{case_id}"
                    self._jobs.schedule(
                        _CHECK, due=found[0], key=key, process=watch.process, case_id=case_id
                    )

    def _set_batch(self, job: Job) -> None:
        process = str(job.process)
        if watch := self._watch(process):
            case_ids = self._log.open_cases(process, _BATCH, job.payload["after"])
            self._set(watch, self._log.traces_of(case_ids))
            if len(case_ids) == _BATCH:
                self.set_all(process, case_ids[-1])

    def _next(
        self, watch: _Watch, trace: Trace, forecast: Forecast | None, now: datetime
    ) -> tuple[datetime, Cause] | None:
        """When and why the case gets its alarm, if nothing happens to it."""
        adaptation, tracker = watch.adaptation, self._registry.tracker(watch.process, watch.model)
        deadline = tracker.deadline(trace)
        is_paused = tracker.has_deadlines and deadline is None
        if is_paused or tracker.outcome(trace, now) is not None:
            return None
        found: list[tuple[datetime, Cause]] = []
        if forecast and (policy := adaptation.clock_policy) and (done := trace.activities):
            marked = adaptation.plan.checkpoints or tracker.checkpoints
            rises = forecast.outlook.first_alarm(policy, len(done), now)
            in_time = rises and (deadline is None or rises < deadline)
            if rises and in_time and self._checkpoints.include(marked, done[-1]):
                found.append((rises, "clock"))
        if deadline and adaptation.uses_timer:
            found.append((max(alarm_time(trace, deadline, adaptation.plan.lead), now), "timer"))
        return min(found, default=None)

    def _check(self, job: Job) -> datetime | None:
        process, case_id = str(job.process), job.case_id or 0
        if self._store.lock(case_id) is None or self._alarms.exists(case_id):
            return None
        if not (watch := self._watch(process)):
            return None
        loaded = self._registry.load(process, watch.model)
        [trace], now = self._log.traces_of([case_id]), self._clock.now()
        forecast = next(forecasts_of(loaded, [trace]), None)  # the stored one may lag an import
        due, cause = self._next(watch, trace, forecast, now) or (None, None)
        if due is None or cause is None or due > now:
            return due
        adaptation, deadline = watch.adaptation, loaded.tracker.deadline(trace)
        risk, reasons = forecast.at(now) if forecast else None, reasons_for(loaded, trace, now)
        with self._store.step(case_id) as step:
            if step.row.ended_at is not None or self._alarms.exists(case_id):
                return None  # an overdue timer of its diagram has just moved it on
            commands = raise_alarm(
                adaptation,
                grounds_for(adaptation, cause, risk, reasons, deadline - now if deadline else None),
                case_id=case_id,
                process=process,
                model=watch.model,
                deadline=deadline,
                now=now,
                too_late=is_too_late_for(adaptation.plan.actions, step.execution)
                or self._attached.is_too_late(adaptation.plan.actions, step.row),
            )
            step.write(step.run_hook(lambda: commands))
        return None
