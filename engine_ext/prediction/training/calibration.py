"""Corrects the ensemble's probabilities and intervals on the validation cases."""

from typing import NamedTuple

import numpy as np

from engine_ext.prediction.policies import Numbers

# As a precision: a few cases cannot move the probabilities far, and a thousand can.
_TRUST_IN_NETWORK = 10.0
_MIN_TIMES = 50
_SHIFTS_TRIED = 200


class Calibration(NamedTuple):
    slope: float = 1.0
    intercept: float = 0.0
    soonest: float = 0.0  # added to the interval's ends, on the network's scale
    latest: float = 0.0


def fit_probability(
    logit: Numbers, violated: Numbers, weights: Numbers, offset: Numbers | float = 0.0
) -> tuple[float, float]:
    """Platt's slope and intercept, for a logit to which `offset` is then added as it is.

    A case's checkpoints share its outcome, so the weights should add up to the number of cases.
    """
    inputs = np.column_stack((logit, np.ones_like(logit)))
    weighted = inputs.T * weights
    unchanged = np.array([1.0, 0.0])
    # The curvature's upper bound makes every step go downhill, which Newton's does not.
    curvature = weighted @ inputs / 4 + _TRUST_IN_NETWORK * np.eye(2)
    line = unchanged
    for _ in range(200):
        probability = (1 + np.tanh((inputs @ line + offset) / 2)) / 2
        slope = weighted @ (probability - violated) + _TRUST_IN_NETWORK * (line - unchanged)
        line = line - np.linalg.solve(curvature, slope)
    return float(line[0]), float(line[1])


def fit_interval(
    quantiles: Numbers, remaining: Numbers, horizon: Numbers, weights: Numbers
) -> tuple[float, float]:
    """Shifts that leave a tenth of the true times below the interval and a tenth above it.

    Of a time that reaches its horizon, only that is known.
    """
    if len(remaining) < _MIN_TIMES:
        return 0.0, 0.0

    def best_shift(estimate: Numbers, share: float) -> float:
        def loss(shift: float) -> float:
            error = remaining - np.minimum(estimate + shift, horizon)
            return float(weights @ (error * (share - (error < 0))))

        shifts = np.quantile(remaining - estimate, np.linspace(0, 1, _SHIFTS_TRIED))
        return float(min([0.0, *sorted(shifts, key=abs)], key=loss))

    return best_shift(quantiles[:, 0], 0.1), best_shift(quantiles[:, -1], 0.9)
