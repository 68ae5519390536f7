"""Scores a case inside its step, and keeps the history of its scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Struct

from engine_ext.core.clock import from_micros, to_micros
from engine_ext.core.events import ACTIVITY_KINDS, Event
from engine_ext.core.stored import Format
from engine_ext.db import Database, placeholders
from engine_ext.prediction.live.forecasts import Forecasts
from engine_ext.prediction.live.registry import ACTIVE_MODEL, LoadedModel, Registry
from engine_ext.prediction.live.risks import Forecast, Risk, forecasts_of, risk_of
from engine_ext.runtime.hooks import CaseView, Command, Hooks

Listener = Callable[[CaseView, Event, Risk, LoadedModel], Sequence[Command]]

_LATEST = """SELECT checkpoint, model, mark FROM scores WHERE case_id = ?
             ORDER BY checkpoint DESC LIMIT 1"""
_TAKE_BACK = "DELETE FROM scores WHERE case_id = ? AND checkpoint > ?"
_COLUMNS = "case_id, checkpoint, model, at, probability, votes, outcome, deadline, detail"
_INSERT = f"""INSERT INTO scores ({_COLUMNS}, open, mark)
              VALUES ({placeholders(_COLUMNS.split())}, ?, ?) ON CONFLICT (case_id, checkpoint)"""


class _Detail(Struct, omit_defaults=True):
    """What a score holds beside the columns that queries use."""

    activity: str
    next_activities: list[tuple[str, float]]
    remaining_seconds: float | None
    remaining_interval: tuple[float, float] | None
    since: datetime | None = None  # the activity's time, if the score was made later


_DETAIL = Format("score", _Detail)


@dataclass
class Scoring:
    _db: Database
    _hooks: Hooks
    _registry: Registry
    _forecasts: Forecasts

    def __post_init__(self) -> None:
        self._listeners: list[Listener] = []
        self._hooks.checkpoint(self.score, only_with=ACTIVE_MODEL)
        self._hooks.end(self.forget)
        self._hooks.on_rewind(self._take_back)
        self._hooks.on_edit(self._follow_deadline)

    def on_score(self, listener: Listener) -> None:
        """Calls `listener(case, event, risk, model)` in the step, like a checkpoint hook."""
        self._listeners.append(listener)

    def score(self, case: CaseView, event: Event) -> list[Command] | None:
        serving = case.settings.get(ACTIVE_MODEL)
        if serving is None or serving.active is None or not (count := case.activity_count):
            return None
        latest = self._db.row(_LATEST, (case.id,)) if count > 1 or event.kind != "task" else None
        seen, scored_by, mark = latest or (0, None, None)
        if seen == count and event.kind not in ACTIVITY_KINDS:  # a decision in which no rule fired
            return None
        loaded = self._registry.load(case.process, serving.active)
        news = _news(case, event, count - seen) if scored_by == loaded.number else []
        prediction, outlook, mark = loaded.scorer.score_ahead(case.id, mark, news, case.trace)
        risk = risk_of(case.id, event, prediction, loaded.number)
        if outlook is not None:
            forecast = Forecast(risk, outlook)
            if loaded.tracker.needs_history:
                forecast = forecast.judged(loaded.tracker, case.trace())
            self._forecasts.put([(forecast, 0)])
            risk = forecast.score
        self._db.execute(f"{_INSERT} DO NOTHING", (*_row(risk), int(prediction.open), mark))
        return [each for tell in self._listeners for each in tell(case, event, risk, loaded)]

    def record(self, risks: Sequence[tuple[Risk, bool]]) -> None:
        """Adds scores that no step made, each with whether its activity is a checkpoint.

        What was said at the time stays, unless an undone import has taken its activity back.
        """
        self._db.execute_many(_TAKE_BACK, [(risk.case_id, risk.checkpoint) for risk, _ in risks])
        self._db.execute_many(
            f"""{_INSERT} DO UPDATE SET mark = 0, deadline = excluded.deadline
                WHERE scores.model = excluded.model""",
            [
                (*_row(risk), int(is_checkpoint and risk.outcome is None), 0)
                for risk, is_checkpoint in risks
                if risk.checkpoint
            ],
        )

    def _take_back(self, case: CaseView) -> None:
        self._db.execute(_TAKE_BACK, (case.id, case.activity_count))

    def forget(self, case: CaseView) -> None:
        if loaded := self._registry.loaded.get(case.process):
            loaded.scorer.forget(case.id)

    def history(self, case_id: int) -> list[Risk]:
        sql = f"SELECT {_COLUMNS} FROM scores WHERE case_id = ? ORDER BY checkpoint"
        return [_risk(row) for row in self._db.rows(sql, (case_id,))]

    def _follow_deadline(self, case: CaseView, edited: Mapping[str, Any]) -> None:
        """Makes the latest score again with the new date. The next one reads the case afresh."""
        serving = case.settings.get(ACTIVE_MODEL)
        if serving is None or serving.active is None or not case.events:
            return
        if case.events[0].kind == "start" and not case.activity_count:
            return  # a case's start stays quick; the backlog scores it
        loaded = self._registry.load(case.process, serving.active)
        violation = loaded.scorer.model.violation
        if violation is None or violation.deadline_variables.isdisjoint(edited):
            return
        trace = case.trace()
        for forecast in forecasts_of(loaded, [trace]):
            self._forecasts.put([(forecast, 0)])
            if (risk := forecast.score).checkpoint:
                stale = "DELETE FROM scores WHERE case_id = ? AND checkpoint = ?"
                self._db.execute(stale, (case.id, risk.checkpoint))
                self.record([(risk, loaded.scorer.model.inputs.marks(trace.activities[-1]))])


def _news(case: CaseView, event: Event, count: int) -> list[Event]:
    """The activities since the last score, or none if the case must be read again."""
    if count == 1 and event.kind in ACTIVITY_KINDS:
        return [event]
    if count < 1 or case.origin != "engine":  # an event came late, and belongs further back
        return []
    activities = [each for each in case.events if each.kind in ACTIVITY_KINDS]
    return activities[-count:] if len(activities) >= count else []


def _row(risk: Risk) -> tuple[Any, ...]:
    detail = _Detail(
        risk.activity,
        risk.next_activities,
        risk.remaining_seconds,
        risk.remaining_interval,
        None if risk.since == risk.at else risk.since,
    )
    return (
        risk.case_id,
        risk.checkpoint,
        risk.model,
        to_micros(risk.at),
        risk.probability,
        risk.votes,
        None if risk.outcome is None else int(risk.outcome),
        to_micros(risk.deadline),
        _DETAIL.dumps(detail),
    )


def _risk(row: Sequence[Any]) -> Risk:
    case_id, checkpoint, model, at, probability, votes, outcome, deadline, text = row
    detail = _DETAIL.loads(text)
    return Risk(
        detail.activity,
        detail.next_activities,
        detail.remaining_seconds,
        detail.remaining_interval,
        case_id,
        checkpoint,
        model,
        from_micros(at),
        probability,
        majority=votes > 0.5,
        reliability=max(votes, 1 - votes),
        outcome=None if outcome is None else bool(outcome),
        deadline=from_micros(deadline),
        since=detail.since,
    )
