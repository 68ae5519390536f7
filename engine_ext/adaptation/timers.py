"""Alarms for cases that sit still, and so reach no checkpoint, as their deadline nears."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from engine_ext.adaptation.alarms import AlarmStore, Grounds
from engine_ext.adaptation.deciding import SETTING, Adaptation, raise_alarm
from engine_ext.adaptation.plan import Plan
from engine_ext.core.durations import format_duration
from engine_ext.core.events import Event, Trace
from engine_ext.prediction.live.service import Models
from engine_ext.prediction.live.targets import Judge
from engine_ext.runtime import Runtime
from engine_ext.runtime.jobs import Job

DEFAULT_LEAD = 0.2  # of the time allowed
_LOOK = "deadline_nears"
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


class DeadlineTimers:
    """One job per open case. It works the time out again when it runs, so it may run early."""

    def __init__(self, runtime: Runtime, models: Models, alarms: AlarmStore) -> None:
        self._runtime = runtime
        self._models = models
        self._alarms = alarms
        runtime.jobs.register(_LOOK, self._look)
        runtime.jobs.register(_SET_ALL, self._set_batch)

    def set_all(self, process: str, after: int = 0) -> None:
        key = f"{_SET_ALL}:{process}"
        self._runtime.jobs.schedule(_SET_ALL, {"after": after}, key=key, process=process)

    def follow(self, process: str, events: list[Event], changed: list[Trace]) -> None:
        if not (watch := self._watch(process)):
            return
        plan, _, judge = watch
        ended = {int(trace.case) for trace in changed if trace.ended}
        reopened = {int(trace.case) for trace in changed if not trace.ended}
        moved = {int(event.case) for event in events if judge.may_move_deadline(event)}
        for case_id in ended:
            self._runtime.jobs.cancel(f"{_LOOK}:{case_id}")
        self._set(process, sorted((moved | reopened) - ended), plan, judge)

    def _watch(self, process: str) -> tuple[Plan, int, Judge] | None:
        """The plan, and the active model with its judge, if the process's cases have timers."""
        adaptation = self._runtime.processes.settings(process).get(SETTING, Adaptation)
        if not (adaptation and adaptation.uses_timer):
            return None
        if (number := self._models.registry.serving(process).active) is None:
            return None
        judge = self._models.registry.judge(process, number)
        return (adaptation.plan, number, judge) if judge.has_deadlines else None

    def _set(self, process: str, case_ids: Sequence[int], plan: Plan, judge: Judge) -> None:
        now = self._runtime.clock.now()
        for trace in self._runtime.log.traces_of(case_ids):
            if not trace.ended and (deadline := judge.deadline(trace)) and deadline > now:
                self._runtime.jobs.schedule(
                    _LOOK,
                    due=alarm_time(trace, deadline, plan.lead),
                    key=f"{_LOOK}:{trace.case}",
                    process=process,
                    case_id=int(trace.case),
                )

    def _set_batch(self, job: Job) -> None:
        process = str(job.process)
        if watch := self._watch(process):
            case_ids = self._runtime.db.column(
                """SELECT id FROM cases WHERE process = ? AND id > ? AND ended_at IS NULL
                   ORDER BY id LIMIT ?""",
                (process, job.payload["after"], _BATCH),
            )
            self._set(process, case_ids, watch[0], watch[2])
            if len(case_ids) == _BATCH:
                self.set_all(process, case_ids[-1])

    def _look(self, job: Job) -> datetime | None:
        runtime, process, case_id = self._runtime, str(job.process), job.case_id or 0
        origin = runtime.db.value(
            "SELECT origin FROM cases WHERE id = ? AND ended_at IS NULL FOR UPDATE", (case_id,)
        )
        if origin is None or self._alarms.exists(case_id):
            return None
        risks = self._models.scoring.history(case_id)
        # Until events are posted to it, an imported case is a snapshot, which always sits still.
        if origin == "import" and not risks:
            return None
        if not (watch := self._watch(process)):
            return None
        plan, model, judge = watch
        [trace], now = runtime.log.traces_of([case_id]), runtime.clock.now()
        deadline = judge.deadline(trace)
        if deadline is None or judge.outcome(trace, now) is not None:
            return None
        if (due := alarm_time(trace, deadline, plan.lead)) > now:
            return due
        reason = f"The case sits still, with {format_duration(deadline - now)} to its deadline."
        grounds = Grounds("timer", reason, risks[-1] if risks else None, plan.actions)
        commands = raise_alarm(
            plan, grounds, case_id=case_id, process=process, model=model, deadline=deadline, now=now
        )
        with runtime.steps.open(case_id) as step:
            step.variables.update(step.run_hook(lambda: commands))
        return None
