"""A test of "this version beats that one" that may be looked at as often as anyone likes.

A gambler goes through the cases in arrival order and bets that the first version's cases do
better than the second's. The bet on a case is (assignment - propensity) · (reward - centre),
which is fair or worse unless the first version really is better, however the router behaved.
By Ville's inequality the wealth then ever reaches 1/α with a chance of at most α. An open case
counts at its least favourable reward, so later news can only add to the wealth. The centre is
what was expected of the case before it began; the closer that is, the sooner a difference shows.
"""

import math
from collections.abc import Sequence

import numpy as np

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.calibration import FEWEST_CASES
from engine_ext.routing.evidence import Rewards
from engine_ext.routing.ledger import Flags, Ledger
from engine_ext.routing.statistics import effective_count

# The wealth is split among these stakes, given per width of the reward's range. Most goes to those
# that suit a verdict within some hundreds or thousands of cases.
_STAKES = np.array([0.12, 0.3, 0.6, 1.1, 1.9, 4.0])[:, None]
_SPLIT = np.array([0.05, 0.08, 0.15, 0.27, 0.3, 0.15])
_MOST_AT_RISK = 0.9
_WORTH_OF_RANKS = 200  # cases; the first to end are the quick ones, and would mislead
_FEWEST_TO_LEAD = 8  # cases of each version
_CLEAR_LEAD = 3.0  # standard errors


class SequentialTest:
    """The evidence between any two versions, on one reward or one mix of rewards.

    `left_out` flags the rows that did not each get their version by a draw of their own.
    """

    def __init__(
        self, ledger: Ledger, parts: Sequence[Rewards], left_out: Flags | None = None
    ) -> None:
        routed = slice(ledger.past, None)
        self._version = ledger.version[routed]
        self._shares = ledger.shares[:, routed]
        if left_out is not None:
            self._shares = self._shares * ~left_out[routed]
        self._has_context = bool(ledger.levels)
        self._width = sum(part.weight * (part.best - part.worst) for part in parts)
        # Relative to the centre: each case's bounds now, and its bounds when it was routed.
        bounds = np.zeros((4, ledger.size))
        for part in parts:
            usual = _centres(ledger, part)
            centre = np.clip(usual + part.predicted, part.worst, part.best)
            known = np.where(np.isnan(part.reward), np.minimum(centre, part.ceiling), part.reward)
            bounds[0] += part.weight * (np.where(part.open, part.worst, known) - centre)
            bounds[1] += part.weight * (np.where(part.open, part.ceiling, known) - centre)
            # By the widest predictions so far, so that a case's stake does not depend on its kind.
            bounds[2] += part.weight * (part.worst - usual - np.maximum.accumulate(centre - usual))
            bounds[3] += part.weight * (part.best - usual - np.minimum.accumulate(centre - usual))
        self._least, self._most, self._floor, self._ceiling = bounds[:, routed]

    def log_wealth(self, better: int, worse: int) -> float:
        """The logarithm of the most that the gambler has held. It starts at 0."""
        first, second = self._shares[better], self._shares[worse]
        rows = np.flatnonzero(first * second > 0)
        first, second, version = first[rows], second[rows], self._version[rows]
        propensity = first / (first + second)
        gain = (version == better) * (1 - propensity) * self._least[rows]
        gain -= (version == worse) * propensity * self._most[rows]
        if gain.cumsum().max(initial=0) <= 0:
            return 0.0
        risk = np.maximum((propensity - 1) * self._floor[rows], propensity * self._ceiling[rows])
        stakes = np.minimum(_STAKES / self._width, _MOST_AT_RISK / np.maximum(risk, 1e-12))
        if self._has_context:
            # A segment must count by its number of cases, not by how evenly it was split.
            overlap = propensity * second
            stakes = np.minimum.accumulate(stakes * overlap, axis=1) / overlap
        paths = np.log1p(stakes * gain).cumsum(axis=1)
        top = float(paths.max())
        return max(0.0, top + math.log((_SPLIT @ np.exp(paths - top)).max()))


def leads_since(
    ledger: Ledger, parts: Sequence[Rewards], better: int, worse: int, since: float
) -> bool:
    """Whether the first version is clearly ahead on the concurrent cases since that moment."""
    reward = np.zeros(ledger.size)
    for part in parts:
        so_far = np.minimum(part.ceiling, _centres(ledger, part))
        reward += part.weight * np.where(np.isnan(part.reward), so_far, part.reward)
    weights = ledger.concurrent_weights([better, worse]) * (ledger.started >= since)
    means, variance = [], 0.0
    for version in (better, worse):
        own = weights * (ledger.version == version)
        if effective_count(own) < _FEWEST_TO_LEAD:
            return False
        own /= own.sum()
        means.append(float(own @ reward))
        variance += float(own**2 @ (reward - means[-1]) ** 2)
    return means[0] - means[1] > _CLEAR_LEAD * math.sqrt(variance) + 1e-9


def _centres(ledger: Ledger, part: Rewards) -> Floats:
    """For each case, the mean of the rewards that were known before it began. At first, 0."""
    has_reward = ~np.isnan(part.reward)
    history = part.reward[: ledger.past][has_reward[: ledger.past]]
    if len(history) >= FEWEST_CASES:
        return np.full(ledger.size, history.mean())
    known = (ledger.started + part.age)[has_reward]
    order = known.argsort(kind="stable")
    totals = np.append(0.0, part.reward[has_reward][order]).cumsum()
    count = known[order].searchsorted(ledger.started - 1e-3)
    centres: Floats = totals[count] / (count + (_WORTH_OF_RANKS if part.is_rank else 1))
    return centres
