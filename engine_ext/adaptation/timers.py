"""Alarms for cases that sit still, and so reach no checkpoint, as their deadline nears."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from engine_ext.adaptation.alarms import AlarmStore, Grounds
from engine_ext.adaptation.attached import AttachedAdaptations
from engine_ext.adaptation.deciding import ADAPTATION, TunedPlan, raise_alarm
from engine_ext.adaptation.plan import Plan
from engine_ext.adaptation.steering import is_too_late_for
from engine_ext.core.clock import Clock
from engine_ext.core.durations import format_duration
from engine_ext.core.events import Event, Trace
from engine_ext.history.log import History
from engine_ext.prediction.live.registry import Registry
from engine_ext.prediction.live.scoring import Scoring
from engine_ext.prediction.live.targets import OutcomeTracker
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.processes import Processes
from engine_ext.work.jobs import Job, Jobs

DEFAULT_LEAD = 0.2  # of the time allowed
_CHECK = "deadline_nears"
_SET_ALL = "set_deadline_timers"
_BATCH = 200


def alarm_time(trace: Trace, deadline: datetime, lead: timedelta | None) -> datetime:
    """`lead` before the deadline, once half of the time left at the last activity has gone.

    A case that is moving has just been judged by the model, which knows better than a timer.
    """
    started = trace.started or deadline
    moved = max((event.time for event in trace.activities if event.time), default=None)
    due = deadline - min(lead or (deadline - started) * DEFAULT_LEAD, deadline - started)
    return max(due, moved + (deadline - moved) / 2) if moved else due


@dataclass
class DeadlineTimers:
    """One job per open case. It works the time out again when it runs, so it may run early."""

    _clock: Clock
    _processes: Processes
    _store: CaseStore
    _log: History
    _jobs: Jobs
    _registry: Registry
    _scoring: Scoring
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
        adaptation, _, tracker = watch
        ended = {int(trace.case) for trace in changed if trace.ended}
        reopened = {int(trace.case) for trace in changed if not trace.ended}
        moved = {int(event.case) for event in events if tracker.may_move_deadline(event)}
        for case_id in ended:
            self._jobs.cancel(f"{_CHECK}:{case_id}")
        self._set(process, sorted((moved | reopened) - ended), adaptation.plan, tracker)

    def _watch(self, process: str) -> tuple[TunedPlan, int, OutcomeTracker] | None:
        """The plan, and the active model with its tracker, if the process's cases have timers."""
        adaptation = self._processes.setting(process, ADAPTATION)
        if not (adaptation and adaptation.uses_timer):
            return None
        if (number := self._registry.serving(process).active) is None:
            return None
        tracker = self._registry.tracker(process, number)
        return (adaptation, number, tracker) if tracker.has_deadlines else None

    def _set(
        self, process: str, case_ids: Sequence[int], plan: Plan, tracker: OutcomeTracker
    ) -> None:
        now = self._clock.now()
        for trace in self._log.traces_of(case_ids):
            if not trace.ended and (deadline := tracker.deadline(trace)) and deadline > now:
                self._jobs.schedule(
                    _CHECK,
                    due=alarm_time(trace, deadline, plan.lead),
                    key=f"{_CHECK}:{trace.case}",
                    process=process,
                    case_id=int(trace.case),
                )

    def _set_batch(self, job: Job) -> None:
        process = str(job.process)
        if watch := self._watch(process):
            case_ids = self._log.open_cases(process, _BATCH, job.payload["after"])
            self._set(process, case_ids, watch[0].plan, watch[2])
            if len(case_ids) == _BATCH:
                self.set_all(process, case_ids[-1])

    def _check(self, job: Job) -> datetime | None:
        process, case_id = str(job.process), job.case_id or 0
        origin = self._store.lock(case_id)
        if origin is None or self._alarms.exists(case_id):
            return None
        risks = self._scoring.history(case_id)
        # Until events are posted to it, an imported case is a snapshot, which always sits still.
        if origin == "import" and not risks:
            return None
        if not (watch := self._watch(process)):
            return None
        adaptation, model, tracker = watch
        plan = adaptation.plan
        [trace], now = self._log.traces_of([case_id]), self._clock.now()
        deadline = tracker.deadline(trace)
        if deadline is None or tracker.outcome(trace, now) is not None:
            return None
        if (due := alarm_time(trace, deadline, plan.lead)) > now:
            return due
        reason = f"The case sits still, with {format_duration(deadline - now)} to its deadline."
        risk = risks[-1] if risks else None
        grounds = Grounds(cause="timer", reason=reason, risk=risk, actions=plan.actions)
        with self._store.step(case_id) as step:
            commands = raise_alarm(
                adaptation,
                grounds,
                case_id=case_id,
                process=process,
                model=model,
                deadline=deadline,
                now=now,
                too_late=is_too_late_for(plan.actions, step.execution)
                or self._attached.is_too_late(plan.actions, step.row),
            )
            step.write(step.run_hook(lambda: commands))
        return None
