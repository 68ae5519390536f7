"""Works out outlooks, for many cases at once."""

from collections.abc import Sequence
from datetime import datetime
from math import log, nan
from typing import NamedTuple

import numpy as np

from engine_ext.prediction.encoding import Encoded, Floats
from engine_ext.prediction.ensemble import (
    LATEST,
    NEXT,
    PROBABILITY,
    REMAINING,
    SOONEST,
    VOTES,
    Ensemble,
)
from engine_ext.prediction.outlook import Outlook
from engine_ext.prediction.policies import Numbers
from engine_ext.prediction.storage import Inputs
from engine_ext.prediction.timescale import Timescale
from engine_ext.prediction.values import as_seconds
from engine_ext.prediction.violation import OutcomeState

_UNTRAINED = Timescale(1, False, [0], [0], [])
_MULTIPLES_OF_THE_MEDIAN = np.array([0.25, 0.5, 1, 1.5, 2, 3, 5, 10, 30, 100])
_LONGEST = 100 * 365 * 86_400


class Waiting(NamedTuple):
    """A case after its last activity."""

    since: datetime | None
    outcome_state: OutcomeState
    figures: Sequence[float] | None  # the first columns of the ensemble's output; None at the start


def outlooks(
    inputs: Inputs, ensemble: Ensemble, cases: Sequence[Waiting], rows: Encoded, outputs: Floats
) -> list[Outlook | None]:
    """`rows` and `outputs` hold each case's last input and its members' last output."""
    since, started, deadline = np.array(
        [
            [as_seconds(at) for at in (since, state.started, state.deadline)]
            for since, state, _ in cases
        ]
    ).T
    figures = np.array([case.figures or [nan] * NEXT for case in cases])
    left = deadline - since
    if (scale := inputs.timescale) is None:
        silences, curves = _from_quantiles(figures, left)
    else:
        silences = scale.knots(left)
        ages, limits = (since - started)[:, None] + silences, (deadline - started)[:, None]
        times = scale.inputs(silences, ages, limits, rows.tokens[:, :1])
        curves = ensemble.wait(rows, outputs, times).astype(float)
        curves[:, 0] = np.where(np.isnan(figures), curves[:, 0], figures)
        if inputs.falls_back:
            curves[..., PROBABILITY] = scale.plain_rate(ages, limits)
            curves[..., VOTES] = curves[..., PROBABILITY] > 0.5
        # Waiting costs nothing while a deadline is paused or not set.
        timeless = np.isnan(left) & scale.has_deadlines | (not inputs.timed)
        curves[timeless, :, :SOONEST] = curves[timeless, :1, :SOONEST]
    curves[(silences >= left[:, None]) & (silences > 0), :SOONEST] = 1
    curves[..., SOONEST] = curves[..., [SOONEST, REMAINING]].min(-1)
    curves[..., LATEST] = curves[..., [REMAINING, LATEST]].max(-1)
    risks = curves[..., :SOONEST].round(4).transpose(0, 2, 1).tolist()
    seconds = curves[..., SOONEST : NEXT if inputs.timed else SOONEST].clip(0, _LONGEST)
    ends = np.where(seconds < 1000, seconds.round(3), seconds.round()).transpose(0, 2, 1).tolist()
    return [
        Outlook(at, state.deadline, state.outcome, knots, *risk, *end)
        if at and (scale or scored)
        else None
        for (at, state, scored), knots, risk, end in zip(
            cases, silences.round(3).tolist(), risks, ends, strict=True
        )
    ]


def _from_quantiles(figures: Numbers, left: Numbers) -> tuple[Numbers, Numbers]:
    """For a model of format 1, which learned nothing about waiting.

    Its remaining time is read as a log-logistic distribution, and a silence tells only that the
    case has not ended yet. That rules out ever more of the ways to end in time.
    """
    risk, votes, _, median, latest = np.nan_to_num(figures).T[..., None]
    median = np.maximum(median, 1)
    shape = log(9) / np.log(np.clip(latest / median, 1.2, 9))
    knots = (_UNTRAINED.knots(left), median * _MULTIPLES_OF_THE_MEDIAN)
    silences = np.sort(np.concatenate(knots, 1))

    def still_open(seconds: Numbers) -> Numbers:
        share: Numbers = 1 / (1 + (seconds / median) ** shape)
        return share

    late, waiting = still_open(np.maximum(left, 1)[:, None]), still_open(silences)
    in_time = np.nan_to_num((waiting - late) / np.maximum(1 - late, 1e-12), nan=1).clip(0, 1)
    risks = [share / np.maximum(share + (1 - share) * in_time, 1e-12) for share in (risk, votes)]
    ends = [median * (1 / (waiting * above) - 1) ** (1 / shape) for above in (0.9, 0.5, 0.1)]
    curves = np.stack([*risks, *(end - silences for end in ends)], -1)
    curves[:, 0] = figures
    return silences, curves
