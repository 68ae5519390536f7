"""Means, shares and gains with their intervals, for weighted cases."""

import math
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.ledger import Flags

Z95 = 1.959964


class Interval(Struct, frozen=True):
    """A mean with its 95% interval, which needs at least two cases that differ."""

    mean: float
    low: float | None
    high: float | None
    median: float | None = None
    at_least: bool = False  # the longest case is still open, so the mean can only grow
    error: float | None = None  # the standard error

    def within(self, least: float, most: float) -> Self:
        """Without values that cannot be."""
        if self.low is None or self.high is None:
            return self
        return replace(self, low=max(self.low, least), high=min(self.high, most))


class Gain(Struct, frozen=True):
    """How much better a challenger is than the incumbent; a loss is negative.

    Its interval allows for repeated looks. The relative figures are shares of the incumbent's mean.
    """

    mean: float
    low: float
    high: float
    relative: float | None = None
    relative_low: float | None = None
    relative_high: float | None = None

    @classmethod
    def of_shares(cls, mean: float, low: float, high: float, *, of: float) -> Self:
        return cls(mean * of, low * of, high * of, mean, low, high)


def standard_errors(cases: float, alpha: float, usual: float) -> float:
    """Robbins' normal mixture boundary, in place of the 1.96 of a single look.

    It is tightest at about the `usual` number of cases.

    >>> [round(standard_errors(cases, 0.05, usual=1000), 1) for cases in (100, 1000, 100_000)]
    [3.7, 3.0, 3.6]
    """
    growth = 1 + 10 * cases / usual
    return math.sqrt(growth / (growth - 1) * math.log(growth / alpha**2))


def effective_count(weights: Floats) -> float:
    """How many cases of equal weight would tell as much."""
    squares = float(weights @ weights)
    return float(weights.sum()) ** 2 / squares if squares else 0.0


def shares_differ(first: float, first_cases: float, second: float, second_cases: float) -> float:
    """By how many standard errors the first is higher. A likelihood ratio copes with rare events.

    >>> round(shares_differ(0.03, 300, 0.0, 300), 1)
    3.6
    """
    if not (first_cases and second_cases):
        return 0.0
    pooled = (first * first_cases + second * second_cases) / (first_cases + second_cases)
    deviance = sum(
        2 * cases * seen * math.log(seen / expected)
        for share, cases in ((first, first_cases), (second, second_cases))
        for seen, expected in ((share, pooled), (1 - share, 1 - pooled))
        if seen > 0 and expected > 0
    )
    return math.copysign(math.sqrt(max(deviance, 0)), first - second)


def share_of(flags: Floats, weights: Floats, errors: float = Z95) -> Interval | None:
    """With Wilson's interval, which stays within 0 and 1, and is never a single point."""
    if not len(flags):
        return None
    share, extra = float(weights @ flags / weights.sum()), errors**2 / effective_count(weights)
    middle = (share + extra / 2) / (1 + extra)
    reach = math.sqrt(extra * share * (1 - share) + extra**2 / 4) / (1 + extra)
    return Interval(share, max(middle - reach, 0), min(middle + reach, 1), float(share > 0.5))


def mean_of(values: Floats, weights: Floats) -> Interval | None:
    """`values` are in rising order."""
    if not len(values):
        return None
    shares = weights / weights.sum()
    mean = float(shares @ values)
    variance = float((shares**2) @ (values - mean) ** 2)
    median = _first_at(values, shares.cumsum(), 0.5)
    return _interval(mean, variance * len(values) / max(len(values) - 1, 1), len(values), median)


def mean_duration(ages: Floats, finished: Flags, weights: Floats) -> Interval | None:
    """The area under the Kaplan-Meier curve, which counts a running case for as long as it has run.

    `ages` are in rising order, and among equal ones the finished come first.
    """
    if not finished.any():
        return None
    at_risk = weights[::-1].cumsum()[::-1]
    ending = weights * finished
    running = np.cumprod(1 - ending / at_risk)
    area_after = np.append((running[:-1] * np.diff(ages))[::-1].cumsum()[::-1], 0)
    others = np.maximum(at_risk - ending, 1e-12)
    variance = float(((area_after * ending) ** 2 / (at_risk * others)).sum())
    count = int(finished.sum())
    return _interval(
        float(ages[0] + area_after[0]),
        variance * count / max(count - 1, 1),
        count,
        _first_at(ages, 1 - running, 0.5),
        at_least=not finished[-1],
    )


def mann_whitney(first: Floats, second: Floats) -> tuple[float, float]:
    """U of the first sample, and the two-sided p-value, corrected for ties and continuity."""
    _, group, ties = np.unique(np.append(first, second), return_inverse=True, return_counts=True)
    ranks = ties.cumsum() - (ties - 1) / 2
    m, n = len(first), len(second)
    u = float(ranks[group[:m]].sum() - m * (m + 1) / 2)
    tied = float((ties.astype(np.float64) ** 3 - ties).sum())
    variance = m * n / 12 * (m + n + 1 - tied / ((m + n) * (m + n - 1)))
    if variance <= 0:
        return u, 1.0
    return u, min(1.0, math.erfc((abs(u - m * n / 2) - 0.5) / math.sqrt(2 * variance)))


def _first_at(values: Floats, reached: Floats, share: float) -> float | None:
    """Where `reached` passes `share`; between two values if it rests exactly on it."""
    low, high = reached.searchsorted([share - 1e-9, share + 1e-9]).tolist()
    if low == len(values):
        return None
    return float(values[low] + values[high if high < len(values) else low]) / 2


def _interval(
    mean: float, variance: float, count: int, median: float | None, at_least: bool = False
) -> Interval:
    if count < 2 or variance <= (1e-9 * mean) ** 2:
        return Interval(mean, None, None, median, at_least)
    reach = _t95(count - 1) * math.sqrt(variance)
    return Interval(mean, mean - reach, mean + reach, median, at_least, math.sqrt(variance))


def _t95(freedom: int) -> float:
    """Student's t, by Fisher's expansion: within 1% from three degrees of freedom."""
    if freedom < 3:
        return (12.706, 4.303)[freedom - 1]
    return Z95 + 2.3723 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3
