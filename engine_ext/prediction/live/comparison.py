"""Whether a new model is better than the active one, on recent cases that neither has seen."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import numpy as np
from msgspec import Struct

from engine_ext.core.events import Trace
from engine_ext.prediction import evaluation
from engine_ext.prediction.card import Card
from engine_ext.prediction.live.quality import pooled
from engine_ext.prediction.model import Model
from engine_ext.prediction.training.cases import by_start, old_enough
from engine_ext.prediction.truth import finished

MIN_CASES = 30
_MAX_CASES = 2000
_SHARE = 0.2
_ERRORS = 1.645  # a model that is only as good wins one time in twenty


class Comparison(Struct):
    """Brier scores: the mean squared error of the probabilities. Lower is better."""

    cases: int
    active_brier: float
    new_brier: float
    standard_error: float  # of their difference

    @property
    def better(self) -> bool:
        return self.active_brier - self.new_brier > _ERRORS * self.standard_error

    def __str__(self) -> str:
        return (
            f"On {self.cases:,} recent cases its Brier score is {self.new_brier:.3f}, against "
            f"{self.active_brier:.3f} for the active model."
        )


def hold_out(
    traces: Sequence[Trace], weights: Mapping[str, float], active: Card, now: datetime
) -> tuple[list[Trace], list[Trace]]:
    """The cases to learn from, and later ones to compare on: none if there are too few."""
    ordered = by_start([trace for trace in traces if trace.activities])
    usable = [trace for trace in old_enough(ordered, now) if weights.get(trace.case, 1)]
    size = min(max(round(len(usable) * _SHARE), MIN_CASES), _MAX_CASES, len(usable) // 2)
    first, last = active.fit.first_start, active.validation.last_start
    recent = [
        trace
        for trace in usable[len(usable) - size :]
        if not (first and last and trace.started and first <= trace.started <= last)
    ]
    if sum(map(finished, recent)) < MIN_CASES // 2 or len(recent) < MIN_CASES:
        return list(traces), []
    return ordered[: ordered.index(recent[0])], recent


def compare(
    active: Model, new: Model, traces: Sequence[Trace], weights: Mapping[str, float], now: datetime
) -> Comparison | None:
    """Over the checkpoints at which the outcome was in doubt. None if there are none."""
    examples = evaluation.known_outcomes(new, traces, now)
    cases = [example.trace for example in examples]
    rows = []
    for (trace, violated), (_, before), (_, after) in zip(
        examples, active.predict(cases), new.predict(cases), strict=True
    ):
        pairs = list(zip(before, after, strict=True))[: -1 if finished(trace) else None]
        errors = [
            ((theirs.probability - violated) ** 2, (ours.probability - violated) ** 2)
            for theirs, ours in pairs
            if ours.open
        ]
        if errors:
            rows.append((*np.sum(errors, 0), len(errors), weights.get(trace.case, 1)))
    if len(rows) < MIN_CASES // 2:
        return None
    active_errors, new_errors, lengths, counts = np.array(rows).T
    return Comparison(
        len(rows),
        pooled(active_errors, lengths, counts)[0],
        pooled(new_errors, lengths, counts)[0],
        pooled(active_errors - new_errors, lengths, counts)[1],
    )
