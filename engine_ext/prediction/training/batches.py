"""The training cases as arrays, and batches of them with a moment drawn from each wait."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine_ext.prediction.encoding import Encoder
from engine_ext.prediction.policies import Indices, Numbers
from engine_ext.prediction.training.dataset import Dataset
from engine_ext.prediction.truth import NOT_YET

MAX_STEPS = 400  # of a longer case, only the first events are learned from
BATCH = 32
NEAR_MISS = 0.8  # of the median margin
GRADING = 0.35
MOMENTS_WEIGHT = 0.5  # of all waits together, beside all events
_LIFE_WEIGHT = 0.2


class Targets(NamedTuple):
    """What to learn at each step, or at a moment after it."""

    violated: Tensor
    graded: Tensor  # as it is taught; see `_graded`
    risk_weight: Tensor
    remaining: Tensor  # on the network's scale; at most the horizon
    horizon: Tensor  # how far ahead the log could have shown the case's end
    time_weight: Tensor


class Batch(NamedTuple):
    """All are members × steps × cases, and the first three × inputs. Step 0 is the case's start."""

    tokens: Tensor
    numbers: Tensor
    times: Tensor  # of a moment before the next step
    next_activity: Tensor  # negative where there is none to learn
    at_step: Targets
    at_moment: Targets


class EncodedCases:
    """Each array has a row for each case's start and activities, and a last one as padding."""

    def __init__(self, dataset: Dataset) -> None:
        truth, scale = dataset.truth, dataset.inputs.timescale
        assert scale is not None
        self._scale = scale
        firsts, sizes = np.cumsum(truth.lengths) - truth.lengths, truth.lengths + 1
        self.firsts, self.lengths = np.cumsum(sizes) - sizes, np.minimum(sizes, MAX_STEPS)

        def per_step(at_start: Any, at_events: NDArray[Any], padding: Any) -> NDArray[Any]:
            return np.append(np.insert(at_events, firsts, at_start), padding)

        def per_case(values: Numbers) -> Numbers:
            return np.append(np.repeat(values, sizes), np.nan)

        traces = (example.trace for example in dataset.cases)
        rows = Encoder(dataset.inputs.schema).encode(traces, starts=True)
        self._tokens, self._numbers = (torch.from_numpy(np.pad(r, ((0, 1), (0, 0)))) for r in rows)
        self._next = per_step(NOT_YET, truth.next_activity, NOT_YET)
        self._is_event = per_step(False, np.ones(len(truth.time), bool), False)
        time = per_step(truth.started, truth.time, np.nan)
        self._age = time - per_case(truth.started)
        self._limit = per_step(truth.first_deadline, truth.deadline, np.nan) - per_case(
            truth.started
        )
        self._outcome, self._graded = map(per_case, (dataset.outcomes, _graded(dataset)))
        self._in_doubt = np.isnan(per_step(np.nan, truth.shown, 0)) & ~np.isnan(self._outcome)
        # A callable is not stored, so its model has to tell a passed deadline by itself.
        self._told_outcome = dataset.violation.expression is not None
        self._horizon = per_case(dataset.horizons) - time
        self._remaining = np.minimum(
            per_case(np.nan_to_num(truth.ended, nan=np.inf)) - time, self._horizon
        )
        positive = self._remaining[self._is_event & (self._remaining > 0)]
        self.time_unit = float(np.median(positive)) if len(positive) else 1.0

        seen_until = np.fmin(truth.ended, dataset.horizons)
        following = np.roll(time, -1)
        following[self.firsts + truth.lengths] = seen_until
        gaps, weights = np.nan_to_num(following - time, posinf=0).clip(0), np.ones(len(time))
        if np.mean(gaps[self.firsts] > 0) < 0.5:
            # These cases start with their first activity. Of a case that has none, the model then
            # knows what holds for any case of that age.
            gaps[self.firsts] = np.nan_to_num(seen_until - truth.started, posinf=0).clip(0)
            weights[self.firsts] = _LIFE_WEIGHT
        # A wait counts by its length, as it does on a daily list, but a very long one less so.
        self._stretch = np.log1p(gaps / scale.unit)
        weights *= self._stretch
        self._wait_weight = weights * MOMENTS_WEIGHT / (weights.mean() or 1)

    def batch(self, chosen: Indices, random: np.random.Generator) -> Batch:
        """`chosen` is members × cases."""
        lengths = self.lengths[chosen][:, None]
        steps = np.arange(lengths.max())[:, None]
        rows = np.where(steps < lengths, self.firsts[chosen][:, None] + steps, len(self._age) - 1)
        silence = self._scale.unit * np.expm1(self._stretch[rows] * random.random(rows.shape))
        age, limit = self._age[rows] + silence, self._limit[rows]
        remaining, horizon = self._remaining[rows], self._horizon[rows]
        outcome, in_doubt, is_event = (
            self._outcome[rows],
            self._in_doubt[rows],
            self._is_event[rows],
        )
        flat = torch.from_numpy(rows.ravel())
        return Batch(
            torch.unflatten(self._tokens.index_select(0, flat), 0, rows.shape),
            torch.unflatten(self._numbers.index_select(0, flat), 0, rows.shape),
            torch.from_numpy(
                self._scale.inputs(silence, age, limit, self._tokens.numpy()[rows, 0])
            ),
            torch.from_numpy(self._next[rows]),
            self._targets(
                outcome,
                self._graded[rows],
                in_doubt if self._told_outcome else ~np.isnan(outcome),
                remaining,
                horizon,
                is_event,
            ),
            self._targets(
                outcome,
                outcome,
                in_doubt & ~(age > limit),
                remaining - silence,
                horizon - silence,
                self._wait_weight[rows],
            ),
        )

    def draws(
        self, samples: Indices, random: np.random.Generator, size: int = BATCH
    ) -> Iterator[Indices]:
        """Cases for one batch after another. Like lengths go together, to save padding."""
        while True:
            shuffled = random.permuted(samples, axis=1)
            for pool in np.array_split(shuffled, -(-samples.shape[1] // (8 * size)), axis=1):
                pool = np.take_along_axis(pool, self.lengths[pool].argsort(1, kind="stable"), 1)
                parts = np.array_split(pool, -(-pool.shape[1] // size), axis=1)
                yield from (parts[at] for at in random.permutation(len(parts)))

    def _targets(
        self, violated: Any, graded: Any, in_doubt: Any, remaining: Any, horizon: Any, weight: Any
    ) -> Targets:
        timed = ~np.isnan(remaining)
        remaining, horizon = (
            np.arcsinh(np.where(timed, seconds / self.time_unit, 0).astype(np.float32))
            for seconds in (remaining, horizon)
        )
        violated, graded = np.where(in_doubt, (violated, graded), 0)
        columns = violated, graded, weight * in_doubt, remaining, horizon, weight * timed
        return Targets(*(torch.from_numpy(column.astype(np.float32)) for column in columns))


def _graded(dataset: Dataset) -> Numbers:
    """Outcomes from 0 to 1. Just missing a deadline and just making it are nearly the same thing,
    and saying so teaches more per case. Every outcome stays on its side of a half."""
    margins = np.abs(dataset.truth.ended - dataset.truth.last_deadline)
    if not (margins > 0).any():
        return dataset.outcomes
    closeness = np.nan_to_num(1 - np.tanh(margins / (NEAR_MISS * np.median(margins[margins > 0]))))
    graded: Numbers = np.abs(dataset.outcomes - GRADING * closeness)
    return graded
