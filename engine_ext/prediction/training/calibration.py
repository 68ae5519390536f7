"""Corrects the ensemble's probabilities and intervals on the validation cases."""

from typing import NamedTuple

import numpy as np

from engine_ext.prediction.policies import Numbers

# As a precision: a few cases cannot move the probabilities far, and a thousand can.
_TRUST_IN_NETWORK = 10.0
_MIN_TIMES = 50


class Calibration(NamedTuple):
    slope: float = 1.0
    intercept: float = 0.0
    soonest: float = 0.0  # added to the interval's ends, on the network's scale
    latest: float = 0.0


def fit_probability(logit: Numbers, violated: Numbers, cases: int) -> tuple[float, float]:
    """Platt's slope and intercept. A case's checkpoints share its outcome, so it counts once."""
    inputs = np.column_stack((logit, np.ones_like(logit)))
    weight = cases / max(len(logit), 1)
    unchanged = np.array([1.0, 0.0])
    # The curvature's upper bound makes every step go downhill, which Newton's does not.
    curvature = weight * inputs.T @ inputs / 4 + _TRUST_IN_NETWORK * np.eye(2)
    line = unchanged
    for _ in range(200):
        probability = (1 + np.tanh(inputs @ line / 2)) / 2
        slope = weight * inputs.T @ (probability - violated) + _TRUST_IN_NETWORK * (
            line - unchanged
        )
        line = line - np.linalg.solve(curvature, slope)
    return float(line[0]), float(line[1])


def fit_interval(quantiles: Numbers, remaining: Numbers) -> tuple[float, float]:
    """Shifts that leave a tenth of the true times below the interval and a tenth above it."""
    if len(remaining) < _MIN_TIMES:
        return 0.0, 0.0
    return (
        float(np.quantile(remaining - quantiles[:, 0], 0.1)),
        float(np.quantile(remaining - quantiles[:, -1], 0.9)),
    )
