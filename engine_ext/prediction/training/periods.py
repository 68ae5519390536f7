"""How much the violation rate swings from one period to the next.

Cases of one period share staff, queues and batches. Where that matters, a thousand of them say
little more about the next period than a few dozen would.
"""

from typing import NamedTuple

import numpy as np

from engine_ext.prediction.policies import Flags

_PERIODS = 20
_MEDIAN_SQUARE = 0.455  # of a standard normal variable
_CLEAR_EFFECT = 3
_LARGE_SHARE = 0.03


class Swings(NamedTuple):
    design_effect: float  # how many cases are worth one independent case
    share: float  # of the outcomes' variance, that which lies between periods

    @property
    def are_clear(self) -> bool:
        return self.design_effect > _CLEAR_EFFECT

    @property
    def are_large(self) -> bool:
        return self.are_clear and self.share > _LARGE_SHARE


def measure_swings(violated: Flags) -> Swings:
    """Of cases in order of start. By the median, a trend or one lasting change is no swing."""
    rates = [period.mean() for period in np.array_split(violated, _PERIODS)]
    variance = float(np.median(np.square(np.diff(rates)))) / 2 / _MEDIAN_SQUARE
    size = len(violated) / _PERIODS
    effect = max(variance * size / float(violated.var()), 1)
    return Swings(effect, (effect - 1) / size)
