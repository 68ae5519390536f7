"""Fits the members, each to its own bootstrap sample, with a loss at every step and wait."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from engine_ext.prediction.policies import Indices
from engine_ext.prediction.training.batches import BATCH, Batch, EncodedCases, Targets
from engine_ext.prediction.training.calibration import Calibration, fit_interval, fit_probability
from engine_ext.prediction.training.network import HEADS, QUANTILES, Network, Scores

NEXT_WEIGHT = 0.3
REMAINING_WEIGHT = 0.5
ROUND = 40  # updates between two checks of the validation loss
PATIENCE = 6  # rounds
MIN_GAIN = 0.001
AVERAGED_UPDATES = 40
CATCH_UP = 0.5  # further updates on all cases, as a share of those before
_VALIDATION_CASES = 1000

Loss = Callable[[Scores, Batch], Tensor]


def next_activity_loss(scores: Scores, batch: Batch) -> Tensor:
    # With the classes as the second axis, softmax is vectorised however few they are.
    return functional.cross_entropy(
        scores.at_step[..., HEADS:].flatten(1, 2).transpose(1, 2),
        batch.next_activity.clamp(min=-1).flatten(1),
        ignore_index=-1,
        reduction="sum",
    )


def outlook_loss(scores: Scores, batch: Batch) -> Tensor:
    """Of the risk and the remaining time, summed over all members, steps and cases."""
    corrected = scores.at_moment[..., 0] + batch.times[..., 0]
    return (
        _risk_loss(scores.at_step[..., 0], batch.at_step)
        + _risk_loss(corrected, batch.at_moment)
        + REMAINING_WEIGHT * _time_loss(scores.at_step[..., 1:HEADS], batch.at_step)
        + REMAINING_WEIGHT * _time_loss(scores.at_moment[..., 1:], batch.at_moment)
    )


def whole_loss(scores: Scores, batch: Batch) -> Tensor:
    return outlook_loss(scores, batch) + NEXT_WEIGHT * next_activity_loss(scores, batch)


def _risk_loss(logit: Tensor, targets: Targets) -> Tensor:
    return functional.binary_cross_entropy_with_logits(
        logit, targets.graded, targets.risk_weight, reduction="sum"
    )


def _time_loss(quantiles: Tensor, targets: Targets) -> Tensor:
    """Powell's censored quantile loss: past the horizon, no estimate is better than another."""
    error = targets.remaining[..., None] - torch.minimum(quantiles, targets.horizon[..., None])
    slope = (torch.tensor(QUANTILES) - (error < 0).float()) * targets.time_weight[..., None]
    return torch.sum(error * slope)


class Regime(NamedTuple):
    loss: Loss
    stop_by: Loss
    learning_rate: float
    weight_decay: float
    bootstrap_share: float | None  # None gives every member every case


# A case has one outcome and many next activities. So on a small log the risk is overfitted long
# before the next activity is learned, and a few members go on with that alone.
RISK = Regime(whole_loss, outlook_loss, 0.01, 0.3, 0.6)  # 0.6 is the paper's share
NEXT_ACTIVITY = Regime(next_activity_loss, next_activity_loss, 0.02, 0.1, None)


class Fitter:
    """Trains `network`, and keeps in `average` a running mean of its weights, which does better.

    The first `split` cases are fitted. The later ones say when to stop.
    """

    def __init__(
        self, network: Network, cases: EncodedCases, split: int, seed: int, regime: Regime = RISK
    ) -> None:
        self.network, self.cases, self._regime = network, cases, regime
        self.average = deepcopy(network).eval().requires_grad_(False)
        self.updates = 0
        self._random = np.random.default_rng(seed)
        self._optimizer = torch.optim.AdamW(
            network.parameters(),
            regime.learning_rate,
            (0.9, 0.99),
            weight_decay=regime.weight_decay,
            fused=True,
        )
        total = len(cases.lengths)
        chosen = split + self._random.permutation(total - split)[:_VALIDATION_CASES]
        chosen = chosen[cases.lengths[chosen].argsort(kind="stable")]
        parts = np.array_split(chosen, -(-len(chosen) // (2 * BATCH)))
        self._validation = [cases.batch(part[None], self._random) for part in parts]
        self.samples = self._sample(0, split)
        self._later_samples = self._sample(split, total)

    def fit(self, max_updates: int, progress: Callable[[float], None]) -> int:
        """Until the validation cases stop improving; then goes back to the best weights.

        Returns how many of the allowed updates are left.
        """
        batches = self.batches(self.samples)
        best_loss, best_weights, best_updates = np.inf, deepcopy(self.average.state_dict()), 0
        size = min(ROUND, max(self.samples.shape[1] // BATCH, 10))
        while self.updates < min(max_updates, best_updates + PATIENCE * size):
            self.learn(islice(batches, min(size, max_updates - self.updates)))
            current = self.validation_loss(self._regime.stop_by)
            if current < best_loss * (1 - MIN_GAIN):
                best_loss, best_updates = current, self.updates
                best_weights = deepcopy(self.average.state_dict())
            # When it will stop is unknown, so the bar slows down as it goes.
            progress(max(self.updates / max_updates, self.updates / (self.updates + 400)))
        self.average.load_state_dict(best_weights)
        self.network.load_state_dict(best_weights)
        left, self.updates = max_updates - self.updates, best_updates
        return left

    def catch_up(self) -> None:
        """Learns from the validation cases too: they are the latest, so the most like the next."""
        samples = np.concatenate((self.samples, self._later_samples), 1)
        self.learn(islice(self.batches(samples), round(self.updates * CATCH_UP)))

    def batches(self, samples: Indices) -> Iterator[Batch]:
        for chosen in self.cases.draws(samples, self._random):
            yield self.cases.batch(chosen, self._random)

    def learn(self, batches: Iterator[Batch]) -> None:
        steps = BATCH * float(self.cases.lengths.mean())
        for batch in batches:
            self._optimizer.zero_grad()
            (self._regime.loss(self.network(*batch[:3]), batch) / steps).backward()  # type: ignore[no-untyped-call]
            self._optimizer.step()
            self.updates += 1
            share = max(1 / AVERAGED_UPDATES, 4 / (self.updates + 3))
            with torch.no_grad():
                pairs = zip(self.average.parameters(), self.network.parameters(), strict=True)
                for mean, weights in pairs:
                    mean.lerp_(weights, share)

    def validation_loss(self, loss: Loss) -> float:
        return sum(float(loss(self._mean_scores(batch), batch)) for batch in self._validation)

    def calibrate(
        self, cases: float, before: tuple[Calibration, Calibration] | None = None
    ) -> tuple[Calibration, Calibration]:
        """At steps and at moments, on the ensemble's mean outputs, for so many known outcomes.

        After catching up, pass the result from `before`. Only its intercepts are fitted again:
        the network has now learned some of what they corrected, which must not count twice.
        """
        steps, moments = [], []
        for batch in self._validation:
            scores, plain = self._mean_scores(batch), batch.times[..., 0]
            steps.append(_table(scores.at_step, 0 * plain, batch.at_step))
            moments.append(_table(scores.at_moment, plain, batch.at_moment))
        first, second = before or (None, None)
        return _calibration(steps, cases, first), _calibration(moments, cases, second)

    def _mean_scores(self, batch: Batch) -> Scores:
        inputs = (each.expand(self.network.members, -1, -1, -1) for each in batch[:3])
        return Scores(*(scores.mean(0, keepdim=True) for scores in self.average(*inputs)))

    def _sample(self, first: int, stop: int) -> Indices:
        if (share := self._regime.bootstrap_share) is None:
            return np.tile(np.arange(first, stop), (self.network.members, 1))
        size = max(round(share * (stop - first)), 1)
        return self._random.integers(first, stop, (self.network.members, size), np.intp)


def _table(scores: Tensor, offset: Tensor, targets: Targets) -> Tensor:
    return torch.cat((scores[..., :HEADS], torch.stack((offset, *targets), 3)), 3).flatten(0, 2)


def _calibration(tables: list[Tensor], cases: float, before: Calibration | None) -> Calibration:
    columns = torch.cat(tables).double().numpy()
    offset, violated, _, risk_weight, remaining, horizon, time_weight = columns[:, HEADS:].T
    logit, weights = columns[:, 0], cases * risk_weight / (risk_weight.sum() or 1)
    if before:
        _, intercept = fit_probability(0 * logit, violated, weights, offset + before.slope * logit)
        return before._replace(intercept=intercept)
    line = fit_probability(logit, violated, weights, offset)
    timed = (time_weight > 0) & (remaining > 0)
    shifts = fit_interval(
        columns[timed, 1:HEADS], remaining[timed], horizon[timed], time_weight[timed]
    )
    return Calibration(*line, *shifts)
