"""How much the violation rate swings from one period to the next.

Cases of one period share staff, queues and batches. Where that matters, a thousand of them say
little more about the next period than a few dozen would.
"""

from typing import NamedTuple

import numpy as np

from engine_ext.prediction.policies import Flags

_PERIODS = 20
_JUMPS = 2  # one lasting change may fall within a period, and so show twice
_TRIMMED_SQUARE = 0.65  # what leaving those out leaves of a standard normal variable's mean square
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
    """Of cases in order of start. A trend or one lasting change is no swing."""
    rates = [period.mean() for period in np.array_split(violated, _PERIODS)]
    variance = float(np.sort(np.square(np.diff(rates)))[:-_JUMPS].mean()) / 2 / _TRIMMED_SQUARE
    size = len(violated) / _PERIODS
    effect = max(variance * size / float(violated.var()), 1)
    return Swings(effect, (effect - 1) / size)
