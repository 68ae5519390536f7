"""Follows scored cases to their outcomes, and raises an incident when a model drifts."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from engine_ext.core.clock import to_micros
from engine_ext.core.events import Event, Trace
from engine_ext.db import placeholders
from engine_ext.ppis.service import changes_values
from engine_ext.prediction.live.quality import LiveQuality, Observed, measure, settled_prefix
from engine_ext.prediction.live.registry import SETTING, Registry, Serving
from engine_ext.runtime import Runtime
from engine_ext.runtime.jobs import Job

WINDOW = 500  # cases
REVIEW_EVERY = 50  # ended cases
_LOOK_BACK = 4 * WINDOW
_JOB = "review_model"

# A process, its new events, and the histories of its cases whose outcome these may have changed.
Listener = Callable[[str, list[Event], list[Trace]], object]
Weigher = Callable[[str, int, int], Mapping[int, float]]


class Tracking:
    def __init__(self, runtime: Runtime, registry: Registry) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._registry = registry
        self.listeners: list[Listener] = []
        # For a process and a range of case ids, the weights that are not 1. See `Observed`.
        self.weights: Weigher = lambda process, first, last: {}
        registry.on_switch.append(self._on_switch)
        runtime.hooks.follow("predictions")(self._follow)
        runtime.jobs.register(_JOB, self._review)

    def quality(self, process: str, number: int) -> LiveQuality:
        card = self._registry.get(process, number).card.quality
        outcomes = self._recent_outcomes(process, number)
        known = [int(violated is not None) for _, violated in outcomes]
        window = outcomes[: settled_prefix(known, [1 - each for each in known])][-WINDOW:]
        settled = {case: violated for case, violated in window if violated is not None}
        return measure(
            number, card, self._observed(process, number, settled), len(window) - len(settled)
        )

    def _on_switch(self, process: str, model: object) -> None:
        """Drift is an incident only while the model is active."""
        self._runtime.incidents.resolve("drift", process)
        self._db.execute("UPDATE model_reviews SET drifting = 0 WHERE process = ?", (process,))

    def _follow(self, events: list[Event]) -> None:
        by_process = defaultdict(list)
        for event in events:
            by_process[str(event.process)].append(event)
        served = self._db.column("SELECT process FROM settings WHERE name = ?", (SETTING,))
        for process in sorted(by_process.keys() & served):
            own = by_process[process]
            changed = sorted({int(event.case) for event in own if changes_values(event)})
            traces = list(self._runtime.log.traces_of(changed))
            for listener in self.listeners:
                listener(process, own, traces)
            if traces:
                self._record_outcomes(process, {int(trace.case): trace for trace in traces})

    def _record_outcomes(self, process: str, traces: Mapping[int, Trace]) -> None:
        now, ids = self._runtime.clock.now(), list(traces)
        among = f"case_id IN ({placeholders(ids)})"
        self._db.execute(f"DELETE FROM outcomes WHERE {among}", ids)
        scored = self._db.rows(f"SELECT DISTINCT case_id, model FROM scores WHERE {among}", ids)
        rows = defaultdict(list)
        for case_id, number in scored:
            trace = traces[case_id]
            violated = self._registry.judge(process, number).outcome(trace, now)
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
                self._runtime.jobs.schedule(_JOB, key=f"{_JOB}:{process}", process=process)

    def _review(self, job: Job) -> None:
        process = str(job.process)
        serving = self._runtime.processes.settings(process).get(SETTING, Serving)
        if serving is None or serving.active is None:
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
            self._runtime.incidents.open("drift", process, message, process=process)
        elif changed:
            self._runtime.incidents.resolve("drift", process)

    def _recent_outcomes(self, process: str, number: int) -> list[tuple[int, bool | None]]:
        """The scored cases, oldest first. An open one has an outcome if that has shown."""
        ended = self._db.rows(
            """SELECT case_id, violated FROM outcomes WHERE process = ? AND model = ?
               ORDER BY case_id DESC LIMIT ?""",
            (process, number, _LOOK_BACK),
        )
        if not ended:
            return []
        first = ended[-1][0] if len(ended) == _LOOK_BACK else 0
        still_open = self._db.rows(
            """SELECT id, COALESCE(outcome, CASE WHEN deadline < ? THEN 1 END)
               FROM cases JOIN scores ON case_id = id AND checkpoint = (
                   SELECT MAX(checkpoint) FROM scores WHERE case_id = cases.id AND model = ?)
               WHERE process = ? AND ended_at IS NULL AND id BETWEEN ? AND ? ORDER BY id LIMIT ?""",
            (to_micros(self._runtime.clock.now()), number, process, first, ended[0][0], _LOOK_BACK),
        )
        last = still_open[-1][0] if len(still_open) == _LOOK_BACK else ended[0][0]
        merged = sorted(dict(still_open + ended).items())
        return [
            (case, None if flag is None else bool(flag)) for case, flag in merged if case <= last
        ]

    def _observed(self, process: str, number: int, outcomes: Mapping[int, bool]) -> list[Observed]:
        if not outcomes:
            return []
        weights = self.weights(process, min(outcomes), max(outcomes))
        cases = {
            case: Observed(violated, weights.get(case, 1.0), [], [])
            for case, violated in outcomes.items()
        }
        for case, probability, votes in self._open_scores(number, outcomes):
            cases[case].probabilities.append(probability)
            cases[case].votes.append(votes)
        return list(cases.values())

    def _open_scores(self, number: int, cases: Collection[int]) -> Sequence[tuple[int, ...]]:
        """As on the card, a case's last activity does not count as a prediction of its outcome."""
        return self._db.rows(
            f"""SELECT case_id, probability, votes FROM scores JOIN cases ON id = case_id
                WHERE case_id IN ({placeholders(cases)}) AND model = ? AND open = 1
                  AND (checkpoint < activity_count OR status <> 'completed')""",
            [*cases, number],
        )
