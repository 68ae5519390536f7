"""Fits the members, each to its own bootstrap sample, with a loss at every step of a case."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from engine_ext.prediction.encoding import Encoded
from engine_ext.prediction.policies import Flags, Indices, Numbers
from engine_ext.prediction.training.calibration import Calibration, fit_interval, fit_probability
from engine_ext.prediction.training.network import HEADS, QUANTILES, Network
from engine_ext.prediction.truth import Truth

BOOTSTRAP_SHARE = 0.6  # the paper's
MAX_STEPS = 400  # of a longer case, only the first events are learned from
BATCH = 32
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.3
NEXT_WEIGHT = 0.3
REMAINING_WEIGHT = 0.5
NEAR_MISS = 0.8  # of the median margin
GRADING = 0.35
ROUND = 40  # updates between two checks of the validation loss
PATIENCE = 6  # rounds
MIN_GAIN = 0.001
AVERAGED_UPDATES = 40
CATCH_UP = 0.5  # further updates on all cases, as a share of those before
_VALIDATION_CASES = 1000


class Batch(NamedTuple):
    """Each is members × steps × cases, the first two × inputs."""

    tokens: Tensor
    numbers: Tensor
    violated: Tensor
    in_doubt: Tensor
    next_activity: Tensor  # negative where there is none to learn
    remaining: Tensor  # NaN where there is none to learn


def _graded(truth: Truth) -> Numbers:
    """Outcomes from 0 to 1. Just missing a deadline and just making it are nearly the same thing,
    and saying so teaches more per case. Every outcome stays on its side of a half."""
    margins = np.abs(truth.overdue)
    if not (margins > 0).any():
        return truth.violated.astype(float)
    closeness = np.nan_to_num(1 - np.tanh(margins / (NEAR_MISS * np.median(margins[margins > 0]))))
    graded: Numbers = np.abs(truth.violated - GRADING * closeness)
    return graded


class EncodedCases:
    """The encoded events of all cases, and what to learn at each."""

    def __init__(self, rows: Encoded, truth: Truth, in_doubt: Flags) -> None:
        positive = truth.remaining[truth.remaining > 0]
        self.time_unit = float(np.median(positive)) if len(positive) else 1.0
        self.firsts = np.cumsum(truth.lengths) - truth.lengths
        self.lengths = np.minimum(truth.lengths, MAX_STEPS)
        remaining = np.arcsinh(truth.remaining / self.time_unit).astype(np.float32)
        violated = np.repeat(_graded(truth), truth.lengths).astype(np.float32)
        columns: list[NDArray[Any]] = [*rows, violated, in_doubt, truth.next_activity, remaining]
        paddings = (0, 0, 0, False, -1, np.nan)  # a last row, which teaches nothing
        self._columns = [
            torch.from_numpy(np.concatenate((column, np.full_like(column[:1], padding))))
            for column, padding in zip(columns, paddings, strict=True)
        ]

    def batch(self, chosen: Indices) -> Batch:
        """`chosen` is members × cases."""
        lengths = self.lengths[chosen][:, None]
        steps = np.arange(lengths.max())[:, None]
        padding = len(self._columns[0]) - 1
        rows = np.where(steps < lengths, self.firsts[chosen][:, None] + steps, padding)
        flat = torch.from_numpy(rows.ravel())
        return Batch(
            *(torch.unflatten(c.index_select(0, flat), 0, rows.shape) for c in self._columns)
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


def loss(scores: Tensor, batch: Batch) -> Tensor:
    """The sum of the three losses over all members, steps and cases."""
    logit, quantiles, following = torch.split(scores, [1, HEADS - 1, scores.shape[3] - HEADS], 3)
    violation = functional.binary_cross_entropy_with_logits(
        logit[..., 0], batch.violated, batch.in_doubt.float(), reduction="sum"
    )
    # With the classes as the second axis, softmax is vectorised however few they are.
    next_activity = functional.cross_entropy(
        following.flatten(1, 2).transpose(1, 2),
        batch.next_activity.clamp(min=-1).flatten(1),
        ignore_index=-1,
        reduction="sum",
    )
    error = batch.remaining.nan_to_num()[..., None] - quantiles
    slope = (torch.tensor(QUANTILES) - (error < 0).float()) * ~batch.remaining.isnan()[..., None]
    return violation + NEXT_WEIGHT * next_activity + REMAINING_WEIGHT * torch.sum(error * slope)


class Fitter:
    """Trains `network`, and keeps in `average` a running mean of its weights, which does better.

    The first `split` cases are fitted. The later ones say when to stop.
    """

    def __init__(self, network: Network, cases: EncodedCases, split: int, seed: int) -> None:
        self.network, self.cases = network, cases
        self.average = deepcopy(network).eval().requires_grad_(False)
        self.updates = 0
        self._random = np.random.default_rng(seed)
        self._optimizer = torch.optim.AdamW(
            network.parameters(), LEARNING_RATE, (0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True
        )
        total = len(cases.lengths)
        self.samples = self._bootstrap(0, split)
        self._later_samples = self._bootstrap(split, total)
        chosen = split + self._random.permutation(total - split)[:_VALIDATION_CASES]
        chosen = chosen[cases.lengths[chosen].argsort(kind="stable")]
        parts = np.array_split(chosen, -(-len(chosen) // (2 * BATCH)))
        self._validation = [cases.batch(part[None]) for part in parts]

    def fit(self, max_updates: int, progress: Callable[[float], None]) -> None:
        """Until the validation cases stop improving; then goes back to the best weights."""
        batches = self.batches(self.samples)
        best_loss, best_weights, best_updates = np.inf, deepcopy(self.average.state_dict()), 0
        size = min(ROUND, max(self.samples.shape[1] // BATCH, 10))
        while self.updates < min(max_updates, best_updates + PATIENCE * size):
            self.learn(islice(batches, min(size, max_updates - self.updates)))
            current = self.validation_loss()
            if current < best_loss * (1 - MIN_GAIN):
                best_loss, best_updates = current, self.updates
                best_weights = deepcopy(self.average.state_dict())
            # When it will stop is unknown, so the bar slows down as it goes.
            progress(max(self.updates / max_updates, self.updates / (self.updates + 400)))
        self.average.load_state_dict(best_weights)
        self.network.load_state_dict(best_weights)
        self.updates = best_updates

    def catch_up(self) -> None:
        """Learns from the validation cases too: they are the latest, so the most like the next."""
        samples = np.concatenate((self.samples, self._later_samples), 1)
        self.learn(islice(self.batches(samples), round(self.updates * CATCH_UP)))

    def batches(self, samples: Indices) -> Iterator[Batch]:
        return map(self.cases.batch, self.cases.draws(samples, self._random))

    def learn(self, batches: Iterator[Batch]) -> None:
        events = BATCH * float(self.cases.lengths.mean())
        for batch in batches:
            self._optimizer.zero_grad()
            (loss(self.network(batch.tokens, batch.numbers), batch) / events).backward()  # type: ignore[no-untyped-call]
            self._optimizer.step()
            self.updates += 1
            share = max(1 / AVERAGED_UPDATES, 4 / (self.updates + 3))
            with torch.no_grad():
                pairs = zip(self.average.parameters(), self.network.parameters(), strict=True)
                for mean, weights in pairs:
                    mean.lerp_(weights, share)

    def validation_loss(self) -> float:
        return sum(float(loss(self._mean_scores(batch), batch)) for batch in self._validation)

    def calibrate(self, cases: int) -> Calibration:
        """On the ensemble's mean outputs, for this many validation cases."""
        parts = []
        for batch in self._validation:
            scores, doubt, timed = self._mean_scores(batch), batch.in_doubt, batch.remaining > 0
            outcomes = scores[doubt][:, 0], batch.violated[doubt].round()
            parts.append((*outcomes, scores[timed][:, 1:HEADS], batch.remaining[timed]))
        logit, violated, quantiles, remaining = (
            torch.cat(part).double().numpy() for part in zip(*parts, strict=True)
        )
        return Calibration(
            *fit_probability(logit, violated, cases), *fit_interval(quantiles, remaining)
        )

    def _mean_scores(self, batch: Batch) -> Tensor:
        shape = (self.network.members, -1, -1, -1)
        scores: Tensor = self.average(batch.tokens.expand(shape), batch.numbers.expand(shape))
        return scores.mean(0, keepdim=True)

    def _bootstrap(self, first: int, stop: int) -> Indices:
        size = max(round(BOOTSTRAP_SHARE * (stop - first)), 1)
        return self._random.integers(first, stop, (self.network.members, size), np.intp)
