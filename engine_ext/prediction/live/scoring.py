"""Scores a case inside its step, and reads the scores back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.events import ACTIVITY_KINDS, Event
from engine_ext.core.stored import Format
from engine_ext.db import Database
from engine_ext.history.log import OPEN_CASES
from engine_ext.prediction.live.registry import ACTIVE_MODEL, LoadedModel, Registry
from engine_ext.prediction.model import Prediction
from engine_ext.runtime.hooks import CaseView, Command, Hooks, Record

Listener = Callable[[CaseView, Event, Prediction, LoadedModel], Sequence[Command]]

_LATEST = """SELECT checkpoint, model, mark FROM scores WHERE case_id = ?
             ORDER BY checkpoint DESC LIMIT 1"""
_COLUMNS = "case_id, checkpoint, model, at, probability, votes, outcome, deadline, detail"
# Each open case's latest probability, or -1 if it cannot be saved: one look-up per case.
_RISK = """COALESCE((
    SELECT CASE WHEN outcome IS NULL AND (deadline IS NULL OR deadline >= ?) THEN probability END
    FROM scores WHERE case_id = open_cases.id ORDER BY checkpoint DESC LIMIT 1), -1)"""


class _Detail(Struct):
    """What a score holds beside the columns that queries use."""

    activity: str
    next_activities: list[tuple[str, float]]
    remaining_seconds: float | None
    remaining_interval: tuple[float, float] | None


class Risk(_Detail):
    """What a model said about a case after one of its activities."""

    case_id: int
    checkpoint: int  # activities seen, from 1
    model: int
    at: datetime
    probability: float  # of a violation
    majority: bool  # whether most members expect one
    reliability: float  # the majority's share of the members
    outcome: bool | None  # whether the case violated, once that has shown
    deadline: datetime | None


class CaseAtRisk(Struct):
    case_id: int
    key: str | None
    version: str | None
    risk: Risk


_DETAIL = Format("score", _Detail)


@dataclass
class Scoring:
    _db: Database
    _clock: Clock
    _hooks: Hooks
    _registry: Registry

    def __post_init__(self) -> None:
        self._listeners: list[Listener] = []
        self._hooks.checkpoint(self.score, only_with=ACTIVE_MODEL)
        self._hooks.end(self.forget)
        self._hooks.on_rewind(self._take_back)
        self._hooks.on_edit(self._follow_deadline)

    def on_score(self, listener: Listener) -> None:
        """Calls `listener(case, event, prediction, model)` in the step, like a checkpoint hook."""
        self._listeners.append(listener)

    def score(self, case: CaseView, event: Event) -> list[Command] | None:
        serving = case.settings.get(ACTIVE_MODEL)
        if serving is None or serving.active is None or not (count := case.activity_count):
            return None
        latest = self._db.row(_LATEST, (case.id,)) if count > 1 or event.kind != "task" else None
        seen, scored_by, mark = latest or (0, None, None)
        if seen == count:  # a decision in which no rule fired
            return None
        loaded = self._registry.load(case.process, serving.active)
        news = _news(case, event, count - seen) if scored_by == loaded.number else []
        prediction, mark = loaded.scorer.score(case.id, mark, news, case.trace)
        row = _row(event, prediction, loaded.number) | {"checkpoint": count, "mark": mark}
        commands: list[Command] = [Record("scores", row)]
        for listener in self._listeners:
            commands += listener(case, event, prediction, loaded)
        return commands

    def _follow_deadline(self, case: CaseView, edited: Mapping[str, Any]) -> None:
        """Makes the latest score again with the new date. The next one reads the case afresh."""
        serving = case.settings.get(ACTIVE_MODEL)
        if serving is None or serving.active is None or not case.activity_count:
            return
        loaded = self._registry.load(case.process, serving.active)
        violation = loaded.scorer.model.violation
        if violation is None or violation.deadline_variables.isdisjoint(edited):
            return
        trace = case.trace()
        prediction, _ = loaded.scorer.model.rebuild(trace)
        row = _row(trace.activities[-1], prediction, loaded.number) | {"mark": 0}
        checkpoint = row.pop("checkpoint")
        self._db.execute(
            f"""UPDATE scores SET {", ".join(f"{name} = ?" for name in row)}
                WHERE case_id = ? AND checkpoint = ?""",
            (*row.values(), case.id, checkpoint),
        )

    def _take_back(self, case: CaseView) -> None:
        sql = "DELETE FROM scores WHERE case_id = ? AND checkpoint > ?"
        self._db.execute(sql, (case.id, case.activity_count))

    def forget(self, case: CaseView) -> None:
        if loaded := self._registry.loaded.get(case.process):
            loaded.scorer.forget(case.id)

    def history(self, case_id: int) -> list[Risk]:
        sql = f"SELECT {_COLUMNS} FROM scores WHERE case_id = ? ORDER BY checkpoint"
        return [_risk(row) for row in self._db.rows(sql, (case_id,))]

    def at_risk(self, process: str, least: float, limit: int, offset: int) -> list[CaseAtRisk]:
        rows = self._db.rows(
            f"""SELECT key, version, {_COLUMNS}
                FROM (SELECT id, key, version, {_RISK} AS risk FROM {OPEN_CASES}
                      ORDER BY risk DESC, id LIMIT ? OFFSET ?) AS riskiest
                JOIN scores ON case_id = id
                 AND checkpoint = (SELECT MAX(checkpoint) FROM scores WHERE case_id = id)
                WHERE risk >= ? ORDER BY risk DESC, id""",
            (to_micros(self._clock.now()), process, limit, offset, least),
        )
        return [CaseAtRisk(row[0], key, version, _risk(row)) for key, version, *row in rows]

    def count_at_risk(self, process: str, least: float) -> int:
        now = to_micros(self._clock.now())
        sql = f"SELECT COUNT(*) FROM {OPEN_CASES} WHERE {_RISK} >= ?"
        return int(self._db.value(sql, (process, now, least)))


def _news(case: CaseView, event: Event, count: int) -> list[Event]:
    """The activities since the last score, or none if the case must be read again."""
    if count == 1 and event.kind in ACTIVITY_KINDS:
        return [event]
    if case.origin != "engine":  # an event came late, and belongs further back
        return []
    activities = [each for each in case.events if each.kind in ACTIVITY_KINDS]
    return activities[-count:] if len(activities) >= count else []


def risk_of(case_id: int, event: Event, prediction: Prediction, model: int) -> Risk:
    row = _row(event, prediction, model) | {"case_id": case_id}
    return _risk([row[name] for name in _COLUMNS.split(", ")])


def _row(event: Event, prediction: Prediction, model: int) -> dict[str, Any]:
    detail = _Detail(
        event.activity,
        prediction.next_activities,
        prediction.remaining_seconds,
        prediction.remaining_interval,
    )
    return {
        "checkpoint": prediction.checkpoint,
        "model": model,
        "at": to_micros(event.time),
        "probability": prediction.probability,
        "votes": prediction.votes,
        "outcome": None if prediction.outcome is None else int(prediction.outcome),
        "open": int(prediction.open),
        "deadline": to_micros(prediction.deadline),
        "detail": _DETAIL.dumps(detail),
    }


def _risk(row: Sequence[Any]) -> Risk:
    case_id, checkpoint, model, at, probability, votes, outcome, deadline, detail = row
    return Risk(
        **asdict(_DETAIL.loads(detail)),
        case_id=case_id,
        checkpoint=checkpoint,
        model=model,
        at=from_micros(at),
        probability=probability,
        majority=votes > 0.5,
        reliability=max(votes, 1 - votes),
        outcome=None if outcome is None else bool(outcome),
        deadline=from_micros(deadline),
    )
