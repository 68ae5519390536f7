"""A model beside the plain rate at each age, on cases as they stood while they were open."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from engine_ext.prediction.card import AgeQuality
from engine_ext.prediction.model import Model
from engine_ext.prediction.moments import as_of
from engine_ext.prediction.policies import Numbers
from engine_ext.prediction.truth import Example, Truth
from engine_ext.prediction.values import as_seconds

_MOMENTS_PER_CASE = 4
_MAX_MOMENTS = 2000
_GROUPS = 5


class WaitingScores(NamedTuple):
    """One value for each moment."""

    age: Numbers
    violated: Numbers
    probability: Numbers
    plain_rate: Numbers


def score_waiting(model: Model, examples: Sequence[Example], truth: Truth) -> WaitingScores:
    """At moments spread evenly over the cases' time in doubt, as a daily list would meet them."""
    scale, rows = model.inputs.timescale, []
    spans = np.nan_to_num(truth.decided - truth.started).clip(0)
    if scale and spans.any():
        ends, count = np.cumsum(spans), min(_MOMENTS_PER_CASE * len(spans), _MAX_MOMENTS)
        places = (np.arange(count) + 0.5) * ends[-1] / count
        cases = ends.searchsorted(places)
        ages = places - (ends - spans)[cases]
        moments = [datetime.fromtimestamp(at, UTC) for at in truth.started[cases] + ages]
        traces = (examples[case].trace for case in cases)
        then = (as_of(trace, at) or trace for trace, at in zip(traces, moments, strict=True))
        for case, age, at, (_, _, ahead) in zip(
            cases, ages, moments, model.latest(then), strict=True
        ):
            if ahead and (estimate := ahead.at(at)).outcome is None:
                plain = scale.plain_rate(age, as_seconds(ahead.deadline) - truth.started[case])
                rows.append((age, truth.violated[case], estimate.probability, plain))
    return WaitingScores(*np.array(rows, float).reshape(-1, 4).T)


def by_age(scores: WaitingScores) -> list[AgeQuality]:
    """In groups of equal size, the youngest first."""
    groups = np.array_split(scores.age.argsort(), _GROUPS)
    return [
        AgeQuality(
            float(scores.age[rows[0]]),
            float(scores.age[rows[-1]]),
            len(rows),
            float(scores.violated[rows].mean()),
            float(np.square(scores.probability - scores.violated)[rows].mean()),
            float(np.square(scores.plain_rate - scores.violated)[rows].mean()),
        )
        for rows in groups
        if len(rows)
    ]
