"""Rewards: PPI values on a bounded scale on which more is always better."""

from typing import ClassVar, Self

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from engine_ext.ppis.definition import Better

Floats = NDArray[np.float64]

STEPS = 20  # the paper's K
PENALTY = 4  # the paper's ρ


class QuantileReward(Struct, frozen=True, tag="quantile"):
    """The reward of Satyal et al. (2017): a value's rank among the incumbent's.

    It steps down from 1 to -1, then falls linearly to -5 across the worst twentieth.

    >>> reward = QuantileReward.from_history(range(10, 111), "lower")
    >>> reward([9, 10, 57, 105, 107.5, 110]).round(2).tolist()
    [1.0, 0.9, 0.0, -1.0, -3.0, -5.0]
    """

    cuts: tuple[float, ...]  # best first; negated where higher is better, so always ascending
    better: Better

    worst: ClassVar[float] = -1.0 - PENALTY
    best: ClassVar[float] = 1.0

    @classmethod
    def from_history(cls, values: ArrayLike, better: Better) -> Self:
        cuts = np.quantile(_badness(values, better), np.linspace(0, 1, STEPS + 1))
        return cls(tuple(cuts.tolist()), better)

    @property
    def worst_value(self) -> float:
        """Past this value, the reward is the worst."""
        return float(_badness(self.cuts[-1], self.better))

    def __call__(self, values: ArrayLike) -> Floats:
        badness, cuts = _badness(values, self.better), np.array(self.cuts)
        step = cuts.searchsorted(badness, side="right")
        rewards: Floats = 1 - step * (2 / STEPS)
        tail = step >= STEPS
        width = cuts[-1] - cuts[-2]
        depth = np.minimum(badness[tail] - cuts[-2], width) / width if width else 1.0
        rewards[tail] = -1 - PENALTY * depth
        # Scores and counts repeat. Such a value takes the middle of the steps that it spans,
        # or the commonest value could rank as the worst outlier.
        for tied in set(cuts[1:][cuts[1:] == cuts[:-1]].tolist()):
            rewards[badness == tied] = 1 - (np.flatnonzero(cuts == tied).mean() + 1) * (2 / STEPS)
        return rewards


class RangeReward(Struct, frozen=True, tag="range"):
    """Linear from -1 at the bad end of a stated range to 1 at its good end.

    >>> RangeReward(1, 5, "higher")([0, 1, 4, 5]).tolist()
    [-1.0, -1.0, 0.5, 1.0]
    """

    low: float
    high: float
    better: Better

    worst: ClassVar[float] = -1.0
    best: ClassVar[float] = 1.0

    @property
    def worst_value(self) -> float:
        return self.high if self.better == "lower" else self.low

    def __call__(self, values: ArrayLike) -> Floats:
        rising = (np.clip(values, self.low, self.high) - self.low) / (self.high - self.low) * 2 - 1
        return -_badness(rising, self.better)


class TargetReward(Struct, frozen=True, tag="target"):
    """1 for meeting a target and -1 for missing it. It takes each value minus its target."""

    better: Better

    worst: ClassVar[float] = -1.0
    best: ClassVar[float] = 1.0
    worst_value: ClassVar[float] = 0.0

    def __call__(self, values: ArrayLike) -> Floats:
        return np.where(_badness(values, self.better) <= 0, self.best, self.worst)


Reward = QuantileReward | RangeReward | TargetReward


def _badness(values: ArrayLike, better: Better) -> Floats:
    numbers = np.asarray(values, dtype=np.float64)
    return numbers if better == "lower" else -numbers
