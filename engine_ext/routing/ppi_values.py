"""One PPI's mean in a group of cases, and one group's gain over another."""

import math

import numpy as np

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.interim import InterimAnalysis
from engine_ext.routing.statistics import (
    Gain,
    Interval,
    effective_count,
    mean_duration,
    mean_of,
    share_of,
    standard_errors,
)

_FEWEST_FOR_GAIN = 10  # cases of each version
_USUAL_CASES = 500


class PpiValues:
    """One PPI's values, sorted once for all the groups of cases that are estimated."""

    def __init__(self, analysis: InterimAnalysis, index: int) -> None:
        criterion, outcomes = analysis.plan.criteria[index], analysis.outcomes[index]
        self.measured = ~np.isnan(outcomes.value) & ~outcomes.failed
        self.without_value = ~(self.measured | outcomes.open | outcomes.failed | outcomes.cancelled)
        self.values = outcomes.value
        self._is_clock = criterion.ppi.measure == "duration" and not criterion.by_target
        usable = self.measured
        if self._is_clock:
            self.values = np.where(self.measured, outcomes.value, outcomes.clock)
            usable = ~analysis.ledger.cancelled
        elif criterion.by_target:
            missed = self.values > 0 if criterion.ppi.better == "lower" else self.values < 0
            self.values = missed.astype(np.float64)
        rows = np.flatnonzero(usable[analysis.ledger.past :]) + analysis.ledger.past
        self._order = rows[np.lexsort((~self.measured[rows], self.values[rows]))]
        self._sign = -1 if criterion.ppi.better == "lower" else 1
        seen = self.values[rows]
        may_be_flag = criterion.by_target or criterion.ppi.measure in ("variable", "expression")
        self._is_share = may_be_flag and bool(np.isin(seen, (0, 1)).all())
        least, most = criterion.range or (0.0 if (seen >= 0).all() else -math.inf, math.inf)
        self._possible = float(seen.min(initial=least)), float(seen.max(initial=most))

    def estimate(self, weights: Floats) -> Interval | None:
        rows = self._order[weights[self._order] > 0]
        if self._is_share:
            return share_of(self.values[rows], weights[rows])
        if self._is_clock:
            found = mean_duration(self.values[rows], self.measured[rows], weights[rows])
        else:
            found = mean_of(self.values[rows], weights[rows])
        return found and found.within(*self._possible)

    def gain(self, own: Floats, usual: Floats, predicted: Floats, alpha: float) -> Gain | None:
        """Of the cases with the first weights over those with the second."""
        counts = [effective_count(weights * self.measured) for weights in (own, usual)]
        if min(counts) < _FEWEST_FOR_GAIN:
            return None
        errors = standard_errors(4 / (1 / counts[0] + 1 / counts[1]), alpha, _USUAL_CASES)
        if self._is_share:
            return self._gain_in_share(own, usual, errors)
        new, old = self.estimate(own), self.estimate(usual)
        if new is None or old is None:
            return None
        luck, unexplained = self._explained_by(predicted, own, usual)
        mean, errors = new.mean - luck, errors * math.sqrt(unexplained)
        # Where all values were the same, the next case may still differ.
        new_error, old_error = (
            each.error or abs(each.mean) / count
            for each, count in zip((new, old), counts, strict=True)
        )
        if self._possible[0] < 0 or min(mean, new.mean, old.mean) <= 0:
            gain, reach = self._sign * (mean - old.mean), errors * math.hypot(new_error, old_error)
            return Gain(gain, gain - reach, gain + reach) if reach else None
        # As a ratio, which cannot save more than all.
        reach = errors * math.hypot(new_error / new.mean, old_error / old.mean)
        low, middle, high = sorted(
            self._sign * (mean / old.mean * math.exp(side * reach) - 1) for side in (-1, 0, 1)
        )
        return Gain.of_shares(middle, low, high, of=old.mean)

    def _gain_in_share(self, own: Floats, usual: Floats, errors: float) -> Gain | None:
        """Newcombe's interval, made of the two shares' own."""
        rows = self._order
        new, old = (share_of(self.values[rows], each[rows], errors) for each in (own, usual))
        if new is None or old is None:
            return None
        rise = new.mean - old.mean
        down = math.hypot(new.mean - (new.low or 0), (old.high or 0) - old.mean)
        up = math.hypot((new.high or 0) - new.mean, old.mean - (old.low or 0))
        return Gain(
            self._sign * rise, *sorted(self._sign * end for end in (rise - down, rise + up))
        )

    def _explained_by(self, predicted: Floats, own: Floats, usual: Floats) -> tuple[float, float]:
        """What the first group owes to its kinds of case, and the share of variance left."""
        groups = [each * self.measured / (each @ self.measured) for each in (own, usual)]
        values = np.where(self.measured, self.values, 0)
        moments = np.zeros(3)
        for shares in groups:
            x, y = predicted - shares @ predicted, values - shares @ values
            moments += np.array([x * x, x * y, y * y]) @ shares
        xx, xy, yy = moments.tolist()
        if xx <= 1e-12 or not yy:
            return 0.0, 1.0
        imbalance = own @ predicted / own.sum() - usual @ predicted / usual.sum()
        return float(xy / xx * imbalance), max(1 - xy**2 / (xx * yy), 0.01)
