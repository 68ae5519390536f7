"""A model's quality on past cases, and the paper's study of what alarms cost."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

import numpy as np
from msgspec.structs import replace

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.prediction import metrics
from engine_ext.prediction.ages import by_age, score_waiting
from engine_ext.prediction.card import CostRow, Evaluation, PolicyCost, RemainingTime
from engine_ext.prediction.encoding import Encoder, Floats
from engine_ext.prediction.ensemble import (
    LATEST,
    NEXT,
    PROBABILITY,
    REMAINING,
    SOONEST,
    VOTES,
    Ensemble,
)
from engine_ext.prediction.model import Model
from engine_ext.prediction.moments import is_open, last_moment
from engine_ext.prediction.policies import RELIABILITIES, Costs, Flags, Reliability, ScoredCases
from engine_ext.prediction.timescale import Timescale
from engine_ext.prediction.truth import (
    NOT_YET,
    Example,
    Truth,
    label_finished,
    label_unfinished,
    past_their_deadline,
)

STUDY_COSTS = (0.05, 0.1, 0.25, 0.4, 0.6, 0.85)
STUDY_EFFECTIVENESS = ((1.0, 1.0), (0.9, 0.5), (0.5, 0.1))
_CHECKPOINTS_SHOWN = 50
_CHUNK_CASES = 1024


def evaluate(
    model: Model,
    traces: Iterable[Trace],
    costs: Costs | None = None,
    *,
    progress: Callable[[float], None] | None = None,
) -> Evaluation:
    """Scores the cases whose outcome is known.

    Every policy is tuned on the model's validation cases, never on these, and none may raise an
    alarm once the outcome has shown.
    """
    cases = list(traces)
    examples = known_outcomes(model, cases)
    truth = Truth.of(examples, model.inputs, model.violation)
    scores = score(model.encoder, model.ensemble, examples, progress)
    costs = costs or model.card.costs
    if model.inputs.falls_back and model.inputs.timescale:
        use_plain_rate(truth, scores, model.inputs.timescale)
    scored = with_scores(truth, scores)
    situations = [
        Costs(share * costs.penalty, effectiveness, costs.penalty)
        for effectiveness in dict.fromkeys((costs.effectiveness, *STUDY_EFFECTIVENESS))
        for share in STUDY_COSTS
    ]
    first, last = model.card.fit.first_start, model.card.validation.last_start
    starts = [example.trace.started for example in examples]
    return replace(
        report(truth, scores, model.validation, costs),
        study=[cost_row(scored, model.validation, each) for each in situations],
        by_age=by_age(score_waiting(model, examples, truth)),
        skipped=len(cases) - len(examples),
        from_training_period=sum(first <= at <= last for at in starts if at and first and last),
    )


def known_outcomes(
    model: Model, traces: Sequence[Trace], now: datetime | None = None
) -> list[Example]:
    """As of `now`; by default, of the cases' last event."""
    if model.violation is None:
        raise InvalidInput(
            f"The model's violation ({model.card.violation}) was no expression, so the model "
            "could not keep it. Give the violation again."
        )
    active = [model.violation.with_moves(trace) for trace in traces if trace.activities]
    now = now or last_moment(traces)
    examples = label_finished(model.violation, active)
    examples += label_unfinished(model.violation, model.watcher, active, now)
    if model.violation.deadline and any(map(is_open, active)):
        examples = past_their_deadline(model.watcher, examples, now) or examples
    if not examples:
        raise InvalidInput(f"None of the {len(traces)} cases has a known outcome.")
    return examples


def score(
    encoder: Encoder,
    ensemble: Ensemble,
    examples: Sequence[Example],
    progress: Callable[[float], None] | None = None,
) -> Floats:
    """The ensemble's output per event, with the likeliest next activity's place in column NEXT."""
    parts = []
    for first in range(0, len(examples), _CHUNK_CASES):
        traces = [example.trace for example in examples[first : first + _CHUNK_CASES]]
        lengths = np.array([len(trace.activities) for trace in traces], np.intp)
        scores = ensemble.read_all(encoder.encode(traces), lengths)
        scores[:, NEXT] = scores[:, NEXT:].argmax(1)
        parts.append(scores[:, : NEXT + 1].copy())
        if progress:
            progress((first + len(traces)) / len(examples))
    return np.concatenate(parts)


def use_plain_rate(truth: Truth, scores: Floats, scale: Timescale) -> None:
    scores[:, PROBABILITY] = truth.plain_rates(scale)
    scores[:, VOTES] = scores[:, PROBABILITY] > 0.5


def with_scores(truth: Truth, scores: Floats) -> ScoredCases:
    in_doubt = np.isnan(truth.shown)
    return ScoredCases(
        truth.lengths,
        truth.violated,
        np.where(in_doubt, scores[:, PROBABILITY], truth.shown),
        np.where(in_doubt, scores[:, VOTES], truth.shown),
        in_doubt & truth.marked,
    )


def report(truth: Truth, scores: Floats, validation: ScoredCases, costs: Costs) -> Evaluation:
    scored = with_scores(truth, scores)
    violated, counted = scored.per_event(scored.violated), scored.open & ~scored.last

    def quality(rows: Flags) -> metrics.Quality:
        return metrics.quality(violated[rows], scored.probability[rows], scored.votes[rows])

    bins = metrics.calibration(violated[counted], scored.probability[counted])
    followed = truth.next_activity != NOT_YET
    hits = np.count_nonzero(scores[:, NEXT] == truth.next_activity)
    checkpoints = np.unique(scored.checkpoint[counted])[:_CHECKPOINTS_SHOWN].tolist()
    return Evaluation(
        cases=len(truth.lengths),
        violations=int(truth.violated.sum()),
        open=quality(counted),
        pooled=quality(truth.marked & ~scored.last),
        by_checkpoint={at: quality(counted & (scored.checkpoint == at)) for at in checkpoints},
        calibration=bins,
        calibration_error=metrics.calibration_error(bins),
        next_activity_accuracy=float(hits / max(followed.sum(), 1)),
        remaining_time=_remaining_time(truth, scores, ~scored.last),
        costs=cost_row(scored, validation, costs),
    )


def cost_row(scored: ScoredCases, validation: ScoredCases, costs: Costs) -> CostRow:
    policies = []
    for kind in ("never", "always", "static", "reliability", "threshold"):
        policy = validation.tune(costs, kind)
        policies.append(PolicyCost(kind, str(policy), scored.cost(policy, costs)))
    policies.append(PolicyCost("oracle", "knows every outcome", scored.oracle_cost(costs)))
    by_reliability = {f"{at:g}": scored.cost(Reliability(at), costs) for at in RELIABILITIES}
    return CostRow(costs, policies, by_reliability)


def _remaining_time(truth: Truth, scores: Floats, rows: Flags) -> RemainingTime | None:
    rows = rows & ~np.isnan(truth.remaining)
    if not rows.any():
        return None
    actual, scores = truth.remaining[rows], scores[rows]
    inside = (scores[:, SOONEST] <= actual) & (actual <= scores[:, LATEST])
    return RemainingTime(float(np.abs(scores[:, REMAINING] - actual).mean()), float(inside.mean()))
