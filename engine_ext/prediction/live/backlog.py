"""Scores the open cases that no step has scored with the active model.

Those are all of them when a model is activated, and later the ones that have only just started, or
that an import, an undo or a late event has changed. They are read and scored outside any
transaction, and only a small batch is stored at a time, so that no step waits for it.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from engine_ext.core.clock import Clock
from engine_ext.core.events import ACTIVITY_KINDS, Event, Trace
from engine_ext.db import Database
from engine_ext.history.log import History
from engine_ext.prediction.live.forecasts import Forecasts
from engine_ext.prediction.live.registry import Registry
from engine_ext.prediction.live.risks import forecasts_of
from engine_ext.prediction.live.scoring import Scoring
from engine_ext.work.jobs import Job, Jobs

_BATCH = 100
_ALL = "score_open_cases"  # migration 0014 has queued it too
_SOME = "score_cases"
_LEASE = timedelta(minutes=2)  # renewed with every batch

Listener = Callable[[str, Sequence[Trace]], object]


@dataclass
class Backlog:
    _db: Database
    _clock: Clock
    _log: History
    _jobs: Jobs
    _registry: Registry
    _scoring: Scoring
    _forecasts: Forecasts
    _stopping: threading.Event

    def __post_init__(self) -> None:
        self._listeners: list[Listener] = []
        self._one_at_a_time = threading.Lock()  # more threads would only slow this node's steps
        self._registry.on_switch(self._queue_all)
        self._jobs.register(_ALL, self._score_all, lease=_LEASE)
        self._jobs.register(_SOME, self._score_some, lease=_LEASE)

    def on_scored(self, listener: Listener) -> None:
        """Calls `listener(process, traces)` outside any transaction, once a batch is stored."""
        self._listeners.append(listener)

    def is_scoring_all(self, process: str) -> bool:
        return self._jobs.is_pending(f"{_ALL}:{process}")

    def follow(self, process: str, events: list[Event], changed: list[Trace]) -> None:
        """Queues the cases whose forecast these events have outdated."""
        self._forecasts.remove([int(trace.case) for trace in changed if trace.ended])
        if (number := self._registry.serving(process).active) is None:
            return
        tracker = self._registry.tracker(process, number)
        cases = self._log.summaries({int(event.case) for event in events})
        cases = {case_id: case for case_id, case in cases.items() if case.ended_at is None}
        bases = self._forecasts.bases(cases)
        imported = self._log.imported_between(events[0].position, events[-1].position)

        def outdates(event: Event) -> bool:
            case, basis = cases[int(event.case)], bases.get(int(event.case))
            if basis is None or (basis.model, basis.checkpoint) != (number, case.activity_count):
                return True
            if event.position <= basis.position:
                return False
            if event.kind == "start" or event.kind in ACTIVITY_KINDS:
                return event.position in imported  # else its step has seen it
            may_be_undo = case.origin != "engine" and event.kind in ("note", "reopen")
            return may_be_undo or tracker.may_move_deadline(event)

        outdated = {int(e.case) for e in events if int(e.case) in cases and outdates(e)}
        self._queue(process, sorted(outdated))

    def _queue(self, process: str, case_ids: list[int]) -> None:
        if case_ids:
            self._jobs.schedule(_SOME, {"cases": case_ids}, process=process)

    def _queue_all(self, process: str, model: object) -> None:
        if model is not None:
            self._jobs.schedule(_ALL, key=f"{_ALL}:{process}", process=process)

    def _score_all(self, job: Job) -> datetime | None:
        """After a stop it begins again, and passes over what it has scored."""
        process, after = str(job.process), 0
        number = self._registry.serving(process).active
        while case_ids := self._log.open_cases(process, _BATCH, after):
            if self._stopping.is_set() or self._registry.serving(process).active != number:
                return self._clock.now()
            if not self._jobs.renew(job):
                break
            self._score(process, case_ids)
            after = case_ids[-1]
        return None

    def _score_some(self, job: Job) -> datetime | None:
        case_ids = job.payload["cases"]
        for first in range(0, len(case_ids), _BATCH):
            if self._stopping.is_set():
                return self._clock.now()
            self._score(str(job.process), case_ids[first : first + _BATCH])
        return None

    def _score(self, process: str, case_ids: list[int]) -> None:
        if (number := self._registry.serving(process).active) is None:
            return
        with self._one_at_a_time:
            positions, bases = self._log.last_positions(case_ids), self._forecasts.bases(case_ids)
            current = {
                case_id
                for case_id, basis in bases.items()
                if (basis.model, basis.position) == (number, positions.get(case_id))
            }
            traces = [trace for trace in self._log.traces_of(case_ids) if not trace.ended]
            if due := [trace for trace in traces if int(trace.case) not in current]:
                self._store(process, number, due, positions)
            for listener in self._listeners:
                listener(process, traces)

    def _store(
        self, process: str, number: int, traces: list[Trace], positions: dict[int, int]
    ) -> None:
        """`positions` are those of the cases' last events before they were read."""
        loaded, now = self._registry.load(process, number), self._clock.now()
        made = {forecast.score.case_id: forecast for forecast in forecasts_of(loaded, traces)}
        marks = loaded.scorer.model.inputs.marks
        ids = [int(trace.case) for trace in traces]
        at_checkpoint = {int(t.case) for t in traces if any(map(marks, t.activities[-1:]))}
        risks = {case_id: forecast.at(now) for case_id, forecast in made.items()}
        with self._db.transaction():
            held = self._log.last_positions(self._log.lock_free(ids))
            unchanged = {case_id for case_id in held if held[case_id] == positions.get(case_id)}
            if self._registry.serving(process).active != number:
                unchanged = set()
            stored = sorted(unchanged & made.keys())
            self._forecasts.put([(made[case_id], positions[case_id]) for case_id in stored])
            self._forecasts.remove(unchanged - made.keys())
            self._scoring.record([(risks[case_id], case_id in at_checkpoint) for case_id in stored])
            self._queue(process, [case_id for case_id in ids if case_id not in unchanged])
