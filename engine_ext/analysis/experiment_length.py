"""How long an experiment on a change would take to reach its verdict."""

import math

import numpy as np
from msgspec import Struct

from engine_ext.core.text import counted, span
from engine_ext.ppis.rewards import QuantileReward
from engine_ext.staff.arrays import Floats

# The verdict's bets grow with the gain where it is large, and with its square where it is small.
# Both weights were fitted to simulated experiments with default settings.
_PER_VARIANCE, _PER_GAIN = 15, 40
_LONGEST = 3 * 365 * 86_400


class ExperimentLength(Struct, frozen=True):
    """Half of all experiments would have their verdict by then."""

    cases: int
    seconds: float

    @property
    def summary(self) -> str:
        if self.seconds > _LONGEST:
            return "The gain is too small for an experiment to confirm within three years."
        length = span(self.seconds, rough=True)
        return f"An experiment would need about {counted(self.cases, 'case')}, or {length}."


def experiment_length(
    incumbent: Floats, challenger: Floats, gap_seconds: float
) -> ExperimentLength | None:
    """From durations under each version and the mean time between arrivals.

    None if the verdict, which ranks durations, would see no gain.
    """
    reward = QuantileReward.from_history(incumbent, "lower")
    old, new = reward(incumbent), reward(challenger)
    gain = float(new.mean() - old.mean())
    if gain < 0.005 or gap_seconds <= 0:
        return None
    evidence = _PER_VARIANCE * float(old.var() + new.var()) / gain**2 + _PER_GAIN / gain
    # A case counts once it has ended, and others arrive meanwhile.
    cases = evidence + float(np.quantile(challenger, 0.9)) / gap_seconds
    rounded = int(round(cases, 1 - int(math.log10(cases))))
    return ExperimentLength(rounded, rounded * gap_seconds)
