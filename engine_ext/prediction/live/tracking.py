"""Follows scored cases to their outcomes, and raises an incident when a model drifts."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.events import OUTCOME_KINDS, Event, Trace
from engine_ext.db import Database, placeholders
from engine_ext.history.erasure import Erasure
from engine_ext.history.log import History
from engine_ext.prediction.live.backlog import Backlog
from engine_ext.prediction.live.forecasts import Forecasts
from engine_ext.prediction.live.quality import LiveQuality, measure
from engine_ext.prediction.live.recent_outcomes import RecentOutcomes
from engine_ext.prediction.live.registry import Registry
from engine_ext.runtime.hooks import Hooks
from engine_ext.work.incidents import Incidents
from engine_ext.work.jobs import Job, Jobs

REVIEW_EVERY = 50  # ended cases
_JOB = "review_model"
_WATCH = "watch_deadlines"
_WATCH_EVERY = timedelta(days=1)

Listener = Callable[[str, list[Event], list[Trace]], object]
Weigher = Callable[[str, int, int], Mapping[int, float]]


@dataclass
class Tracking:
    _db: Database
    _clock: Clock
    _log: History
    _hooks: Hooks
    _erasure: Erasure
    _jobs: Jobs
    _incidents: Incidents
    _registry: Registry
    _forecasts: Forecasts
    _backlog: Backlog

    def __post_init__(self) -> None:
        self._listeners: list[Listener] = [self._backlog.follow]
        self._weighers: list[Weigher] = []
        self._registry.on_switch(self._on_switch)
        self._hooks.follow("predictions", only_if=self._registry.has_any)(self._follow)
        self._recent = RecentOutcomes(self._db, self._clock, self._log, self.weights)
        self._erasure.wait_for("predictions")
        self._erasure.before_erasing(self._recent.keep)
        self._jobs.register(_JOB, self._review)
        self._jobs.register(_WATCH, self._review_overdue)
        self._backlog.on_scored(lambda process, traces: self._watch_deadlines(process))

    def on_events(self, listener: Listener) -> None:
        """Calls `listener(process, events, changed)` like a follower, for processes with a model.

        `changed` holds the cases whose outcome these events may have changed.
        """
        self._listeners.append(listener)

    def weigh_cases(self, weigher: Weigher) -> None:
        """Asks `weigher(process, first_id, last_id)` for the `Observed.weight`s other than 1."""
        self._weighers.append(weigher)

    def weights(self, process: str, first: int, last: int) -> dict[int, float]:
        return {k: v for weigh in self._weighers for k, v in weigh(process, first, last).items()}

    def quality(self, process: str, number: int) -> LiveQuality:
        card = self._registry.get(process, number).card.quality
        return measure(number, card, *self._recent.window(process, number))

    def _on_switch(self, process: str, model: object) -> None:
        """Drift is an incident only while the model is active."""
        self._incidents.resolve("drift", process)
        self._db.execute("UPDATE model_reviews SET drifting = 0 WHERE process = ?", (process,))

    def _follow(self, events: list[Event]) -> None:
        by_process = defaultdict(list)
        for event in events:
            by_process[str(event.process)].append(event)
        for process in filter(self._registry.has_served, sorted(by_process)):
            own = by_process[process]
            changed = sorted({int(event.case) for event in own if event.kind in OUTCOME_KINDS})
            traces = list(self._log.traces_of(changed))
            for listener in self._listeners:
                listener(process, own, traces)
            if traces:
                self._record_outcomes(process, {int(trace.case): trace for trace in traces})
            self._watch_deadlines(process)

    def _watch_deadlines(self, process: str) -> None:
        """A case that stalls never ends, so its passing deadline must prompt a review as well."""
        if not self._jobs.is_pending(f"{_WATCH}:{process}"):
            self._watch_from_now(process)

    def _watch_from_now(self, process: str) -> None:
        now, key = self._clock.now(), f"{_WATCH}:{process}"
        payload = {"since": to_micros(now)}
        self._jobs.schedule(_WATCH, payload, due=now + _WATCH_EVERY, key=key, process=process)

    def _review_overdue(self, job: Job) -> None:
        process, since = str(job.process), from_micros(int(job.payload["since"]))
        if (number := self._registry.serving(process).active) is None:
            return
        passed, ahead = self._forecasts.deadlines_since(process, number, since, self._clock.now())
        if passed:
            self._jobs.schedule(_JOB, key=f"{_JOB}:{process}", process=process)
        if ahead:
            self._watch_from_now(process)

    def _record_outcomes(self, process: str, traces: Mapping[int, Trace]) -> None:
        now, ids = self._clock.now(), list(traces)
        among = f"case_id IN ({placeholders(ids)})"
        self._db.execute(f"DELETE FROM outcomes WHERE {among}", ids)
        scored = self._db.rows(f"SELECT DISTINCT case_id, model FROM scores WHERE {among}", ids)
        rows = defaultdict(list)
        for case_id, number in scored:
            trace = traces[case_id]
            violated = self._registry.tracker(process, number).outcome(trace, now)
            if trace.ended and violated is not None:
                rows[number].append((case_id, process, number, int(violated)))
        for number, own in rows.items():
            self._db.execute_many("INSERT INTO outcomes VALUES (?, ?, ?, ?)", own)
            ended = self._db.value(
                """UPDATE model_reviews SET ended_cases = ended_cases + ?
                   WHERE process = ? AND number = ? RETURNING ended_cases""",
                (len(own), process, number),
            )
            if ended % REVIEW_EVERY < len(own):
                self._jobs.schedule(_JOB, key=f"{_JOB}:{process}", process=process)

    def _review(self, job: Job) -> None:
        process = str(job.process)
        serving = self._registry.serving(process)
        if serving.active is None:
            return
        drift = self.quality(process, serving.active).drift
        # Only a change is reported, so an incident that was dismissed stays dismissed.
        changed = self._db.execute(
            """UPDATE model_reviews SET drifting = ?
               WHERE process = ? AND number = ? AND drifting <> ?""",
            (int(bool(drift)), process, serving.active, int(bool(drift))),
        )
        if changed and drift:
            message = f"Model {serving.active} no longer fits recent cases. {drift} Retrain it."
            self._incidents.open("drift", process, message, process=process)
        elif changed:
            self._incidents.resolve("drift", process)
