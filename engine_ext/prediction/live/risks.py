"""A case's risk at one moment, and the forecast from which it follows at any later one."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.events import Event, Trace
from engine_ext.prediction.live.registry import LoadedModel
from engine_ext.prediction.live.targets import OutcomeTracker
from engine_ext.prediction.model import Prediction
from engine_ext.prediction.outlook import Outlook
from engine_ext.prediction.reasons import explain

START = "Started"  # in place of the last activity of a case that has had none


class Risk(Struct):
    """What a model says about a case at the moment `at`."""

    activity: str  # the last one
    next_activities: list[tuple[str, float]]
    remaining_seconds: float | None  # from `at`
    remaining_interval: tuple[float, float] | None
    case_id: int
    checkpoint: int  # activities seen
    model: int
    at: datetime
    probability: float  # of a violation
    majority: bool  # whether most members expect one
    reliability: float  # the majority's share of the members
    outcome: bool | None  # whether the case violated, once that has shown
    deadline: datetime | None
    since: datetime | None = None  # the time of the last activity
    expected_end: datetime | None = None

    def __post_init__(self) -> None:
        self.since = self.since or self.at
        if self.remaining_seconds is not None:
            with suppress(OverflowError):
                self.expected_end = self.at + timedelta(seconds=self.remaining_seconds)

    @property
    def votes(self) -> float:
        """The share of the members that expect a violation."""
        return self.reliability if self.majority else 1 - self.reliability


class CaseAtRisk(Struct):
    case_id: int
    key: str | None
    version: str | None
    risk: Risk  # as of now
    suspended: bool = False
    reasons: list[str] | None = None  # up to three, the strongest first; None unless asked for


class RiskCounts(Struct):
    """A process's open cases, as of now. The last three kinds do not overlap."""

    open: int
    at_risk: int  # and can still be saved
    missed: int  # their violation has happened
    unscored: int  # nothing is known of their risk


class Forecast(Struct):
    """All that a model says about an open case until something happens to it."""

    score: Risk  # at its last activity
    outlook: Outlook

    def at(self, now: datetime) -> Risk:
        score = self.score
        if now <= score.at:
            return score
        estimate = self.outlook.at(now)
        probability, votes, outcome = estimate.probability, estimate.votes, score.outcome
        if outcome is None and score.deadline and now > score.deadline:
            outcome = True
        if outcome is not None:
            probability = votes = float(outcome)
        end, interval = estimate.expected_end, estimate.end_interval
        return replace(
            score,
            at=now,
            probability=probability,
            majority=votes > 0.5,
            reliability=max(votes, 1 - votes),
            outcome=outcome,
            remaining_seconds=(end - now).total_seconds() if end else None,
            remaining_interval=_seconds_until(interval, now) if interval else None,
            expected_end=end,
        )

    def judged(self, tracker: OutcomeTracker, trace: Trace) -> "Forecast":
        """With the deadline and the outcome that the case's whole history shows."""
        score = replace(self.score, deadline=tracker.deadline(trace))
        if tracker.needs_history and (outcome := tracker.outcome(trace, score.at)) is not None:
            certain = {"probability": float(outcome), "majority": outcome, "reliability": 1.0}
            score = replace(score, outcome=outcome, **certain)
        return Forecast(score, self.outlook)


def risk_of(case_id: int, event: Event, prediction: Prediction, model: int) -> Risk:
    assert event.time is not None, "the engine's events have times"
    return Risk(
        event.activity,
        prediction.next_activities,
        prediction.remaining_seconds,
        prediction.remaining_interval,
        case_id,
        prediction.checkpoint,
        model,
        event.time,
        prediction.probability,
        prediction.majority,
        prediction.reliability,
        prediction.outcome,
        prediction.deadline,
    )


def forecasts_of(loaded: LoadedModel, traces: Iterable[Trace]) -> Iterator[Forecast]:
    """From the cases' whole histories. One about which the model can say nothing is left out."""
    for trace, prediction, outlook in loaded.scorer.model.latest(traces):
        if outlook is None:
            continue
        if prediction is None:
            score = _at_the_start(int(trace.case), outlook, loaded.number)
        else:
            score = risk_of(int(trace.case), trace.activities[-1], prediction, loaded.number)
        yield Forecast(score, outlook).judged(loaded.tracker, trace)


def reasons_for(loaded: LoadedModel, trace: Trace, now: datetime) -> list[str]:
    return [reason.text for reason in explain(loaded.scorer.model, trace, now)]


def _at_the_start(case_id: int, outlook: Outlook, model: int) -> Risk:
    began, estimate = outlook.since, outlook.at(outlook.since)
    end, interval = estimate.expected_end, estimate.end_interval
    return Risk(
        START,
        [],
        (end - began).total_seconds() if end else None,
        _seconds_until(interval, began) if interval else None,
        case_id,
        0,
        model,
        began,
        estimate.probability,
        estimate.votes > 0.5,
        max(estimate.votes, 1 - estimate.votes),
        estimate.outcome,
        outlook.deadline,
    )


def _seconds_until(interval: tuple[datetime, datetime], now: datetime) -> tuple[float, float]:
    return (interval[0] - now).total_seconds(), (interval[1] - now).total_seconds()
