"""Each version's long-run mean reward, estimated with its running cases counted.

Ages are measured in the incumbent's cumulative hazard, so the incumbent finishes cases at a rate
of 1 at every age, whether they take minutes or years. Each version has its own rate in each band
of ages, tied to its neighbours by a Gaussian prior. An age that no case of a version has reached
therefore inherits the rate before it, along with doubt about it.
"""

import numpy as np
from msgspec import Struct

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.calibration import FEWEST_CASES
from engine_ext.routing.evidence import Evidence, Rewards
from engine_ext.routing.ledger import Ints

# The share of the incumbent's cases that have finished at each band's start. The bands narrow
# where the quantile reward falls fastest; the last one has no end.
_FINISHED = np.array([0, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.993, 0.999])
_EDGES = -np.log1p(-_FINISHED)
_WIDTHS = np.diff(_EDGES)
_BANDS = len(_WIDTHS)
_KNOTS = np.interp(np.arange(2 * _BANDS + 1) / 2, np.arange(_BANDS + 1), _EDGES)
_KNOT_RANKS = -np.expm1(-_KNOTS) / _FINISHED[-1]

_MODEL_WORTH = 30  # cases, when the model's mean meets the mean of the cases themselves
_BAND_SHRINKAGE = 3  # cases
_NEWTON_STEPS = 4


def _prior_precision(level: float, trend: float, wiggle: float, memory: float) -> Floats:
    """The prior on log rates: a common level, a trend with age, and wiggles that fade."""
    band = np.arange(_BANDS)
    slope = np.linspace(-1, 1, _BANDS)
    nearness = memory ** np.abs(band[:, None] - band)
    covariance = level**2 + trend**2 * np.outer(slope, slope) + wiggle**2 * nearness
    return np.asarray(np.linalg.inv(covariance), dtype=np.float64)


_PRECISION = _prior_precision(level=0.4, trend=1.2, wiggle=0.8, memory=0.85)


class Forecast(Struct, frozen=True):
    """One PPI's reward, per version and per case."""

    mean: Floats  # per version
    variance: Floats  # of each mean
    surprise: Floats  # per case: its reward, or what its age suggests, minus its version's mean
    information: Floats  # per case: from 0 for one just begun to 1 for one whose reward is known
    unusual: Floats  # per ended case: the part of its reward that its duration does not explain


class HazardModel:
    def __init__(self, evidence: Evidence, rewards: Rewards) -> None:
        self._versions = evidence.ledger.versions
        self._version = evidence.version
        self._rewards = rewards
        self._settled = ~np.isnan(rewards.reward)
        self._reward = np.where(self._settled, rewards.reward, 0.0)
        self._age = _hazard_ages(rewards, evidence.ledger.past)
        self._band = _EDGES.searchsorted(self._age, side="right") - 1
        self._into_band = self._age - _EDGES[self._band]
        self._group = self._version * (_BANDS + 1) + self._band

    def forecast(self, weight: Floats) -> Forecast:
        """`weight` says how much each case counts; 0 forgets it."""
        is_open = self._rewards.open
        weight = weight * (self._settled | is_open)
        settled = weight * self._settled
        cases, ends = self._sums(weight), self._sums(settled)
        beyond = cases[:, :0:-1].cumsum(axis=1)[:, ::-1]
        exposure = beyond * _WIDTHS + self._sums(weight * self._into_band)[:, :-1]
        rates, rate_covariance = _fit_rates(ends[:, :-1], exposure)
        band_reward, band_variance = self._band_rewards(settled, ends)

        reach = np.exp(-np.hstack([np.zeros((self._versions, 1)), rates * _WIDTHS]).cumsum(axis=1))
        onward = band_reward.copy()  # the expected reward of a case that reaches each band
        for band in reversed(range(_BANDS)):
            staying = np.exp(-rates[:, band] * _WIDTHS[band])
            onward[:, band] += staying * (onward[:, band + 1] - band_reward[:, band])
        slope = reach[:, 1:] * rates * _WIDTHS * (band_reward[:, :-1] - onward[:, 1:])
        variance = np.einsum("vi,vij,vj->v", slope, rate_covariance, slope) + band_variance

        version = self._version[is_open]
        band = np.minimum(self._band[is_open], _BANDS - 1)
        left = np.maximum(_EDGES[band + 1] - self._age[is_open], 0)
        here, rate = band_reward[version, band], rates[version, band]
        expected, information = self._reward.copy(), self._settled.astype(np.float64)
        expected[is_open] = here + np.exp(-rate * left) * (onward[version, band + 1] - here)
        information[is_open] = 1 - reach[version, band] * np.exp(-rate * (_WIDTHS[band] - left))

        # The cases outweigh the model as they grow in number, so a poor fit leaves no bias.
        total = np.bincount(self._version, weight * expected, self._versions)
        mean = (total + _MODEL_WORTH * onward[:, 0]) / (cases.sum(axis=1) + _MODEL_WORTH)
        surprise = weight * (expected - mean[self._version])
        unusual = (self._reward - band_reward.ravel()[self._group]) * (settled > 0)
        return Forecast(mean, variance, surprise, weight * information, unusual)

    def _sums(self, values: Floats) -> Floats:
        """By version and band."""
        sums = np.bincount(self._group, values, self._versions * (_BANDS + 1))
        return np.asarray(sums, dtype=np.float64).reshape(self._versions, -1)

    def _band_rewards(self, settled: Floats, ends: Floats) -> tuple[Floats, Floats]:
        """What a case that ends in each band gets, and the doubt that this adds to a mean.

        A duration's reward follows from its band. Any other may differ between versions too.
        """
        worst, best = self._rewards.worst, self._rewards.best
        totals, pooled_ends = self._sums(settled * self._reward), ends.sum(axis=0)
        seen: Ints = np.flatnonzero(pooled_ends)
        pooled = np.full(_BANDS + 1, (worst + best) / 2)
        if len(seen):
            pooled = np.interp(
                range(_BANDS + 1), seen, totals.sum(axis=0)[seen] / pooled_ends[seen]
            )
        finished = ends.sum(axis=1)
        offset = (totals - ends * pooled).sum(axis=1) / (finished + 1)
        means = (totals + _BAND_SHRINKAGE * (pooled + offset[:, None])) / (ends + _BAND_SHRINKAGE)
        squares = settled @ self._reward**2 - (means * (2 * totals - ends * means)).sum()
        within = (squares + ((best - worst) / 2) ** 2) / (finished.sum() + 1)
        return means.clip(worst, best), within / (finished + 1)


def _hazard_ages(rewards: Rewards, past: int) -> Floats:
    """Without a history, the ages seen so far stand in for the incumbent's."""
    reference = rewards.age[:past][~np.isnan(rewards.reward[:past])]
    if len(reference) < FEWEST_CASES:
        reference = np.append(rewards.age[~rewards.open][:2000], rewards.age.max(initial=0))
    reference = np.sort(reference)
    ages = np.interp(_KNOT_RANKS * (len(reference) - 1), np.arange(len(reference)), reference)
    return np.asarray(np.interp(rewards.age, ages, _KNOTS), dtype=np.float64)


def _fit_rates(ends: Floats, exposure: Floats) -> tuple[Floats, Floats]:
    """The most likely rates, by Newton's method, and the covariance of their logarithms."""
    exposure = exposure + 0.02 * ends * _WIDTHS  # ends right at a band's start need some too
    log_rates = np.log((ends + 0.5) / (exposure + 0.5))
    for _ in range(_NEWTON_STEPS):
        expected = exposure * np.exp(log_rates)
        covariance = np.linalg.inv(_PRECISION + expected[:, :, None] * np.eye(_BANDS))
        gradient = ends - expected - log_rates @ _PRECISION
        log_rates += (covariance @ gradient[..., None])[..., 0].clip(-2, 2)
    return np.exp(log_rates), np.asarray(covariance, dtype=np.float64)
